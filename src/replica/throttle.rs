//! The pace at which a leader reads its card for replicas that are not in sync.

use std::time::Duration;

/// Reads that were put off are tried again every second, and must find that second's worth.
const SAVED: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Throttle {
    /// When the bytes sent so far will have been earned.
    paid_at: Duration,
}

fn cost(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_nanos(bytes as u64 * 1_000_000_000 / bytes_per_second.max(1))
}

impl Throttle {
    pub fn allows(&self, now: Duration) -> bool {
        self.paid_at <= now
    }

    pub fn spend(&mut self, now: Duration, bytes: usize, bytes_per_second: u64) {
        self.paid_at = self.paid_at.max(now.saturating_sub(SAVED)) + cost(bytes, bytes_per_second);
    }

    /// New records are not held against a copy, or a busy partition's would never catch up.
    pub fn refund(&mut self, bytes: usize, bytes_per_second: u64) {
        self.paid_at = self.paid_at.saturating_sub(cost(bytes, bytes_per_second));
    }
}
