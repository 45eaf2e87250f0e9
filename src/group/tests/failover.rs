use super::site::*;
use crate::group::partition_for;
use crate::wire::batch::Batch;
use crate::wire::compression::Compression;
use crate::wire::kafka::{ErrorCode as E, *};
use crate::wire::records::BatchBuilder;

#[test]
fn a_group_has_the_partition_that_kafka_gives_it() {
    // Java hashes these to a positive number, a negative one, `i32::MIN`, and over two units.
    for (id, partition) in
        [("hello", 22), ("Hello, World", 18), ("polygenelubricants", 0), ("😀", 49)]
    {
        assert_eq!(partition_for(id, 50), partition, "{id}");
    }
}

#[test]
fn a_stable_group_carries_on_under_a_new_coordinator() {
    let mut site = Site::new();
    let [alive, _silent] = site.stable([None; 2]);
    site.commit(alive, 42);
    let before = site.describe();
    site.wait(SESSION_SECONDS - 1);
    site.reload(0);

    assert_eq!((site.describe(), site.committed("lines")), (before, 42));
    site.wait(SESSION_SECONDS - 1);
    assert_eq!(site.heartbeat(alive), E::NONE);
    site.wait(1);
    assert_eq!(site.state(), ("PreparingRebalance", 1));
}

#[test]
fn an_empty_group_remembers_its_generation() {
    let mut site = Site::new();
    let [first] = site.stable([None]);
    site.leave(first);
    site.reload(0);
    assert_eq!(site.groups.next_deadline(), None);
    assert_eq!(site.stable([None])[0].generation, 3);
}

#[test]
fn a_failed_write_sends_everyone_who_waits_to_find_the_coordinator() {
    let mut site = Site::new();
    let [leader, follower] = site.stable([None; 2]);
    site.is_stalled = true;
    let commit = site.send(8, &follower.commit_request("lines", 5));
    let join = site.join(leader);
    let (partition, id, _) = site.unreplicated[0];
    site.groups.written(site.clock(), partition, id, Err(E::NOT_ENOUGH_REPLICAS));
    site.collect();

    assert_eq!(site.commit_outcome(commit), E::NOT_COORDINATOR);
    assert_eq!(site.reply::<JoinGroupResponse<'_>>(join).error_code, E::NOT_COORDINATOR);
    assert_eq!(site.heartbeat(follower), E::NOT_COORDINATOR);
    assert!(!site.groups.holds(partition));

    site.reload(partition);
    let commit = site.send(8, &follower.commit_request("lines", 6));
    for late_news in [Ok(()), Err(E::REQUEST_TIMED_OUT)] {
        site.groups.written(site.clock(), partition, id, late_news);
    }
    assert_eq!((site.committed("lines"), site.is_waiting(commit)), (-1, true));
}

#[test]
fn clients_are_asked_to_wait_while_the_log_is_read() {
    let mut site = Site::new();
    let [member] = site.stable([None]);
    site.groups.begin_loading(0);
    let loading = E::COORDINATOR_LOAD_IN_PROGRESS;
    assert_eq!(site.call(9, &member.join_request()).error_code, loading);
    assert_eq!((site.commit(member, 1), site.leave(member)), (loading, loading));
    assert_eq!(site.describe().error_code, loading);
    assert_eq!(site.call(5, &ListGroupsRequest::default()).error_code, loading);
    assert_eq!(site.heartbeat(member), E::NONE);
    let sync = site.sync(member, &[]);
    assert_eq!(site.assignment(sync), Err(E::REBALANCE_IN_PROGRESS));

    let topic =
        OffsetFetchRequestTopic { name: "lines", partition_indexes: vec![0], topic_id: [0; 16] };
    let fetch =
        OffsetFetchRequest { group_id: GROUP, topics: Some(vec![topic]), ..Default::default() };
    assert_eq!(site.call(1, &fetch).topics[0].partitions[0].error_code, loading);
    assert_eq!(site.call(2, &fetch).error_code, loading);
}

#[test]
fn kafkas_older_records_are_read_and_unreadable_ones_skipped() {
    let mut site = Site::new();
    let key = b"\0\x01\0\x07readers\0\x05lines\0\0\0\0";
    let version_3 = b"\0\x03\0\0\0\0\0\0\0\x2a\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\x01";
    site.groups.begin_loading(0);
    let mut batch = BatchBuilder::new();
    batch.push(0, Some(key), Some(version_3));
    batch.push(0, Some(key), Some(&version_3[..9]));
    batch.push(0, Some(b"\0\x63a kind from the future"), Some(b""));
    site.groups.load(0, Batch::first(&batch.finish(Compression::None)).unwrap());
    site.groups.finish_loading(0, site.clock().now);
    assert_eq!((site.committed("lines"), site.state()), (42, ("Empty", 0)));
}
