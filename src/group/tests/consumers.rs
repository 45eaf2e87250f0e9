use std::time::Duration;

use super::site::*;
use crate::group::Settings;
use crate::wire::kafka::{ErrorCode as E, *};

const SESSION_SECONDS: u64 = 45;

/// A member that takes what it is given, and says so in its next heartbeat.
#[derive(Clone)]
struct Reader(ConsumerGroupHeartbeatRequest<'static>);

impl Reader {
    fn new(member_id: &'static str, pattern: &'static str) -> Self {
        Self(ConsumerGroupHeartbeatRequest {
            group_id: GROUP,
            member_id,
            rebalance_timeout_ms: 10_000,
            subscribed_topic_regex: Some(pattern),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        })
    }

    /// Gives the number of its partitions.
    fn beat(&mut self, site: &mut Site) -> Result<usize, E> {
        let response = site.call(1, &self.0);
        response.error_code.into_result()?;
        let topics = response.assignment.unwrap().topic_partitions;
        let count = topics.iter().map(|topic| topic.partitions.len()).sum();
        (self.0.member_epoch, self.0.topic_partitions) = (response.member_epoch, Some(topics));
        Ok(count)
    }
}

#[test]
fn a_partition_stays_with_its_holder_across_a_failover_until_that_lets_go() {
    let mut site = Site::new();
    let [mut a, mut b] = ["a", "b"].map(|id| Reader::new(id, "lines"));
    assert_eq!((a.beat(&mut site), b.beat(&mut site)), (Ok(20_000), Ok(0)));
    assert_eq!(a.beat(&mut site), Ok(10_000));
    site.reload(0);
    assert_eq!(b.beat(&mut site), Ok(0));
    assert_eq!((a.beat(&mut site), b.beat(&mut site)), (Ok(10_000), Ok(10_000)));

    let (epoch, writes) = (a.0.member_epoch, site.log.len());
    site.reload(0);
    assert_eq!((a.beat(&mut site), a.0.member_epoch), (Ok(10_000), epoch));
    assert_eq!(site.log.len(), writes, "a steady group writes nothing");
}

#[test]
fn an_assignment_is_not_shown_before_it_is_replicated_even_to_a_retry() {
    let mut site = Site::new();
    site.is_stalled = true;
    let request = Reader::new("a", "alarms").0;
    let tries = [site.send(1, &request), site.send(1, &request)];
    assert_eq!(tries.map(|to| site.is_waiting(to)), [true; 2]);
    site.replicate();
    assert_eq!(tries.map(|to| site.is_waiting(to)), [false; 2]);
}

#[test]
fn a_silent_member_and_one_that_keeps_its_partitions_are_dropped() {
    for (is_silent, seconds) in [(true, SESSION_SECONDS), (false, 10)] {
        let mut site = Site::new();
        let [mut a, mut b] = ["a", "b"].map(|id| Reader::new(id, "lines"));
        assert_eq!((a.beat(&mut site), b.beat(&mut site)), (Ok(20_000), Ok(0)));
        for _ in 0..seconds {
            assert_eq!(b.beat(&mut site), Ok(0));
            assert!(is_silent || a.clone().beat(&mut site) == Ok(10_000));
            site.wait(1);
        }
        assert_eq!((b.beat(&mut site), a.beat(&mut site)), (Ok(20_000), Err(E::UNKNOWN_MEMBER_ID)));
    }
}

#[test]
fn members_that_leave_together_are_not_given_each_others_partitions() {
    let mut site = Site::new();
    let [mut a, mut b] = ["a", "b"].map(|id| Reader::new(id, "lines"));
    assert_eq!((b.beat(&mut site), a.beat(&mut site)), (Ok(20_000), Ok(0)));
    assert_eq!((b.beat(&mut site), b.beat(&mut site)), (Ok(10_000), Ok(10_000)));
    assert_eq!(a.beat(&mut site), Ok(10_000));
    site.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: -1, ..b.0 });
    assert_eq!(a.beat(&mut site), Ok(10_000));
    assert_eq!(site.call(1, &a.0).heartbeat_interval_ms, 1050);
    site.wait(1);
    assert_eq!(a.beat(&mut site), Ok(20_000));
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut site = Site::new();
    let mut reader = Reader::new("a", "al.*|line");
    assert_eq!(reader.beat(&mut site), Ok(1));
    for (partitions, expected) in [(Some(2), 3), (Some(5), 6), (None, 1)] {
        site.topics.0.remove("alerts");
        site.topics.0.extend(partitions.map(|count| ("alerts", ([3; 16], count))));
        site.groups.topics_changed();
        assert_eq!(reader.beat(&mut site), Ok(expected));
    }
}

#[test]
fn a_heavy_pattern_is_matched_over_many_heartbeats_and_a_failover_takes_nothing_away() {
    let mut site = Site::new();
    site.topics.0.extend(
        (10..200)
            .map(|id| (&*format!("the-sensor-on-the-left-of-door-{id}").leak(), ([id; 16], 1))),
    );
    let mut reader = Reader::new("a", "(?:.*){500}0");
    let beats = std::iter::repeat_with(|| reader.beat(&mut site)).take(100);
    assert!((4..100).contains(&beats.take_while(|count| *count == Ok(0)).count()));
    site.reload(0);
    assert!((0..100).all(|_| reader.beat(&mut site) == Ok(19)));
}

#[test]
fn a_running_group_keeps_its_members_when_a_new_topic_does_not_fit() {
    let mut site = Site::with(Settings { max_member_bytes: 10_000, ..Settings::default() }, 1);
    let mut reader = Reader::new("a", "al.*");
    assert_eq!(reader.beat(&mut site), Ok(1));
    site.topics.0.insert("alerts", ([3; 16], 1000));
    site.groups.topics_changed();
    let counts = [0; 3].map(|_| reader.beat(&mut site).unwrap());
    assert!((100..200).contains(&counts[0]) && counts == [counts[0]; 3], "{counts:?}");

    site.reload(0);
    let delete = OffsetDeleteRequestTopic { name: "alerts", partitions: vec![Default::default()] };
    let deleted = site.call(0, &OffsetDeleteRequest { group_id: GROUP, topics: vec![delete] });
    assert_eq!(deleted.topics[0].partitions[0].error_code, E::GROUP_SUBSCRIBED_TO_TOPIC);
    assert_eq!(reader.beat(&mut site), Ok(counts[0]));
}

#[test]
fn a_group_that_is_short_reads_the_same_partitions_as_members_come_and_go() {
    let mut site = Site::with(Settings { max_member_bytes: 10_000, ..Settings::default() }, 1);
    site.topics.0.insert("alarms", ([2; 16], 20));
    let [mut a, mut b] = ["a", "b"].map(|id| Reader::new(id, "al.*"));
    let settle = |site: &mut Site, a: &mut Reader, b: &mut Reader| {
        [0; 4].map(|_| a.beat(site).unwrap() + b.beat(site).unwrap())[3]
    };
    settle(&mut site, &mut a, &mut b);
    site.topics.0.insert("alerts", ([3; 16], 1000));
    site.groups.topics_changed();
    let before = settle(&mut site, &mut a, &mut b);
    site.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: -1, ..b.0 });
    let mut b = Reader::new("b", "al.*");
    assert_eq!(settle(&mut site, &mut b, &mut a), before);

    site.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: -1, ..b.0 });
    site.wait(1);
    a.beat(&mut site).unwrap();
    let held = a.0.topic_partitions.iter().flatten().find(|it| it.topic_id == [2; 16]);
    assert_eq!(held.map(|it| it.partitions.len()), Some(20));
}

#[test]
fn a_group_that_is_short_takes_nothing_from_a_member_of_another_that_restarts() {
    let mut site = Site::with(Settings { max_member_bytes: 10_000, ..Settings::default() }, 1);
    site.topics.0.insert("doors", ([4; 16], 20));
    let [mut a, mut b, mut greedy] =
        [("a", "doors"), ("b", "doors"), ("c", "al.*")].map(|(id, it)| Reader::new(id, it));
    greedy.0.group_id = "greedy";
    for _ in 0..3 {
        [&mut a, &mut b, &mut greedy].into_iter().for_each(|it| _ = it.beat(&mut site).unwrap());
    }
    site.topics.0.insert("alerts", ([3; 16], 1000));
    site.groups.topics_changed();
    greedy.beat(&mut site).unwrap();
    site.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: -1, ..b.0 });
    site.wait(1);
    greedy.beat(&mut site).unwrap();
    assert_eq!((a.beat(&mut site), Reader::new("b", "doors").beat(&mut site)), (Ok(20), Ok(0)));
}

#[test]
fn members_and_their_partitions_are_limited() {
    let settings =
        Settings { max_members_per_group: 2, max_member_bytes: 10_000, ..Settings::default() };
    let mut site = Site::with(settings, 1);
    let outcomes = [("a", "alarms"), ("b", "lines"), ("c", "alarms"), ("d", "alarms")]
        .map(|(id, topic)| Reader::new(id, topic).beat(&mut site));
    let full = Err(E::GROUP_MAX_SIZE_REACHED);
    assert_eq!(outcomes, [Ok(1), full, Ok(0), full]);
}

#[test]
fn offsets_last_while_there_is_a_member_and_for_the_retention_after_it_leaves() {
    let retention = Duration::from_secs(900);
    let mut site = Site::with(Settings { offsets_retention: retention, ..Settings::default() }, 1);
    site.commit(Client::OUTSIDER, 5);
    let mut reader = Reader::new("a", "alarms");
    for _ in 0..100 {
        reader.beat(&mut site).unwrap();
        site.wait(20);
    }
    site.call(1, &ConsumerGroupHeartbeatRequest { member_epoch: -1, ..reader.0 });
    site.wait(900);
    assert_eq!(site.committed("lines"), 5);
    site.wait(20);
    assert_eq!(site.committed("lines"), -1);
}
