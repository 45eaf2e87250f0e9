//! Client connections, and the order of their replies.
//!
//! Replies leave in the order of their requests. Produce requests overlap, so that one flush can
//! cover many; any other request has its connection to itself until it is answered, as in Kafka.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};

use super::strays::Strays;
use crate::store::{Buffer, Pool};
use crate::wire::kafka::{ReplyTo, RequestHeader, Response};

/// librdkafka sends one request for each partition, and has no useful limit of its own.
const IN_FLIGHT_MAX: usize = 256;

pub enum ClientOutput {
    /// A whole frame, with its length.
    Reply(u64, Buffer),
    /// The request that was told to wait may be offered again.
    Resume(u64),
    /// After the replies so far.
    Close(u64),
}

pub struct Connection {
    pub local: SocketAddr,
    pub remote: IpAddr,
    strays: Strays,
    /// From the oldest unanswered request on. An empty buffer stands for no reply.
    slots: VecDeque<Option<Buffer>>,
    first_slot: u64,
    /// The slot that must be answered or released before the next request is taken.
    blocker: Option<u64>,
    is_waiting: bool,
}

pub struct Connections {
    open: BTreeMap<u64, Connection>,
    next_id: u64,
    /// Told to wait for a reason that is the node's and not their own.
    held_back: BTreeSet<u64>,
    pool: Pool,
    pub outputs: Vec<ClientOutput>,
}

impl Connection {
    fn is_ready(&self) -> bool {
        self.blocker.is_none() && self.slots.len() < IN_FLIGHT_MAX
    }
}

impl Connections {
    pub fn new(pool: Pool) -> Self {
        Self {
            open: BTreeMap::new(),
            next_id: 0,
            held_back: BTreeSet::new(),
            pool,
            outputs: Vec::new(),
        }
    }

    pub fn add(&mut self, local: SocketAddr, remote: IpAddr) -> u64 {
        self.next_id += 1;
        let connection = Connection {
            local,
            remote,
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

    pub fn strays(&mut self, id: u64) -> Option<&mut Strays> {
        self.open.get_mut(&id).map(|connection| &mut connection.strays)
    }

    pub fn close(&mut self, id: u64) {
        self.held_back.remove(&id);
        if self.open.remove(&id).is_some() {
            self.outputs.push(ClientOutput::Close(id));
        }
    }

    pub fn close_all(&mut self) {
        while let Some((&id, _)) = self.open.first_key_value() {
            self.close(id);
        }
    }

    /// Gives a request its place, or notes that the connection wants to hear when there is one.
    pub fn admit(&mut self, id: u64, header: &RequestHeader<'_>) -> Option<ReplyTo> {
        let connection = self.open.get_mut(&id)?;
        connection.is_waiting = !connection.is_ready();
        (!connection.is_waiting).then(|| {
            let slot = connection.first_slot + connection.slots.len() as u64;
            connection.slots.push_back(None);
            connection.blocker = Some(slot);
            ReplyTo {
                connection: id,
                slot,
                correlation_id: header.correlation_id,
                version: header.version,
            }
        })
    }

    /// Takes back the request that was just admitted, to be offered again after `resume_all`.
    pub fn hold_back(&mut self, to: ReplyTo) {
        self.take_back(to);
        self.resume_later([to.connection]);
    }

    /// The same, for a request that also waits for `resume` or `resume_later`.
    pub fn take_back(&mut self, to: ReplyTo) {
        if let Some(connection) = self.open.get_mut(&to.connection) {
            connection.slots.pop_back();
            connection.blocker = None;
        }
    }

    pub fn resume_later(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.held_back.extend(ids.into_iter().filter(|id| self.open.contains_key(id)));
    }

    /// At once, and in this order.
    pub fn resume(&mut self, ids: Vec<u64>) {
        let open = ids.into_iter().filter(|id| self.open.contains_key(id));
        self.outputs.extend(open.map(ClientOutput::Resume));
    }

    pub fn resume_all(&mut self) {
        self.outputs
            .extend(std::mem::take(&mut self.held_back).into_iter().map(ClientOutput::Resume));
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

    pub fn reply_frame(&mut self, to: ReplyTo, frame: Vec<u8>) {
        self.reply_buffer(to, self.pool.adopt(frame));
    }

    pub fn reply_buffer(&mut self, to: ReplyTo, frame: Buffer) {
        let Some(connection) = self.open.get_mut(&to.connection) else { return };
        let index = to
            .slot
            .checked_sub(connection.first_slot)
            .and_then(|index| usize::try_from(index).ok());
        if let Some(slot) = index.and_then(|index| connection.slots.get_mut(index)) {
            *slot = Some(frame);
        }
        while let Some(Some(frame)) = connection.slots.pop_front_if(|slot| slot.is_some()) {
            connection.first_slot += 1;
            if !frame.is_empty() {
                self.outputs.push(ClientOutput::Reply(to.connection, frame));
            }
        }
        self.release(to);
    }
}
