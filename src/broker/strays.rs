//! Freeing a client that keeps asking this node for a partition that another node leads.
//!
//! When librdkafka hears of two leaders within a millisecond, as it may while a node stands in for
//! another, it can note the right one and stay with the wrong one. It then ignores all metadata
//! until the leader changes. So it is told once that there is none.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use crate::wire::ids::LogId;
use crate::wire::lean::Gather;

/// Clients retry and refresh their metadata at least once a second.
const PATIENCE: Duration = Duration::from_secs(2);
/// For one connection. Further partitions get their turn when these are freed.
const STRAYS_MAX: usize = 32;

/// When a connection's requests for each partition were first and last sent elsewhere.
#[derive(Default)]
pub struct Strays(BTreeMap<LogId, Range<Duration>>);

impl Strays {
    pub fn redirected(&mut self, now: Duration, log: LogId) {
        self.0.retain(|_, times| now < times.end + 2 * PATIENCE);
        if self.0.len() < STRAYS_MAX || self.0.contains_key(&log) {
            self.0.entry(log).or_insert(now..now).end = now;
        }
    }

    /// The partitions to call leaderless in the next metadata.
    pub fn take_stuck(&mut self) -> BTreeSet<LogId> {
        let stuck = self.0.extract_if(.., |_, times| times.end >= times.start + PATIENCE);
        stuck.map(|(log, _)| log).gather()
    }
}
