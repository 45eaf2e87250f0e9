//! What transactional producers were told and what `read_committed` consumers saw: no aborted read,
//! no torn transaction, no lost commit, and offsets that match the records.

use std::collections::BTreeMap;

use crate::history::{Place, Value};

/// Every transaction writes here first, and nothing is compacted here.
pub const FIRST: Place = ("ledger", 0);
pub const PLACES: [Place; 3] = [FIRST, ("ledger", 1), ("compacted-ledger", 0)];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outcome {
    /// No commit was asked for, or it was refused.
    #[default]
    Aborted,
    Unknown,
    Committed,
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub outcome: Outcome,
    /// Where its value was acknowledged.
    pub offsets: BTreeMap<Place, i64>,
    /// It commits its number as the offset of its producer's group.
    pub has_offset: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// By the value that each writes.
    pub transactions: BTreeMap<Value, Transaction>,
    readings: Vec<(Place, BTreeMap<Value, i64>)>,
    /// Of each producer's group, once it has finished.
    pub final_offsets: BTreeMap<u32, i64>,
    /// Counts the answers to producers, so that a reader knows whether it may have missed any.
    pub answers: u64,
}

impl Ledger {
    pub fn add_reader(&mut self, place: Place) -> usize {
        self.readings.push((place, BTreeMap::new()));
        self.readings.len() - 1
    }

    pub fn dismiss_readers(&mut self) {
        self.readings.clear();
    }

    pub fn read(&mut self, reader: usize, offset: i64, value: Value) {
        let ((place, seen), transaction) = (&mut self.readings[reader], &self.transactions[&value]);
        assert_ne!(transaction.outcome, Outcome::Aborted, "aborted read of {value:?} in {place:?}");
        assert_eq!(transaction.offsets.get(place), Some(&offset), "{value:?} in {place:?}");
        assert_eq!(seen.insert(value, offset), None, "{value:?} is twice in {place:?}");
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.transactions.values().filter(|it| it.outcome == outcome).count()
    }

    /// To be called when producers have finished and readers have read everything.
    pub fn check(&self) {
        let Some((_, first)) = self.readings.iter().find(|(place, _)| *place == FIRST) else {
            return;
        };
        for (value, transaction) in &self.transactions {
            let took_effect = first.contains_key(value);
            let is_lost = transaction.outcome == Outcome::Committed && !took_effect;
            assert!(!is_lost, "the commit of {value:?} is lost: {transaction:?}");
            let is_shown = transaction.outcome == Outcome::Aborted && took_effect;
            assert!(!is_shown, "aborted read of {value:?}");
            for (place, seen) in &self.readings {
                let Some(&offset) = transaction.offsets.get(place) else { continue };
                let is_replaced = || {
                    place.0.starts_with("compacted")
                        && seen.iter().any(|(later, &at)| at > offset && later.key() == value.key())
                };
                let is_whole =
                    seen.contains_key(value) == took_effect || took_effect && is_replaced();
                assert!(is_whole, "{value:?} is torn in {place:?}: {transaction:?}");
            }
        }
        for (&producer, &offset) in &self.final_offsets {
            let own = first
                .keys()
                .filter(|it| it.producer == producer && self.transactions[it].has_offset);
            assert_eq!(
                offset,
                own.max().map_or(-1, |it| it.number.into()),
                "the offset of {producer}"
            );
        }
    }
}
