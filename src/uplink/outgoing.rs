//! One topic on its way out: how far it has come, what waits, and what holds it up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Topic;
use crate::wire::ids::TopicId;
use crate::wire::uplink::{Extent, Position, Progress, Tracking};

/// Before compression. Well within the mebibyte that brokers take by default.
const BATCH_BYTES: usize = 512 << 10;
/// A smaller limit that was learned from a refusal holds this long, in case it has been raised.
const SMALL_BATCHES_FOR: Duration = Duration::from_secs(3600);
const GAPS_KEPT: usize = 8;
const RETRY_MAX: Duration = Duration::from_secs(300);
/// Each trial of a refused record costs its size.
const TRIAL_MAX: Duration = Duration::from_secs(3600);
const FIRST_TRIAL: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    pub failures: u32,
    pub until: Duration,
}

impl Backoff {
    pub fn fail(&mut self, now: Duration, longest: Duration) {
        self.until = now + longest.min(FIRST_PAUSE * (1 << self.failures.min(16)));
        self.failures = self.failures.saturating_add(1);
    }
}

#[derive(Clone)]
pub struct Problem {
    pub cause: String,
    pub at: Duration,
}

#[derive(Clone, Default)]
pub struct Backlog {
    /// `None` until its leader has been heard.
    pub extent: Option<Extent>,
    /// When the oldest unsent record came, in milliseconds from the start of this run.
    pub since_ms: Option<i64>,
    /// The far side has refused the record at this offset, and nothing passes it.
    pub held_at: Option<i64>,
    /// With dead letters: every refusal below this is known, so a shipment that ends here succeeds.
    pub horizon: Option<i64>,
    /// Its position before the far side told of a later one, until a shipment has borne that out.
    pub noted: Option<i64>,
    /// Set while it cannot be read.
    pub unreadable_until: Option<Duration>,
    /// The last shipment that moved it, so that all get their turn on a slow link.
    pub turn: u64,
}

/// A record for the dead-letter topic.
#[derive(Clone)]
pub struct Refusal {
    pub place: (i32, i64),
    pub cause: Arc<str>,
    pub is_kept: bool,
}

#[derive(Clone)]
pub struct Outgoing {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Those of the local topic that a new far one gets too.
    pub settings: Vec<(&'static str, String)>,
    pub rank: Option<u8>,
    pub progress: Progress,
    /// As many as `progress` has positions, if the topic is chosen.
    pub partitions: Vec<Backlog>,
    /// In order. Bounded by what was in flight when the horizons were set.
    pub refusals: Vec<Refusal>,
    pub retry: Backoff,
    pub trial: Backoff,
    /// The held partition whose record is tried next. Together one would spoil it for the others.
    on_trial: usize,
    /// The last shipment in which it went alone.
    pub tried: u64,
    /// With the time until which it holds.
    small_batches: (usize, Duration),
    /// It goes alone until then, since one refusal is seldom the last.
    pub suspect_until: Duration,
    /// What `uplink.interval` asks of it while it goes alone.
    pub rests_until: Duration,
    /// One passing failure is usual, as for a new far topic, and not worth a word.
    pub has_stumbled: bool,
    pub sent_at: Option<Duration>,
    pub problem: Option<Problem>,
}

pub fn milliseconds(time: Duration) -> i64 {
    time.as_millis() as i64
}

impl Progress {
    pub(super) fn note_gap(&mut self, partition: i32, offsets: Range<i64>) {
        self.dropped = self.dropped.saturating_add(offsets.end.abs_diff(offsets.start));
        let adjoins =
            |gap: &&mut (i32, Range<i64>)| (gap.0, gap.1.end) == (partition, offsets.start);
        match self.gaps.iter_mut().find(adjoins) {
            Some((_, gap)) => gap.end = offsets.end,
            None => self.gaps.push((partition, offsets)),
        }
        self.gaps.drain(..self.gaps.len().saturating_sub(GAPS_KEPT));
    }
}

impl Outgoing {
    /// `is_watched` says that an uplink was in force when the topic was made, unless it is tracked.
    pub fn new(id: TopicId, topic: &Topic, rank: Option<u8>, is_watched: bool) -> Self {
        let mut progress =
            topic.tracking.as_ref().map(|it| it.progress.clone()).unwrap_or_default();
        if rank.is_some() && progress.positions.is_empty() {
            let is_whole = is_watched && topic.tracking.is_none();
            let position = if is_whole { Position::FIRST } else { Position::UNSET };
            progress.positions = vec![position; topic.partitions.len()];
        }
        let (settings, partitions, refusals, retry, trial, small_batches) = Default::default();
        Self {
            id,
            name: topic.name.clone(),
            settings,
            rank,
            progress,
            partitions,
            refusals,
            retry,
            trial,
            on_trial: 0,
            tried: 0,
            small_batches,
            suspect_until: Duration::ZERO,
            rests_until: Duration::ZERO,
            has_stumbled: false,
            sent_at: None,
            problem: None,
        }
    }

    /// Takes in the local topic's metadata.
    pub fn update(&mut self, topic: &Topic) {
        if self.rank.is_some() {
            let copied = ["cleanup.policy", "max.message.bytes"].into_iter();
            let given = |name| Some((name, topic.settings.value(name)?.to_owned()));
            self.settings = copied.filter_map(given).collect();
            self.partitions.resize_with(topic.partitions.len(), Backlog::default);
            self.settle(Duration::ZERO);
        }
    }

    pub fn tracking(&self) -> Tracking {
        Tracking { rank: self.rank, progress: self.progress.clone() }
    }

    /// To be called when the positions have changed.
    pub fn settle(&mut self, now: Duration) {
        if self.rank.is_some() {
            self.progress.positions.resize(self.partitions.len(), Position::FIRST);
            (0..self.partitions.len()).for_each(|index| self.settle_partition(index, now));
        }
        self.choose_trial(self.on_trial);
        let positions = &self.progress.positions;
        self.refusals.retain(|&Refusal { place: (partition, offset), .. }| {
            positions.get(partition as usize).is_some_and(|it| it.offset <= offset)
        });
    }

    fn settle_partition(&mut self, index: usize, now: Duration) {
        let (backlog, position) =
            (&mut self.partitions[index], &mut self.progress.positions[index]);
        let Some(extent) = backlog.extent else { return };
        if position.offset < 0 {
            position.offset = extent.start;
        }
        let next = position.offset.max(extent.start);
        backlog.held_at.take_if(|held| *held < next);
        backlog.horizon.take_if(|horizon| *horizon <= next);
        backlog
            .unreadable_until
            .take_if(|_| (extent.stable..=extent.end).contains(&position.offset));
        let since_ms = backlog.since_ms.unwrap_or(milliseconds(now));
        backlog.since_ms = (next < extent.end).then_some(since_ms);
    }

    /// Gives the offsets that it shows to have been dropped unsent since the last.
    pub fn set_extent(&mut self, index: usize, extent: Extent, now: Duration) -> Range<i64> {
        let Some(backlog) = self.partitions.get_mut(index) else { return 0..0 };
        let old_start = backlog.extent.replace(extent).map(|old| old.start);
        let position = self.progress.positions[index].offset;
        // Otherwise its age is known better here.
        if old_start.is_none_or(|old| old.max(position) < extent.start) {
            backlog.since_ms = Some(milliseconds(now).saturating_sub(extent.age_ms.max(0)));
        }
        self.settle_partition(index, now);
        if index == self.on_trial {
            self.choose_trial(index);
        }
        self.progress.positions[index].offset.max(old_start.unwrap_or(0))..extent.start
    }

    /// The offsets that wait, from the position on. Some may be behind an open transaction.
    pub fn unsent(&self, index: usize) -> Range<i64> {
        let offset = self.progress.positions[index].offset;
        offset..self.partitions[index].extent.map_or(offset, |it| it.end.max(offset))
    }

    /// The offset up to which a partition can be sent now, or else the time when it next can.
    pub fn reach(&self, index: usize, now: Duration) -> Result<i64, Duration> {
        let (backlog, offset) = (&self.partitions[index], self.progress.positions[index].offset);
        let extent = backlog.extent.ok_or(Duration::MAX)?;
        // A position past the end means that the log has been cut back.
        if (extent.stable..=extent.end).contains(&offset) {
            return Err(Duration::MAX);
        }
        let is_at_hold = backlog.held_at == Some(offset);
        let trial = match is_at_hold {
            true if index == self.on_trial => self.trial.until,
            true => Duration::MAX,
            false => Duration::ZERO,
        };
        let ready_at =
            self.retry.until.max(trial).max(backlog.unreadable_until.unwrap_or_default());
        if now < ready_at {
            return Err(ready_at);
        }
        let limit = backlog.held_at.map(|held| held + i64::from(is_at_hold)).or(backlog.horizon);
        Ok(extent.stable.min(limit.unwrap_or(i64::MAX)))
    }

    pub fn ready_at(&self, now: Duration) -> Duration {
        let times = (0..self.partitions.len()).map(|index| self.reach(index, now).err());
        times.map(|time| time.unwrap_or(now)).min().unwrap_or(Duration::MAX)
    }

    fn choose_trial(&mut self, first: usize) {
        let mut in_turn = (first..self.partitions.len()).chain(0..first.min(self.partitions.len()));
        self.on_trial = in_turn.find(|&it| self.partitions[it].held_at.is_some()).unwrap_or(0);
    }

    fn is_on_trial(&self, index: usize, now: Duration) -> bool {
        self.partitions[index].held_at == Some(self.progress.positions[index].offset)
            && self.reach(index, now).is_ok()
    }

    /// Whether it is likely to fail, and so must not take other topics' records down with it.
    pub fn goes_alone(&self, now: Duration) -> bool {
        self.retry.failures > 0
            || now < self.suspect_until
            || self.partitions.iter().any(|it| it.horizon.is_some())
            || !self.partitions.is_empty() && self.is_on_trial(self.on_trial, now)
    }

    pub fn is_failing(&self) -> bool {
        let is_stuck = |it: &Backlog| it.held_at.is_some() || it.unreadable_until.is_some();
        self.retry.failures > 0 || self.partitions.iter().any(is_stuck)
    }

    /// Logs it unless it is the same again.
    pub fn complain(&mut self, cause: String, now: Duration) {
        if !(self.is_failing() && self.problem.as_ref().is_some_and(|it| it.cause == cause)) {
            log::warn!("uplink: topic {:?}: {cause}", self.name);
        }
        self.problem = Some(Problem { cause, at: now });
    }

    pub fn stumble(&mut self, cause: String, now: Duration) {
        match std::mem::replace(&mut self.has_stumbled, true) {
            true => self.fail(cause, now),
            false => self.retry.until = now + FIRST_PAUSE,
        }
    }

    pub fn fail(&mut self, cause: String, now: Duration) {
        self.complain(cause, now);
        self.retry.fail(now, RETRY_MAX);
    }

    /// Says whether that is the record at which its partition now waits.
    pub fn hold(&mut self, (partition, offset): (i32, i64), now: Duration) -> bool {
        let Some(backlog) = self.partitions.get_mut(partition as usize) else { return false };
        backlog.held_at = Some(backlog.held_at.map_or(offset, |held| held.min(offset)));
        let is_first = backlog.held_at == Some(offset);
        if self.trial.until <= now {
            self.trial.fail(now + FIRST_TRIAL, TRIAL_MAX);
            self.choose_trial(partition as usize + 1);
        }
        is_first
    }

    pub fn refuse(&mut self, place: (i32, i64), cause: &Arc<str>) {
        if let Err(index) = self.refusals.binary_search_by_key(&place, |it| it.place) {
            self.refusals.insert(index, Refusal { place, cause: cause.clone(), is_kept: false });
        }
    }

    pub fn batch_bytes(&self, now: Duration) -> usize {
        let (bytes, until) = self.small_batches;
        if now < until { bytes } else { BATCH_BYTES }
    }

    /// A batch of this size was refused, for no record in particular.
    pub fn halve_batches(&mut self, refused_bytes: usize, now: Duration) {
        self.small_batches =
            (self.batch_bytes(now).min(refused_bytes / 2), now + SMALL_BATCHES_FOR);
    }
}
