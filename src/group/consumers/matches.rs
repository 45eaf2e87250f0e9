//! The topics that a group's patterns stand for. They are looked for a slice at a time, so that no
//! pattern can hold up the node.

use std::collections::{BTreeMap, BTreeSet};

use crate::auth::Rights;
use crate::group::Topics;
use crate::wire::kafka::Uuid;
use crate::wire::pattern::Pattern;

const TOPIC_BYTES: usize = 32;

#[derive(Default)]
pub struct Matches(BTreeMap<String, Search>);

#[derive(Default)]
struct Search {
    found: BTreeSet<Uuid>,
    /// The version of the topics that the latest round began with.
    version: Option<u32>,
    /// Where that round goes on, unless it has ended.
    next: Option<Uuid>,
    has_ended_once: bool,
    /// That round left a topic out for want of memory.
    is_short: bool,
}

impl Matches {
    pub fn of(&self, pattern: &str) -> impl Iterator<Item = &Uuid> {
        self.0.get(pattern).into_iter().flat_map(|search| &search.found)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|search| search.found.len() * TOPIC_BYTES).sum()
    }

    /// Whether every pattern has been tried on every topic, at least as they once were.
    pub fn is_complete(&self) -> bool {
        self.0.values().all(|search| search.has_ended_once)
    }

    pub fn is_searching(&self) -> bool {
        self.0.values().any(|search| search.next.is_some() || search.version.is_none())
    }

    pub fn is_short(&self) -> bool {
        self.0.values().any(|search| search.is_short)
    }

    pub fn set_patterns(&mut self, patterns: &BTreeSet<&str>) {
        self.0.retain(|pattern, _| patterns.contains(&**pattern));
        patterns.iter().for_each(|&pattern| _ = self.0.entry(pattern.into()).or_default());
    }

    /// For a pattern that nobody reads anything for yet, so that dealing need not wait for it.
    pub fn search_in_background(&mut self, pattern: &str, version: u32) {
        if let Some(search) = self.0.get_mut(pattern).filter(|search| search.version.is_none()) {
            (search.version, search.next) = (Some(version), Some(Uuid::default()));
            search.has_ended_once = true;
        }
    }

    /// Does one slice of the work, and says whether anything new was found. It takes from
    /// `spare_bytes`, and once those are gone finds only what `is_being_read`.
    ///
    /// As in Kafka, a pattern finds what the member whose heartbeat this is may see.
    pub fn advance(
        &mut self,
        rights: &Rights,
        (topics, version): (&dyn Topics, u32),
        spare_bytes: &mut usize,
        is_being_read: impl Fn(&Uuid) -> bool,
    ) -> bool {
        let (mut budget, mut has_news) = (Pattern::BUDGET, false);
        for (text, search) in &mut self.0 {
            let may_find_more = search.is_short && *spare_bytes >= TOPIC_BYTES;
            if search.next.is_none() && (search.version != Some(version) || may_find_more) {
                search.is_short = false;
                search.found.retain(|id| topics.name_of(id).is_some());
                (search.version, search.next) = (Some(version), Some(Uuid::default()));
            }
            let Some(from) = search.next.take_if(|_| budget > 0) else { continue };
            // One from the log was valid when it was taken.
            let pattern = Pattern::new(text).ok();
            for ((id, name), pattern) in topics.starting_at(from).zip(pattern.iter().cycle()) {
                if budget == 0 {
                    search.next = Some(id);
                    break;
                }
                budget = budget.saturating_sub(pattern.cost(name));
                if !rights.sees_topic(name) {
                    has_news |= search.found.remove(&id);
                    continue;
                }
                if search.found.contains(&id) || !pattern.matches(name) {
                    continue;
                }
                if *spare_bytes >= TOPIC_BYTES || is_being_read(&id) {
                    *spare_bytes = spare_bytes.saturating_sub(TOPIC_BYTES);
                    has_news |= search.found.insert(id);
                } else {
                    search.is_short = true;
                }
            }
            search.has_ended_once |= search.next.is_none();
        }
        has_news
    }
}
