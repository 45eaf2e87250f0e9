//! When there is too little room: whose turn is next, and who is closed to make way.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::{Account, Budget, CONNECTION_BYTES, FREE_BYTES, LARGE, LITTLE, Share, Use, share_of};

/// In a flood, one request may wait in each queue for this much of the budget, since the kernel keeps up to half as much
/// for a connection that is not being read.
const WAITER_BYTES: usize = 256 << 10;
/// How long a transfer may stand still while others wait for its room.
const STALL: Duration = Duration::from_secs(1);
/// The same for a request that is being worked on, such as a long poll.
const LONG_STALL: Duration = Duration::from_secs(10);
/// How long whoever is next waits for an address that holds most of the room.
pub const PATIENCE: Duration = Duration::from_secs(3);
const REVIEW_EVERY: Duration = Duration::from_millis(50);

/// Alternates between whoever has waited longest, so that nobody starves, and whoever looks least
/// like part of a flood, so that an honest client need not queue behind one.
#[derive(Default)]
pub struct Turns(bool);

/// What to do for a connection.
pub enum Verdict {
    Granted(u64, Use),
    Evict(u64),
}

impl Account {
    fn is_excused(&self) -> bool {
        self.is_held_back || self.jobs > 0 || self.is_closed
    }

    /// Outside a flood, one that waits for more room is given the benefit of the doubt.
    fn is_stalled(&self, now: Duration, is_flood: bool) -> bool {
        let is_moving_bytes = self.total() > self.held[Use::Work as usize] + FREE_BYTES
            && (is_flood || self.waits == 0);
        self.total() > FREE_BYTES
            && !self.is_excused()
            && now >= self.moved_at + if is_moving_bytes { STALL } else { LONG_STALL }
    }
}

impl Budget {
    /// The setting that a new connection would go past, and one that can be closed to make way.
    pub fn obstacle(&self, address: IpAddr, has_tls: bool) -> Option<(&'static str, Option<u64>)> {
        let crowd = self.crowd(address);
        let is_crowded = crowd >= self.limits.connections_per_address;
        let bytes = self.connection_bytes + CONNECTION_BYTES[usize::from(has_tls)];
        let setting = match is_crowded {
            true => "limits.connections_per_address",
            _ if self.accounts.len() >= self.limits.connections => "kafka.max_connections",
            _ if bytes > self.limits.shares()[0] => "limits.memory",
            _ => return None,
        };
        let candidates = self.accounts.iter().filter_map(|(&id, it)| {
            let (is_stalled, others) =
                (it.is_stalled(self.now, self.is_wary()), self.crowd(it.address));
            let may_go = it.user.is_none() || is_stalled || others > crowd + 1;
            (may_go
                && (it.jobs == 0 || it.user.is_none() && !it.is_closed)
                && (!is_crowded || it.address == address))
                .then_some((others, is_stalled, it.user.is_none(), Reverse(it.moved_at), id))
        });
        // A stranger takes the place of a known client only if no other stranger is left.
        let victim = candidates.max_by_key(|it| (it.1 || it.2, it.0, it.1, it.3, it.4));
        Some((setting, victim.map(|it| it.4)))
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.has_waiters().then_some(self.review_at)
    }

    fn suspicion(&self, id: u64) -> Option<impl Ord> {
        let it = self.accounts.get(&id)?;
        Some((self.crowd(it.address), self.crowds.get(&(it.address, it.user)), !it.is_proven))
    }

    /// The place of the next of these connections, which are in the order of their coming.
    pub fn whose_turn(&self, turns: &mut Turns, ids: &mut dyn Iterator<Item = u64>) -> usize {
        turns.0 = !turns.0;
        let ranked =
            ids.enumerate().filter_map(|(place, id)| Some((self.suspicion(id)?, Reverse(place))));
        if turns.0 { 0 } else { ranked.min().map_or(0, |(_, Reverse(place))| place) }
    }

    /// To be called until it gives `None`, and each verdict carried out before the next call.
    pub fn review(&mut self) -> Option<Verdict> {
        let verdict = self
            .excess()
            .map(Verdict::Evict)
            .or_else(|| self.review_share(LITTLE))
            .or_else(|| self.review_share(LARGE));
        if verdict.is_none() && self.now >= self.review_at {
            self.review_at = self.now + REVIEW_EVERY;
        }
        verdict
    }

    fn is_wary(&self) -> bool {
        self.now < self.wary_until
    }

    fn holders(&self, index: usize) -> impl Iterator<Item = (u64, &Account)> {
        let all = self.accounts.iter().map(|(&id, account)| (id, account));
        all.filter(move |(_, it)| share_of(it.total()) == Some(index))
    }

    fn by_address(&self, index: usize) -> BTreeMap<IpAddr, usize> {
        let mut totals = BTreeMap::new();
        self.holders(index)
            .for_each(|(_, it)| *totals.entry(it.address).or_default() += it.total());
        totals
    }

    /// A connection that must go at once: the greediest in a share that is overdrawn, or the least
    /// trusted in a queue that is too long.
    pub fn excess(&self) -> Option<u64> {
        self.shares.iter().enumerate().find_map(|(index, Share { limit, used, waiting, .. })| {
            let most = self.limits.memory_bytes / WAITER_BYTES;
            if self.is_wary() && waiting.len() > most {
                let senders = waiting.iter().skip(1).rev().filter(|it| it.1 == Use::Inbox);
                if senders.clone().count() > most {
                    return senders.map(|it| it.0).max_by_key(|&id| self.suspicion(id));
                }
            }
            (*used > limit + limit / 4).then_some(())?;
            // What closed connections hold will soon be free, and is nobody else's fault.
            let (by_address, open) =
                (self.by_address(index), || self.holders(index).filter(|(_, it)| !it.is_closed));
            let used: usize = open().map(|(_, it)| it.total()).sum();
            let (id, largest) =
                open().max_by_key(|&(id, it)| (by_address.get(&it.address), it.total(), id))?;
            (used > limit + limit / 4 && largest.total() < used).then_some(id)
        })
    }

    fn review_share(&mut self, index: usize) -> Option<Verdict> {
        self.shares[index].waiting.front()?;
        if self.shares[index].chosen_at.is_none() {
            let mut turns = std::mem::take(&mut self.shares[index].turns);
            let waiting = self.shares[index].waiting.iter();
            let growing =
                waiting.clone().position(|it| index == LITTLE && self.is_growing(it.0, it.1));
            let place =
                growing.unwrap_or_else(|| self.whose_turn(&mut turns, &mut waiting.map(|it| it.0)));
            let share = &mut self.shares[index];
            let chosen = share.waiting.remove(place)?;
            share.waiting.push_front(chosen);
            (share.turns, share.chosen_at) = (turns, Some(self.now));
        }
        let &(id, usage, bytes) = self.shares[index].waiting.front()?;
        let short = match self.fit(id, usage, bytes) {
            Some((short, false)) => short,
            _ => {
                self.stop_waiting(id, usage);
                self.set(id, usage, bytes.max(self.held(id, usage)));
                self.moved(id);
                return Some(Verdict::Granted(id, usage));
            }
        };
        let idler = (self.now >= self.review_at).then(|| self.idler(short, id))??;
        self.wary_until = self.now + LONG_STALL;
        Some(Verdict::Evict(idler))
    }

    /// One that has stalled; or any of an address that has most of the share, and has been waited for.
    fn idler(&self, index: usize, waiter: u64) -> Option<u64> {
        let mut by_address = self.by_address(index);
        by_address.remove(&self.accounts.get(&waiter)?.address);
        let is_overdue = self.shares.iter().any(|share| {
            share.waiting.front().is_some_and(|it| it.0 == waiter)
                && share.chosen_at.is_some_and(|at| self.now >= at + PATIENCE)
        });
        let hogs = |it: &Account| {
            by_address.get(&it.address).is_some_and(|&held| held > self.shares[index].limit / 2)
                && is_overdue
                && !it.is_held_back
                && !it.is_closed
        };
        let idlers = self.holders(index).filter(|&(id, it)| {
            id != waiter && (it.is_stalled(self.now, self.is_wary()) || hogs(it))
        });
        idlers.min_by_key(|&(id, it)| (it.moved_at, id)).map(|(id, _)| id)
    }
}
