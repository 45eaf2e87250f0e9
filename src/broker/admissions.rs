//! A producer's first write to a log in a transaction needs its coordinator's word that the
//! transaction holds that log. Without it no marker would come, and readers would wait for ever.
//!
//! The request waits on its connection meanwhile. A marker voids the word that was given before it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Broker;
use super::errands::Purpose;
use crate::group::partition_for;
use crate::txn::MAX_ID_BYTES;
use crate::wire::ids::LogId;
use crate::wire::kafka::{ErrorCode, ReplyTo, TRANSACTIONS_TOPIC};
use crate::wire::peer::Errand;

/// Longer than a failover takes, and well within the time that clients give a request.
const ASK_FOR: Duration = Duration::from_secs(5);
/// An answer that its request has not come back for is forgotten after this.
const KEEP_FOR: Duration = Duration::from_secs(10);
/// One for each partition that a broker may hold.
const ADMISSIONS_MAX: usize = 4096;

/// A write in a transaction.
#[derive(Clone, Copy)]
pub struct Entrant<'a> {
    pub transactional_id: &'a str,
    pub producer: (i64, i16),
    /// Newer requests add their partitions themselves.
    pub adds: bool,
}

struct Admission {
    /// Of the producer, and of the log's leader.
    epochs: (i16, i32),
    /// A refusal holds only for this request. Another may come after the partition was added.
    asked_for: ReplyTo,
    answer: Option<ErrorCode>,
    expires: Duration,
}

#[derive(Default)]
pub struct Admissions {
    by_producer: BTreeMap<(LogId, i64), Admission>,
    /// Connections whose next request waits for an answer.
    waiting: BTreeSet<u64>,
}

impl Admission {
    fn holds_for(&self, to: ReplyTo, epochs: (i16, i32)) -> bool {
        self.epochs == epochs && (self.answer == Some(ErrorCode::NONE) || self.asked_for == to)
    }
}

impl Broker {
    /// The epochs in which `producer` would begin a transaction in a log, if it needs to ask.
    fn needs_admission(&self, id: LogId, (producer_id, epoch): (i64, i16)) -> Option<(i16, i32)> {
        let (leader, log) = self.writable(id).ok()?;
        let (producers, transactions) = (&log.summary.producers, &log.summary.transactions);
        let is_fenced = producers.get(producer_id).is_some_and(|known| known.epoch > epoch);
        let is_open =
            transactions.open_of(producer_id).is_some_and(|it| it.producer_epoch == epoch);
        (!is_fenced && !is_open).then_some((epoch, leader.epoch))
    }

    /// Asks for what these writes need. If any answer is still to come, the request is taken back
    /// and must wait.
    pub(super) fn awaits_admission<'a>(
        &mut self,
        to: ReplyTo,
        writes: impl IntoIterator<Item = (LogId, Entrant<'a>)>,
    ) -> bool {
        // A request may name a log twice. Only its first write there is asked about.
        let (mut waits, mut seen) = (false, BTreeSet::new());
        for (log, entrant) in writes.into_iter().filter(|(log, _)| seen.insert(*log)) {
            waits |= self.ask_admission(to, log, entrant).is_some();
        }
        if waits {
            self.connections.take_back(to);
            self.admissions.waiting.insert(to.connection);
        }
        waits
    }

    /// `Some` while the answer is awaited.
    fn ask_admission(&mut self, to: ReplyTo, log: LogId, entrant: Entrant<'_>) -> Option<()> {
        let Entrant { transactional_id, producer, adds } = entrant;
        let (now, epochs) = (self.clock.now, self.needs_admission(log, producer)?);
        let admissions = &mut self.admissions.by_producer;
        let is_awaited = |it: &Admission| {
            it.asked_for.connection != to.connection
                && self.connections.get(it.asked_for.connection).is_some()
        };
        match admissions.get(&(log, producer.0)) {
            Some(Admission { answer: None, .. }) => return Some(()),
            Some(known) if known.holds_for(to, epochs) && now < known.expires => return None,
            // Two requests could otherwise take each other's refusals away for ever.
            Some(known) if known.epochs >= epochs && is_awaited(known) && now < known.expires => {
                return None;
            }
            _ => {}
        }
        if admissions.len() >= ADMISSIONS_MAX {
            admissions.retain(|_, admission| now < admission.expires);
        }
        let (_, topic) = self.cluster.image()?.topic_named(TRANSACTIONS_TOPIC)?;
        (admissions.len() < ADMISSIONS_MAX).then_some(())?;
        // It would be copied for each partition, and no coordinator knows such an id.
        let answer = (transactional_id.len() > MAX_ID_BYTES)
            .then_some(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        let expires = answer.map_or(Duration::MAX, |_| now + KEEP_FOR);
        admissions.insert((log, producer.0), Admission { epochs, asked_for: to, answer, expires });
        answer.is_none().then_some(())?;
        let partition = partition_for(transactional_id, topic.partitions.len() as i32);
        self.errands.start(
            Purpose::Admission(log, producer.0),
            (TRANSACTIONS_TOPIC.into(), partition),
            Errand::Admit { transactional_id: transactional_id.into(), producer, log, adds },
            Some(now + ASK_FOR),
        );
        Some(())
    }

    pub(super) fn admission_answered(
        &mut self,
        log: LogId,
        producer_id: i64,
        code: ErrorCode,
        coordinator_epoch: i32,
    ) {
        let known = self.logs.get(log).and_then(|log| log.summary.producers.get(producer_id));
        // A coordinator that has a successor may not know that the transaction is over.
        let is_outdated = known.is_some_and(|known| known.coordinator_epoch > coordinator_epoch);
        let code = if is_outdated && !code.is_error() { ErrorCode::NOT_COORDINATOR } else { code };
        if let Some(admission) = self.admissions.by_producer.get_mut(&(log, producer_id)) {
            (admission.answer, admission.expires) = (Some(code), self.clock.now + KEEP_FOR);
        }
        self.resume_entrants();
    }

    pub(super) fn void_admission(&mut self, log: LogId, producer_id: i64) {
        let removed = self.admissions.by_producer.remove(&(log, producer_id));
        if removed.is_some_and(|admission| admission.answer.is_none()) {
            self.errands.cancel(|purpose| *purpose == Purpose::Admission(log, producer_id));
            self.resume_entrants();
        }
    }

    fn resume_entrants(&mut self) {
        self.connections.resume_later(std::mem::take(&mut self.admissions.waiting));
    }

    /// Whether a write may go into the log now. Uses up the coordinator's answer.
    pub(super) fn take_admission(
        &mut self,
        to: ReplyTo,
        log: LogId,
        producer: (i64, i16),
    ) -> Result<(), ErrorCode> {
        let summary = &self.writable(log)?.1.summary;
        if summary.producers.get(producer.0).is_some_and(|known| known.epoch > producer.1) {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        let Some(epochs) = self.needs_admission(log, producer) else { return Ok(()) };
        let transactions = &summary.transactions;
        let (has_room, is_open) =
            (transactions.has_room(), transactions.open_of(producer.0).is_some());
        let key = (log, producer.0);
        let answer = self.admissions.by_producer.get(&key).filter(|it| it.holds_for(to, epochs));
        let answer = answer.and_then(|it| it.answer).ok_or(ErrorCode::CONCURRENT_TRANSACTIONS)?;
        self.admissions.by_producer.remove(&key);
        match answer {
            ErrorCode::PRODUCER_FENCED => return Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            code if code.is_retriable() => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            code => code.into_result()?,
        }
        if is_open {
            // The coordinator is past that epoch, so its marker was lost with a card.
            self.abort_open(log, producer.0);
        }
        if has_room { Ok(()) } else { Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED) }
    }
}
