//! The table of committed offsets. It shows a change only once that is replicated.

use std::collections::BTreeMap;

use super::layout::{OffsetKey, OffsetValue};
use crate::wire::kafka::Uuid;

/// An offset's share of the maps that hold it, the same on every architecture.
const SLOT_BYTES: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Box<str>,
    /// Tells the topic from a later one of the same name. Zero if not known.
    pub topic_id: Uuid,
}

impl From<&OffsetValue<'_>> for Committed {
    fn from(value: &OffsetValue<'_>) -> Self {
        let &OffsetValue { offset, leader_epoch, metadata, topic_id, .. } = value;
        Self { offset, leader_epoch, metadata: metadata.into(), topic_id }
    }
}

/// A commit or a deletion that is being written.
pub(super) struct OffsetChange {
    group: Box<str>,
    topic: Box<str>,
    partition: i32,
    committed: Option<Committed>,
}

#[derive(Default)]
struct Slot {
    replicated: Option<Committed>,
    changes_in_flight: usize,
}

impl Slot {
    fn metadata_bytes(&self) -> usize {
        self.replicated.as_ref().map_or(0, |committed| committed.metadata.len())
    }
}

type ByName<T> = BTreeMap<Box<str>, T>;

#[derive(Default)]
pub(super) struct Offsets {
    by_group: ByName<ByName<BTreeMap<i32, Slot>>>,
    bytes: usize,
}

/// The names count for each offset, because each record in the log repeats them.
fn slot_bytes(key: &OffsetKey<'_>) -> usize {
    SLOT_BYTES + key.group.len() + key.topic.len()
}

impl Offsets {
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.by_group.keys().map(|group| &**group)
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.by_group.contains_key(group)
    }

    fn slot(&self, key: &OffsetKey<'_>) -> Option<&Slot> {
        self.by_group.get(key.group)?.get(key.topic)?.get(&key.partition)
    }

    /// Whether there is an offset under `key`, or one on its way.
    pub fn contains(&self, key: &OffsetKey<'_>) -> bool {
        self.slot(key).is_some()
    }

    pub fn replicated(&self, key: &OffsetKey<'_>) -> Option<&Committed> {
        self.slot(key)?.replicated.as_ref()
    }

    /// Whether the log already ends with `committed` for this key.
    pub fn is_settled_at(&self, key: &OffsetKey<'_>, committed: &Committed) -> bool {
        self.slot(key).is_some_and(|slot| {
            slot.changes_in_flight == 0 && slot.replicated.as_ref() == Some(committed)
        })
    }

    /// A commit that takes no more memory always fits, so that a full table stops no consumer.
    pub fn has_room(&self, key: &OffsetKey<'_>, metadata: &str, max_bytes: usize) -> bool {
        let growth = match self.slot(key) {
            Some(slot) => metadata.len().saturating_sub(slot.metadata_bytes()),
            None => slot_bytes(key) + metadata.len(),
        };
        growth == 0 || self.bytes + growth <= max_bytes
    }

    /// A group's topics with their partitions, including offsets that are on their way.
    pub fn topics_of(
        &self,
        group: &str,
    ) -> impl Iterator<Item = (&str, impl Iterator<Item = i32>)> {
        let topics = self.by_group.get(group).into_iter().flatten();
        topics.map(|(topic, partitions)| (&**topic, partitions.keys().copied()))
    }

    pub fn load(&mut self, key: &OffsetKey<'_>, committed: Option<Committed>) {
        self.update(key, |slot| slot.replicated = committed);
    }

    pub fn begin(&mut self, key: &OffsetKey<'_>, committed: Option<Committed>) -> OffsetChange {
        self.update(key, |slot| slot.changes_in_flight += 1);
        let (group, topic) = (key.group.into(), key.topic.into());
        OffsetChange { group, topic, partition: key.partition, committed }
    }

    pub fn finish(&mut self, change: OffsetChange) {
        let OffsetChange { group, topic, partition, committed } = change;
        self.update(&OffsetKey { group: &group, topic: &topic, partition }, |slot| {
            slot.changes_in_flight -= 1;
            slot.replicated = committed;
        });
    }

    /// Keeps `bytes` true, and leaves no empty slot or map behind.
    fn update(&mut self, key: &OffsetKey<'_>, change: impl FnOnce(&mut Slot)) {
        let topics = self.by_group.entry(key.group.into()).or_default();
        let partitions = topics.entry(key.topic.into()).or_default();
        let slot = partitions.entry(key.partition).or_insert_with(|| {
            self.bytes += slot_bytes(key);
            Slot::default()
        });
        self.bytes -= slot.metadata_bytes();
        change(slot);
        self.bytes += slot.metadata_bytes();
        if slot.replicated.is_some() || slot.changes_in_flight > 0 {
            return;
        }
        self.bytes -= slot_bytes(key);
        partitions.remove(&key.partition);
        if partitions.is_empty() {
            topics.remove(key.topic);
        }
        if topics.is_empty() {
            self.by_group.remove(key.group);
        }
    }
}
