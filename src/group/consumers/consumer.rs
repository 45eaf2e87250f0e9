//! One member: what it asked for, what it reads, and what it is to read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::assignors::Assignor;
use crate::group::layout::{ConsumerValue, HeldTopic};
use crate::group::member::MEMBER_BYTES;
use crate::wire::kafka::Uuid;

/// The epoch of a static member that has stopped, and keeps its partitions for a session.
pub const AWAY: i32 = -2;
/// A partition's share of the maps that hold it, and a topic's besides its name.
pub const PARTITION_BYTES: usize = 64;
const TOPIC_BYTES: usize = 32;

/// A topic's id and a partition.
pub type Part = (Uuid, i32);
/// Each with the member's epoch when it got the partition.
pub type Held = BTreeMap<Part, i32>;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// Sorted.
    pub topics: Vec<String>,
    /// Empty for none.
    pub pattern: String,
}

/// What the log holds of a member.
#[derive(Clone, Default, PartialEq)]
pub struct Lasting {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub subscription: Subscription,
    pub assignor: Option<Assignor>,
    pub rebalance_timeout_ms: i32,
    pub epoch: i32,
    /// The member may not have heard of the last change.
    pub previous_epoch: i32,
    pub assigned: Held,
    /// It has been told to give these up, and has yet to say that it did.
    pub revoking: Held,
}

#[derive(Default)]
pub struct Consumer {
    pub lasting: Lasting,
    pub target: BTreeSet<Part>,
    pub expires: Duration,
    pub revoke_by: Duration,
}

/// Partitions that are in order, by topic.
pub fn by_topic<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Vec<(Uuid, Vec<i32>)> {
    let mut topics = Vec::<(Uuid, Vec<i32>)>::new();
    for &(topic, partition) in parts {
        match topics.last_mut().filter(|last| last.0 == topic) {
            Some(last) => last.1.push(partition),
            None => topics.push((topic, vec![partition])),
        }
    }
    topics
}

fn stored(held: &Held) -> Vec<HeldTopic> {
    let mut epochs = held.values().copied();
    let topic = |(topic_id, partitions): (Uuid, Vec<i32>)| {
        let epochs = epochs.by_ref().take(partitions.len()).collect();
        HeldTopic { topic_id, partitions, epochs }
    };
    by_topic(held.keys()).into_iter().map(topic).collect()
}

fn restored(topics: &[HeldTopic]) -> Held {
    let mut held = Held::new();
    for HeldTopic { topic_id, partitions, epochs } in topics {
        held.extend(
            partitions.iter().zip(epochs).map(|(&index, &epoch)| ((*topic_id, index), epoch)),
        );
    }
    held
}

impl Lasting {
    pub fn stored(&self) -> ConsumerValue<'_> {
        ConsumerValue {
            instance_id: self.instance_id.as_deref(),
            rack_id: self.rack_id.as_deref(),
            client_id: &self.client_id,
            client_host: &self.client_host,
            topics: self.subscription.topics.iter().map(String::as_str).collect(),
            pattern: &self.subscription.pattern,
            assignor: self.assignor.map(Assignor::name),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            epoch: self.epoch,
            previous_epoch: self.previous_epoch,
            assigned: stored(&self.assigned),
            revoking: stored(&self.revoking),
        }
    }

    pub fn restore(value: &ConsumerValue<'_>) -> Self {
        let topics = value.topics.iter().map(|&name| name.into()).collect();
        Self {
            instance_id: value.instance_id.map(String::from),
            rack_id: value.rack_id.map(String::from),
            client_id: value.client_id.into(),
            client_host: value.client_host.into(),
            subscription: Subscription { topics, pattern: value.pattern.into() },
            assignor: value.assignor.and_then(Assignor::named),
            rebalance_timeout_ms: value.rebalance_timeout_ms,
            epoch: value.epoch,
            previous_epoch: value.previous_epoch,
            assigned: restored(&value.assigned),
            revoking: restored(&value.revoking),
        }
    }

    /// The epoch in which it got a partition that it may still be reading.
    pub fn holds_since(&self, part: &Part) -> Option<i32> {
        self.assigned.get(part).or(self.revoking.get(part)).copied()
    }

    /// The memory that it takes, roughly, without its partitions.
    pub fn bytes(&self) -> usize {
        let Subscription { topics, pattern } = &self.subscription;
        let texts = self.instance_id.iter().chain(&self.rack_id).chain([&self.client_id, pattern]);
        MEMBER_BYTES
            + texts.chain(topics).map(String::len).sum::<usize>()
            + topics.len() * TOPIC_BYTES
    }
}

impl Consumer {
    pub fn bytes(&self) -> usize {
        let held = self.lasting.assigned.len() + self.lasting.revoking.len();
        self.lasting.bytes() + held.max(self.target.len()) * PARTITION_BYTES
    }

    pub fn is_settled_in(&self, epoch: i32) -> bool {
        let Lasting { assigned, revoking, .. } = &self.lasting;
        self.lasting.epoch == epoch && revoking.is_empty() && assigned.keys().eq(&self.target)
    }

    pub fn deadline(&self) -> Duration {
        let is_revoking = !self.lasting.revoking.is_empty();
        if is_revoking { self.expires.min(self.revoke_by) } else { self.expires }
    }
}
