//! Carries what transactions need between the nodes: a question or a marker goes to whoever leads
//! its log, this node included, and again whenever that leader or the link to it changes.
//!
//! Only the answer to the latest attempt counts. Links keep their order, and a leader ignores what
//! was meant for another epoch, so once an errand is done no earlier attempt can still take effect.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use crate::cluster::LinkId;
use crate::txn::{self, Asker, Place};
use crate::wire::ids::LogId;
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Errand, Message, TransactionMessage};

/// Doubled with each failure in a row, up to the next.
const RETRY_FIRST: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_millis(500);
/// Longer than any write waits, so an answer that has not come by then never will.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// Who is waiting for an errand.
#[derive(Clone, PartialEq)]
pub enum Purpose {
    /// A producer's writes to a log.
    Admission(LogId, i64),
    /// A log whose transaction may be hanging, with the offset of its producer's last batch.
    Probe(LogId, i64, i64),
    /// A partition of the transactions topic, and a transactional id.
    Marker(i32, Arc<str>),
}

struct Pending {
    purpose: Purpose,
    /// The partition whose leader it is for.
    place: Place,
    errand: Errand,
    /// The link and the leader epoch of the attempt under way. No link means this node.
    sent: Option<(Option<LinkId>, i32)>,
    due: Duration,
    failures: u32,
    gives_up_at: Option<Duration>,
}

/// Bounded by the admissions, and by the partitions in open transactions.
#[derive(Default)]
pub struct Errands {
    /// By the number of the latest attempt.
    pending: BTreeMap<u64, Pending>,
    last_attempt: u64,
    /// When to look at them all again.
    pub due: Option<Duration>,
    from_this_node: VecDeque<TransactionMessage>,
}

impl Errands {
    pub fn start(
        &mut self,
        purpose: Purpose,
        place: Place,
        errand: Errand,
        gives_up_at: Option<Duration>,
    ) {
        self.last_attempt += 1;
        let (sent, due, failures) = Default::default();
        let pending = Pending { purpose, place, errand, sent, due, failures, gives_up_at };
        self.pending.insert(self.last_attempt, pending);
        self.stir();
    }

    pub fn cancel(&mut self, is_void: impl Fn(&Purpose) -> bool) {
        self.pending.retain(|_, pending| !is_void(&pending.purpose));
    }

    /// Leaders or links may have changed.
    pub fn stir(&mut self) {
        self.due = (!self.pending.is_empty()).then_some(Duration::ZERO);
    }
}

impl Pending {
    fn back_off(&mut self, now: Duration) {
        self.due = now + RETRY_MAX.min(RETRY_FIRST * (1 << self.failures.min(8)));
        (self.sent, self.failures) = (None, self.failures.saturating_add(1));
    }
}

impl Broker {
    pub(super) fn poll_errands(&mut self) {
        let now = self.clock.now;
        if self.errands.due.take_if(|due| *due <= now).is_some() {
            for (attempt, pending) in std::mem::take(&mut self.errands.pending) {
                self.advance_errand(attempt, pending);
            }
        }
        while let Some(message) = self.errands.from_this_node.pop_front() {
            self.transaction_message(None, message);
            self.wants_poll = true;
        }
    }

    fn advance_errand(&mut self, mut attempt: u64, mut pending: Pending) {
        let now = self.clock.now;
        if pending.gives_up_at.is_some_and(|at| at <= now) {
            return self.errand_done(pending, ErrorCode::REQUEST_TIMED_OUT, -1);
        }
        let log = self.log_named(&pending.place.0, pending.place.1).ok();
        let log =
            log.filter(|&log| self.cluster.image().is_some_and(|it| it.partition(log).is_some()));
        if log.is_none() && self.cluster.is_surely_current(now) {
            return self.errand_done(pending, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, -1);
        }
        match log.and_then(|log| Some((log, self.way_to_leader(log)?))) {
            Some((_, way)) if pending.sent == Some(way) && now < pending.due => {}
            _ if pending.sent.is_none() && now < pending.due => {}
            Some((log, (link, leader_epoch))) => {
                self.errands.last_attempt += 1;
                attempt = self.errands.last_attempt;
                (pending.sent, pending.due) = (Some((link, leader_epoch)), now + ANSWER_TIMEOUT);
                let errand = pending.errand.clone();
                self.send_errand(
                    link,
                    TransactionMessage::Ask { attempt, log, leader_epoch, errand },
                );
            }
            None => pending.back_off(now),
        }
        self.keep_errand(attempt, pending);
    }

    fn keep_errand(&mut self, attempt: u64, pending: Pending) {
        let times = [self.errands.due, Some(pending.due), pending.gives_up_at];
        self.errands.due = times.into_iter().flatten().min();
        self.errands.pending.insert(attempt, pending);
    }

    /// The link to a log's leader, which is dialled if there is none, and the leader's epoch.
    fn way_to_leader(&mut self, log: LogId) -> Option<(Option<LinkId>, i32)> {
        if let Some(leader) = self.replicas.leader(log) {
            return Some((None, leader.epoch));
        }
        let (me, image, links) = self.cluster.view_and_links()?;
        let partition = image.partition(log)?;
        let member = image.members.get(&partition.leader.filter(|&leader| leader != me)?)?;
        links.want_store(self.clock.now, member.store, &member.endpoints.peer);
        let (link, _) = links.to(member.store).filter(|(_, hello)| hello.cluster.is_some())?;
        Some((Some(link), partition.leader_epoch))
    }

    fn send_errand(&mut self, link: Option<LinkId>, message: TransactionMessage) {
        match link {
            Some(link) => self.cluster.links.send_on(link, &Message::Transaction(message)),
            None => self.errands.from_this_node.push_back(message),
        }
        self.wants_poll |= link.is_none();
    }

    pub(super) fn answer_errand(&mut self, (link, attempt): Asker, code: ErrorCode, epoch: i32) {
        let answer = TransactionMessage::Answer { attempt, code: code.0, coordinator_epoch: epoch };
        self.send_errand(link, answer);
    }

    pub(super) fn transaction_message(
        &mut self,
        link: Option<LinkId>,
        message: TransactionMessage,
    ) {
        match message {
            TransactionMessage::Ask { attempt, log, leader_epoch, errand } => {
                let asker = (link, attempt);
                let leads = self.replicas.leader(log).is_some_and(|it| it.epoch == leader_epoch);
                if !leads || self.run_errand(asker, log, errand).is_none() {
                    self.answer_errand(asker, ErrorCode::NOT_LEADER_OR_FOLLOWER, -1);
                }
            }
            TransactionMessage::Answer { attempt, code, coordinator_epoch } => {
                let Some(mut pending) = self.errands.pending.remove(&attempt) else { return };
                let code = ErrorCode(code);
                let is_marker = matches!(pending.purpose, Purpose::Marker(..));
                if code.is_retriable() || is_marker && code.is_error() {
                    pending.back_off(self.clock.now);
                    self.keep_errand(attempt, pending);
                } else {
                    self.errand_done(pending, code, coordinator_epoch);
                }
            }
        }
    }

    /// `None` if this node knows too little to answer.
    fn run_errand(&mut self, asker: Asker, led: LogId, errand: Errand) -> Option<()> {
        self.review_sureness();
        let image = self.cluster.image()?;
        let place = |log: LogId| Some(((&*image.topic(log.topic)?.name).into(), log.partition));
        match errand {
            Errand::Admit { transactional_id, producer, log, adds } => {
                let (who, place): (_, txn::Place) = ((&*transactional_id, producer), place(log)?);
                self.transactions.admit((self.clock, image), asker, who, place, adds)
            }
            Errand::Probe { producer_id, log } => {
                let place = place(log).filter(|_| self.is_surely_leading(led))?;
                self.transactions.probe(asker, producer_id, &place)
            }
            Errand::Mark(marker) => self.mark_for(asker, led, marker),
        }
        Some(())
    }

    fn errand_done(&mut self, pending: Pending, code: ErrorCode, coordinator_epoch: i32) {
        self.wants_poll = true;
        match pending.purpose {
            Purpose::Admission(log, producer_id) => {
                self.admission_answered(log, producer_id, code, coordinator_epoch)
            }
            Purpose::Probe(log, producer_id, offset) => {
                if matches!(
                    code,
                    ErrorCode::INVALID_TXN_STATE | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                ) {
                    self.abort_hanging(log, producer_id, offset)
                }
            }
            Purpose::Marker(partition, id) => {
                self.transactions.marked(self.clock, partition, &id, &pending.place)
            }
        }
    }
}
