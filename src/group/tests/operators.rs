use super::site::*;
use crate::group::{Settings, partition_for};
use crate::wire::kafka::{ErrorCode as E, *};

fn delete_outcomes(site: &Site, to: ReplyTo) -> Vec<E> {
    site.reply::<DeleteGroupsResponse<'_>>(to).results.iter().map(|it| it.error_code).collect()
}

#[test]
fn a_description_shows_assignments_only_while_they_hold() {
    let mut site = Site::new();
    let [member] = site.stable([None]);
    let group = site.describe();
    assert_eq!((group.protocol_type, group.protocol_data), ("consumer", "range"));
    let described = &group.members[0];
    assert_eq!((described.client_id, described.client_host), ("app", "/192.0.2.1"));
    assert_eq!(described.member_assignment, member.id.as_bytes());

    site.send(3, &Client::default().join_request());
    assert!(site.describe().members.iter().all(|member| member.member_assignment.is_empty()));
}

#[test]
fn a_missing_group_is_an_error_from_version_6() {
    let mut site = Site::new();
    let request = DescribeGroupsRequest { groups: vec!["none"], ..Default::default() };
    assert_eq!(site.call(5, &request).groups[0].error_code, E::NONE);
    assert_eq!(site.call(6, &request).groups[0].error_code, E::GROUP_ID_NOT_FOUND);
}

#[test]
fn groups_are_listed_by_state_and_type() {
    let mut site = Site::new();
    site.stable([None]);
    let commit = Client::OUTSIDER.commit_request("lines", 1);
    site.try_commit(&OffsetCommitRequest { group_id: "manual", ..commit });
    let mut list = |states_filter, types_filter| -> Vec<_> {
        let response = site.call(5, &ListGroupsRequest { states_filter, types_filter });
        response.groups.iter().map(|group| (group.group_id, group.protocol_type)).collect()
    };
    assert_eq!(list(vec![], vec!["Classic"]), [("manual", ""), (GROUP, "consumer")]);
    assert_eq!(list(vec!["stable"], vec![]), [(GROUP, "consumer")]);
    assert_eq!(list(vec![], vec!["consumer"]), []);
}

#[test]
fn only_an_empty_group_is_deleted() {
    let mut site = Site::new();
    let [member] = site.stable([None]);
    site.commit(member, 5);
    let request = DeleteGroupsRequest { groups_names: vec![GROUP, "none"] };
    let to = site.send(2, &request);
    assert_eq!(delete_outcomes(&site, to), [E::NON_EMPTY_GROUP, E::GROUP_ID_NOT_FOUND]);
    site.leave(member);
    let to = site.send(2, &request);
    assert_eq!(delete_outcomes(&site, to), [E::NONE, E::GROUP_ID_NOT_FOUND]);
    site.reload(0);
    assert_eq!((site.state(), site.committed("lines")), (("Dead", 0), -1));
}

#[test]
fn a_deletion_across_partitions_waits_for_each() {
    assert_eq!(["a", "b", "c"].map(|id| partition_for(id, 3)), [1, 2, 0]);
    let mut site = Site::with(Settings::default(), 3);
    for group_id in ["a", "b"] {
        let commit = Client::OUTSIDER.commit_request("lines", 1);
        site.try_commit(&OffsetCommitRequest { group_id, ..commit });
    }
    site.groups.resign(0);
    site.is_stalled = true;
    let to = site.send(2, &DeleteGroupsRequest { groups_names: vec!["a", "b", "c"] });
    site.replicate();
    assert!(site.is_waiting(to));
    site.replicate();
    assert_eq!(delete_outcomes(&site, to), [E::NONE, E::NONE, E::NOT_COORDINATOR]);
}

#[test]
fn offsets_are_deleted_only_for_topics_that_no_member_reads() {
    let mut site = Site::new();
    let topics = ["lines", "alarms", "none"].map(|name| OffsetDeleteRequestTopic {
        name,
        partitions: vec![OffsetDeleteRequestPartition { partition_index: 0 }],
    });
    let request = OffsetDeleteRequest { group_id: GROUP, topics: topics.into() };
    assert_eq!(site.call(0, &request).error_code, E::GROUP_ID_NOT_FOUND);

    let [member] = site.stable([None]);
    site.commit(member, 5);
    site.try_commit(&member.commit_request("alarms", 6));
    let outcomes = site.call(0, &request).topics.into_iter().map(|it| it.partitions[0].error_code);
    assert!(outcomes.eq([E::GROUP_SUBSCRIBED_TO_TOPIC, E::NONE, E::UNKNOWN_TOPIC_OR_PARTITION]));
    assert_eq!((site.committed("lines"), site.committed("alarms")), (5, -1));
}
