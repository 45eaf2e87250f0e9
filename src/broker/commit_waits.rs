//! Writes that wait for the watermark to pass them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use super::Broker;
use super::markers::Sender;
use crate::group::WriteId;
use crate::txn::Asker;
use crate::wire::ids::LogId;
use crate::wire::kafka::{ErrorCode, ReplyTo};
use crate::wire::lean::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    Coordinator(WriteId),
    /// A request, and the place of the partition in it.
    Producer(ReplyTo, u32),
    /// With the producer id, and whether it commits.
    Marker(Sender, i64, bool),
    /// Of dead letters.
    Forwarder(Asker),
}

/// The end offset and the writer, and the deadline.
type Wait = ((i64, Writer), Duration);

/// Bounded by the connections' requests in flight, and by the coordinators' own limits.
#[derive(Default)]
pub struct CommitWaits {
    /// In order, for each log.
    waits: Table<LogId, VecDeque<Wait>>,
    /// No later than any deadline. Nearly every wait ends well before it, so none is kept in order.
    pub earliest: Option<Duration>,
}

impl CommitWaits {
    pub fn add(&mut self, log: LogId, end: i64, writer: Writer, deadline: Duration) {
        let waits = self.waits.entry(log).or_default();
        match waits.binary_search_by_key(&(end, writer), |wait| wait.0) {
            Ok(place) => waits[place].1 = deadline,
            Err(place) => waits.insert(place, ((end, writer), deadline)),
        }
        self.earliest = Some(self.earliest.map_or(deadline, |earliest| earliest.min(deadline)));
    }

    fn pop(&mut self, log: LogId, upto: i64) -> Option<(i64, Writer)> {
        let Entry::Occupied(mut waits) = self.waits.entry(log) else { return None };
        let (wait, _) = waits.get_mut().pop_front_if(|((end, _), _)| *end <= upto)?;
        if waits.get().is_empty() {
            waits.remove();
        }
        Some(wait)
    }

    fn take_expired(&mut self, now: Duration) -> Vec<(LogId, Writer)> {
        let mut expired = Vec::new();
        self.waits.retain(|&log, waits| {
            waits.retain(|&((_, writer), deadline)| {
                expired.extend((deadline <= now).then_some((log, writer)));
                deadline > now
            });
            !waits.is_empty()
        });
        self.earliest = self.waits.values().flatten().map(|wait| wait.1).min();
        expired
    }
}

impl Broker {
    /// Answers the writes to a log that have succeeded, or that no longer can. A log is only ever
    /// truncated by a follower, and by then its waits have ended here.
    pub(super) fn settle_waits(&mut self, log: LogId) {
        let watermark = self.logs.get(log).map_or(i64::MIN, |log| log.summary.watermark);
        let failure = match self.replicas.leader(log) {
            Some(leader) if leader.has_min_in_sync() => None,
            Some(_) => Some(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND),
            None => Some(self.why_not_led(log)),
        };
        while let Some((end, writer)) =
            self.commit_waits.pop(log, if failure.is_some() { i64::MAX } else { watermark })
        {
            self.end_wait(log, writer, failure.filter(|_| end > watermark).map_or(Ok(()), Err));
        }
    }

    pub(super) fn expire_waits(&mut self) {
        let (now, waits) = (self.clock.now, &mut self.commit_waits);
        if waits.earliest.is_none_or(|earliest| earliest > now) {
            return;
        }
        for (log, writer) in waits.take_expired(now) {
            self.end_wait(log, writer, Err(ErrorCode::REQUEST_TIMED_OUT));
        }
    }

    fn end_wait(&mut self, log: LogId, writer: Writer, result: Result<(), ErrorCode>) {
        match writer {
            Writer::Producer(to, place) => self.produce_settled(to, place, log, result),
            Writer::Forwarder(asker) => {
                self.answer_chore(asker, result.map(|()| Default::default()))
            }
            Writer::Coordinator(id) => self.coordinator_write_settled(log, id, result),
            Writer::Marker(sender, producer_id, commits) => {
                self.marker_settled(log, (sender, producer_id, commits), result)
            }
        }
    }
}
