//! Fetch, with long polling. Consumers see only records below the watermark, or with
//! `read_committed` below the stable offset.
//!
//! A fetch goes through its partitions in order, each taking from what is left of the byte limit,
//! and pauses where one needs the card. If it gathers too little it holds no records while it
//! waits, and starts over when one of its logs changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::access::find_allowed;
use super::ahead::Ahead;
use super::budget::Use;
use super::jobs::Task;
use super::sessions::Sessions;
use super::{Broker, milliseconds};
use crate::auth::{Resource, Rights};
use crate::store::{Chunk, Found, Read, ReadError, Span, Wanted, cut_tail};
use crate::wire::access::{Direction, Operation};
use crate::wire::batch::{Batch, batches};
use crate::wire::ids::LogId;
use crate::wire::kafka::*;
use crate::wire::records::append_messages;

/// Clients ask for 50 MiB by default. Larger replies are no faster, and each is held in memory.
const REPLY_BYTES_MAX: usize = 2 << 20;
/// The same while memory is short.
const TIGHT_REPLY_BYTES: usize = 64 << 10;
const ABORTED_BYTES: usize = 17;
const FIRST_VERSION_WITH_BATCHES: i16 = 4;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;

/// At most one for each connection.
#[derive(Default)]
pub struct Fetches {
    waiting: BTreeMap<u64, Fetch>,
    watchers: BTreeSet<(LogId, u64)>,
    deadlines: BTreeSet<(Duration, u64)>,
    stirred: BTreeSet<u64>,
    sessions: Sessions,
    pub ahead: Ahead,
}

pub struct Fetch {
    pub to: ReplyTo,
    deadline: Duration,
    min_bytes: usize,
    max_bytes: usize,
    is_read_committed: bool,
    /// 0 for none.
    session_id: i32,
    parts: Vec<Part>,
    pass: Pass,
    is_watching: bool,
}

/// One attempt to gather the reply.
#[derive(Default)]
struct Pass {
    next_part: usize,
    bytes: usize,
    /// Where the current part has got to, and the bytes that it has taken.
    reached: Option<(i64, usize)>,
    /// Some clients give up on a reply whose batches are all empty, as compaction leaves them.
    has_record: bool,
    /// An error, or records left behind: waiting would bring nothing.
    is_conclusive: bool,
    is_reading: bool,
    has_read: bool,
    /// A log changed while the card was being read.
    is_stale: bool,
}

pub struct Part {
    /// As the request names it.
    pub topic: Arc<(Box<str>, Uuid)>,
    pub log: Result<LogId, ErrorCode>,
    pub asked: FetchPartition,
    pub answer: FetchPartitionResponse<'static>,
    pub pieces: Vec<Bytes>,
    /// Where the records that this consumer may see end.
    pub until: i64,
    /// While it is being read with `read_committed`: the aborted transactions that it may meet.
    aborted: Vec<Span>,
}

impl Part {
    pub fn new(
        topic: Arc<(Box<str>, Uuid)>,
        log: Result<LogId, ErrorCode>,
        asked: FetchPartition,
    ) -> Self {
        let (answer, pieces, until, aborted) = Default::default();
        Self { topic, log, asked, answer, pieces, until, aborted }
    }

    /// Ends the part where an abort's marker is missing, as in a patch from a replica that has
    /// compacted further. A client that read on would take its producer's later
    /// records for aborted too.
    fn stop_at_lost_marker(&mut self, pieces: &mut Vec<Bytes>) {
        let lacks_marker = |batch: &Batch<'_>| {
            let next = self.aborted.partition_point(|span| span.marker < batch.base_offset());
            !batch.is_control()
                && self.aborted.get(next).is_some_and(|it| it.marker < batch.end_offset())
        };
        let all = pieces.iter().filter(|_| !self.aborted.is_empty());
        let end = all.flat_map(|it| batches(it)).find(lacks_marker).map(Batch::end_offset);
        if let Some(end) = end {
            self.until = end;
            cut_tail(pieces, end);
        }
    }
}

impl Fetches {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn stir(&mut self, log: LogId) {
        self.sessions.stir(log, &mut self.stirred);
        self.stirred.extend(
            self.watchers.range((log, 0)..=(log, u64::MAX)).map(|&(_, connection)| connection),
        );
    }

    /// Says whether the connection has a fetch.
    pub fn wake(&mut self, connection: u64) -> bool {
        let has_one = self.waiting.contains_key(&connection);
        self.stirred.extend(has_one.then_some(connection));
        has_one
    }

    fn park(&mut self, mut fetch: Fetch) {
        let connection = fetch.to.connection;
        if !std::mem::replace(&mut fetch.is_watching, true) {
            let own = fetch.parts.iter().filter(|_| fetch.session_id == 0);
            self.watchers.extend(own.filter_map(|part| Some((part.log.ok()?, connection))));
            self.deadlines.insert((fetch.deadline, connection));
        }
        self.waiting.insert(connection, fetch);
    }

    fn unwatch(&mut self, fetch: &Fetch) {
        if fetch.is_watching {
            for log in fetch.parts.iter().filter_map(|part| part.log.ok()) {
                self.watchers.remove(&(log, fetch.to.connection));
            }
            self.deadlines.remove(&(fetch.deadline, fetch.to.connection));
        }
    }

    pub fn forget(&mut self, connection: u64) {
        self.sessions.close(connection);
        if let Some(fetch) = self.waiting.remove(&connection) {
            self.unwatch(&fetch);
        }
    }
}

impl Fetch {
    /// Gives the current part these records. It goes on in the next file or in memory, unless they
    /// stop short of `source_end` for want of room.
    fn take(&mut self, mut pieces: Vec<Bytes>, source_end: i64) {
        let (part, pass) = (&mut self.parts[self.pass.next_part], &mut self.pass);
        part.stop_at_lost_marker(&mut pieces);
        let Some(last) = pieces.last().and_then(|piece| batches(piece).last()) else {
            return self.end_part();
        };
        let (reached, bytes) = (last.end_offset(), pieces.iter().map(Bytes::len).sum::<usize>());
        // Old messages do not say where a thinned batch ends, so one must be at or past the offset.
        let is_seen = |batch: Batch<'_>| {
            self.to.version >= FIRST_VERSION_WITH_BATCHES
                || !batch.is_control()
                    && (batch.base_offset() >= part.asked.fetch_offset
                        || batch.record_count() > batch.last_offset_delta())
        };
        let has_record =
            |piece: &Bytes| batches(piece).any(|batch| batch.record_count() > 0 && is_seen(batch));
        pass.has_record = pass.has_record || pieces.iter().any(has_record);
        pass.bytes += bytes;
        pass.reached = Some((reached, pass.reached.map_or(0, |(_, before)| before) + bytes));
        part.pieces.extend(pieces);
        if reached >= part.until || pass.has_record && reached < source_end {
            self.end_part();
        }
    }

    fn end_part(&mut self) {
        let part = &mut self.parts[self.pass.next_part];
        let reached =
            self.pass.reached.take().map_or(part.asked.fetch_offset, |(offset, _)| offset);
        self.pass.is_conclusive |= reached < part.until;
        let mut spans = std::mem::take(&mut part.aborted);
        // All of them count, which also bounds the work of a request that names a log many times.
        self.pass.bytes += spans.len() * ABORTED_BYTES;
        spans.retain(|span| span.first < reached && !part.pieces.is_empty());
        spans.sort_unstable_by_key(|span| span.first);
        let listed =
            |it: &Span| AbortedTransaction { producer_id: it.producer_id, first_offset: it.first };
        part.answer.aborted_transactions =
            self.is_read_committed.then(|| spans.iter().map(listed).collect());
        self.pass.next_part += 1;
    }

    /// The records that the part already has are still good.
    fn fail(&mut self, mut error_code: ErrorCode, hint: Option<LeaderIdAndEpoch>) {
        if self.pass.reached.is_some() {
            return self.end_part();
        }
        if error_code == ErrorCode::KAFKA_STORAGE_ERROR
            && self.to.version < FIRST_VERSION_WITH_STORAGE_ERROR
        {
            error_code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
        }
        let spans = std::mem::take(&mut self.parts[self.pass.next_part].aborted);
        self.pass.bytes += spans.len() * ABORTED_BYTES;
        let current_leader = hint.unwrap_or_default();
        self.parts[self.pass.next_part].answer = FetchPartitionResponse {
            error_code,
            high_watermark: -1,
            current_leader,
            ..Default::default()
        };
        self.pass.is_conclusive = true;
        self.pass.next_part += 1;
    }

    /// Turns the batches into the messages of Kafka 0.10, which may need decompressing.
    pub fn convert(&mut self, scratch: &mut Vec<u8>) {
        self.pass.bytes = 0;
        for part in &mut self.parts {
            let (mut messages, room) =
                (Vec::new(), REPLY_BYTES_MAX.saturating_sub(self.pass.bytes));
            for batch in part.pieces.iter().flat_map(|piece| batches(piece)) {
                if messages.len() < room {
                    append_messages(batch, part.asked.fetch_offset, room, &mut messages, scratch);
                }
            }
            self.pass.bytes += messages.len();
            part.pieces = vec![messages.into()];
        }
    }

    fn start_over(&mut self) {
        self.parts.iter_mut().for_each(|part| part.pieces.clear());
        self.pass = Pass::default();
    }
}

impl Broker {
    pub(super) fn fetch(&mut self, to: ReplyTo, request: FetchRequest<'_>) {
        let Some(image) = self.cluster.image() else { return };
        let rights = self.rights(to);
        // pipit's own replicas do not fetch, and Kafka lets only its brokers pose as one.
        let is_posing =
            request.replica_id >= 0 && !rights.allows(Operation::ClusterAction, Resource::Cluster);
        let find = |name, id, partition| {
            if is_posing {
                return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
            }
            let by_id = (to.version >= FIRST_VERSION_WITH_TOPIC_IDS).then_some(id);
            find_allowed(image, (&rights, Operation::Read), name, by_id)
                .map(|(topic, _)| LogId { topic, partition })
        };
        let mut parts =
            Vec::with_capacity(request.topics.iter().map(|it| it.partitions.len()).sum());
        for FetchTopic { topic, topic_id, partitions } in request.topics {
            let (named, found) = (Arc::new((topic.into(), topic_id)), find(topic, topic_id, 0));
            parts.extend(partitions.into_iter().map(|asked| {
                Part::new(
                    Arc::clone(&named),
                    found.map(|log| LogId { partition: asked.partition, ..log }),
                    asked,
                )
            }));
        }
        let (sessions, mut session_id) = (&mut self.fetches.sessions, request.session_id);
        if matches!(request.session_epoch, NO_SESSION | NEW_SESSION) {
            sessions.close(to.connection);
            session_id = if request.session_epoch == NEW_SESSION {
                sessions.open(to.connection, &parts)
            } else {
                0
            };
        } else {
            let forgotten = request.forgotten_topics_data.iter().flat_map(|it| {
                it.partitions.iter().map(|&index| find(it.topic, it.topic_id, index))
            });
            let place = (session_id, request.session_epoch);
            if let Err(error_code) =
                sessions.update(to.connection, place, &parts, &forgotten.collect::<Vec<_>>())
            {
                return self
                    .connections
                    .reply(to, &FetchResponse { error_code, ..Default::default() });
            }
        }
        let parts = if session_id == 0 { parts } else { Vec::new() };
        let by_quota =
            self.payer(to, Direction::Fetch).map_or(usize::MAX, |it| it.bytes_per_second as usize);
        let by_memory =
            if self.connections.budget.is_tight() { TIGHT_REPLY_BYTES } else { REPLY_BYTES_MAX };
        let max_bytes = (request.max_bytes.max(0) as usize).min(by_quota).min(by_memory);
        self.gather(Fetch {
            to,
            deadline: self.clock.now + milliseconds(request.max_wait_ms),
            min_bytes: request.min_bytes.max(0) as usize,
            max_bytes,
            is_read_committed: request.isolation_level == READ_COMMITTED,
            session_id,
            parts,
            pass: Pass::default(),
            is_watching: false,
        });
    }

    fn gather(&mut self, mut fetch: Fetch) {
        self.fetches.sessions.take_due(fetch.to.connection, &mut fetch.parts);
        let (connection, rights) = (fetch.to.connection, self.rights(fetch.to));
        let names = fetch
            .parts
            .chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic))
            .map(|it| it[0].topic.0.len());
        let own_bytes = fetch.parts.capacity() * size_of::<Part>() + names.sum::<usize>();
        self.connections.set_work(fetch.to, own_bytes);
        // More may have come while it waited for its room.
        if let (granted @ 1.., 0) =
            (self.connections.budget.held(connection, Use::Reply), fetch.pass.bytes)
        {
            fetch.max_bytes = fetch.max_bytes.min(granted);
        }
        while let Some(part) = fetch.parts.get_mut(fetch.pass.next_part) {
            let room = fetch.max_bytes.saturating_sub(fetch.pass.bytes);
            let is_first = !fetch.pass.has_record && fetch.pass.bytes < REPLY_BYTES_MAX;
            let found = self.check_reader(&rights, part).and_then(|()| {
                self.look(part, fetch.is_read_committed, fetch.pass.reached, room, is_first)
            });
            match found {
                Ok(Found::Memory(pieces)) => fetch.take(pieces, i64::MIN),
                Ok(Found::Damaged { .. }) => fetch.fail(ErrorCode::KAFKA_STORAGE_ERROR, None),
                Ok(Found::Disk(read)) => {
                    let bytes = fetch.pass.bytes + self.most_read(&read);
                    let budget = &mut self.connections.budget;
                    if fetch.pass.has_record && !budget.try_reserve(connection, Use::Reply, bytes) {
                        fetch.end_part();
                        continue;
                    } else if !budget.reserve(connection, Use::Reply, bytes) {
                        fetch.start_over();
                        return self.fetches.park(fetch);
                    }
                    self.read_for_fetch(fetch.to, read);
                    (fetch.pass.is_reading, fetch.pass.has_read) = (true, true);
                    return self.fetches.park(fetch);
                }
                Err(code) => {
                    let hint = part.log.ok().and_then(|log| self.redirect(fetch.to, log, code));
                    fetch.fail(code, hint);
                }
            }
        }
        let is_due = fetch.pass.is_conclusive
            || fetch.pass.bytes >= fetch.min_bytes
            || self.clock.now >= fetch.deadline
            || self.connections.budget.is_in_the_way(connection);
        let budget = &mut self.connections.budget;
        if !is_due {
            budget.stop_waiting(connection, Use::Reply);
            budget.set(connection, Use::Reply, 0);
        } else if budget.reserve(connection, Use::Reply, fetch.pass.bytes) {
            self.fetches.unwatch(&fetch);
            if fetch.to.version < FIRST_VERSION_WITH_BATCHES && fetch.pass.bytes > 0 {
                return self.start(Task::Convert(Box::new(fetch)));
            }
            // Without a session the client chooses the order, and so who is left out.
            let is_served =
                |part: &Part| !part.pieces.is_empty() || part.asked.fetch_offset >= part.until;
            if fetch.pass.has_read && (fetch.session_id != 0 || fetch.parts.iter().all(is_served)) {
                self.plan_ahead(connection, &fetch.parts, fetch.max_bytes);
            }
            return self.answer_fetch(fetch);
        }
        if fetch.pass.is_stale {
            self.fetches.stirred.insert(fetch.to.connection);
        }
        fetch.start_over();
        self.fetches.park(fetch);
    }

    /// A session or a long poll may outlast the right to read.
    fn check_reader(&self, rights: &Rights, part: &Part) -> Result<(), ErrorCode> {
        let id = part.log?.topic;
        let topic = self.cluster.image().filter(|_| !rights.is_admin()).and_then(|it| it.topic(id));
        topic.map_or(Ok(()), |topic| rights.check(Operation::Read, Resource::Topic(&topic.name)))
    }

    /// What a read can bring, unless the topic once took larger batches.
    fn most_read(&self, read: &Read) -> usize {
        let topic = self.cluster.image().and_then(|image| image.topic(read.log.topic));
        let first = topic
            .filter(|_| read.wanted.at_least_one)
            .map_or(0, |it| it.settings.max_batch_bytes());
        let stored = self.logs.get(read.log).map_or(0, |log| log.size_bytes());
        read.wanted.max_bytes.max(first).min(usize::try_from(stored).unwrap_or(usize::MAX))
    }

    /// The first batch of a reply is given whatever its size, or a consumer could never pass it.
    fn look(
        &self,
        part: &mut Part,
        is_read_committed: bool,
        reached: Option<(i64, usize)>,
        room: usize,
        is_first: bool,
    ) -> Result<Found, ErrorCode> {
        let (id, (offset, taken_bytes)) =
            (part.log?, reached.unwrap_or((part.asked.fetch_offset, 0)));
        let readable = self.readable(id, part.asked.current_leader_epoch)?;
        let summary = &readable.log.summary;
        if offset > summary.end && !self.is_surely_leading(id) {
            // Another node may have that offset, and "out of range" would make the client skip.
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if !(summary.start..=summary.end).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        // Once for the part: the aborted list must fit every record that is read after it.
        if reached.is_none() {
            let answer = &mut part.answer;
            (answer.high_watermark, answer.last_stable_offset) =
                (summary.watermark, summary.stable());
            answer.log_start_offset = summary.start;
            part.until = if is_read_committed { summary.stable() } else { summary.watermark };
            let may_read = is_read_committed && offset < part.until && (room > 0 || is_first);
            part.aborted =
                summary.transactions.aborted_from(if may_read { offset } else { i64::MAX }).into();
        }
        let max_bytes =
            room.min((part.asked.partition_max_bytes.max(0) as usize).saturating_sub(taken_bytes));
        // What is left of a nearly full reply is not worth a visit to the card.
        let is_full = !is_first && room < REPLY_BYTES_MAX / 64;
        Ok(
            match readable.log.find(
                id,
                Wanted {
                    at_least_one: is_first,
                    ..Wanted::range(offset, part.until.min(summary.watermark), max_bytes)
                },
            ) {
                Found::Disk(_) if is_full => Found::Memory(Vec::new()),
                found => found,
            },
        )
    }

    pub(super) fn fetch_read_done(
        &mut self,
        to: ReplyTo,
        read: &Read,
        result: Result<Chunk, ReadError>,
    ) {
        let is_current = self.logs.accept(read, result.as_ref().ok());
        let Some(mut fetch) = self.fetches.waiting.remove(&to.connection) else { return };
        fetch.pass.is_reading = false;
        match result {
            _ if !is_current => {}
            Ok(chunk) => fetch.take(vec![chunk.batches], read.end()),
            Err(_) => fetch.fail(ErrorCode::KAFKA_STORAGE_ERROR, None),
        }
        self.gather(fetch);
    }

    /// Tries again the fetches whose logs have changed or whose time is up.
    pub(super) fn poll_fetches(&mut self) {
        let fetches = &mut self.fetches;
        while let Some(&(_, connection)) =
            fetches.deadlines.first().filter(|&&(deadline, _)| deadline <= self.clock.now)
        {
            fetches.deadlines.pop_first();
            fetches.stirred.insert(connection);
        }
        loop {
            // Either may leave work for the other.
            self.poll_ahead();
            let Some(connection) = self.fetches.stirred.pop_first() else { break };
            match self.fetches.waiting.remove(&connection) {
                Some(mut fetch) if fetch.pass.is_reading => {
                    fetch.pass.is_stale = true;
                    self.fetches.park(fetch);
                }
                Some(fetch) => self.gather(fetch),
                None => {}
            }
        }
    }

    pub(super) fn answer_fetch(&mut self, mut fetch: Fetch) {
        self.fetches.sessions.conclude(fetch.to.connection, &mut fetch.parts, fetch.pass.is_stale);
        let throttle_time_ms = self.throttle_time_ms(fetch.to, Direction::Fetch, fetch.pass.bytes);
        let pieces = fetch.parts.iter().flat_map(|part| &part.pieces);
        self.gathering.totals.sample.bytes_out += pieces.map(Bytes::len).sum::<usize>() as u64;
        let pool = self.logs.pool();
        for part in fetch.parts.iter_mut().filter(|part| part.pieces.len() > 1) {
            let mut joined = pool.take(part.pieces.iter().map(Bytes::len).sum());
            part.pieces.drain(..).for_each(|piece| joined.extend_from_slice(&piece));
            part.pieces.push(joined.freeze());
        }
        let hinted = self.addresses_of(
            fetch.to,
            fetch.parts.iter().map(|part| part.answer.current_leader.leader_id),
        );
        let topics = fetch.parts.chunk_by(|a, b| a.topic == b.topic).map(|parts| {
            let partitions = parts.iter().map(|part| FetchPartitionResponse {
                partition_index: part.asked.partition,
                aborted_transactions: match part.answer.error_code {
                    ErrorCode::NONE => part.answer.aborted_transactions.clone(),
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    | ErrorCode::UNKNOWN_TOPIC_ID
                    | ErrorCode::TOPIC_AUTHORIZATION_FAILED => Some(Vec::new()),
                    _ => None,
                },
                records: part.pieces.first().map_or(&[], |piece| piece),
                ..part.answer.clone()
            });
            let (topic, topic_id) = &*parts[0].topic;
            FetchTopicResponse { topic, topic_id: *topic_id, partitions: partitions.collect() }
        });
        let response = FetchResponse {
            throttle_time_ms,
            session_id: fetch.session_id,
            responses: topics.collect(),
            node_endpoints: hinted.endpoints(),
            ..Default::default()
        };
        let mut frame = pool
            .take(fetch.pass.bytes + 64 * (fetch.parts.len() + 1) + 256 * response.responses.len());
        write_response(&mut frame, fetch.to.correlation_id, fetch.to.version, &response);
        self.connections.reply_buffer(fetch.to, frame);
    }
}
