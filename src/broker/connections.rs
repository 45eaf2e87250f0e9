//! Client connections, and the order of their replies.
//!
//! Replies leave in the order of their requests. Produce requests overlap, so that one flush can
//! cover many; any other request has its connection to itself until it is answered, as in Kafka.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};

use super::budget::{Budget, Use};
use super::http::Visit;
use super::strays::Strays;
use crate::auth::{Payer, Session};
use crate::store::{Buffer, Pool};
use crate::wire::kafka::{ReplyTo, Response};
use crate::wire::lean::Table;

/// librdkafka sends one request for each partition, and has no useful limit of its own.
const IN_FLIGHT_MAX: usize = 256;

/// What a reply takes besides its bytes: its place in a queue, and the least that is allocated.
pub const REPLY_BYTES: usize = 192;
/// A queue that has grown past this gives its room back once it is empty.
pub const KEPT_PLACES: usize = 8;

pub enum ClientOutput {
    /// A whole frame, with its length. `client_sent` must hear when it has left.
    Reply(u64, Buffer),
    /// The request that was told to wait may be offered again, or the room for it is there.
    Resume(u64),
    /// After as much of the replies so far as the socket takes at once.
    Close(u64),
}

pub struct Connection {
    pub local: SocketAddr,
    pub remote: IpAddr,
    pub session: Session,
    /// Its login has failed, or it has made its last HTTP request.
    pub is_dismissed: bool,
    /// Of its latest produce and its latest fetch, if they had quotas.
    pub payers: [Option<Box<Payer>>; 2],
    /// Its latest HTTP request.
    pub visit: Option<Box<Visit>>,
    strays: Strays,
    /// From the oldest unanswered request on.
    slots: VecDeque<Slot>,
    first_slot: u64,
    /// The slot that must be answered or released before the next request is taken.
    blocker: Option<u64>,
    is_waiting: bool,
}

#[derive(Default)]
struct Slot {
    /// An empty buffer stands for no reply.
    reply: Option<Buffer>,
    /// What the request holds until it is answered.
    work_bytes: usize,
}

pub struct Connections {
    open: Table<u64, Connection>,
    next_id: u64,
    /// Told to wait for a reason that is the node's and not their own.
    held_back: BTreeSet<u64>,
    pool: Pool,
    pub budget: Budget,
    /// The request in hand, if it can be served again. It is taken back, and this is cleared, if
    /// there is no room for its reply.
    pub repeatable: Option<ReplyTo>,
    pub outputs: Vec<ClientOutput>,
}

impl Connection {
    fn is_ready(&self) -> bool {
        self.blocker.is_none() && self.slots.len() < IN_FLIGHT_MAX
    }
}

impl Connections {
    pub fn new(pool: Pool, budget: Budget) -> Self {
        Self {
            open: Table::default(),
            next_id: 0,
            held_back: BTreeSet::new(),
            pool,
            budget,
            repeatable: None,
            outputs: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        local: SocketAddr,
        remote: IpAddr,
        session: Session,
        has_tls: bool,
    ) -> u64 {
        self.next_id += 1;
        self.budget.open(self.next_id, remote, has_tls);
        let connection = Connection {
            local,
            remote,
            session,
            is_dismissed: false,
            payers: [None, None],
            visit: None,
            strays: Strays::default(),
            slots: VecDeque::new(),
            first_slot: 0,
            blocker: None,
            is_waiting: false,
        };
        self.open.insert(self.next_id, connection);
        self.next_id
    }

    pub fn get(&self, id: u64) -> Option<&Connection> {
        self.open.get(&id)
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Connection> {
        self.open.get_mut(&id)
    }

    pub fn make_known(&mut self, id: u64) {
        self.open.get(&id).into_iter().for_each(|it| self.budget.set_user(id, it.session.user()));
    }

    pub fn strays(&mut self, id: u64) -> Option<&mut Strays> {
        self.open.get_mut(&id).map(|connection| &mut connection.strays)
    }

    pub fn close(&mut self, id: u64) {
        self.held_back.remove(&id);
        self.budget.close(id);
        if self.open.remove(&id).is_some() {
            self.outputs.push(ClientOutput::Close(id));
        }
    }

    pub fn close_all(&mut self) {
        let ids: Vec<u64> = self.open.keys().copied().collect();
        ids.into_iter().for_each(|id| self.close(id));
    }

    /// Gives a request its place, or notes that the connection wants to hear when there is one.
    pub fn admit(&mut self, id: u64, correlation_id: i32, version: i16) -> Option<ReplyTo> {
        let connection = self.open.get_mut(&id)?;
        // With only produces in flight it waits for the card, and the next answer lets it try again.
        let is_full = connection.slots.len() >= IN_FLIGHT_MAX
            || connection.blocker.is_none()
                && !connection.slots.is_empty()
                && self.budget.is_overdrawn(id);
        connection.is_waiting = is_full || !connection.is_ready();
        if let Some(account) = self.budget.account(id).filter(|_| is_full) {
            account.is_held_back = true;
        }
        (!connection.is_waiting).then(|| {
            let slot = connection.first_slot + connection.slots.len() as u64;
            connection.slots.push_back(Slot::default());
            self.budget.request_came(id);
            connection.blocker = Some(slot);
            ReplyTo { connection: id, slot, correlation_id, version }
        })
    }

    /// Takes back the request that was just admitted, to be offered again after `resume_all`.
    pub fn hold_back(&mut self, to: ReplyTo) {
        self.take_back(to);
        self.resume_later([to.connection]);
    }

    /// The same, for a request that also waits for `resume` or `resume_later`.
    pub fn take_back(&mut self, to: ReplyTo) {
        self.set_work(to, 0);
        if let Some(connection) = self.open.get_mut(&to.connection) {
            connection.slots.pop_back();
            connection.blocker = None;
        }
    }

    pub fn resume_later(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids.into_iter().filter(|id| self.open.contains_key(id)) {
            self.held_back.insert(id);
            self.budget.account(id).into_iter().for_each(|account| account.is_held_back = true);
        }
    }

    pub fn resume(&mut self, ids: impl IntoIterator<Item = u64>) {
        let open = ids.into_iter().filter(|id| self.open.contains_key(id));
        self.outputs.extend(open.map(ClientOutput::Resume));
    }

    pub fn resume_all(&mut self) {
        let held_back = std::mem::take(&mut self.held_back);
        self.resume(held_back);
    }

    fn slot(&mut self, to: ReplyTo) -> Option<&mut Slot> {
        let connection = self.open.get_mut(&to.connection)?;
        connection.slots.get_mut(to.slot.checked_sub(connection.first_slot)?.try_into().ok()?)
    }

    /// Takes the request back if there is no room for it to be worked on. That is waited for as a
    /// reply's is, since it ends with the reply.
    pub fn reserve_work(&mut self, to: ReplyTo, bytes: usize) -> bool {
        let has_room = self.budget.reserve(to.connection, Use::Reply, bytes);
        if !has_room {
            self.take_back(to);
        }
        has_room
    }

    /// Counts what a request holds from now until it is answered.
    pub fn set_work(&mut self, to: ReplyTo, bytes: usize) {
        if let Some(slot) = self.slot(to) {
            let before = std::mem::replace(&mut slot.work_bytes, bytes);
            self.budget.change(to.connection, Use::Work, before, bytes);
        }
    }

    /// Lets later requests start before this one is answered.
    pub fn release(&mut self, to: ReplyTo) {
        let Some(connection) = self.open.get_mut(&to.connection) else { return };
        connection.blocker.take_if(|slot| *slot == to.slot);
        if connection.is_waiting && connection.is_ready() {
            connection.is_waiting = false;
            self.outputs.push(ClientOutput::Resume(to.connection));
        }
    }

    pub fn reply(&mut self, to: ReplyTo, response: &impl Response) {
        self.reply_frame(to, to.frame(response));
    }

    pub fn reply_frame(&mut self, to: ReplyTo, mut frame: Vec<u8>) {
        frame.shrink_to(frame.len() + REPLY_BYTES);
        self.reply_buffer(to, self.pool.adopt(frame));
    }

    pub fn reply_buffer(&mut self, to: ReplyTo, frame: Buffer) {
        let (id, bytes) =
            (to.connection, if frame.is_empty() { 0 } else { REPLY_BYTES + frame.len() });
        self.set_work(to, 0);
        if self.repeatable == Some(to) && !self.budget.reserve(id, Use::Reply, bytes) {
            self.repeatable = None;
            return self.take_back(to);
        }
        let Some(slot) = self.slot(to) else { return };
        slot.reply = Some(frame);
        let Some(connection) = self.open.get_mut(&id) else { return };
        self.budget.add(id, Use::Unsent, bytes);
        if connection.blocker == Some(to.slot) {
            self.budget.stop_waiting(id, Use::Reply);
            self.budget.set(id, Use::Reply, 0);
        }
        while let Some(Slot { reply: Some(frame), .. }) =
            connection.slots.pop_front_if(|it| it.reply.is_some())
        {
            connection.first_slot += 1;
            if !frame.is_empty() {
                self.outputs.push(ClientOutput::Reply(to.connection, frame));
            }
        }
        if connection.slots.is_empty() {
            connection.slots.shrink_to(KEPT_PLACES);
        }
        self.release(to);
    }
}
