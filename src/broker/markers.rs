//! Ending transactions in the logs that this node leads: for a coordinator, for an operator who
//! sends WriteTxnMarkers, and unasked where a coordinator has lost track of one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::commit_waits::Writer;
use super::errands::Purpose;
use crate::auth::Resource;
use crate::txn::{Asker, partition_of_producer};
use crate::wire::access::Operation;
use crate::wire::ids::LogId;
use crate::wire::kafka::*;
use crate::wire::peer::Errand;
use crate::wire::records::Marker;

/// A transaction that has had no record for this long is asked after.
const PROBE_EVERY: Duration = Duration::from_mins(1);
const PROBE_FOR: Duration = Duration::from_secs(10);
/// In one WriteTxnMarkers. Kafka's tool sends one.
const MARKERS_MAX: usize = 1024;

/// Who wants to hear that a marker is replicated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sender {
    Coordinator(Asker),
    /// A request, and the place of the partition in it.
    Operator(ReplyTo, usize),
    Nobody,
}

#[derive(Default)]
pub struct Markers {
    /// Each request's body and its outcomes so far. At most one for each connection.
    requests: BTreeMap<ReplyTo, (Vec<u8>, Vec<Option<ErrorCode>>)>,
    /// The offset of each open transaction's last batch, when they were last looked at.
    seen: BTreeMap<(LogId, i64), i64>,
    pub probe_at: Duration,
}

impl Markers {
    pub fn forget(&mut self, connection: u64) {
        self.requests.retain(|to, _| to.connection != connection);
    }
}

fn named<'a>(
    request: &'a WriteTxnMarkersRequest<'a>,
) -> impl Iterator<Item = (&'a str, i32, Marker)> {
    request.markers.iter().flat_map(|it| {
        let WritableTxnMarker { producer_id, producer_epoch, coordinator_epoch, .. } = *it;
        let commits = it.transaction_result;
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch, commits };
        it.topics.iter().flat_map(move |topic| {
            topic.partition_indexes.iter().map(move |&index| (topic.name, index, marker))
        })
    })
}

impl Broker {
    pub(super) fn mark_for(&mut self, asker: Asker, log: LogId, marker: Marker) {
        let open =
            self.logs.get(log).and_then(|it| it.summary.transactions.open_of(marker.producer_id));
        let result = match open {
            // A marker must never end a transaction that began after its own.
            Some(open) if open.producer_epoch > marker.producer_epoch => Ok(false),
            _ if !marker.commits && self.is_wasted(log, marker) && self.is_surely_leading(log) => {
                self.void_admission(log, marker.producer_id);
                Ok(false)
            }
            _ => self.mark(log, marker, Sender::Coordinator(asker)).map(|()| true),
        };
        if result != Ok(true) {
            self.answer_errand(asker, ErrorCode::of(&result), -1);
        }
    }

    /// Whether a marker would end nothing here, and only eat into what a full card has left.
    fn is_wasted(&self, log: LogId, marker: Marker) -> bool {
        let transactions = self.logs.get(log).map(|log| &log.summary.transactions);
        self.logs.is_full() && transactions.is_some_and(|it| !it.is_unstable(marker.producer_id))
    }

    fn mark(&mut self, log: LogId, marker: Marker, sender: Sender) -> Result<(), ErrorCode> {
        let known = self.writable(log)?.1.summary.producers.get(marker.producer_id);
        if known.is_some_and(|known| known.coordinator_epoch > marker.coordinator_epoch) {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        }
        let writer = Writer::Marker(sender, marker.producer_id, marker.commits);
        self.write_own(log, &marker.batch(self.clock.wall_ms), writer)?;
        self.void_admission(log, marker.producer_id);
        Ok(())
    }

    pub(super) fn marker_settled(
        &mut self,
        log: LogId,
        (sender, producer_id, commits): (Sender, i64, bool),
        result: Result<(), ErrorCode>,
    ) {
        self.tell_groups_of_marker(log, producer_id, result.map(|()| commits));
        match sender {
            Sender::Coordinator(asker) => self.answer_errand(asker, ErrorCode::of(&result), -1),
            Sender::Operator(to, place) => self.note_marked(to, place, ErrorCode::of(&result)),
            Sender::Nobody => {}
        }
    }

    pub(super) fn write_markers(
        &mut self,
        to: ReplyTo,
        request: &WriteTxnMarkersRequest<'_>,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let count = named(request).count();
        if count > MARKERS_MAX {
            return Err(Malformed::TooManyElements);
        }
        // One more, which is settled last, so that a request without partitions is answered too.
        self.markers.requests.insert(to, (body.to_vec(), vec![None; count + 1]));
        let rights = self.rights(to);
        let allowed = [Operation::Alter, Operation::ClusterAction]
            .map(|it| rights.check(it, Resource::Cluster));
        let allowed = allowed[0].or(allowed[1]);
        for (place, (name, partition, marker)) in named(request).enumerate() {
            let result = allowed.and(self.log_named(name, partition)).and_then(|log| {
                let known = self.writable(log)?.1.summary.producers.get(marker.producer_id);
                if marker.producer_id < 0
                    || known.is_some_and(|it| it.epoch > marker.producer_epoch)
                {
                    return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
                }
                if self.is_wasted(log, marker) {
                    return Err(ErrorCode::KAFKA_STORAGE_ERROR);
                }
                self.mark(log, marker, Sender::Operator(to, place))
            });
            result.unwrap_or_else(|code| self.note_marked(to, place, code));
        }
        self.note_marked(to, count, ErrorCode::NONE);
        Ok(())
    }

    fn note_marked(&mut self, to: ReplyTo, place: usize, code: ErrorCode) {
        let Some((body, mut outcomes)) = self.markers.requests.remove(&to) else { return };
        outcomes[place] = Some(code);
        if outcomes.contains(&None) {
            self.markers.requests.insert(to, (body, outcomes));
            return;
        }
        let request = Reader::new(&body, to.version, true).read::<WriteTxnMarkersRequest<'_>>();
        let mut outcomes = outcomes.into_iter().flatten();
        let mut answer = |topic: &PartitionsOfTopic<'_>| {
            let results = topic.partition_indexes.iter().zip(&mut outcomes);
            results
                .map(|(&partition_index, error_code)| PartitionResult {
                    partition_index,
                    error_code,
                })
                .collect()
        };
        let markers = request.iter().flat_map(|it| &it.markers).map(|marker| {
            let topics = marker.topics.iter();
            let topics = topics
                .map(|it| WritableTxnMarkerTopicResult { name: it.name, partitions: answer(it) });
            WritableTxnMarkerResult { producer_id: marker.producer_id, topics: topics.collect() }
        });
        self.connections.reply(to, &WriteTxnMarkersResponse { markers: markers.collect() });
    }

    /// Only damage to a sole copy, or a deleted transactions topic, can leave one hanging.
    pub(super) fn look_for_hanging(&mut self) {
        let now = self.clock.now;
        if now < self.markers.probe_at {
            return;
        }
        self.markers.probe_at = now + PROBE_EVERY;
        let before = std::mem::take(&mut self.markers.seen);
        for id in self.logs.ids().filter(|&id| self.replicas.leader(id).is_some()) {
            let Some(log) = self.logs.get(id) else { continue };
            for producer_id in log.summary.transactions.open().map(|span| span.producer_id) {
                let offset = log.summary.producers.get(producer_id).map_or(-1, |it| it.last_offset);
                self.markers.seen.insert((id, producer_id), offset);
                if before.get(&(id, producer_id)) == Some(&offset) {
                    self.errands.start(
                        Purpose::Probe(id, producer_id, offset),
                        (TRANSACTIONS_TOPIC.into(), partition_of_producer(producer_id)),
                        Errand::Probe { producer_id, log: id },
                        Some(now + PROBE_FOR),
                    );
                }
            }
        }
    }

    /// Unless the producer has written since `offset`, or its marker has come.
    pub(super) fn abort_hanging(&mut self, log: LogId, producer_id: i64, offset: i64) {
        let known = self.logs.get(log).and_then(|log| log.summary.producers.get(producer_id));
        if known.map_or(-1, |known| known.last_offset) == offset {
            self.abort_open(log, producer_id);
        }
    }

    pub(super) fn abort_open(&mut self, log: LogId, producer_id: i64) {
        let summary = &self.logs.open(log).summary;
        let Some(&open) = summary.transactions.open_of(producer_id) else { return };
        let coordinator_epoch =
            summary.producers.get(producer_id).map_or(-1, |it| it.coordinator_epoch);
        let producer_epoch = open.producer_epoch;
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch, commits: false };
        if self.mark(log, marker, Sender::Nobody).is_ok()
            && let Some(image) = self.cluster.image()
        {
            log::warn!(
                "aborting the transaction at offset {} of {}, which its coordinator will not end",
                open.first,
                image.describe(log)
            );
        }
    }
}
