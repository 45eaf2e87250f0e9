//! Sharing a slow card between flushes and reads.
//!
//! A card serves one request at a time, so a flush would wait for all that the kernel reads ahead of
//! a consumer. While someone writes, reads go in small pieces, and a flush goes before the next.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A card reads this at nearly its full rate, in less than the time of a flush.
pub const PIECE_BYTES: usize = 48 << 10;
/// Nothing that a cache or a fast disk answers takes so long.
pub const SLOW: Duration = Duration::from_millis(1);
/// Someone counts as writing for this long after a flush.
const WRITING_FOR: Duration = Duration::from_secs(2);
/// A large flush does not keep readers out for longer.
const PATIENCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Turns {
    flushes: Mutex<Flushes>,
    flushed: Condvar,
}

#[derive(Default)]
struct Flushes {
    is_under_way: bool,
    last_at: Option<Instant>,
    /// Of the recent ones.
    quickest: Option<Duration>,
}

impl Flushes {
    fn note(&mut self, started: Instant, now: Instant) {
        let took = now - started;
        let quickest = Some(self.quickest.map_or(took, |before| took.min(before + SLOW / 8)));
        *self = Self { is_under_way: false, last_at: Some(now), quickest };
    }

    fn are_slow(&self, now: Instant) -> bool {
        self.quickest >= Some(SLOW) && self.last_at.is_some_and(|at| now - at < WRITING_FOR)
    }
}

impl Turns {
    fn flushes(&self) -> MutexGuard<'_, Flushes> {
        self.flushes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn flush<T>(&self, flush: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        self.flushes().is_under_way = true;
        let result = flush();
        self.flushes().note(started, Instant::now());
        self.flushed.notify_all();
        result
    }

    pub fn are_needed(&self) -> bool {
        self.flushes().are_slow(Instant::now())
    }

    /// Says whether there was a flush to wait for.
    pub fn await_flush(&self) -> bool {
        let flushes = self.flushes();
        let is_under_way = flushes.is_under_way;
        if is_under_way {
            drop(self.flushed.wait_timeout(flushes, PATIENCE));
        }
        is_under_way
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_taken_only_while_even_the_quickest_flushes_are_slow() {
        let (start, mut flushes) = (Instant::now(), Flushes::default());
        let mut after = |micros: &[u64]| {
            micros.iter().for_each(|&it| flushes.note(start, start + Duration::from_micros(it)));
            [1, 3].map(|seconds| flushes.are_slow(start + Duration::from_secs(seconds)))
        };
        assert_eq!(after(&[]), [false, false]);
        assert_eq!(after(&[4000, 9000]), [true, false]);
        assert_eq!(after(&[200, 9000, 9000]), [false, false]);
        assert_eq!(after(&[4000; 8]), [true, false]);
    }
}
