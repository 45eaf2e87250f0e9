//! The coordinator of transactions, as a state machine without I/O.
//!
//! Each transactional id belongs to one partition of `__transaction_state`, and the broker that
//! leads the partition coordinates it. The broker loads and drives `Transactions` as it does the
//! groups, and also carries its markers to the partitions' leaders.
//!
//! A change shows in memory at once, and nothing that rests on it leaves before it is replicated.
//! So a transaction's outcome is fixed before its first marker is written, and whoever leads next
//! finishes it. After a failed write memory is thrown away and read again from the log.

mod admin;
mod coordinator;
mod entry;
mod layout;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::coordinator::Coordinator;
pub use self::entry::MAX_ID_BYTES;
use crate::group::{Clock, Topics, WriteId, partition_for};
use crate::wire::kafka::{ErrorCode, ReplyTo, TRANSACTIONS_TOPIC};
use crate::wire::records::Marker;

/// Kafka's default.
pub const MAX_TIMEOUT: Duration = Duration::from_mins(15);
/// Answers that wait for the log. Past this, requests get an error that clients retry.
const MAX_HELD: usize = 4096;

/// The limits hold for each partition of the transactions topic.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Past this the id that has been idle longest is forgotten.
    pub max_ids: usize,
    pub max_open: usize,
    /// Memory for the partitions of all open transactions, at about 50 bytes each.
    pub max_partition_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_ids: 4_000, max_open: 500, max_partition_bytes: 2 << 20 }
    }
}

/// A topic's name and a partition.
pub type Place = (Box<str>, i32);

/// The broker's name for a partition's leader that has asked something.
pub type Asker = (Option<crate::cluster::LinkId>, u64);

#[derive(Debug, PartialEq)]
pub enum Output {
    /// A whole frame, with its length.
    Reply(ReplyTo, Vec<u8>),
    /// With the coordinator's epoch.
    Verdict(Asker, ErrorCode, i32),
    /// A sealed batch to append to a partition of the transactions topic, in the order given.
    Write { partition: i32, id: WriteId, batch: Vec<u8> },
    /// To be tried until it is replicated, and then reported to `marked`.
    Mark { partition: i32, id: std::sync::Arc<str>, place: Place, marker: Marker },
}

/// An answer that waits until some partitions have replicated some writes.
struct Held {
    waits: Vec<(i32, WriteId)>,
    success: Output,
    failure: Output,
}

/// Every transactional id that this broker coordinates.
pub struct Transactions {
    settings: Settings,
    coordinators: BTreeMap<i32, Coordinator>,
    held: Vec<Held>,
    outputs: VecDeque<Output>,
    /// Above the id of every write of a coordinator that has resigned.
    first_write: WriteId,
}

impl Transactions {
    pub fn new(settings: Settings) -> Self {
        let (coordinators, held, outputs) = Default::default();
        Self { settings, coordinators, held, outputs, first_write: 1 }
    }

    /// Starts a partition afresh, in its leader's `epoch`.
    pub fn begin_loading(&mut self, partition: i32, epoch: i32) {
        self.resign(partition);
        let coordinator = Coordinator::new(partition, epoch, self.first_write, self.settings);
        self.coordinators.insert(partition, coordinator);
    }

    /// Replays the next record of a loading partition. One that cannot be read is skipped.
    pub fn load(&mut self, partition: i32, key: &[u8], value: Option<&[u8]>) {
        let Some(coordinator) = self.coordinators.get_mut(&partition) else { return };
        if let Err(cause) = coordinator.load(key, value) {
            log::warn!("skipping a record of {TRANSACTIONS_TOPIC}-{partition}: {cause}");
        }
    }

    /// To be called once the whole log is replayed, and all of it is replicated.
    pub fn finish_loading(&mut self, partition: i32, now: Duration) {
        if let Some(coordinator) = self.coordinators.get_mut(&partition) {
            coordinator.finish_loading(now, &mut self.outputs);
        }
    }

    /// Forgets a partition, and answers all that wait on it. Its markers must be dropped.
    pub fn resign(&mut self, partition: i32) {
        let Some(coordinator) = self.coordinators.remove(&partition) else { return };
        self.outputs.retain(|output| match output {
            Output::Write { partition: of, .. } | Output::Mark { partition: of, .. } => {
                *of != partition
            }
            _ => true,
        });
        self.first_write = self.first_write.max(coordinator.resign(&mut self.outputs));
        let failed = self.held.extract_if(.., |held| held.waits.iter().any(|it| it.0 == partition));
        self.outputs.extend(failed.map(|held| held.failure));
    }

    /// To be called before each request.
    pub fn set_sure(&mut self, partition: i32, is_sure: bool) {
        self.coordinators.entry(partition).and_modify(|it| it.is_sure = is_sure);
    }

    /// Whether a partition is loading or active.
    pub fn holds(&self, partition: i32) -> bool {
        self.coordinators.contains_key(&partition)
    }

    /// Reports a write, and with it every earlier one to the partition. A failure resigns the
    /// partition. News of a write from before a resignation is ignored.
    pub fn written(
        &mut self,
        now: Duration,
        partition: i32,
        id: WriteId,
        result: Result<(), ErrorCode>,
    ) {
        let coordinator = self.coordinators.get_mut(&partition);
        let Some(coordinator) = coordinator.filter(|it| id > it.replicated) else { return };
        if result.is_err() {
            return self.resign(partition);
        }
        // Before the markers, so that no leave to write arrives after the marker that ends it.
        let released = self.held.extract_if(.., |held| {
            held.waits.retain(|&(of, write)| of != partition || write > id);
            held.waits.is_empty()
        });
        self.outputs.extend(released.map(|held| held.success));
        coordinator.written(now, id, &mut self.outputs);
    }

    /// A marker is replicated, or its partition is gone.
    pub fn marked(&mut self, clock: Clock, partition: i32, id: &str, place: &Place) {
        if let Some(coordinator) = self.coordinators.get_mut(&partition) {
            coordinator.marked(clock, id, place, &mut self.outputs);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.coordinators.values().filter_map(Coordinator::next_deadline).min()
    }

    /// Does all that is due, and gathers the changes since the last call into writes.
    pub fn poll(&mut self, clock: Clock, rng: &mut fastrand::Rng) {
        for coordinator in self.coordinators.values_mut() {
            coordinator.handle_timeout(clock, rng, &mut self.outputs);
            coordinator.flush(clock, &mut self.outputs);
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn coordinator_of(
        &mut self,
        topics: &dyn Topics,
        id: &str,
    ) -> Result<&mut Coordinator, ErrorCode> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let (_, count) = topics.find(TRANSACTIONS_TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        match self.coordinators.get_mut(&partition_for(id, count)) {
            Some(it) if it.is_active && self.held.len() < MAX_HELD => Ok(it),
            Some(_) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            None => Err(ErrorCode::NOT_COORDINATOR),
        }
    }

    /// Sends `success` once all that is known of these ids is replicated, or else `failure`. That
    /// also replaces a refusal from a node that may be out of date, since producers die of those.
    fn answer(
        &mut self,
        (topics, ids): (&dyn Topics, &[&str]),
        is_refusal: bool,
        [success, failure]: [Output; 2],
    ) {
        let is_unsure = |id: &&str| self.coordinator_of(topics, id).is_ok_and(|it| !it.is_sure);
        if is_refusal && ids.iter().any(is_unsure) {
            return self.outputs.push_back(failure);
        }
        let wait = |id: &&str| self.coordinator_of(topics, id).ok()?.unreplicated(id);
        let mut waits: Vec<_> = ids.iter().filter_map(wait).collect();
        waits.sort_unstable_by(|a, b| b.cmp(a));
        waits.dedup_by_key(|wait| wait.0);
        if waits.is_empty() {
            self.outputs.push_back(success);
        } else {
            self.held.push(Held { waits, success, failure });
        }
    }
}

/// The partition of the transactions topic whose coordinator gave out a producer id.
pub fn partition_of_producer(producer_id: i64) -> i32 {
    (producer_id & entry::PARTITION_BITS) as i32
}
