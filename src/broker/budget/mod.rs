//! The memory that connections hold.
//!
//! Room for a request or a reply is reserved first, and a connection that finds none waits. Those
//! that hold little have a share of their own, so that no large transfer holds up a heartbeat.
//! While any waits, one that holds room and makes no use of it is closed.

mod review;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

pub use review::{Turns, Verdict};

use super::Limits;
use crate::wire::lean::Table;

/// An idle connection, with its small buffer and `FREE_BYTES`; and the same with TLS.
const CONNECTION_BYTES: [usize; 2] = [5 << 10, 16 << 10];
const FREE_BYTES: usize = 1 << 10;
const LITTLE_BYTES: usize = 128 << 10;
/// The places of the shares.
const LITTLE: usize = 0;
const LARGE: usize = 1;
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
    /// When it last got on with what it holds.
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
    /// Its places in the queues.
    waits: u8,
}

#[derive(Default)]
struct Share {
    limit: usize,
    used: usize,
    /// Of that, for `Use::Work`.
    at_work: usize,
    /// The first is next, once it has been chosen.
    waiting: VecDeque<(u64, Use, usize)>,
    chosen_at: Option<Duration>,
    turns: Turns,
}

pub struct Budget {
    limits: Limits,
    pub now: Duration,
    accounts: Table<u64, Account>,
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

    pub fn open(&mut self, id: u64, address: IpAddr, has_tls: bool) {
        let (held, user, is_proven, is_held_back, jobs, is_closed, waits) = Default::default();
        let account = Account {
            address,
            has_tls,
            held,
            moved_at: self.now,
            user,
            is_proven,
            is_held_back,
            jobs,
            is_closed,
            waits,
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
        account.moved_at = self.now;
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
            account.moved_at = self.now;
        }
    }

    pub fn held(&self, id: u64, usage: Use) -> usize {
        self.accounts.get(&id).map_or(0, |it| it.held[usage as usize])
    }

    /// Whether there is room or not. Too much is taken back at the next `review`.
    pub fn set(&mut self, id: u64, usage: Use, bytes: usize) {
        self.change(id, usage, usize::MAX, bytes);
    }

    pub fn change(&mut self, id: u64, usage: Use, less: usize, more: usize) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let bytes = account.held[usage as usize].saturating_sub(less).saturating_add(more);
        if bytes == account.held[usage as usize] {
            return;
        }
        let (before, after) = (account.total(), account.total_with(usage, bytes));
        let work_before = account.held[Use::Work as usize];
        let old = std::mem::replace(&mut account.held[usage as usize], bytes);
        account.is_proven |=
            old > FREE_BYTES && bytes == 0 && matches!(usage, Use::Inbox | Use::Unsent);
        if before <= FREE_BYTES && after > FREE_BYTES {
            account.moved_at = self.now;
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
        self.change(id, usage, 0, bytes);
    }

    pub fn remove(&mut self, id: u64, usage: Use, bytes: usize) {
        self.change(id, usage, bytes, 0);
    }

    /// The share that this would come from, and whether it has the room. A connection may have
    /// more than the whole share while it is alone there.
    fn fit(&self, id: u64, usage: Use, bytes: usize) -> Option<(usize, bool)> {
        let account = self.accounts.get(&id).filter(|it| it.held[usage as usize] < bytes)?;
        let (before, after) = (account.total(), account.total_with(usage, bytes));
        let index = share_of(after)?;
        let Share { limit, used, .. } = self.shares[index];
        let others = used - if share_of(before) == Some(index) { before } else { 0 };
        let is_kept_out = index == LITTLE && !self.is_growing(id, usage);
        Some((
            index,
            others == 0 || others + after <= if is_kept_out { limit / 4 * 3 } else { limit },
        ))
    }

    /// An inbox cannot give back what it has while it waits for more. So among those that hold little
    /// it goes first, and has a quarter of the share to itself, or they would wait for each other.
    fn is_growing(&self, id: u64, usage: Use) -> bool {
        usage == Use::Inbox && self.held(id, usage) > 0
    }

    /// Makes what is held for `usage` at least `bytes`, unless that would mean waiting.
    pub fn try_reserve(&mut self, id: u64, usage: Use, bytes: usize) -> bool {
        let is_next = |index: usize| {
            self.shares[index].waiting.is_empty() || index == LITTLE && self.is_growing(id, usage)
        };
        let is_free = self.fit(id, usage, bytes).is_none_or(|(index, fits)| fits && is_next(index));
        if is_free {
            self.stop_waiting(id, usage);
            self.set(id, usage, bytes.max(self.held(id, usage)));
        }
        is_free
    }

    /// The same, and else `review` says when the room is there.
    pub fn reserve(&mut self, id: u64, usage: Use, bytes: usize) -> bool {
        if self.try_reserve(id, usage, bytes) {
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
            let goes_first = index == LITTLE && self.is_growing(id, usage);
            self.shares[index].chosen_at.take_if(|_| goes_first);
            self.accounts.entry(id).and_modify(|it| it.waits += 1);
        }
        false
    }

    pub fn stop_waiting(&mut self, id: u64, usage: Use) {
        for share in &mut self.shares {
            if let Some(place) = share.waiting.iter().position(|it| (it.0, it.1) == (id, usage)) {
                share.waiting.remove(place);
                share.chosen_at.take_if(|_| place == 0);
                self.accounts.entry(id).and_modify(|it| it.waits -= 1);
            }
        }
    }

    pub fn has_waiters(&self) -> bool {
        self.shares.iter().any(|share| !share.waiting.is_empty())
    }

    fn share_held_by(&self, id: u64) -> Option<&Share> {
        Some(&self.shares[share_of(self.accounts.get(&id)?.total())?])
    }

    /// Whether it should begin nothing more before what it has begun is done.
    pub fn is_overdrawn(&self, id: u64) -> bool {
        self.share_held_by(id).is_some_and(|it| it.used > it.limit)
    }

    /// Whether its long poll should end, since such polls have much of what is wanted.
    pub fn is_in_the_way(&self, id: u64) -> bool {
        let is_wanted = |it: &&Share| !it.waiting.is_empty() || it.used > it.limit;
        self.share_held_by(id).filter(is_wanted).is_some_and(|it| it.at_work > it.limit / 4)
    }

    /// Whether a buffer that only saves time may be had or kept.
    pub fn has_room_to_spare(&self) -> bool {
        let Share { limit, used, waiting, .. } = &self.shares[LITTLE];
        *used < limit / 2 && waiting.is_empty()
    }

    /// Whether replies that can be small should be.
    pub fn is_tight(&self) -> bool {
        let Share { limit, used, waiting, .. } = &self.shares[LARGE];
        *used > limit / 2 || !waiting.is_empty()
    }
}
