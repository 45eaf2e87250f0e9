//! Produce.
//!
//! A request is checked first: on the spot, or as a job if it needs a codec. Its batches
//! then enter their logs, and with `acks=all` the reply waits for each log's watermark.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::access::find_allowed;
use super::admissions::Entrant;
use super::checking::{Checking, Failure, Part, check};
use super::commit_waits::Writer;
use super::connections::REPLY_BYTES;
use super::jobs::Task;
use super::{Broker, Frame, Offer, milliseconds};
use crate::auth::{Resource, Rights};
use crate::store::{SHARED_BYTES_MIN, Sequencing};
use crate::wire::access::{Direction, Operation};
use crate::wire::batch::{self, Batch};
use crate::wire::ids::LogId;
use crate::wire::kafka::*;
use crate::wire::lean::Table;
use crate::wire::records::{Rules, Timestamps};

const ACKS_ALL: i16 = -1;
const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_TO_ADD_ITSELF: i16 = 12;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
/// A producer retries well within this, or has given the batch up.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);
const REFUSALS_MAX: usize = 4096;
const TOO_FEW_IN_SYNC: &str =
    "fewer replicas are in sync than min.insync.replicas; start the brokers that are down";
const NO_ROOM: &str = "the broker's storage is full or failing; free some space, delete records or raise storage.max_size";

#[derive(Default)]
pub struct Produces {
    waiting: Table<ReplyTo, Waiting>,
    /// Batches that were turned away, by producer, epoch, topic name or id, and partition. A log
    /// takes any sequence from a producer that it does not know, and must not take the batch that
    /// was in flight behind such a one.
    refusals: BTreeMap<(i64, i16, u32, i32), (i32, Duration)>,
}

struct Waiting {
    /// The reply as it will be if all goes well.
    frame: Vec<u8>,
    waits: usize,
    /// By the partition's place in the request.
    failures: BTreeMap<u32, (LogId, ErrorCode)>,
}

/// In the codes that a version's clients know how to act on.
fn not_admitted(code: ErrorCode, version: i16) -> Failure {
    let (code, message) = match code {
        ErrorCode::TRANSACTION_ABORTABLE => (
            if version < FIRST_VERSION_WITH_ABORTABLE {
                ErrorCode::INVALID_TXN_STATE
            } else {
                code
            },
            "the partition is not part of an open transaction of this producer",
        ),
        ErrorCode::CONCURRENT_TRANSACTIONS => (
            ErrorCode::NOT_ENOUGH_REPLICAS,
            "the transaction's coordinator is out of reach, or is still ending the last one",
        ),
        ErrorCode::THROTTLING_QUOTA_EXCEEDED => (
            ErrorCode::NOT_ENOUGH_REPLICAS,
            "the partition is at its limit of open or recently aborted transactions; try again",
        ),
        ErrorCode::POLICY_VIOLATION => {
            (code, "the coordinator is at its limit of open transactions; use fewer producers")
        }
        _ => return code.into(),
    };
    Failure(code, Some(message))
}

impl Broker {
    fn decode_produce<'a>(
        &self,
        body: &'a [u8],
        version: i16,
    ) -> Result<ProduceRequest<'a>, Malformed> {
        let reader = Reader::new(body, version, ApiKey::Produce.is_flexible(version));
        reader.with_max_elements(self.settings.limits.request_elements).read()
    }

    /// `start` is where the request's body begins.
    pub(super) fn produce(
        &mut self,
        to: ReplyTo,
        frame: &mut Frame<'_>,
        start: usize,
    ) -> Result<Offer, Malformed> {
        let body = &mut frame[start..];
        let request = self.decode_produce(body, to.version)?;
        let (transactional_id, mut parts) =
            (request.transactional_id, self.plan(to, &request, body));
        // A client may hear of a new topic or leader a moment before this node does.
        let is_early = |part: &Part| {
            part.target.map_or_else(
                |failure| failure.0.is_retriable(),
                |(log, _)| self.replicas.leader(log).is_none(),
            )
        };
        if self.logs.is_busy() || self.cluster.is_catching_up() && parts.iter().any(is_early) {
            self.connections.hold_back(to);
            return Ok(Offer::Wait);
        }
        let entrants = parts.iter().filter_map(|part| {
            let (transactional_id, adds) =
                (transactional_id?, to.version >= FIRST_VERSION_TO_ADD_ITSELF);
            let batch =
                Batch::first(&body[part.range.clone()]).ok().filter(|it| it.is_transactional())?;
            let producer = (batch.producer_id(), batch.producer_epoch());
            Some((part.target.ok()?.0, Entrant { transactional_id, producer, adds }))
        });
        if self.awaits_admission(to, entrants) {
            return Ok(Offer::Wait);
        }
        self.throttle(to, Direction::Produce, body.len());
        let needs_codec = |part: &Part| {
            let batch = Batch::first(&body[part.range.clone()]);
            part.may_be_recoded() || part.target.is_ok() && batch.is_ok_and(Batch::is_compressed)
        };
        if parts.iter().any(needs_codec) {
            self.connections.set_work(to, body.len() + size_of_val(&*parts));
            let body = self.logs.pool().copy(body);
            self.start(Task::Check(Box::new(Checking::new(to, body, parts))));
        } else if body.len() < SHARED_BYTES_MIN && parts.iter().all(|it| it.is_flawless(body)) {
            self.append_parts(to, &request, &parts);
        } else {
            // Changing the body ends the borrow of what was decoded.
            check(body, &mut parts);
            self.place_large(body, &parts);
            match frame.take() {
                Some((whole, place)) => {
                    self.append_from(to, &whole, &whole[place][start..], &parts)?
                }
                None => self.append_parts(
                    to,
                    &self.decode_produce(&frame[start..], to.version)?,
                    &parts,
                ),
            }
        }
        Ok(Offer::Taken)
    }

    pub(super) fn produce_checked(&mut self, mut checking: Box<Checking>) {
        if !checking.is_done() {
            checking.is_heavy = true;
            self.start(Task::Check(checking));
        } else {
            let Checking { to, mut body, parts, .. } = *checking;
            self.place_large(&mut body, &parts);
            let body = body.freeze();
            // It has been decoded before.
            let _ = self.append_from(to, &body, &body, &parts);
        }
    }

    /// Gives large batches the places that they will most likely get, so that they need no copy.
    fn place_large(&self, body: &mut [u8], parts: &[Part]) {
        for part in parts.iter().filter(|part| part.range.len() >= SHARED_BYTES_MIN) {
            if let Some((leader, log)) = part.target.ok().and_then(|it| self.writable(it.0).ok()) {
                batch::place(&mut body[part.range.clone()], log.summary.end, leader.epoch);
            }
        }
    }

    /// `whole` is all that stays in memory with any part of `body`.
    fn append_from(
        &mut self,
        to: ReplyTo,
        whole: &Bytes,
        body: &[u8],
        parts: &[Part],
    ) -> Result<(), Malformed> {
        let request = self.decode_produce(body, to.version)?;
        self.logs.set_frame(whole.clone());
        self.append_parts(to, &request, parts);
        self.logs.set_frame(Bytes::new());
        Ok(())
    }

    fn plan(&self, to: ReplyTo, request: &ProduceRequest<'_>, body: &[u8]) -> Vec<Part> {
        let (rights, batches) =
            (self.rights(to), request.topic_data.iter().flat_map(|it| &it.partition_data));
        let mut batches = batches.flat_map(|it| Batch::first(it.records));
        let allowed = match request.transactional_id {
            Some(id) if batches.any(|it| it.is_transactional()) => {
                rights.check(Operation::Write, Resource::Transaction(id))
            }
            _ => Ok(()),
        };
        let mut parts = Vec::with_capacity(
            request.topic_data.iter().map(|topic| topic.partition_data.len()).sum(),
        );
        for data in &request.topic_data {
            let topic = allowed
                .map_err(Failure::from)
                .and_then(|()| self.produce_topic(&rights, to.version, request, data));
            parts.extend(data.partition_data.iter().map(|partition| {
                let start = partition
                    .records
                    .first()
                    .and_then(|first| body.element_offset(first))
                    .unwrap_or(0);
                let target =
                    topic.map(|(id, rules)| (LogId { partition: partition.index, ..id }, rules));
                Part {
                    range: start..start + partition.records.len(),
                    target,
                    records_at_fault: Vec::new(),
                    recoded: None,
                }
            }));
        }
        parts
    }

    fn produce_topic(
        &self,
        rights: &Rights,
        version: i16,
        request: &ProduceRequest<'_>,
        data: &TopicProduceData<'_>,
    ) -> Result<(LogId, Rules), Failure> {
        let image = self.cluster.image().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let (id, topic) = find_allowed(
            image,
            (rights, Operation::Write),
            data.name,
            (version >= FIRST_VERSION_WITH_TOPIC_IDS).then_some(data.topic_id),
        )?;
        if !(ACKS_ALL..=1).contains(&request.acks) {
            return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
        }
        if topic.is_internal() {
            return Err(Failure(
                ErrorCode::INVALID_TOPIC_EXCEPTION,
                Some("only the broker writes to an internal topic"),
            ));
        }
        let rules = Rules {
            max_batch_bytes: topic.settings.max_batch_bytes(),
            compacted: topic.settings.compacts(),
            zstd_allowed: version >= FIRST_VERSION_WITH_ZSTD,
            timestamps: topic.settings.timestamps(self.clock.wall_ms),
            compression: topic.settings.compression(),
            max_records_bytes: self.settings.limits.decompressed_bytes,
        };
        Ok((LogId { topic: id, partition: 0 }, rules))
    }

    fn append_parts(&mut self, to: ReplyTo, request: &ProduceRequest<'_>, parts: &[Part]) {
        let deadline = self.clock.now + milliseconds(request.timeout_ms);
        let (mut parts, mut waits, mut has_failed) = (parts.iter().zip(0..), 0, false);
        let throttle_time_ms = self.throttle_time_ms(to, Direction::Produce, 0);
        let mut response = ProduceResponse { throttle_time_ms, ..Default::default() };
        response.responses.reserve_exact(request.topic_data.len());
        for topic in &request.topic_data {
            let mut partition_responses = Vec::with_capacity(topic.partition_data.len());
            for (data, (part, place)) in topic.partition_data.iter().zip(&mut parts) {
                let mut answer =
                    PartitionProduceResponse { index: data.index, ..Default::default() };
                let end_before = part.target.ok().and_then(|(log, _)| self.logs.get(log));
                let end_before = end_before.map(|log| log.summary.end);
                match self.append_part(to, request, topic, data, part) {
                    Ok((log, offsets)) => {
                        let summary = &self.logs.open(log).summary;
                        (answer.base_offset, answer.log_start_offset) =
                            (offsets.start, summary.start);
                        // A retry keeps the stamp of its first try, which is not at hand.
                        if let Ok((_, Rules { timestamps: Timestamps::Stamp(now), .. })) =
                            part.target
                            && end_before == Some(offsets.start)
                        {
                            answer.log_append_time_ms = now;
                        }
                        if request.acks == ACKS_ALL && summary.watermark < offsets.end {
                            self.commit_waits.add(
                                log,
                                offsets.end,
                                Writer::Producer(to, place),
                                deadline,
                            );
                            waits += 1;
                        }
                    }
                    Err(failure) => {
                        self.fail_partition(
                            to,
                            &mut answer,
                            part.target.ok().map(|(log, _)| log),
                            failure,
                        );
                        answer.record_errors.extend(part.records_at_fault.iter().map(
                            |&batch_index| BatchIndexAndErrorMessage {
                                batch_index,
                                batch_index_error_message: answer.error_message.clone(),
                            },
                        ));
                        has_failed = true;
                        self.gathering.totals.refused_batches += 1;
                    }
                }
                partition_responses.push(answer);
            }
            response.responses.push(TopicProduceResponse {
                name: topic.name,
                topic_id: topic.topic_id,
                partition_responses,
            });
        }
        match request.acks {
            // Closing is the only way to tell such a producer to look for the leader again.
            0 if has_failed => self.connections.close(to.connection),
            0 => self.connections.reply_frame(to, Vec::new()),
            _ if waits == 0 => self.connections.reply_frame(to, self.produce_frame(to, response)),
            _ => {
                let (frame, failures) = (self.produce_frame(to, response), BTreeMap::new());
                self.connections.set_work(to, frame.capacity() + REPLY_BYTES);
                self.produces.waiting.insert(to, Waiting { frame, waits, failures });
                self.connections.release(to);
            }
        }
    }

    /// Gives the offsets that the batch has, now or from an earlier try.
    fn append_part(
        &mut self,
        to: ReplyTo,
        request: &ProduceRequest<'_>,
        topic: &TopicProduceData<'_>,
        data: &PartitionProduceData<'_>,
        part: &Part,
    ) -> Result<(LogId, Range<i64>), Failure> {
        let Ok(batch) = Batch::first(part.recoded.as_deref().unwrap_or(data.records)) else {
            return Err(part.target.err().unwrap_or(ErrorCode::CORRUPT_MESSAGE.into()));
        };
        let sender = || {
            let topic =
                crc32c::crc32c_append(crc32c::crc32c(&topic.topic_id), topic.name.as_bytes());
            (batch.producer_id(), batch.producer_epoch(), topic, data.index)
        };
        let overtakes = !self.produces.refusals.is_empty()
            && self.produces.overtakes(sender(), batch.base_sequence(), self.clock.now);
        let result = part.target.and_then(|(log, _)| {
            let base = self.append_batch(log, batch, (to, request), overtakes)?;
            Ok((log, base..base + i64::from(batch.last_offset_delta()) + 1))
        });
        if batch.producer_id() >= 0
            && result.as_ref().is_err_and(|failure| failure.0.is_retriable())
        {
            self.produces.note_refusal(sender(), batch.base_sequence(), self.clock.now);
        }
        result
    }

    /// Gives the batch's base offset. `overtakes` says that an earlier one was turned away.
    fn append_batch(
        &mut self,
        id: LogId,
        batch: Batch<'_>,
        (to, request): (ReplyTo, &ProduceRequest<'_>),
        overtakes: bool,
    ) -> Result<i64, Failure> {
        let (leader, log) = self.writable(id)?;
        let epoch = leader.epoch;
        if batch.is_transactional() && request.transactional_id.is_none() {
            return Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED.into());
        }
        if request.acks == ACKS_ALL && !leader.has_min_in_sync() {
            return Err(Failure(ErrorCode::NOT_ENOUGH_REPLICAS, Some(TOO_FEW_IN_SYNC)));
        }
        let is_in_transaction = log.summary.transactions.open_of(batch.producer_id()).is_some();
        let mut sequencing = log.summary.judge(batch);
        if batch.is_transactional() {
            // Each transaction has an epoch of its own there, which begins at sequence 0.
            if to.version >= FIRST_VERSION_TO_ADD_ITSELF
                && sequencing == Sequencing::Stranger
                && batch.base_sequence() != 0
            {
                sequencing = Sequencing::OutOfOrder;
            }
            if !matches!(sequencing, Sequencing::Retry { .. }) {
                self.take_admission(to, id, (batch.producer_id(), batch.producer_epoch()))
                    .map_err(|code| not_admitted(code, to.version))?;
            }
        } else if is_in_transaction && sequencing == Sequencing::Next {
            return Err(Failure(
                ErrorCode::INVALID_TXN_STATE,
                Some("the producer has a transaction open here, and the batch is not part of it"),
            ));
        }
        let base_offset = self.logs.open(id).summary.end;
        match sequencing {
            Sequencing::Retry { base_offset } => return Ok(base_offset),
            Sequencing::Fenced => return Err(ErrorCode::INVALID_PRODUCER_EPOCH.into()),
            Sequencing::Next => {}
            Sequencing::Stranger if !overtakes => {}
            // The batch before was turned away, and will come again. Told of a gap, librdkafka would
            // take a new epoch and send again what its other partitions have stored.
            Sequencing::Stranger => return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into()),
            // Or the batches in between went to a successor that this node has not heard of.
            Sequencing::OutOfOrder if overtakes || !self.is_surely_leading(id) => {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
            }
            Sequencing::OutOfOrder => {
                log::debug!(
                    "producer {} sent sequence {} to {id} out of order",
                    batch.producer_id(),
                    batch.base_sequence()
                );
                return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.into());
            }
        }
        if self.logs.is_full() {
            self.replicas.want_room();
            return Err(Failure(ErrorCode::KAFKA_STORAGE_ERROR, Some(NO_ROOM)));
        }
        self.logs.append(id, batch, epoch);
        self.replicas.appended(self.clock.now, id, batch.size());
        self.gathering.totals.bytes_in += batch.size() as u64;
        self.gathering.totals.sample.records_in += u64::from(batch.record_count().unsigned_abs());
        Ok(base_offset)
    }

    fn fail_partition(
        &mut self,
        to: ReplyTo,
        answer: &mut PartitionProduceResponse<'_>,
        log: Option<LogId>,
        Failure(mut code, message): Failure,
    ) {
        if code == ErrorCode::KAFKA_STORAGE_ERROR && to.version < FIRST_VERSION_WITH_STORAGE_ERROR {
            code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
        }
        (answer.error_code, answer.error_message, answer.base_offset) =
            (code, message.map(Into::into), -1);
        answer.current_leader =
            log.and_then(|log| self.redirect(to, log, code)).unwrap_or_default();
    }

    fn produce_frame(&self, to: ReplyTo, response: ProduceResponse<'_>) -> Vec<u8> {
        let answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let hinted = self.addresses_of(to, answers.map(|answer| answer.current_leader.leader_id));
        to.frame(&ProduceResponse { node_endpoints: hinted.endpoints(), ..response })
    }

    pub(super) fn produce_settled(
        &mut self,
        to: ReplyTo,
        place: u32,
        log: LogId,
        result: Result<(), ErrorCode>,
    ) {
        let Entry::Occupied(mut entry) = self.produces.waiting.entry(to) else { return };
        let waiting = entry.get_mut();
        waiting.failures.extend(result.err().map(|code| (place, (log, code))));
        waiting.waits -= 1;
        if waiting.waits > 0 {
            return;
        }
        let Waiting { frame, failures, .. } = entry.remove();
        if failures.is_empty() {
            return self.connections.reply_frame(to, frame);
        }
        let Ok((_, mut response)) = read_response::<ProduceResponse<'_>>(&frame[4..], to.version)
        else {
            return self.connections.close(to.connection);
        };
        let answers =
            response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (answer, place) in answers.zip(0..) {
            if let Some(&(log, code)) = failures.get(&place) {
                self.fail_partition(to, answer, Some(log), code.into());
            }
        }
        self.connections.reply_frame(to, self.produce_frame(to, response));
    }
}

impl Produces {
    pub fn forget(&mut self, connection: u64) {
        self.waiting.retain(|to, _| to.connection != connection);
    }

    fn overtakes(&self, sender: (i64, i16, u32, i32), sequence: i32, now: Duration) -> bool {
        self.refusals
            .get(&sender)
            .is_some_and(|&(refused, until)| now < until && sequence > refused)
    }

    fn note_refusal(&mut self, sender: (i64, i16, u32, i32), sequence: i32, now: Duration) {
        if self.overtakes(sender, sequence, now) {
            return;
        }
        if self.refusals.len() >= REFUSALS_MAX {
            self.refusals.retain(|_, &mut (_, until)| now < until);
            while self.refusals.len() > REFUSALS_MAX / 2 {
                self.refusals.pop_first();
            }
        }
        self.refusals.insert(sender, (sequence, now + REFUSAL_MEMORY));
    }
}
