//! Where partitions begin and end, and where a time falls in them.

use std::collections::BTreeMap;

use super::Cluster;
use crate::cli::Failure;
use crate::client::{REPLY_TIMEOUT, Setback, Topic};
use crate::wire::kafka::{
    ErrorCode, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, list_offsets,
};

/// The next offset to read in each partition.
pub type Positions = BTreeMap<i32, i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record stamped at or after this, in milliseconds since 1970.
    Time(i64),
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub first: i64,
    pub end: i64,
    /// The nearest that the partition has to the start that was asked for.
    pub wanted: i64,
}

impl Cluster {
    /// In the order of `partitions`.
    pub fn bounds(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
        start: Start,
    ) -> Result<Vec<Bounds>, Failure> {
        let mut is_retry = false;
        self.patience().retry(|| {
            if std::mem::replace(&mut is_retry, true) {
                self.try_another_contact();
                self.refresh(topic)?;
            }
            self.try_bounds(topic, partitions, start)
        })
    }

    pub fn try_bounds(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        start: Start,
    ) -> Result<Vec<Bounds>, Setback> {
        let firsts = self.list_offsets(topic, partitions, list_offsets::EARLIEST)?;
        // Before the time, so that a record that comes in between is not passed over.
        let ends = self.list_offsets(topic, partitions, list_offsets::LATEST)?;
        let found = match start {
            Start::Time(ms) => self.list_offsets(topic, partitions, ms)?,
            _ => Positions::new(),
        };
        let bounds = partitions.iter().map(|partition| {
            let (first, end) = (firsts[partition], ends[partition]);
            let wanted = match start {
                Start::Earliest => first,
                Start::Offset(offset) => offset.min(end).max(first),
                Start::Time(_) if found[partition] >= 0 => found[partition].min(end),
                Start::Time(_) | Start::Latest => end,
            };
            Bounds { first, end, wanted }
        });
        Ok(bounds.collect())
    }

    /// For a report, which shows what it can of a cluster that is not well.
    pub fn known_bounds(&mut self, topic: &Topic) -> Vec<Option<Bounds>> {
        let mut known = vec![None; topic.partition_count() as usize];
        for (_, partitions) in self.route(topic, 0..topic.partition_count()).0 {
            let found = self.try_bounds(topic, &partitions, Start::Earliest).unwrap_or_default();
            partitions.iter().zip(found).for_each(|(&index, it)| known[index as usize] = Some(it));
        }
        known
    }

    /// An offset for each of `partitions`.
    pub(super) fn list_offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        timestamp: i64,
    ) -> Result<Positions, Setback> {
        let (routes, outcome) = self.route(topic, partitions.iter().copied());
        outcome?;
        let mut offsets = Positions::new();
        for (address, partitions) in routes {
            let asked = partitions.iter().map(|&partition_index| ListOffsetsPartition {
                partition_index,
                timestamp,
                ..Default::default()
            });
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: self.isolation_level,
                topics: vec![ListOffsetsTopic { name: &topic.name, partitions: asked.collect() }],
                ..Default::default()
            };
            let response = self.connection(&address)?.call(&request, REPLY_TIMEOUT)?;
            for partition in partitions {
                let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
                let (code, offset) = (answers.find(|it| it.partition_index == partition))
                    .map_or((ErrorCode::UNKNOWN_SERVER_ERROR, -1), |it| (it.error_code, it.offset));
                Setback::unless_ok(format!("read {}", topic.describe(partition)), code)?;
                offsets.insert(partition, offset);
            }
        }
        Ok(offsets)
    }
}
