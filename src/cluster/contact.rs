//! How lately the quorum's other members were heard. The Raft library's own count stands still
//! while the card stalls, and on a leader says nothing of its followers.

use std::collections::BTreeMap;

use crate::wire::ids::StoreId;

pub const HEARTBEAT_TICKS: usize = 2;
/// One to one and a half seconds: five heartbeats must be lost, and writes resume within three.
pub const ELECTION_TICKS: std::ops::Range<usize> = 10..16;
const FRESH_TICKS: u64 = 2 * HEARTBEAT_TICKS as u64;
/// The shortest silence in which a node can be fenced, or a leader replaced.
const SILENCE_TICKS: u64 = ELECTION_TICKS.start as u64;

#[derive(Default)]
pub struct Contact {
    ticks: u64,
    /// Only those heard within `SILENCE_TICKS`.
    heard_at: BTreeMap<StoreId, u64>,
    /// A leader's term, and how far its log is known to go.
    leader_tip: (u64, u64),
    wary_until: u64,
}

impl Contact {
    pub fn tick(&mut self) {
        self.ticks += 1;
        self.heard_at.retain(|_, at| self.ticks < *at + SILENCE_TICKS);
    }

    pub fn heard(&mut self, store: StoreId) {
        self.heard_at.insert(store, self.ticks);
    }

    pub fn leader_heard(&mut self, leader: StoreId, tip: (u64, u64)) {
        // A link that outlived a silence first delivers what was sent as it began.
        if tip.0 == self.leader_tip.0 && !self.heard_at.contains_key(&leader) {
            self.wary_until = self.ticks + SILENCE_TICKS;
        }
        self.leader_tip = self.leader_tip.max(tip);
        self.heard(leader);
    }

    pub fn is_fresh(&self, store: StoreId) -> bool {
        self.heard_at.get(&store).is_some_and(|at| self.ticks <= at + FRESH_TICKS)
    }

    /// After an absence, a leader's heartbeats come before the entries that were missed.
    pub fn keeps_up_with(&self, leader: StoreId, applied: (u64, u64)) -> bool {
        self.is_fresh(leader) && self.ticks >= self.wary_until && applied >= self.leader_tip
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEADER: StoreId = StoreId(7);

    #[test]
    fn what_ends_a_silence_is_not_believed_at_once() {
        let mut contact = Contact::default();
        contact.leader_heard(LEADER, (1, 5));
        assert!(contact.keeps_up_with(LEADER, (1, 5)));
        for _ in 0..20 {
            contact.tick();
        }
        assert!(!contact.keeps_up_with(LEADER, (1, 5)));
        for _ in 0..SILENCE_TICKS {
            contact.leader_heard(LEADER, (1, 5));
            assert!(!contact.keeps_up_with(LEADER, (1, 5)));
            contact.tick();
        }
        assert!(contact.keeps_up_with(LEADER, (1, 5)));
    }
}
