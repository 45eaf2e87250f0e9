//! What clients were told, checked as it comes in: no lost write, no duplicate, no two values at one
//! offset, no skipped or reordered record, and nothing present that was refused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use crate::ledger::Ledger;
use crate::members::Dealings;

/// A topic and a partition.
pub type Place = (&'static str, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub producer: u32,
    pub number: u32,
}

impl Value {
    pub fn key(self) -> u8 {
        (self.number % 7) as u8
    }

    pub fn encode(self, padding: usize) -> Vec<u8> {
        [
            &self.producer.to_be_bytes()[..],
            &self.number.to_be_bytes(),
            &vec![self.number as u8; padding],
        ]
        .concat()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let word = |at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
        Self { producer: word(0), number: word(4) }
    }
}

#[derive(Default)]
struct Log {
    /// Every record that was acknowledged or read.
    values: BTreeMap<i64, Value>,
    offsets: BTreeMap<Value, i64>,
    /// Offsets that a consumer was moved past without a record.
    passed: Vec<Range<i64>>,
}

#[derive(Default)]
pub struct History {
    logs: BTreeMap<Place, Log>,
    pub ledger: Ledger,
    pub groups: BTreeMap<&'static str, Dealings>,
    pub refused: BTreeSet<Value>,
    pub acknowledged_at: Vec<(Duration, Place)>,
    /// Set by scenarios that destroy the only copy of something. Wrong records are never excused.
    pub may_lose: bool,
}

impl History {
    pub fn excuses_loss(&self) -> bool {
        self.may_lose
    }

    fn found(&mut self, place: Place, offset: i64, value: Value) {
        let log = self.logs.entry(place).or_default();
        let first = *log.values.entry(offset).or_insert(value);
        assert_eq!(first, value, "two values at offset {offset} of {place:?}");
        let first = *log.offsets.entry(value).or_insert(offset);
        assert!(
            first == offset || self.may_lose,
            "{value:?} is at both {first} and {offset} of {place:?}"
        );
    }

    pub fn acknowledged(&mut self, place: Place, offset: i64, value: Value, now: Duration) {
        self.found(place, offset, value);
        self.acknowledged_at.push((now, place));
    }

    /// A consumer was moved over `range`, and given these records in it.
    pub fn polled(&mut self, place: Place, range: Range<i64>, records: &[(i64, Value)]) {
        let mut next = range.start;
        for &(offset, value) in records {
            assert!(
                (next..range.end).contains(&offset),
                "offset {offset} of {place:?} came out of order"
            );
            self.found(place, offset, value);
            self.pass(place, next..offset);
            next = offset + 1;
        }
        self.pass(place, next..range.end);
    }

    fn pass(&mut self, place: Place, range: Range<i64>) {
        self.logs
            .entry(place)
            .or_default()
            .passed
            .extend(Some(range).filter(|range| !range.is_empty()));
    }

    pub fn known_end(&self, place: Place) -> i64 {
        self.logs
            .get(&place)
            .and_then(|log| log.values.last_key_value())
            .map_or(0, |(offset, _)| offset + 1)
    }

    /// The known records that some consumer was moved past.
    pub fn missed(&self, place: Place) -> BTreeSet<i64> {
        let log = &self.logs[&place];
        log.passed
            .iter()
            .flat_map(|range| log.values.range(range.clone()))
            .map(|(&offset, _)| offset)
            .collect()
    }

    /// To be called when consumers have read everything. `is_compacted` names topics in which a
    /// record may give way to a later one with its key.
    pub fn check(&self, is_compacted: impl Fn(&str) -> bool) {
        self.ledger.check();
        for (&place, log) in &self.logs {
            for offset in self.missed(place).into_iter().filter(|_| !self.may_lose) {
                let is_replaced = log
                    .values
                    .range(offset + 1..)
                    .any(|(_, later)| later.key() == log.values[&offset].key());
                assert!(
                    is_compacted(place.0) && is_replaced,
                    "the record at offset {offset} of {place:?} is lost"
                );
            }
            let mut last = BTreeMap::new();
            for (offset, value) in &log.values {
                assert!(
                    !self.refused.contains(value),
                    "{value:?} is at {offset} of {place:?} although it was refused"
                );
                // Producers with odd ids are not idempotent, and a late request may overtake.
                let before =
                    last.insert(value.producer, value.number).filter(|_| value.producer % 2 == 0);
                assert!(
                    before < Some(value.number) || self.may_lose,
                    "{value:?} at {offset} of {place:?} is out of order"
                );
            }
        }
    }
}
