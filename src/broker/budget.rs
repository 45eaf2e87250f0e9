//! The memory that connections hold, and who waits or goes when there is no more.
//!
//! Room for a request or a reply is reserved first, and a connection that finds none waits. Those
//! that hold little have a share of their own, so that no large transfer holds up a heartbeat.
//! While any waits, one that holds room and makes no use of it is closed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use super::Limits;

/// An idle connection, with its small buffer and `FREE_BYTES`; and the same with TLS.
const CONNECTION_BYTES: [usize; 2] = [5 << 10, 16 << 10];
const FREE_BYTES: usize = 1 << 10;
const LITTLE_BYTES: usize = 128 << 10;
/// In a flood, one request may wait in each queue for this much of the budget, since the kernel keeps up to half as much
/// for a connection that is not being read.
const WAITER_BYTES: usize = 256 << 10;
/// How long a transfer may stand still while others wait for its room.
const STALL: Duration = Duration::from_secs(1);
/// The same for a request that is being worked on, such as a long poll.
const LONG_STALL: Duration = Duration::from_secs(10);
const REVIEW_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// The request that is being received.
    Inbox,
    /// The reply that is being gathered.
    Reply,
    /// Replies that the socket has not taken.
    Unsent,
    /// Requests that are being worked on.
    Work,
}

pub struct Account {
    address: IpAddr,
    has_tls: bool,
    held: [usize; 4],
    /// When it began to hold what it holds, and when it last got on with that.
    since: Duration,
    moved_at: Duration,
    /// A checksum of its user, once it has logged in, or has made a request that needs no login.
    user: Option<u32>,
    /// It has given back room that it had reserved.
    is_proven: bool,
    /// It waits for the node, through no fault of its own.
    pub is_held_back: bool,
    /// A job outlives its connection, which counts until then.
    jobs: u8,
    is_closed: bool,
}

#[derive(Default)]
struct Share {
    limit: usize,
    used: usize,
    /// Of that, for `Use::Work`.
    at_work: usize,
    /// The first is next, once `is_chosen`.
    waiting: VecDeque<(u64, Use, usize)>,
    is_chosen: bool,
    turns: Turns,
}

/// Alternates between whoever has waited longest, so that nobody starves, and whoever looks least
/// like part of a flood, so that an honest client need not queue behind one.
#[derive(Default)]
pub struct Turns(bool);

/// What to do for a connection.
pub enum Verdict {
    Granted(u64, Use),
    Evict(u64),
}

pub struct Budget {
    limits: Limits,
    pub now: Duration,
    accounts: BTreeMap<u64, Account>,
    /// The connections from each address: in all, and of each user.
    crowds: BTreeMap<(IpAddr, Option<u32>), usize>,
    connection_bytes: usize,
    /// For those that hold little, and for those that hold much.
    shares: [Share; 2],
    review_at: Duration,
    /// A little after an idler was last closed. Honest clients alone never make a queue too long.
    wary_until: Duration,
}

fn share_of(held: usize) -> Option<usize> {
    (held > FREE_BYTES).then_some(usize::from(held > LITTLE_BYTES))
}

impl Account {
    fn total(&self) -> usize {
        self.held.iter().sum()
    }

    fn total_with(&self, usage: Use, bytes: usize) -> usize {
        self.total() - self.held[usage as usize] + bytes
    }

    fn is_excused(&self) -> bool {
        self.is_held_back || self.jobs > 0 || self.is_closed
    }

    fn is_stalled(&self, now: Duration) -> bool {
        let is_moving_bytes = self.total() > self.held[Use::Work as usize] + FREE_BYTES;
        self.total() > FREE_BYTES
            && !self.is_excused()
            && now >= self.moved_at + if is_moving_bytes { STALL } else { LONG_STALL }
    }
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        let [_, shares @ ..] = limits.shares().map(|limit| Share { limit, ..Share::default() });
        let (now, accounts, crowds, review_at, wary_until) = Default::default();
        Self { limits, now, accounts, crowds, connection_bytes: 0, shares, review_at, wary_until }
    }

    pub fn account(&mut self, id: u64) -> Option<&mut Account> {
        self.accounts.get_mut(&id)
    }

    fn crowd(&self, address: IpAddr) -> usize {
        self.crowds.get(&(address, None)).copied().unwrap_or(0)
    }

    fn count(&mut self, crowd: (IpAddr, Option<u32>), change: isize) {
        match self.crowds.get(&crowd).unwrap_or(&0).saturating_add_signed(change) {
            0 => self.crowds.remove(&crowd),
            count => self.crowds.insert(crowd, count),
        };
    }

    pub fn set_user(&mut self, id: u64, name: &str) {
        let user = Some(crc32c::crc32c(name.as_bytes()));
        let Some(account) = self.account(id).filter(|it| it.user != user) else { return };
        let (address, old) = (account.address, std::mem::replace(&mut account.user, user));
        old.into_iter().for_each(|old| self.count((address, Some(old)), -1));
        self.count((address, user), 1);
    }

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
            let (is_stalled, others) = (it.is_stalled(self.now), self.crowd(it.address));
            let may_go = it.user.is_none() || is_stalled || others > crowd + 1;
            (may_go
                && (it.jobs == 0 || it.user.is_none() && !it.is_closed)
                && (!is_crowded || it.address == address))
                .then_some((others, is_stalled, it.user.is_none(), Reverse(it.moved_at), id))
        });
        // A stranger takes the place of a known client only if no other stranger is left.
        let victim = candidates.max_by_key(|it| (it.1 || it.2, it.0, it.1, it.3));
        Some((setting, victim.map(|it| it.4)))
    }

    pub fn open(&mut self, id: u64, address: IpAddr, has_tls: bool) {
        let (held, user, is_proven, is_held_back, jobs, is_closed) = Default::default();
        let (since, moved_at) = (self.now, self.now);
        let account = Account {
            address,
            has_tls,
            held,
            since,
            moved_at,
            user,
            is_proven,
            is_held_back,
            jobs,
            is_closed,
        };
        self.accounts.insert(id, account);
        self.count((address, None), 1);
        self.connection_bytes += CONNECTION_BYTES[usize::from(has_tls)];
    }

    pub fn close(&mut self, id: u64) {
        for usage in [Use::Inbox, Use::Reply, Use::Unsent] {
            self.stop_waiting(id, usage);
            self.set(id, usage, 0);
        }
        if self.account(id).is_none_or(|it| {
            it.is_closed = true;
            it.jobs > 0
        }) {
            return;
        }
        self.set(id, Use::Work, 0);
        let Some(Account { address, has_tls, user, .. }) = self.accounts.remove(&id) else {
            return;
        };
        self.connection_bytes -= CONNECTION_BYTES[usize::from(has_tls)];
        self.count((address, None), -1);
        user.into_iter().for_each(|user| self.count((address, Some(user)), -1));
    }

    pub fn count_job(&mut self, id: u64, begins: bool) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.jobs = account.jobs.saturating_add_signed(if begins { 1 } else { -1 });
        (account.since, account.moved_at) = (self.now, self.now);
        if account.is_closed {
            self.close(id);
        }
    }

    /// It has sent or received a good deal more.
    pub fn moved(&mut self, id: u64) {
        self.accounts.entry(id).and_modify(|it| it.moved_at = self.now);
    }

    /// A request has come. That is no progress for one that leaves its replies unread.
    pub fn request_came(&mut self, id: u64) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let was_held_back = std::mem::take(&mut account.is_held_back);
        if was_held_back || account.held[Use::Unsent as usize] == 0 {
            (account.since, account.moved_at) = (self.now, self.now);
        }
    }

    pub fn held(&self, id: u64, usage: Use) -> usize {
        self.accounts.get(&id).map_or(0, |it| it.held[usage as usize])
    }

    /// Whether there is room or not. Too much is taken back at the next `review`.
    pub fn set(&mut self, id: u64, usage: Use, bytes: usize) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let (before, after) = (account.total(), account.total_with(usage, bytes));
        let work_before = account.held[Use::Work as usize];
        let old = std::mem::replace(&mut account.held[usage as usize], bytes);
        account.is_proven |=
            old > FREE_BYTES && bytes == 0 && matches!(usage, Use::Inbox | Use::Unsent);
        if before <= FREE_BYTES && after > FREE_BYTES {
            (account.since, account.moved_at) = (self.now, self.now);
        }
        if let Some(share) = share_of(before).map(|index| &mut self.shares[index]) {
            (share.used, share.at_work) = (share.used - before, share.at_work - work_before);
        }
        if let Some(share) = share_of(after).map(|index| &mut self.shares[index]) {
            share.used += after;
            share.at_work += account.held[Use::Work as usize];
        }
    }

    pub fn add(&mut self, id: u64, usage: Use, bytes: usize) {
        self.set(id, usage, self.held(id, usage).saturating_add(bytes));
    }

    pub fn remove(&mut self, id: u64, usage: Use, bytes: usize) {
        self.set(id, usage, self.held(id, usage).saturating_sub(bytes));
    }

    /// The share that this would come from, and whether it has the room. A connection may have
    /// more than the whole share while it is alone there.
    fn fit(&self, id: u64, usage: Use, bytes: usize) -> Option<(usize, bool)> {
        let account = self.accounts.get(&id).filter(|it| it.held[usage as usize] < bytes)?;
        let (before, after) = (account.total(), account.total_with(usage, bytes));
        let index = share_of(after)?;
        let Share { limit, used, .. } = self.shares[index];
        let others = used - if share_of(before) == Some(index) { before } else { 0 };
        Some((index, others == 0 || others + after <= limit))
    }

    /// Makes what is held for `usage` at least `bytes`, unless that would mean waiting.
    pub fn try_reserve(&mut self, id: u64, usage: Use, bytes: usize) -> bool {
        let fit = self.fit(id, usage, bytes);
        let is_free = fit.is_none_or(|(index, fits)| fits && self.shares[index].waiting.is_empty());
        if is_free {
            self.set(id, usage, bytes.max(self.held(id, usage)));
        }
        is_free
    }

    /// The same, and else `review` says when the room is there.
    pub fn reserve(&mut self, id: u64, usage: Use, bytes: usize) -> bool {
        if self.try_reserve(id, usage, bytes) {
            self.stop_waiting(id, usage);
            return true;
        }
        if usage == Use::Reply {
            // Or those that have too little could fill the share, and wait for each other.
            self.set(id, usage, 0);
        }
        let mut all = self.shares.iter().flat_map(|share| &share.waiting);
        if !all.any(|it| (it.0, it.1) == (id, usage))
            && let Some((index, _)) = self.fit(id, usage, bytes)
        {
            self.shares[index].waiting.push_back((id, usage, bytes));
        }
        false
    }

    pub fn stop_waiting(&mut self, id: u64, usage: Use) {
        for share in &mut self.shares {
            if let Some(place) = share.waiting.iter().position(|it| (it.0, it.1) == (id, usage)) {
                share.waiting.remove(place);
                share.is_chosen &= place > 0;
            }
        }
    }

    pub fn has_waiters(&self) -> bool {
        self.shares.iter().any(|share| !share.waiting.is_empty())
    }

    /// Whether its long poll should end, since such polls have much of what others wait for.
    pub fn is_in_the_way(&self, id: u64) -> bool {
        let share = self
            .accounts
            .get(&id)
            .and_then(|it| share_of(it.total()))
            .map(|index| &self.shares[index]);
        share.is_some_and(|it| !it.waiting.is_empty() && it.at_work > it.limit / 4)
    }

    /// Whether replies that can be small should be.
    pub fn is_tight(&self) -> bool {
        let Share { limit, used, waiting, .. } = &self.shares[1];
        *used > limit / 2 || !waiting.is_empty()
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
            .or_else(|| self.review_share(0))
            .or_else(|| self.review_share(1));
        if verdict.is_none() && self.now >= self.review_at {
            self.review_at = self.now + REVIEW_EVERY;
        }
        verdict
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
            if self.now < self.wary_until && waiting.len() > most {
                let senders = waiting.iter().skip(1).rev().filter(|it| it.1 == Use::Inbox);
                if senders.clone().count() > most {
                    return senders.map(|it| it.0).max_by_key(|&id| self.suspicion(id));
                }
            }
            (*used > limit + limit / 4).then_some(())?;
            let (by_address, idle) =
                (self.by_address(index), self.holders(index).filter(|(_, it)| it.jobs == 0));
            let (id, largest) =
                idle.max_by_key(|(_, it)| (by_address.get(&it.address), it.total()))?;
            (largest.total() < *used).then_some(id)
        })
    }

    fn review_share(&mut self, index: usize) -> Option<Verdict> {
        self.shares[index].waiting.front()?;
        if !std::mem::replace(&mut self.shares[index].is_chosen, true) {
            let mut turns = std::mem::take(&mut self.shares[index].turns);
            let place =
                self.whose_turn(&mut turns, &mut self.shares[index].waiting.iter().map(|it| it.0));
            let share = &mut self.shares[index];
            let chosen = share.waiting.remove(place)?;
            share.waiting.push_front(chosen);
            share.turns = turns;
        }
        let &(id, usage, bytes) = self.shares[index].waiting.front()?;
        let short = match self.fit(id, usage, bytes) {
            Some((short, false)) => short,
            _ => {
                self.stop_waiting(id, usage);
                self.set(id, usage, bytes.max(self.held(id, usage)));
                self.accounts
                    .entry(id)
                    .and_modify(|it| (it.since, it.moved_at) = (self.now, self.now));
                return Some(Verdict::Granted(id, usage));
            }
        };
        let idler = (self.now >= self.review_at).then(|| self.idler(short, id))??;
        self.wary_until = self.now + LONG_STALL;
        Some(Verdict::Evict(idler))
    }

    /// One that has stalled; or one that is slow, of an address that has most of the share.
    fn idler(&self, index: usize, waiter: u64) -> Option<u64> {
        let mut by_address = self.by_address(index);
        by_address.remove(&self.accounts.get(&waiter)?.address);
        let hogs = |it: &Account| {
            by_address.get(&it.address).is_some_and(|&held| held > self.shares[index].limit / 2)
                && self.now >= it.since + LONG_STALL
                && !it.is_excused()
        };
        let idlers = self
            .holders(index)
            .filter(|&(id, it)| id != waiter && (it.is_stalled(self.now) || hogs(it)));
        idlers.min_by_key(|(_, it)| it.moved_at).map(|(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const NOBODY: [[u64; 0]; 2] = [[]; 2];

    /// With 12.5 MiB for large transfers. Each connection has the address that it is given with.
    fn budget(hosts: &[u8]) -> Budget {
        let limits = Limits { memory_bytes: 48 * MIB, connections: 100, ..Limits::default() };
        let mut budget = Budget::new(limits.fitted());
        for (id, &host) in (0..).zip(hosts) {
            budget.open(id, [192, 0, 2, host].into(), false);
        }
        budget
    }

    /// The connections that are granted room, and those that are closed.
    fn after(budget: &mut Budget, seconds: u64) -> [Vec<u64>; 2] {
        budget.now += Duration::from_secs(seconds);
        let [mut granted, mut evicted] = Default::default();
        while let Some(verdict) = budget.review() {
            match verdict {
                Verdict::Granted(id, _) => Vec::push(&mut granted, id),
                Verdict::Evict(id) => {
                    budget.close(id);
                    Vec::push(&mut evicted, id);
                }
            }
        }
        [granted, evicted]
    }

    #[test]
    fn an_honest_client_passes_a_flood_and_small_needs_never_see_it() {
        let mut budget = budget(&[[1; 20].as_slice(), &[2], &[1; 20]].concat());
        let taken = (0..40).filter(|&id| budget.reserve(id, Use::Inbox, 6 * MIB));
        assert_eq!(taken.collect::<Vec<_>>(), [0, 1]);
        assert!(budget.reserve(40, Use::Reply, 100 << 10));
        assert_eq!(after(&mut budget, 0), NOBODY);
        assert_eq!(after(&mut budget, 1), [[2, 20], [0, 1]]);
    }

    #[test]
    fn a_user_passes_a_flood_from_its_own_address() {
        let mut budget = budget(&[1; 40]);
        (0..40).for_each(|id| budget.set_user(id, if id == 20 { "ann" } else { "bo" }));
        (0..40).for_each(|id| _ = budget.reserve(id, Use::Reply, 6 * MIB));
        assert_eq!(after(&mut budget, 1), [[2, 20], [0, 1]]);
    }

    #[test]
    fn nobody_is_closed_who_gets_on_or_waits_for_the_node_or_is_in_nobodys_way() {
        let mut budget = budget(&[1, 2, 3]);
        assert!(budget.reserve(0, Use::Inbox, 6 * MIB) && budget.reserve(1, Use::Inbox, 6 * MIB));
        assert_eq!(after(&mut budget, 50), NOBODY);
        assert!(!budget.reserve(2, Use::Reply, MIB));
        budget.moved(0);
        budget.account(1).unwrap().is_held_back = true;
        assert_eq!(after(&mut budget, 0), NOBODY);
        budget.set(0, Use::Inbox, 0);
        assert_eq!(after(&mut budget, 0), [vec![2], vec![]]);
    }

    #[test]
    fn an_address_cannot_keep_the_room_by_trickling() {
        let mut budget = budget(&[1, 1, 2]);
        (0..3).for_each(|id| _ = budget.reserve(id, Use::Inbox, 6 * MIB));
        budget.now = LONG_STALL;
        (0..2).for_each(|id| budget.moved(id));
        assert_eq!(after(&mut budget, 0), [[2], [0]]);
    }

    #[test]
    fn an_overdraft_costs_the_largest_holder_its_connection_and_a_job_counts_until_it_ends() {
        let mut budget = budget(&[1, 1, 1]);
        [3, 9, 8].into_iter().zip(0..).for_each(|(size, id)| budget.add(id, Use::Work, size * MIB));
        budget.count_job(1, true);
        budget.close(1);
        assert_eq!(after(&mut budget, 0), [vec![], vec![2]]);
        assert!(!budget.try_reserve(0, Use::Reply, MIB));
        budget.count_job(1, false);
        assert!(budget.try_reserve(0, Use::Reply, MIB));
    }

    #[test]
    fn a_full_house_gives_up_strangers_first_and_then_the_largest_crowd() {
        let mut budget = budget(&[[2].as_slice(), &[1; 99]].concat());
        let victim =
            |budget: &Budget, host| budget.obstacle([192, 0, 2, host].into(), false).unwrap().1;
        (1..100).for_each(|id| budget.set_user(id, "ann"));
        assert_eq!(victim(&budget, 3), Some(0));
        budget.set_user(0, "ann");
        assert!(victim(&budget, 3).is_some_and(|id| id > 0));
        assert_eq!(victim(&budget, 1), None);
    }
}
