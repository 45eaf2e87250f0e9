use super::site::*;
use crate::group::Settings;
use crate::wire::kafka::{ErrorCode as E, *};

const OUTSIDER: Client = Client::OUTSIDER;

fn commit_as(group_id: &str) -> OffsetCommitRequest<'_> {
    OffsetCommitRequest { group_id, ..OUTSIDER.commit_request("lines", 1) }
}

#[test]
fn a_commit_is_answered_and_shown_only_once_replicated() {
    let mut site = Site::new();
    site.is_stalled = true;
    let first = site.send(1, &OUTSIDER.commit_request("lines", 5));
    let second = site.send(9, &OUTSIDER.commit_request("lines", 6));
    assert_eq!((site.is_waiting(first), site.committed("lines")), (true, -1));
    site.replicate();
    assert_eq!((site.commit_outcome(first), site.committed("lines")), (E::NONE, 5));
    assert!(site.is_waiting(second));
    site.replicate();
    assert_eq!((site.commit_outcome(second), site.committed("lines")), (E::NONE, 6));
}

#[test]
fn only_the_current_generation_commits() {
    let mut site = Site::new();
    let [member, other] = site.gather([None; 2]);
    assert_eq!(site.commit(member, 1), E::REBALANCE_IN_PROGRESS);
    site.sync(member, &[]);
    assert_eq!(site.commit(Client { generation: 0, ..member }, 2), E::ILLEGAL_GENERATION);
    assert_eq!(site.commit(Client { id: "stranger", ..member }, 3), E::UNKNOWN_MEMBER_ID);
    assert_eq!(site.commit(OUTSIDER, 4), E::UNKNOWN_MEMBER_ID);
    assert_eq!(site.committed("lines"), -1);

    site.leave(other);
    assert_eq!(site.commit(member, 5), E::NONE, "it hands over its partitions");
    site.leave(member);
    assert_eq!(site.commit(OUTSIDER, 6), E::NONE, "an operator resets an empty group");
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut site = Site::new();
    let [member] = site.stable([None]);
    for offset in 0..3 {
        site.wait(SESSION_SECONDS - 1);
        assert_eq!(site.commit(member, offset), E::NONE);
    }
}

#[test]
fn a_member_of_a_missing_group_is_told_so_in_the_terms_of_its_version() {
    let mut site = Site::new();
    let request = Client { id: "lost", generation: 4, instance: None }.commit_request("lines", 1);
    for (version, expected) in [(8, E::ILLEGAL_GENERATION), (9, E::GROUP_ID_NOT_FOUND)] {
        let to = site.send(version, &request);
        assert_eq!(site.commit_outcome(to), expected);
    }
}

#[test]
fn an_unchanged_commit_is_written_only_if_there_is_doubt() {
    let mut site = Site::new();
    site.commit(OUTSIDER, 5);
    site.commit(OUTSIDER, 5);
    assert_eq!(site.log.len(), 2, "another broker may be coordinator by now");
    site.surely_current = true;
    assert_eq!((site.commit(OUTSIDER, 5), site.log.len()), (E::NONE, 2));

    site.is_stalled = true;
    site.send(8, &OUTSIDER.commit_request("lines", 6));
    site.send(8, &OUTSIDER.commit_request("lines", 5));
    assert_eq!(site.unreplicated.len(), 2, "the 5 must undo the 6");
}

#[test]
fn each_partition_of_a_commit_has_its_own_outcome() {
    let mut site = Site::new();
    let (fits, too_long) = ("m".repeat(4096), "m".repeat(4097));
    let mut request = commit_as(GROUP);
    request.topics[0].partitions = [(0, &fits), (1, &too_long), (20_000, &fits), (-1, &fits)]
        .map(|(partition_index, metadata)| OffsetCommitRequestPartition {
            partition_index,
            committed_leader_epoch: 3,
            committed_metadata: Some(metadata),
            ..Default::default()
        })
        .into();
    let outcomes = site.call(8, &request).topics.remove(0).partitions;
    let unknown = E::UNKNOWN_TOPIC_OR_PARTITION;
    let expected = [E::NONE, E::OFFSET_METADATA_TOO_LARGE, unknown, unknown];
    assert!(outcomes.iter().map(|outcome| outcome.error_code).eq(expected));

    let all = site.call(7, &OffsetFetchRequest { group_id: GROUP, ..Default::default() }).topics;
    let [stored] = &all[0].partitions[..] else { panic!("{all:?}") };
    assert_eq!((stored.committed_leader_epoch, stored.metadata), (3, Some(&*fits)));
}

#[test]
fn a_large_commit_is_answered_after_the_last_of_its_batches() {
    let mut site = Site::new();
    site.is_stalled = true;
    let mut request = commit_as(GROUP);
    request.topics[0].partitions = (0..10_000)
        .map(|partition_index| OffsetCommitRequestPartition {
            partition_index,
            ..Default::default()
        })
        .collect();
    let to = site.send(8, &request);
    site.replicate();
    assert!(site.is_waiting(to));
    site.replicate();
    assert_eq!(site.commit_outcome(to), E::NONE);
}

#[test]
fn the_newest_versions_name_topics_by_id() {
    let mut site = Site::new();
    let mut request = OUTSIDER.commit_request("", 5);
    for (topic_id, expected) in [([1; 16], E::NONE), ([7; 16], E::UNKNOWN_TOPIC_ID)] {
        request.topics[0].topic_id = topic_id;
        let to = site.send(10, &request);
        assert_eq!(site.commit_outcome(to), expected);

        let topic = OffsetFetchRequestTopic { name: "", topic_id, partition_indexes: vec![0, 0] };
        let topics = Some(vec![topic]);
        let group = OffsetFetchRequestGroup { group_id: GROUP, topics, ..Default::default() };
        let fetch = OffsetFetchRequest { groups: vec![group; 2], ..Default::default() };
        let groups = site.call(10, &fetch).groups;
        assert_eq!((groups.len(), groups[0].topics[0].partitions.len()), (1, 1), "no repeats");
        assert_eq!(groups[0].topics[0].partitions[0].error_code, expected);
    }
    assert_eq!(site.committed("lines"), 5);
}

#[test]
fn a_deleted_topic_loses_its_offsets_for_good() {
    let mut site = Site::new();
    site.try_commit(&OUTSIDER.commit_request("alarms", 3));
    site.is_stalled = true;
    site.send(8, &OUTSIDER.commit_request("lines", 5));
    site.groups.forget_topic(site.clock(), "lines");
    site.is_stalled = false;
    site.collect();
    assert_eq!(site.committed("lines"), -1);
    site.reload(0);
    assert_eq!((site.committed("lines"), site.committed("alarms")), (-1, 3));
}

#[test]
fn a_new_topic_does_not_inherit_offsets_even_if_the_deletion_was_missed() {
    let mut site = Site::new();
    site.surely_current = true;
    site.commit(OUTSIDER, 5);
    site.topics.0.insert("lines", ([3; 16], 1));
    site.reload(0);
    assert_eq!(site.committed("lines"), -1);
    site.commit(OUTSIDER, 5);
    assert_eq!(site.committed("lines"), 5);
}

#[test]
fn a_full_table_takes_no_new_offsets_but_lets_old_ones_move() {
    let mut site = Site::with(Settings { max_offset_bytes: 100, ..Settings::default() }, 1);
    assert_eq!(site.commit(OUTSIDER, 1), E::NONE);
    assert_eq!(site.try_commit(&commit_as("other")), E::INVALID_COMMIT_OFFSET_SIZE);
    assert_eq!(site.commit(OUTSIDER, 2), E::NONE);
    site.call(2, &DeleteGroupsRequest { groups_names: vec![GROUP] });
    assert_eq!(site.try_commit(&commit_as("other")), E::NONE);
}

#[test]
fn at_the_limit_of_groups_only_an_unused_one_makes_way() {
    let mut site = Site::with(Settings { max_groups: 1, ..Settings::default() }, 1);
    let [member] = site.stable([None]);
    assert_eq!(site.try_commit(&commit_as("second")), E::POLICY_VIOLATION);
    site.leave(member);
    assert_eq!(site.try_commit(&commit_as("second")), E::NONE);
    assert_eq!(site.try_commit(&commit_as("third")), E::POLICY_VIOLATION);
    site.reload(0);
    assert_eq!(site.state(), ("Dead", 0));
}

#[test]
fn a_stalled_log_makes_clients_wait_instead_of_filling_memory() {
    let mut site = Site::new();
    site.is_stalled = true;
    let request = OUTSIDER.commit_request("lines", 1);
    let refused = (0..5_000).find_map(|_| {
        let to = site.send(8, &request);
        (!site.is_waiting(to)).then(|| site.commit_outcome(to))
    });
    assert_eq!(refused, Some(E::COORDINATOR_LOAD_IN_PROGRESS));
}
