//! The transactional ids of one partition of the transactions topic: their changes of phase, their
//! timers, limits and writes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Identity, Phase, new_producer_id, place_bytes};
use super::{Output, Place, Settings, layout};
use crate::group::{Clock, WriteId};
use crate::wire::compression::Compression;
use crate::wire::kafka::{ErrorCode, Malformed, ReplyTo};
use crate::wire::records::{BatchBuilder, Marker};

/// EndTxn waits this long for the markers, which spares the next transaction a back-off.
const MARKERS_AWAITED: Duration = Duration::from_secs(1);
/// That the markers are written is only noted if no next transaction implies it: a flush saved.
const COMPLETION_NOTED_AFTER: Duration = Duration::from_secs(2);
/// Clients retry, and each refusal would otherwise be a line on the card.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

type Outputs = VecDeque<Output>;

/// An EndTxn whose answer waits.
pub struct Ending {
    pub to: ReplyTo,
    pub success: Vec<u8>,
    pub failure: Vec<u8>,
}

pub struct Coordinator {
    partition: i32,
    pub epoch: i32,
    settings: Settings,
    pub is_active: bool,
    /// No other node can have taken over without this one knowing.
    pub is_sure: bool,
    pub entries: BTreeMap<Arc<str>, Entry>,
    /// Changed since the last flush. One that has no entry is to be deleted.
    dirty: BTreeSet<Arc<str>>,
    /// Decided in these writes, and yet to have their markers sent.
    decided: VecDeque<(WriteId, Arc<str>)>,
    endings: BTreeMap<Arc<str>, Ending>,
    wakes: BTreeSet<(Duration, Arc<str>)>,
    /// Counts changes. A write has the number of the last change in it.
    changes: WriteId,
    pub replicated: WriteId,
    open: usize,
    place_bytes: usize,
    quiet_until: Duration,
}

impl Coordinator {
    pub fn new(partition: i32, epoch: i32, first_write: WriteId, settings: Settings) -> Self {
        let (entries, dirty, decided, endings, wakes) = Default::default();
        Self {
            partition,
            epoch,
            settings,
            is_active: false,
            is_sure: false,
            entries,
            dirty,
            decided,
            endings,
            wakes,
            changes: first_write,
            replicated: first_write,
            open: 0,
            place_bytes: 0,
            quiet_until: Duration::ZERO,
        }
    }

    /// Replays one record. Limits do not apply: what was acknowledged is kept.
    pub fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let Some(id) = layout::read_key(key)? else { return Ok(()) };
        // Numbered like changes, so that it is still known which id has been idle longest.
        (self.changes, self.replicated) = (self.changes + 1, self.replicated + 1);
        match value.map(layout::read_value).transpose()? {
            Some(entry) => self.entries.insert(id.into(), Entry { write: self.changes, ..entry }),
            None => self.entries.remove(id),
        };
        Ok(())
    }

    /// The date is not to be trusted, so an open transaction gets its whole timeout anew.
    pub fn finish_loading(&mut self, now: Duration, out: &mut Outputs) {
        self.is_active = true;
        let open = self.entries.iter().filter(|(_, entry)| entry.phase.is_open());
        for id in open.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let entry = &self.entries[&id];
            self.open += 1;
            self.place_bytes += entry.places.iter().map(|it| place_bytes(&it.0)).sum::<usize>();
            match entry.phase {
                Phase::Ongoing => self.wake(&id, Some(now + timeout(entry))),
                _ => self.send_markers(now, &id, out),
            }
        }
    }

    /// Answers what waits here, and gives a number above that of every write.
    pub fn resign(self, out: &mut Outputs) -> WriteId {
        for (id, Ending { to, success, failure }) in self.endings {
            let is_decided = self.entries.get(&id).is_some_and(|it| it.write <= self.replicated);
            out.push_back(Output::Reply(to, if is_decided { success } else { failure }));
        }
        self.changes + 1
    }

    /// The write that an answer about `id` must wait for.
    pub fn unreplicated(&self, id: &str) -> Option<(i32, WriteId)> {
        let write = self.entries.get(id)?.write;
        (write > self.replicated).then_some((self.partition, write))
    }

    fn known(&self, id: &str) -> Result<(Arc<str>, &Entry), ErrorCode> {
        let found = self.entries.get_key_value(id).map(|(id, entry)| (id.clone(), entry));
        found.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    fn entry(&mut self, id: &Arc<str>) -> &mut Entry {
        self.entries.entry(id.clone()).or_default()
    }

    /// The entry, for a change that is to be written.
    fn change(&mut self, clock: Clock, id: &Arc<str>) -> &mut Entry {
        self.changes += 1;
        self.dirty.insert(id.clone());
        let (write, entry) = (self.changes, self.entry(id));
        (entry.write, entry.updated_ms) = (write, clock.wall_ms);
        entry
    }

    fn wake(&mut self, id: &Arc<str>, at: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut self.entry(id).wake, at) {
            self.wakes.remove(&(old, id.clone()));
        }
        self.wakes.extend(at.map(|at| (at, id.clone())));
    }

    /// Gives an id to a producer that has started, or a new epoch to one that `held` it.
    pub fn init(
        &mut self,
        clock: Clock,
        rng: &mut fastrand::Rng,
        id: &str,
        timeout_ms: i32,
        held: Option<Identity>,
    ) -> Result<Identity, ErrorCode> {
        let spare_id = new_producer_id(rng, self.partition);
        let Ok((id, entry)) = self.known(id) else {
            self.make_room();
            let entry = self.change(clock, &id.into());
            (entry.producer, entry.timeout_ms, entry.started_ms) = ((spare_id, 0), timeout_ms, -1);
            return Ok(entry.producer);
        };
        let is_behind = held.is_some() && held == entry.previous;
        if held.is_some_and(|held| held != entry.identity()) && !is_behind {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        match entry.phase {
            Phase::Ongoing => self.decide(clock, &id, false, Some(spare_id)),
            Phase::Prepare { .. } => {}
            Phase::Empty | Phase::Complete { .. } => {
                self.wake(&id, None);
                let entry = self.change(clock, &id);
                if !is_behind {
                    entry.next_epoch(spare_id);
                    entry.settle_identity();
                    entry.previous = held;
                }
                (entry.phase, entry.timeout_ms, entry.started_ms) = (Phase::Empty, timeout_ms, -1);
                return Ok(entry.producer);
            }
        }
        Err(ErrorCode::CONCURRENT_TRANSACTIONS)
    }

    fn make_room(&mut self) {
        let idle = self.entries.iter().filter(|(_, entry)| !entry.phase.is_open());
        if self.entries.len() >= self.settings.max_ids
            && let Some(id) = idle.min_by_key(|(_, entry)| entry.write).map(|(id, _)| id.clone())
        {
            self.wake(&id, None);
            self.entries.remove(&id);
            self.dirty.insert(id);
        }
    }

    /// The open transaction, if `producer` may go on with it or begin one.
    pub fn open_to(&self, id: &str, producer: Identity) -> Result<&Entry, ErrorCode> {
        let (_, entry) = self.known(id)?;
        entry.check_holder(producer)?;
        match entry.phase {
            Phase::Prepare { .. } => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            _ => Ok(entry),
        }
    }

    /// Adds partitions to a transaction, which begins with its first.
    pub fn add(
        &mut self,
        clock: Clock,
        (id, producer): (&str, Identity),
        mut places: BTreeSet<Place>,
        connection: u64,
    ) -> Result<(), ErrorCode> {
        let entry = self.open_to(id, producer)?;
        places.retain(|place| !entry.places.contains(place));
        let (begins, deadline) = (entry.phase != Phase::Ongoing, clock.now + timeout(entry));
        let bytes: usize = places.iter().map(|place| place_bytes(&place.0)).sum();
        let Settings { max_open, max_partition_bytes, .. } = self.settings;
        if begins && self.open >= max_open || self.place_bytes + bytes > max_partition_bytes {
            if clock.now >= self.quiet_until {
                self.quiet_until = clock.now + WARNING_INTERVAL;
                log::warn!(
                    "transaction {id:?} is refused: its coordinator holds the limit of {max_open} \
                     open transactions, or of {max_partition_bytes} bytes for their partitions; \
                     use fewer producers, or a shorter transaction.timeout.ms"
                );
            }
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        let (id, _) = self.known(id)?;
        if begins {
            self.open += 1;
            self.wake(&id, Some(deadline));
            let entry = self.change(clock, &id);
            (entry.phase, entry.started_ms) = (Phase::Ongoing, clock.wall_ms);
            (entry.previous, entry.connection) = (None, 0);
        }
        if !places.is_empty() {
            self.place_bytes += bytes;
            self.change(clock, &id).places.extend(places);
        }
        let entry = self.entry(&id);
        entry.connection = entry.connection.max(connection);
        Ok(())
    }

    /// Gives the identity for the next transaction, and whether this request decided. With `rng`
    /// each transaction has an epoch of its own, so that no late request can touch the next.
    pub fn end(
        &mut self,
        clock: Clock,
        (id, producer): (&str, Identity),
        commits: bool,
        rng: Option<&mut fastrand::Rng>,
    ) -> Result<(Identity, bool), ErrorCode> {
        let (id, entry) = self.known(id)?;
        let spare_id = rng.map(|rng| new_producer_id(rng, self.partition));
        let is_repeat = match entry.phase {
            Phase::Empty | Phase::Ongoing => false,
            _ => spare_id.is_none() || entry.previous == Some(producer),
        };
        if !is_repeat || spare_id.is_none() {
            entry.check_holder(producer)?;
        }
        match entry.phase {
            Phase::Ongoing => {}
            Phase::Prepare { .. } if !is_repeat => return Err(ErrorCode::PRODUCER_FENCED),
            Phase::Prepare { commits: decided } if decided == commits => {
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            Phase::Complete { commits: decided } if is_repeat && decided == commits => {
                // Only a write proves that no successor has begun the next transaction since.
                return Ok((self.change(clock, &id).identity(), false));
            }
            // The producer cannot know whether a write that failed had begun a transaction.
            _ if spare_id.is_some() && !is_repeat && !commits => {
                self.open += 1;
                self.entry(&id).started_ms = clock.wall_ms;
            }
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        }
        self.decide(clock, &id, commits, spare_id);
        Ok((self.entries[&id].identity(), true))
    }

    /// Holds the answer to the request that has just decided.
    pub fn answer_when_ended(&mut self, id: &str, ending: Ending) {
        self.endings.insert(id.into(), ending);
    }

    /// With `spare_id` the markers also fence the producer's epoch.
    fn decide(&mut self, clock: Clock, id: &Arc<str>, commits: bool, spare_id: Option<i64>) {
        self.wake(id, None);
        let entry = self.change(clock, id);
        entry.phase = Phase::Prepare { commits };
        if let Some(spare_id) = spare_id {
            entry.next_epoch(spare_id);
        }
        self.decided.push_back((self.changes, id.clone()));
    }

    /// Every change up to `last` is replicated.
    pub fn written(&mut self, now: Duration, last: WriteId, out: &mut Outputs) {
        self.replicated = last;
        while let Some((_, id)) = self.decided.pop_front_if(|(write, _)| *write <= last) {
            self.send_markers(now, &id, out);
        }
    }

    fn send_markers(&mut self, now: Duration, id: &Arc<str>, out: &mut Outputs) {
        let (partition, coordinator_epoch, entry) = (self.partition, self.epoch, self.entry(id));
        let (producer_id, producer_epoch) = entry.producer;
        let commits = entry.phase == Phase::Prepare { commits: true };
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch, commits };
        let mark = |place| Output::Mark { partition, id: id.clone(), place, marker };
        out.extend(entry.places.iter().cloned().map(mark));
        self.wake(id, Some(now + MARKERS_AWAITED));
        self.complete_if_marked(now, id, out);
    }

    pub fn marked(&mut self, clock: Clock, id: &str, place: &Place, out: &mut Outputs) {
        let Ok((id, _)) = self.known(id) else { return };
        let entry = self.entry(&id);
        if matches!(entry.phase, Phase::Prepare { .. }) && entry.places.remove(place) {
            self.place_bytes -= place_bytes(&place.0);
            self.complete_if_marked(clock.now, &id, out);
        }
    }

    fn complete_if_marked(&mut self, now: Duration, id: &Arc<str>, out: &mut Outputs) {
        let entry = self.entry(id);
        if let (Phase::Prepare { commits }, true) = (entry.phase, entry.places.is_empty()) {
            (entry.phase, entry.places) = (Phase::Complete { commits }, BTreeSet::new());
            entry.settle_identity();
            self.open -= 1;
            self.wake(id, Some(now + COMPLETION_NOTED_AFTER));
            self.answer_ending(id, out);
        }
    }

    fn answer_ending(&mut self, id: &str, out: &mut Outputs) {
        out.extend(self.endings.remove(id).map(|it| Output::Reply(it.to, it.success)));
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.wakes.first().map(|(wake, _)| *wake)
    }

    pub fn handle_timeout(&mut self, clock: Clock, rng: &mut fastrand::Rng, out: &mut Outputs) {
        while let Some((_, id)) = self.wakes.first().filter(|(at, _)| *at <= clock.now).cloned() {
            self.wake(&id, None);
            match self.entry(&id).phase {
                Phase::Ongoing => {
                    log::info!("transaction {id:?} has outlasted its timeout, and is aborted");
                    self.decide(clock, &id, false, Some(new_producer_id(rng, self.partition)));
                }
                Phase::Prepare { .. } => self.answer_ending(&id, out),
                Phase::Empty | Phase::Complete { .. } => _ = self.change(clock, &id),
            }
        }
    }

    /// Hands the changes to the broker, in one batch so that they are replicated together. The
    /// limits on ids and their partitions keep it far below the largest batch.
    pub fn flush(&mut self, clock: Clock, out: &mut Outputs) {
        if self.dirty.is_empty() {
            return;
        }
        let mut batch = BatchBuilder::new();
        for id in std::mem::take(&mut self.dirty) {
            let value = self.entries.get(&id).map(layout::value);
            batch.push(clock.wall_ms, Some(&layout::key(&id)), value.as_deref());
        }
        let batch = batch.finish(Compression::None);
        out.push_back(Output::Write { partition: self.partition, id: self.changes, batch });
    }
}

fn timeout(entry: &Entry) -> Duration {
    Duration::from_millis(entry.timeout_ms.max(0) as u64)
}
