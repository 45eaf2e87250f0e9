//! Deciding what expires and when to compact. Only a leader moves a log's start; every replica
//! rolls and compacts its own files.

use std::time::Duration;

use super::{Context, Replicas};
use crate::cluster::{Cleanup, Compacting};
use crate::store::{Log, Order, Segment, State};

/// Past this many in a log, aborted records are erased so that their transactions can be forgotten.
const ABORTED_KEPT: usize = 1024;
/// Past this many in all logs, those with more than their share erase theirs.
const ABORTED_KEPT_IN_ALL: usize = 32_768;
const COMPACT_AFTER_ROLL: Duration = Duration::from_secs(1);
const JOINED_BYTES_MAX: u32 = 1 << 20;

impl Replicas {
    pub(super) fn upkeep(&mut self, context: &mut Context<'_>) {
        let age = context.logs.age();
        let logs = context.logs.ids().filter_map(|id| context.logs.get(id));
        let counts = logs.map(|log| log.summary.transactions.aborted_from(0).len());
        let (with_any, total) = counts.fold((0, 0), |(logs, sum), it| (logs + it.min(1), sum + it));
        let share =
            if total > ABORTED_KEPT_IN_ALL { ABORTED_KEPT_IN_ALL / with_any } else { total };
        let (kept, may_roll) = (share.min(ABORTED_KEPT), !std::mem::take(&mut self.has_rolled));
        for (topic_id, topic) in context.image.topics() {
            let cleanup = topic.settings.cleanup();
            for (id, partition) in topic.logs(topic_id).zip(&topic.partitions) {
                let Some(log) = context.logs.get(id) else { continue };
                let unsent = context.image.unsent_from(id).unwrap_or(i64::MAX);
                let start = expired_until(log, &cleanup, age, unsent).min(log.summary.watermark);
                // A replica that misses a tombstone would keep the value for ever.
                let may_purge = partition.in_sync.len() == partition.replicas.len();
                let order = compaction(log, &cleanup, age, may_purge, unsent);
                let order = order.or_else(|| erasure(log, &cleanup, kept));
                let rolls = should_roll(log, &cleanup, age)
                    || order.is_none()
                        && log.summary.open_since.is_some()
                        && log.summary.transactions.to_erase(kept).is_some();
                if start > log.summary.start && self.leader(id).is_some() {
                    self.raise_start(context, id, start, false);
                } else if rolls && may_roll {
                    self.has_rolled = true;
                    context.logs.roll(id);
                }
                if let Some(order) = order {
                    context.logs.compact(id, order);
                }
            }
        }
        let interval = self.settings.upkeep_interval;
        let wait = if self.has_rolled { interval.min(COMPACT_AFTER_ROLL) } else { interval };
        self.upkeep_at = Some(context.now + wait);
    }
}

/// Time spares what the uplink has not sent. A limit on size does not.
fn expired_until(log: &Log, cleanup: &Cleanup, age: i64, unsent: i64) -> i64 {
    let is_expired = |arrived: i64| cleanup.retention_ms.is_some_and(|ms| age - arrived >= ms);
    if is_expired(log.summary.arrived) && unsent >= log.summary.end {
        return log.summary.end;
    }
    // As in Kafka, a segment goes for its size only if the rest still make up the limit.
    let mut left = cleanup.retention_bytes.map(|_| log.size_bytes());
    let goes = |segment: &&Segment| {
        left = left.map(|bytes| bytes - u64::from(segment.bytes()));
        is_expired(segment.arrived) && segment.end <= unsent
            || left.is_some() && left >= cleanup.retention_bytes
    };
    log.layout.segments().iter().take_while(goes).last().map_or(0, |segment| segment.end)
}

/// An idle log expires as a whole, so only one that is to be compacted rolls without new records.
fn should_roll(log: &Log, cleanup: &Cleanup, age: i64) -> bool {
    log.summary.open_since.is_some_and(|since| match cleanup.compaction {
        Some(Compacting { lag_ms: (_, max), .. }) => age - since >= max.min(cleanup.roll_ms),
        None => log.summary.arrived - since >= cleanup.roll_ms,
    })
}

fn compaction(
    log: &Log,
    cleanup: &Cleanup,
    age: i64,
    may_purge: bool,
    unsent: i64,
) -> Option<Order> {
    let Compacting { lag_ms: (min_lag, max_lag), dirty_ratio, tombstone_ms } = cleanup.compaction?;
    let (segments, compacted) = (log.layout.segments(), log.layout.compacted);
    let is_ripe = |segment: &&Segment| {
        segment.state != State::Open
            && segment.end <= log.summary.stable().min(unsent)
            && age - segment.arrived >= min_lag
    };
    let ripe = &segments[..segments.iter().take_while(is_ripe).count()];
    let dirty = &ripe[ripe.partition_point(|segment| segment.end <= compacted.until)..];
    let bytes = |segments: &[Segment]| segments.iter().map(|it| f64::from(it.bytes())).sum::<f64>();
    let is_worth_it = dirty.first().is_some_and(|oldest| {
        bytes(dirty) >= dirty_ratio * bytes(ripe)
            || max_lag < i64::MAX && age - oldest.arrived >= max_lag / 2
    });
    let purges_since = may_purge.then(|| age.saturating_sub(tombstone_ms));
    let purges = compacted.tombstones.is_some_and(|(_, since)| Some(since) <= purges_since);
    (is_worth_it || purges).then(|| Order {
        until: ripe.last().map_or(0, |last| last.end),
        purges_since,
        joins_within: joins_within(cleanup),
        only_aborted_from: None,
    })
}

fn joins_within(cleanup: &Cleanup) -> i64 {
    cleanup.retention_ms.map_or(i64::MAX, |_| cleanup.roll_ms)
}

/// A pass that lets a log forget its aborted transactions, if it remembers too many.
fn erasure(log: &Log, cleanup: &Cleanup, kept: usize) -> Option<Order> {
    let (first, stable) = (log.summary.transactions.to_erase(kept)?, log.summary.stable());
    let is_ripe = |segment: &&Segment| segment.state != State::Open && segment.end <= stable;
    let (all, affected) = (log.layout.segments(), log.layout.from(first));
    let until = affected.iter().take_while(is_ripe).last()?.end;
    // Each pass needs a roll. Taking a small segment along keeps their number down.
    let before = all[..all.len() - affected.len()].last();
    let from = before.filter(|it| it.bytes() < JOINED_BYTES_MAX).unwrap_or(&affected[0]).base;
    (until > log.layout.compacted.erased_until).then(|| Order {
        until,
        purges_since: None,
        joins_within: joins_within(cleanup),
        only_aborted_from: Some(from),
    })
}
