//! Reading a partition of an internal topic into its coordinator, on becoming its leader.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::errands::Purpose;
use super::jobs::{Reader, Task};
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;
use crate::wire::kafka::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::wire::records::records;

const LOAD_BYTES: usize = 256 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Groups,
    Transactions,
}

/// The partitions of the internal topics that this node leads.
pub type Coordinated = BTreeMap<(Kind, i32), Load>;

pub struct Load {
    pub log: LogId,
    epoch: i32,
    /// The next offset to replay, until the partition is active.
    next: Option<i64>,
    is_reading: bool,
    /// After a read that failed.
    pub retry_at: Option<Duration>,
}

impl Kind {
    pub fn topic(self) -> &'static str {
        match self {
            Self::Groups => OFFSETS_TOPIC,
            Self::Transactions => TRANSACTIONS_TOPIC,
        }
    }
}

impl Broker {
    /// What this node coordinates with a log, if anything.
    pub(super) fn coordinated_with(&self, log: LogId) -> Option<Kind> {
        self.coordinated.iter().find(|(_, load)| load.log == log).map(|(&(kind, _), _)| kind)
    }

    pub(super) fn review_sureness(&mut self) {
        for (&(_, partition), load) in self.coordinated.range((Kind::Transactions, 0)..) {
            self.transactions.set_sure(partition, self.is_surely_leading(load.log));
        }
    }

    /// Starts or ends this node's work as coordinator, if `log` belongs to an internal topic.
    pub(super) fn review_coordination(&mut self, log: LogId) {
        let epoch = self.replicas.leader(log).map(|leader| leader.epoch);
        for kind in [Kind::Groups, Kind::Transactions] {
            let held = self.coordinated.get(&(kind, log.partition)).filter(|load| load.log == log);
            if held.map(|load| load.epoch) != epoch
                && (held.is_some() || self.log_named(kind.topic(), log.partition) == Ok(log))
            {
                self.reload(kind, log);
            }
        }
    }

    /// Forgets what was known of a log, and reads it again if this node leads it.
    pub(super) fn reload(&mut self, kind: Kind, log: LogId) {
        let partition = log.partition;
        self.coordinated.remove(&(kind, partition));
        self.wants_poll = true;
        match kind {
            Kind::Groups => self.groups.resign(partition),
            Kind::Transactions => {
                self.transactions.resign(partition);
                self.errands.cancel(|it| matches!(it, Purpose::Marker(of, _) if *of == partition));
            }
        }
        let Some(epoch) = self.replicas.leader(log).map(|leader| leader.epoch) else { return };
        match kind {
            Kind::Groups => self.groups.begin_loading(partition),
            Kind::Transactions => self.transactions.begin_loading(partition, epoch),
        }
        let load = Load { log, epoch, next: Some(0), is_reading: false, retry_at: None };
        self.coordinated.insert((kind, partition), load);
    }

    pub(super) fn poll_loading(&mut self) {
        let loading = self.coordinated.iter().filter(|(_, load)| load.next.is_some());
        for key in loading.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.load(key);
        }
    }

    /// A partition is active once it is replayed to its end and all of that is replicated.
    fn load(&mut self, key @ (kind, partition): (Kind, i32)) {
        while let Some(load) = self.coordinated.get_mut(&key).filter(|load| !load.is_reading) {
            load.retry_at.take_if(|at| *at <= self.clock.now);
            let next = load.next.filter(|_| load.retry_at.is_none());
            let Some((next, log)) = next.zip(self.logs.get(load.log)) else { return };
            let summary = &log.summary;
            let next = *load.next.insert(next.max(summary.start));
            if next >= summary.end {
                // It could not note that its markers are written, and would write them for ever.
                let can_write =
                    self.replicas.leader(load.log).is_some_and(|it| it.has_min_in_sync());
                if kind == Kind::Transactions && !can_write {
                    return;
                }
                load.next = None;
                return match kind {
                    Kind::Groups => {
                        self.groups.commit_unmarked(partition, |id| {
                            summary.transactions.open_of(id).is_some()
                        });
                        self.groups.finish_loading(partition, self.clock.now)
                    }
                    Kind::Transactions => {
                        self.transactions.finish_loading(partition, self.clock.now)
                    }
                };
            }
            match log.find(load.log, Wanted::range(next, summary.watermark, LOAD_BYTES)) {
                Found::Damaged { .. } => return,
                Found::Memory(pieces) if pieces.is_empty() => return,
                Found::Memory(pieces) => pieces.iter().for_each(|piece| self.replay(key, piece)),
                Found::Disk(read) => {
                    load.is_reading = true;
                    self.start(Task::Read(Reader::Coordinator, read));
                }
            }
        }
    }

    fn replay(&mut self, key @ (kind, partition): (Kind, i32), bytes: &[u8]) {
        let mut scratch = Vec::new();
        for batch in batches(bytes) {
            match kind {
                Kind::Groups => self.groups.load(partition, batch),
                Kind::Transactions => {
                    let all = records(batch, &mut scratch).into_iter().flatten().flatten();
                    for record in all.filter(|_| !batch.is_control()) {
                        self.transactions.load(
                            partition,
                            record.key.unwrap_or_default(),
                            record.value,
                        );
                    }
                }
            }
            self.coordinated.entry(key).and_modify(|load| load.next = Some(batch.end_offset()));
        }
    }

    pub(super) fn coordinator_read_done(&mut self, read: &Read, result: Result<Chunk, ReadError>) {
        let is_current = self.logs.accept(read, result.as_ref().ok());
        let is_awaited =
            |load: &Load| load.log == read.log && load.next == Some(read.wanted.offset);
        let Some((&key, load)) = self.coordinated.iter_mut().find(|(_, load)| is_awaited(load))
        else {
            return;
        };
        load.is_reading = false;
        match result {
            _ if !is_current => {}
            Ok(chunk) => self.replay(key, &chunk.batches),
            Err(_) => load.retry_at = Some(self.clock.now + RETRY_AFTER),
        }
    }
}
