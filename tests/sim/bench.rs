//! One store on one card with no broker, and a model of what each of its logs may hold after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pipit::store::{Leftovers, Logs, Order, Pool, Store, StoreSettings, salvage_file};
use pipit::wire::batch::{self, Batch};
use pipit::wire::compression::Compression;
use pipit::wire::ids::{LogId, TopicId};
use pipit::wire::records::{BatchBuilder, records};

use crate::card::Card;

pub const COMPACTED: LogId = log(0);

pub const fn log(partition: i32) -> LogId {
    LogId { topic: TopicId([7; 16]), partition }
}

/// A record's key, and the number of the append that wrote it.
type Records = BTreeMap<i64, (u8, u32)>;

#[derive(Clone, Debug, Default, PartialEq)]
struct Held {
    start: i64,
    end: i64,
    records: Records,
}

/// The card died.
pub struct Dead;

pub struct Bench {
    pub card: Card,
    store: Store,
    logs: Logs,
    now: Duration,
    /// For each log: as last reported flushed, and then after each change since.
    states: BTreeMap<LogId, Vec<Held>>,
    batches: BTreeMap<u32, Vec<u8>>,
    /// Appends that were reported to be set aside, and those that will be at the next flush.
    set_aside: [Vec<u32>; 2],
    problems: Vec<String>,
    /// False from a crash until it is known which of the states came back.
    is_known: bool,
}

fn open(card: &Card) -> (Store, Logs, Vec<String>) {
    let settings = StoreSettings {
        segment_bytes: 12_000,
        tail_bytes: 30_000,
        journal_bytes: 100_000,
        bypass_bytes: 5_000,
        ..StoreSettings::default()
    };
    let salt = card.state().steps.into();
    let (store, mut recovered) = Store::open(Arc::new(card.clone()), settings, salt).unwrap();
    let problems = std::mem::take(&mut recovered.problems);
    (store, Logs::new(recovered, Pool::default()), problems)
}

fn read(batch: Batch<'_>, into: &mut Records) {
    for record in records(batch, &mut Vec::new()).unwrap().map(Result::unwrap) {
        let number = u32::from_be_bytes(*record.value.unwrap().first_chunk().unwrap());
        into.insert(record.offset, (record.key.unwrap()[0], number));
    }
}

impl Held {
    fn allows(&self, found: &Self, is_compacted: bool) -> bool {
        let is_replaced = |offset: i64, key| {
            is_compacted && self.records.range(offset + 1..).any(|(_, later)| later.0 == key)
        };
        (self.start, self.end) == (found.start, found.end)
            && found.records.iter().all(|(offset, record)| self.records.get(offset) == Some(record))
            && self.records.iter().all(|(&offset, &(key, _))| {
                found.records.contains_key(&offset) || is_replaced(offset, key)
            })
    }
}

impl Bench {
    pub fn new(card: Card) -> Self {
        let (store, logs, problems) = open(&card);
        let (states, batches, set_aside) = Default::default();
        Self {
            card,
            store,
            logs,
            now: Duration::ZERO,
            states,
            batches,
            set_aside,
            problems,
            is_known: true,
        }
    }

    fn change(&mut self, id: LogId, edit: impl FnOnce(&mut Held)) {
        let states = self.states.entry(id).or_insert_with(|| vec![Held::default()]);
        let mut next = states.last().unwrap().clone();
        edit(&mut next);
        next.records.retain(|offset, _| (next.start..next.end).contains(offset));
        states.push(next);
    }

    pub fn end(&self, id: LogId) -> i64 {
        self.logs.get(id).map_or(0, |log| log.summary.end)
    }

    pub fn append(&mut self, id: LogId, bytes: usize) {
        let (number, offset) = (self.batches.len() as u32, self.end(id));
        let (key, mut builder) = ((number % 3) as u8, BatchBuilder::new());
        builder.push(
            0,
            Some(&[key]),
            Some(&[&number.to_be_bytes()[..], &vec![key; bytes]].concat()),
        );
        let mut batch = builder.finish(Compression::None);
        self.logs.append(id, Batch::first(&batch).unwrap(), 0);
        batch::place(&mut batch, offset, 0);
        self.batches.insert(number, batch);
        self.change(id, |held| {
            held.records.insert(offset, (key, number));
            held.end += 1;
        });
    }

    pub fn truncate(&mut self, id: LogId, count: i64, leftovers: Leftovers) {
        let end = (self.end(id) - count).max(self.logs.open(id).summary.start);
        if leftovers == Leftovers::SetAside {
            let dropped = self.states[&id].last().unwrap().records.range(end..);
            self.set_aside[1].extend(dropped.map(|(_, record)| record.1));
        }
        self.logs.share(id);
        self.logs.truncate(id, end, leftovers);
        self.change(id, |held| held.end = end);
    }

    pub fn expire(&mut self, id: LogId, kept: i64) {
        let start = self.end(id) - kept;
        self.logs.raise_start(id, start, true);
        self.change(id, |held| held.start = held.start.max(start));
    }

    pub fn restart(&mut self, id: LogId, offset: i64) {
        self.logs.restart(id, offset, 0, Leftovers::Discard);
        self.change(id, |held| {
            *held = Held { start: offset, end: offset, records: Records::new() }
        });
    }

    pub fn delete(&mut self, id: LogId) {
        self.logs.delete(id, Leftovers::Discard);
        self.change(id, |held| *held = Held::default());
    }

    pub fn compact(&mut self) -> Result<(), Dead> {
        self.logs.roll(COMPACTED);
        self.flush()?;
        let order = Order {
            until: self.end(COMPACTED),
            purges_since: None,
            joins_within: i64::MAX,
            only_aborted_from: None,
        };
        self.logs.compact(COMPACTED, order);
        self.flush()
    }

    /// Runs the store until it has nothing to do now.
    pub fn flush(&mut self) -> Result<(), Dead> {
        let ticket = self.logs.note(9, None);
        self.logs.take_commands().into_iter().for_each(|command| self.store.submit(command));
        loop {
            let next = self.store.step(self.now);
            self.store.take_events().into_iter().for_each(|event| self.logs.handle(event, |_| {}));
            if self.logs.is_flushed(ticket) && self.is_known {
                self.states.values_mut().for_each(|states| drop(states.drain(..states.len() - 1)));
                let [done, waiting] = &mut self.set_aside;
                done.append(waiting);
            }
            if self.card.state().is_dead() {
                return Err(Dead);
            } else if next.is_none_or(|next| next > self.now) {
                assert!(self.logs.is_flushed(ticket));
                return Ok(());
            }
        }
    }

    /// Long enough for a closing frame and a checkpoint.
    pub fn rest(&mut self) -> Result<(), Dead> {
        self.now += Duration::from_secs(61);
        self.flush()
    }

    pub fn reopen(&mut self) {
        (self.store, self.logs, self.problems) = open(&self.card);
        self.now = Duration::ZERO;
        self.set_aside[1].clear();
        self.is_known = false;
    }

    fn found(&self, id: LogId) -> (Held, Vec<String>) {
        let Some(log) = self.logs.get(id) else { return Default::default() };
        let mut held = Held { start: log.summary.start, end: log.summary.end, ..Held::default() };
        let damage = log.verify(&self.card, id, |batch| read(batch, &mut held.records));
        held.records.retain(|&offset, _| offset >= held.start);
        (held, damage)
    }

    pub fn records(&self, id: LogId) -> Records {
        self.found(id).0.records
    }

    /// After `reopen`. What the store holds then counts as flushed.
    pub fn check(&mut self) -> Result<(), String> {
        if let Some(problem) =
            self.problems.iter().find(|it| !it.contains("the other copy is enough"))
        {
            return Err(problem.clone());
        }
        for (&id, states) in &self.states {
            let (found, damage) = self.found(id);
            if !states.iter().any(|state| state.allows(&found, id == COMPACTED)) {
                return Err(format!(
                    "{id} holds {found:?} {damage:?}, and should hold one of {states:?}"
                ));
            }
        }
        self.check_set_aside(&self.set_aside[0])?;
        self.take_as_found();
        Ok(())
    }

    /// For after damage, which may cost any record but must alter none.
    pub fn take_as_found(&mut self) {
        self.is_known = true;
        for id in self.states.keys().copied().collect::<Vec<_>>() {
            let (found, _) = self.found(id);
            for (&offset, &(_, number)) in &found.records {
                assert_eq!(batch::base_offset_of(&self.batches[&number]), Some(offset));
            }
            self.states.insert(id, vec![found]);
        }
    }

    /// The appends that the segment files under this folder hold.
    pub fn in_files(&self, folder: &str) -> Vec<u32> {
        let (files, mut numbers) = (self.card.state().files(), Vec::new());
        for path in files.iter().filter(|path| path.starts_with(folder)) {
            let mut found = Records::new();
            salvage_file(&self.card, path, |batch| read(batch, &mut found)).unwrap();
            numbers.extend(found.values().map(|record| record.1));
        }
        numbers
    }

    pub fn check_set_aside(&self, numbers: &[u32]) -> Result<(), String> {
        let kept = self.in_files("set-aside/");
        let missing = numbers.iter().find(|number| !kept.contains(number));
        missing.map_or(Ok(()), |number| Err(format!("append {number} was not set aside")))
    }
}
