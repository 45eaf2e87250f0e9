//! Kafka connections: cutting the stream into requests, and writing replies.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;

use smol::Async;
use smol::future::FutureExt;

use super::listening::accept;
use super::node::Node;
use super::signal::Signal;
use crate::broker::Offer;
use crate::store::{Buffer, Pool};

const LENGTH_BYTES: usize = 4;
/// What an idle connection holds.
const SMALL_BUFFER_BYTES: usize = 2 << 10;
/// What a connection gets while it has many small requests waiting.
const BUSY_BUFFER_BYTES: usize = 64 << 10;
/// A client that does not read its replies is not read from either.
const UNSENT_BYTES_MAX: usize = 64 << 10;
const SLICES_PER_WRITE: usize = 64;

pub struct Client {
    stream: Async<TcpStream>,
    unsent: RefCell<VecDeque<Buffer>>,
    /// How much of the first unsent reply has gone.
    sent_bytes: Cell<usize>,
    is_closing: Cell<bool>,
    pub resumed: Signal,
    to_send: Signal,
    drained: Signal,
}

pub async fn listen(node: Rc<Node>, listener: Async<TcpListener>) {
    loop {
        let (stream, remote) = accept(&listener).await;
        node.spawn(serve(node.clone(), stream, remote));
    }
}

async fn serve(node: Rc<Node>, stream: Async<TcpStream>, remote: SocketAddr) {
    let Ok(local) = stream.get_ref().local_addr() else { return };
    if node.clients.borrow().len() >= node.max_connections {
        return log::warn!(
            "refusing {remote}: the limit of {} connections is reached (kafka.max_connections)",
            node.max_connections
        );
    }
    let local = SocketAddr::new(local.ip().to_canonical(), local.port());
    let id = node.input(|broker| broker.client_connected(local, remote.ip().to_canonical()));
    let (unsent, sent_bytes, is_closing, resumed, to_send, drained) = Default::default();
    let client =
        Rc::new(Client { stream, unsent, sent_bytes, is_closing, resumed, to_send, drained });
    node.clients.borrow_mut().insert(id, client.clone());
    if let Err(error) = client.read_requests(&node, id).or(client.write_replies()).await
        && error.kind() == io::ErrorKind::InvalidData
    {
        log::warn!("closing the connection from {remote}: {error}");
    }
    node.clients.borrow_mut().remove(&id);
    node.input(|broker| broker.client_closed(id));
}

/// Bytes received and not yet taken by the broker.
struct Inbox {
    buffer: Buffer,
    start: usize,
}

impl Inbox {
    /// The size of the next request with its length, or of the length alone while that is partial.
    fn needed(&self, max_bytes: usize) -> io::Result<usize> {
        let Some(&length) = self.buffer[self.start..].first_chunk() else {
            return Ok(LENGTH_BYTES);
        };
        match u32::from_be_bytes(length) as usize {
            length if length <= max_bytes => Ok(LENGTH_BYTES + length),
            length => {
                let message = format!(
                    "its request of {length} bytes is above the limit of {max_bytes} (kafka.max_request_size), or it does not speak Kafka's protocol in plain text"
                );
                Err(io::Error::new(io::ErrorKind::InvalidData, message))
            }
        }
    }

    /// Makes room to read on. Memory follows the bytes that have come, not those declared.
    fn make_room(&mut self, needed: usize, is_busy: bool, pool: &Pool) {
        let held = self.buffer.len() - self.start;
        let capacity = match (is_busy, held) {
            (false, 0) => SMALL_BUFFER_BYTES,
            _ if held >= BUSY_BUFFER_BYTES => needed.min(held.saturating_mul(32)),
            _ if is_busy || needed > SMALL_BUFFER_BYTES => BUSY_BUFFER_BYTES,
            _ => SMALL_BUFFER_BYTES,
        };
        let has_room = self.buffer.len() < self.buffer.capacity() && self.start == 0 && held > 0;
        if has_room || (capacity..=capacity * 2).contains(&self.buffer.capacity()) {
            self.buffer.drain(..self.start);
        } else {
            let mut buffer = pool.take(capacity);
            buffer.extend_from_slice(&self.buffer[self.start..]);
            self.buffer = buffer;
        }
        self.start = 0;
    }
}

impl Client {
    async fn read_requests(&self, node: &Node, id: u64) -> io::Result<()> {
        let mut inbox = Inbox { buffer: node.pool.take(SMALL_BUFFER_BYTES), start: 0 };
        let mut may_have_more = true;
        loop {
            let needed = inbox.needed(node.max_request_bytes)?;
            if let Some(frame) =
                inbox.buffer.get_mut(inbox.start + LENGTH_BYTES..inbox.start + needed)
            {
                self.offer(node, id, frame).await?;
                inbox.start += needed;
                continue;
            }
            inbox.make_room(needed, may_have_more && inbox.start > 0, &node.pool);
            if may_have_more {
                // One fast sender must not keep the broker from polling, or others from a turn.
                smol::future::yield_now().await;
            } else {
                self.stream.readable().await?;
            }
            let room = inbox.buffer.capacity() - inbox.buffer.len();
            may_have_more = match rustix::io::read(
                &self.stream,
                rustix::buffer::spare_capacity(&mut inbox.buffer),
            ) {
                Ok(0) => return Ok(()),
                Ok(count) => count == room,
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => false,
                Err(error) => return Err(error.into()),
            };
        }
    }

    async fn offer(&self, node: &Node, id: u64, frame: &mut [u8]) -> io::Result<()> {
        while self.unsent.borrow().iter().map(|reply| reply.len()).sum::<usize>() > UNSENT_BYTES_MAX
        {
            self.drained.wait().await;
        }
        let invalid = |error: crate::wire::kafka::BadRequest| {
            io::Error::new(io::ErrorKind::InvalidData, error.to_string())
        };
        while node.input(|broker| broker.offer_request(id, frame)).map_err(invalid)? == Offer::Wait
        {
            self.resumed.wait().await;
        }
        // Only a produce is answered in a few bytes; any other reply must count before the next.
        if !frame.starts_with(&[0, 0]) {
            smol::future::yield_now().await;
        }
        Ok(())
    }

    /// Says whether the queue was empty, and so needs a call of `flush`.
    pub fn queue(&self, reply: Buffer) -> bool {
        let mut unsent = self.unsent.borrow_mut();
        unsent.push_back(reply);
        unsent.len() == 1
    }

    /// Writes what the socket takes now, and leaves the rest to the connection's task.
    pub fn flush(&self) {
        if self.write_unsent().is_err() {
            self.to_send.notify();
        }
    }

    pub fn close(&self) {
        self.is_closing.set(true);
        self.to_send.notify();
    }

    fn write_unsent(&self) -> io::Result<()> {
        let mut unsent = self.unsent.borrow_mut();
        while let Some(first) = unsent.front() {
            let rest = unsent.iter().skip(1).map(|reply| &reply[..]);
            let slices =
                [&first[self.sent_bytes.get()..]].into_iter().chain(rest).map(IoSlice::new);
            let slices: heapless::Vec<_, SLICES_PER_WRITE> =
                slices.take(SLICES_PER_WRITE).collect();
            let mut sent = self.sent_bytes.get() + self.stream.get_ref().write_vectored(&slices)?;
            drop(slices);
            while let Some(reply) = unsent.pop_front_if(|reply| reply.len() <= sent) {
                sent -= reply.len();
            }
            self.sent_bytes.set(sent);
        }
        self.drained.notify();
        Ok(())
    }

    async fn write_replies(&self) -> io::Result<()> {
        while !self.is_closing.get() {
            self.to_send.wait().await;
            self.stream.write_with(|_| self.write_unsent()).await?;
        }
        Ok(())
    }
}
