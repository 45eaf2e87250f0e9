//! The table of committed offsets. It shows a change only once that is replicated, and one in a
//! transaction only once its marker is. Of two changes the later in the log wins.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::{OffsetKey, OffsetValue};
use super::small_map::SmallMap;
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
    /// Whose transaction it belongs to.
    producer_id: Option<i64>,
}

#[derive(Default)]
struct Slot {
    replicated: Option<Committed>,
    /// Waiting for these producers' markers, in the order of the log.
    staged: Vec<(i64, Committed)>,
    changes_in_flight: u32,
    /// Those of them that belong to transactions.
    staged_in_flight: u32,
}

impl Slot {
    fn metadata_bytes(&self) -> usize {
        self.replicated.as_ref().map_or(0, |committed| committed.metadata.len())
    }

    fn extra_bytes(&self) -> usize {
        let staged = self.staged.iter().map(|(_, committed)| SLOT_BYTES + committed.metadata.len());
        self.metadata_bytes() + staged.sum::<usize>()
    }

    fn is_unstable(&self) -> bool {
        !self.staged.is_empty() || self.staged_in_flight > 0
    }
}

type ByTopic = SmallMap<Box<str>, SmallMap<i32, Slot>>;

#[derive(Default)]
pub(super) struct Offsets {
    by_group: BTreeMap<Box<str>, ByTopic>,
    /// The groups in which each producer may have staged offsets.
    staging: BTreeMap<i64, BTreeSet<Box<str>>>,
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

    pub fn has_transaction(&self, group: &str) -> bool {
        self.staging.values().any(|groups| groups.contains(group))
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

    /// Whether an open transaction may yet change it.
    pub fn is_unstable(&self, key: &OffsetKey<'_>) -> bool {
        self.slot(key).is_some_and(Slot::is_unstable)
    }

    /// Whether the log already ends with `committed` for this key.
    pub fn is_settled_at(&self, key: &OffsetKey<'_>, committed: &Committed) -> bool {
        self.slot(key).is_some_and(|slot| {
            slot.changes_in_flight == 0
                && slot.staged.is_empty()
                && slot.replicated.as_ref() == Some(committed)
        })
    }

    /// A commit that takes no more memory always fits, so that a full table stops no consumer.
    pub fn has_room(&self, key: &OffsetKey<'_>, metadata: &str, max_bytes: usize) -> bool {
        let growth = match self.slot(key) {
            Some(slot) if slot.is_unstable() => SLOT_BYTES + metadata.len(),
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
        let topics = self.by_group.get(group).into_iter().flat_map(SmallMap::iter);
        topics.map(|(topic, partitions)| (&**topic, partitions.iter().map(|(index, _)| *index)))
    }

    pub fn begin(
        &mut self,
        key: &OffsetKey<'_>,
        committed: Option<Committed>,
        producer_id: Option<i64>,
    ) -> OffsetChange {
        self.update(key, |slot| {
            slot.changes_in_flight += 1;
            slot.staged_in_flight += u32::from(producer_id.is_some());
        });
        let (group, topic) = (key.group.into(), key.topic.into());
        OffsetChange { group, topic, partition: key.partition, committed, producer_id }
    }

    pub fn finish(&mut self, change: OffsetChange) {
        let OffsetChange { group, topic, partition, committed, producer_id } = change;
        self.update(&OffsetKey { group: &group, topic: &topic, partition }, |slot| {
            slot.changes_in_flight -= 1;
            if let Some(producer_id) = producer_id {
                slot.staged_in_flight -= 1;
                slot.staged.retain(|(by, _)| *by != producer_id);
                slot.staged.extend(committed.map(|committed| (producer_id, committed)));
            } else {
                (slot.replicated, slot.staged) = (committed, Vec::new());
            }
        });
        if let Some(producer_id) = producer_id {
            self.staging.entry(producer_id).or_default().insert(group);
        }
    }

    pub fn staging_producers(&self) -> Vec<i64> {
        self.staging.keys().copied().collect()
    }

    /// Gives the groups that it touched.
    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) -> BTreeSet<Box<str>> {
        let groups = self.staging.remove(&producer_id).unwrap_or_default();
        let end = |slot: &mut Slot| {
            let Some(place) = slot.staged.iter().position(|it| it.0 == producer_id) else { return };
            let (_, committed) = slot.staged.remove(place);
            if commits {
                slot.staged.drain(..place);
                slot.replicated = Some(committed);
            }
            slot.staged.shrink_to_fit();
        };
        for group in &groups {
            for (topic, partitions) in self.places_of(group) {
                for partition in partitions {
                    self.update(&OffsetKey { group, topic: &topic, partition }, end);
                }
            }
        }
        groups
    }

    /// A copy of `topics_of`, for a caller that changes the table.
    pub fn places_of(&self, group: &str) -> Vec<(String, Vec<i32>)> {
        self.topics_of(group)
            .map(|(topic, partitions)| (topic.into(), partitions.collect()))
            .collect()
    }

    /// Keeps `bytes` true, and leaves no empty slot or map behind.
    fn update(&mut self, key: &OffsetKey<'_>, change: impl FnOnce(&mut Slot)) {
        let topics = self.by_group.entry(key.group.into()).or_default();
        let partitions = topics.get_or_insert_with(key.topic.into(), SmallMap::default);
        let slot = partitions.get_or_insert_with(key.partition, || {
            self.bytes += slot_bytes(key);
            Slot::default()
        });
        self.bytes -= slot.extra_bytes();
        change(slot);
        self.bytes += slot.extra_bytes();
        if slot.replicated.is_some() || slot.changes_in_flight > 0 || !slot.staged.is_empty() {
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
