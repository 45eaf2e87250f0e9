//! Incremental fetch sessions (KIP-227). A fetch in one looks only at the partitions that have
//! changed, so idle ones cost neither bytes nor time.
//!
//! A session belongs to its connection. Whenever one cannot go on, the client is told that it is
//! not found, and opens another with its next request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fetch::Part;
use crate::wire::ids::LogId;
use crate::wire::kafka::{ErrorCode, FetchPartition, Uuid};

/// In all sessions, about 4 MiB. Past it fetches go without one.
const PARTITIONS_MAX: usize = 25_000;

#[derive(Default)]
pub struct Sessions {
    by_connection: BTreeMap<u64, Session>,
    watchers: BTreeSet<(LogId, u64)>,
    last_id: i32,
}

struct Session {
    id: i32,
    next_epoch: i32,
    partitions: BTreeMap<LogId, Cached>,
    /// Those to look at next. One that has just had records goes last.
    queue: Vec<LogId>,
}

struct Cached {
    topic: Arc<(Box<str>, Uuid)>,
    asked: FetchPartition,
    /// The start, the stable offset and the watermark that the client knows.
    told: Option<[i64; 3]>,
    /// In the queue, or in the fetch under way.
    is_due: bool,
}

impl Sessions {
    /// Gives the id of the new session, or 0 for none.
    pub fn open(&mut self, connection: u64, parts: &[Part]) -> i32 {
        self.last_id = self.last_id % i32::MAX + 1;
        let session = Session {
            id: self.last_id,
            next_epoch: 0,
            partitions: BTreeMap::new(),
            queue: Vec::new(),
        };
        self.by_connection.insert(connection, session);
        self.update(connection, (self.last_id, 0), parts, &[]).map_or(0, |()| self.last_id)
    }

    pub fn close(&mut self, connection: u64) {
        for log in self
            .by_connection
            .remove(&connection)
            .into_iter()
            .flat_map(|it| it.partitions.into_keys())
        {
            self.watchers.remove(&(log, connection));
        }
    }

    pub fn update(
        &mut self,
        connection: u64,
        (id, epoch): (i32, i32),
        parts: &[Part],
        forgotten: &[Result<LogId, ErrorCode>],
    ) -> Result<(), ErrorCode> {
        let session = self.by_connection.get_mut(&connection).filter(|session| session.id == id);
        let session = session.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if epoch != session.next_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        let mut logs = parts.iter().map(|part| &part.log).chain(forgotten);
        if self.watchers.len() + parts.len() > PARTITIONS_MAX || logs.any(Result::is_err) {
            self.close(connection);
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        session.next_epoch = epoch % i32::MAX + 1;
        for (log, part) in parts.iter().filter_map(|part| Some((part.log.ok()?, part))) {
            let (topic, asked) = (part.topic.clone(), part.asked.clone());
            let cached = session.partitions.entry(log).or_insert(Cached {
                topic,
                asked,
                told: None,
                is_due: false,
            });
            cached.asked = part.asked.clone();
            session.queue.extend((!std::mem::replace(&mut cached.is_due, true)).then_some(log));
            self.watchers.insert((log, connection));
        }
        for log in forgotten.iter().flatten() {
            session.partitions.remove(log);
            self.watchers.remove(&(*log, connection));
        }
        session.queue.retain(|log| session.partitions.contains_key(log));
        Ok(())
    }

    /// Notes that a log has changed, and names each connection whose session has it.
    pub fn stir(&mut self, log: LogId, stirred: &mut BTreeSet<u64>) {
        for &(_, connection) in self.watchers.range((log, 0)..=(log, u64::MAX)) {
            if let Some(session) = self.by_connection.get_mut(&connection)
                && let Some(cached) = session.partitions.get_mut(&log)
            {
                session.queue.extend((!std::mem::replace(&mut cached.is_due, true)).then_some(log));
                stirred.insert(connection);
            }
        }
    }

    pub fn take_due(&mut self, connection: u64, parts: &mut Vec<Part>) {
        if let Some(Session { partitions, queue, .. }) = self.by_connection.get_mut(&connection) {
            let part = |log| {
                partitions
                    .get(&log)
                    .map(|it| Part::new(it.topic.clone(), Ok(log), it.asked.clone()))
            };
            parts.extend(queue.drain(..).filter_map(part));
        }
    }

    /// Keeps the parts that have news for the client. `is_stale` says that any may have changed
    /// since it was looked at.
    pub fn conclude(&mut self, connection: u64, parts: &mut Vec<Part>, is_stale: bool) {
        let Some(session) = self.by_connection.get_mut(&connection) else { return };
        let mut served = Vec::new();
        parts.retain(|part| {
            let Some((log, cached)) =
                part.log.ok().and_then(|log| Some((log, session.partitions.get_mut(&log)?)))
            else {
                return true;
            };
            let (answer, has_records) = (&part.answer, !part.pieces.is_empty());
            let now = (answer.error_code == ErrorCode::NONE).then_some([
                answer.log_start_offset,
                answer.last_stable_offset,
                answer.high_watermark,
            ]);
            cached.is_due = is_stale || now.is_none() || part.asked.fetch_offset < part.until;
            if cached.is_due {
                if has_records { &mut served } else { &mut session.queue }.push(log);
            }
            std::mem::replace(&mut cached.told, now) != now || now.is_none() || has_records
        });
        session.queue.append(&mut served);
        // Its name may come back with another id.
        if parts.iter().any(|part| part.answer.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        {
            self.close(connection);
        }
    }
}
