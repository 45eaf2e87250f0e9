//! The range assignor, which every Kafka client offers: each member gets a run of partitions.

use std::collections::BTreeMap;

use crate::wire::kafka::{AssignedTopic, ConsumerAssignment};

pub const NAME: &str = "range";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscriber {
    /// The instance id of a static member, which outlasts its member id; otherwise the latter.
    pub rank: String,
    pub member_id: String,
    pub topics: Vec<String>,
}

/// One assignment for each subscriber, in their order.
pub fn assign<'a>(
    subscribers: &[Subscriber],
    partition_counts: &'a BTreeMap<String, i32>,
) -> Vec<ConsumerAssignment<'a>> {
    let mut assignments = vec![ConsumerAssignment::default(); subscribers.len()];
    for (topic, &count) in partition_counts {
        let readers: Vec<_> =
            (0..subscribers.len()).filter(|&it| subscribers[it].topics.contains(topic)).collect();
        let mut remaining = 0..count;
        for (served, &reader) in readers.iter().enumerate() {
            let share = remaining.len().div_ceil(readers.len() - served);
            let partitions = remaining.by_ref().take(share).collect();
            assignments[reader].assigned_partitions.push(AssignedTopic { topic, partitions });
        }
    }
    assignments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_dealt_among_its_own_readers() {
        let subscribers = [&["a", "b"][..], &["a"], &["a", "b"]].map(|topics| Subscriber {
            rank: String::new(),
            member_id: String::new(),
            topics: topics.iter().map(|&topic| topic.into()).collect(),
        });
        let counts = BTreeMap::from([("a".into(), 7), ("b".into(), 1)]);
        let dealt: Vec<Vec<_>> = (assign(&subscribers, &counts).into_iter())
            .map(|it| {
                it.assigned_partitions.into_iter().map(|it| (it.topic, it.partitions)).collect()
            })
            .collect();
        assert_eq!(dealt[0], [("a", vec![0, 1, 2]), ("b", vec![0])]);
        assert_eq!(dealt[1], [("a", vec![3, 4])]);
        assert_eq!(dealt[2], [("a", vec![5, 6]), ("b", vec![])]);
    }
}
