//! Connections of Kafka and HTTP clients: reading requests and writing replies, within the broker's room and time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use smol::future::{FutureExt, pending, yield_now};
use smol::{Async, Timer};

use super::inbox::{Inbox, SMALL_BYTES};
use super::listening::{accept, limit_unsent};
use super::node::Node;
use super::readiness::Readiness;
use super::signal::Signal;
use super::stream::{Stream, TLS_ROOM_BYTES};
use super::tls::ClientCertificates;
use crate::broker::{Broker, CLIENT_LOG, Frame, KEPT_PLACES, Offer};
use crate::store::Buffer;

/// A client that does not read its replies is not read from either.
const UNSENT_BYTES_MAX: usize = 64 << 10;
const SLICES_PER_WRITE: usize = 64;
/// A transfer counts as getting on each time that this much more has passed.
const PROGRESS_BYTES: usize = 16 << 10;
const ACCEPTS_PER_TURN: usize = 16;
/// Longer than the status takes to gather.
const LAST_REPLY_TIME: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE: [u8; 2] = [0x16, 3];

pub struct Client {
    id: u64,
    stream: Stream,
    pub readiness: Readiness,
    is_http: bool,
    /// When its last HTTP request came.
    asked_at: Cell<Instant>,
    unsent: RefCell<VecDeque<Buffer>>,
    /// How much of the first unsent reply has gone.
    sent_bytes: Cell<usize>,
    /// The number and the size of replies that have gone, but may still be in TLS's buffer.
    unreported: Cell<(usize, usize)>,
    moved_bytes: Cell<usize>,
    pub resumed: Signal,
    pub closed: Signal,
    to_send: Signal,
    drained: Signal,
}

/// A reason to close a connection that is worth a line in the log.
fn fault<T>(message: impl ToString) -> io::Result<T> {
    Err(io::Error::new(ErrorKind::InvalidData, message.to_string()))
}

async fn fault_at(deadline: Instant, message: &str) -> io::Result<()> {
    Timer::at(deadline).await;
    fault(message)
}

/// A listener, as its connections need to know it.
#[derive(Clone, Copy)]
pub struct Entrance {
    /// Its place among the broker's doors.
    pub door: usize,
    pub tls: Option<ClientCertificates>,
    pub is_http: bool,
}

pub async fn listen(node: Rc<Node>, listener: Async<TcpListener>, entrance: Entrance) {
    loop {
        for _ in 0..ACCEPTS_PER_TURN {
            let (socket, remote) = accept(&listener).await;
            match Client::admit(&node, socket, remote, entrance) {
                Ok(client) => {
                    client.into_iter().for_each(|it| node.spawn(it.serve(node.clone(), remote)))
                }
                Err(error) => log::warn!(target: CLIENT_LOG, "cannot serve {remote}: {error}"),
            }
        }
        yield_now().await;
    }
}

impl Client {
    fn admit(
        node: &Node,
        socket: Async<TcpStream>,
        remote: SocketAddr,
        Entrance { door, tls, is_http }: Entrance,
    ) -> Result<Option<Rc<Self>>, String> {
        let Ok(local) = socket.get_ref().local_addr() else { return Ok(None) };
        let local = SocketAddr::new(local.ip().to_canonical(), local.port());
        let tls = node
            .tls
            .as_ref()
            .zip(tls)
            .map(|(tls, rule)| tls.accept(local.ip(), rule))
            .transpose()?;
        limit_unsent(&socket);
        let socket = socket.into_inner().map_err(|error| error.to_string())?;
        let id =
            node.input(|broker| broker.client_connected(door, local, remote.ip().to_canonical()));
        if let Some(id) = id
            && let Err(error) = node.sockets.watch(&socket, id)
        {
            node.input(|broker| broker.client_closed(id));
            return Err(error.to_string());
        }
        Ok(id.map(|id| {
            let (unsent, sent_bytes, unreported, moved_bytes) = Default::default();
            let [resumed, closed, to_send, drained] = Default::default();
            let stream = Stream::new(socket, tls);
            let client = Self {
                id,
                stream,
                readiness: Readiness::default(),
                is_http,
                asked_at: Instant::now().into(),
                unsent,
                sent_bytes,
                unreported,
                moved_bytes,
                resumed,
                closed,
                to_send,
                drained,
            };
            node.clients.borrow_mut().entry(id).or_insert(Rc::new(client)).clone()
        }))
    }

    async fn serve(self: Rc<Self>, node: Rc<Node>, remote: SocketAddr) {
        let closed = async {
            self.closed.wait().await;
            Ok(())
        };
        let work = self.read_requests(&node).or(self.write_replies(&node));
        if let Err(error) = closed.or(work).or(self.await_login(&node)).await
            && error.kind() == ErrorKind::InvalidData
        {
            log::warn!(target: CLIENT_LOG, "closing the connection from {remote}: {error}");
        }
        self.stream.close(!self.unsent.borrow().is_empty());
        node.clients.borrow_mut().remove(&self.id);
        node.input(|broker| broker.client_closed(self.id));
    }

    async fn await_login(&self, node: &Node) -> io::Result<()> {
        Timer::after(node.limits.login_timeout).await;
        if self.is_http {
            return self.await_silence(node).await;
        }
        if self.stream.is_handshaking() || node.broker.borrow().must_log_in(self.id) {
            return fault("it did not log in in time (limits.login_timeout)");
        }
        pending().await
    }

    /// Over HTTP each request has as long as a login. Browsers leave connections idle, so that is
    /// not worth a line in the log.
    async fn await_silence(&self, node: &Node) -> io::Result<()> {
        loop {
            let deadline = self.asked_at.get() + node.limits.login_timeout;
            if Instant::now() >= deadline && self.unsent.borrow().is_empty() {
                return Ok(());
            }
            Timer::at(deadline.max(Instant::now() + LAST_REPLY_TIME)).await;
        }
    }

    async fn read_requests(&self, node: &Node) -> io::Result<()> {
        let mut inbox = Inbox::new(&node.pool, self.is_http);
        let (mut room, mut may_have_more, mut deadline) = (0, true, None);
        loop {
            while let Some(frame) = inbox.take_request(&node.pool) {
                self.offer(node, frame).await?;
                deadline = None;
            }
            let size = self.find_room(node, &inbox, &mut room).await?;
            let is_midway = !inbox.held().is_empty();
            let spare = inbox.resize(size, &node.pool);
            if may_have_more {
                // One fast sender must not keep the broker from polling, or others from a turn.
                yield_now().await;
            } else if is_midway {
                let at =
                    *deadline.get_or_insert_with(|| Instant::now() + node.limits.request_timeout);
                let late =
                    fault_at(at, "it did not finish its request in time (limits.request_timeout)");
                self.readiness.readable().or(late).await?;
            } else {
                self.readiness.readable().await?;
            }
            may_have_more = match self.receive(node, spare, room > 0).await {
                Ok(0) if self.is_http => {
                    // Some close their half as soon as they have asked.
                    Timer::after(LAST_REPLY_TIME).await;
                    return Ok(());
                }
                Ok(0) => return Ok(()),
                Ok(count) => inbox.received(count) || self.stream.has_tls(),
                Err(error) if error.kind() == ErrorKind::Interrupted => true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                Err(error) => return Err(error),
            };
        }
    }

    /// Waits until the inbox may have a size that will do, and gives that. `room` is what it holds.
    async fn find_room(&self, node: &Node, inbox: &Inbox, room: &mut usize) -> io::Result<usize> {
        let declared = inbox.declared();
        if declared > SMALL_BYTES {
            let (limit, reason) = node.broker.borrow().request_limit(self.id);
            if inbox.held().starts_with(&TLS_HANDSHAKE) {
                return fault("it speaks TLS, and this listener does not");
            } else if declared > limit {
                return fault(format_args!(
                    "its request of {declared} bytes is above the limit of {limit} ({reason}), or it does not speak Kafka's protocol"
                ));
            }
        }
        let [least, best] = inbox.sizes();
        loop {
            for (size, is_needed) in [(best, best == least), (least, true)] {
                let is_large = size > SMALL_BYTES;
                let for_tls = is_large && self.stream.has_tls() || self.stream.needs_room();
                let bytes = usize::from(is_large) * size + usize::from(for_tls) * TLS_ROOM_BYTES;
                if bytes == *room && is_needed
                    || node.input(|broker| broker.size_inbox(self.id, bytes, is_needed))
                {
                    *room = bytes;
                    return Ok(size);
                }
            }
            self.resumed.wait().await;
        }
    }

    async fn receive(&self, node: &Node, spare: &mut [u8], has_room: bool) -> io::Result<usize> {
        // A handshake costs a small board milliseconds, so a flood of them must leave turns to the rest.
        let turn = if self.stream.is_handshaking() {
            Some(node.handshake_turn.lock().await)
        } else {
            None
        };
        let result = self.stream.read(spare, has_room).inspect(|&count| self.moved(node, count));
        if self.stream.has_unsent() {
            self.flush(node);
        }
        if turn.is_some() {
            if let Some(subject) = self.stream.principal() {
                node.input(|broker| broker.client_certified(self.id, &subject));
            }
            yield_now().await;
        }
        result
    }

    fn moved(&self, node: &Node, bytes: usize) {
        self.moved_bytes.update(|before| before + bytes);
        if self.moved_bytes.get() >= PROGRESS_BYTES {
            self.moved_bytes.set(0);
            node.tell(|broker| broker.client_moved(self.id));
        }
    }

    fn is_backed_up(&self) -> bool {
        let unsent = self.unsent.borrow();
        unsent.len() >= SLICES_PER_WRITE
            || unsent.iter().map(|reply| reply.len()).sum::<usize>() > UNSENT_BYTES_MAX
    }

    async fn offer(&self, node: &Node, mut frame: Frame<'_>) -> io::Result<()> {
        while self.is_backed_up() {
            self.drained.wait().await;
        }
        let is_produce = frame.starts_with(&[0, 0]);
        let mut offer = |broker: &mut Broker| match self.is_http {
            true => Ok(broker.offer_http(self.id, &frame)),
            false => broker.offer_request(self.id, &mut frame),
        };
        while node.input(&mut offer).or_else(fault)? == Offer::Wait {
            self.resumed.wait().await;
        }
        if self.is_http {
            self.asked_at.set(Instant::now());
        }
        // Only a produce is answered in a few bytes; any other reply must count before the next.
        if !is_produce {
            yield_now().await;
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
    pub fn flush(&self, node: &Node) {
        if self.write_unsent(node).is_err() {
            self.to_send.notify();
        }
    }

    fn write_unsent(&self, node: &Node) -> io::Result<()> {
        let mut unsent = self.unsent.borrow_mut();
        loop {
            self.stream.flush()?;
            let (count, bytes) = self.unreported.take();
            if count > 0 && node.tell(|broker| broker.client_sent(self.id, count, bytes)) {
                node.has_input.notify();
            }
            let Some(first) = unsent.front() else { break };
            let rest = unsent.iter().skip(1).map(|reply| &reply[..]);
            let slices =
                [&first[self.sent_bytes.get()..]].into_iter().chain(rest).map(IoSlice::new);
            let slices: heapless::Vec<_, SLICES_PER_WRITE> =
                slices.take(SLICES_PER_WRITE).collect();
            let count = self.stream.write(&slices)?;
            drop(slices);
            self.moved(node, count);
            let mut sent = self.sent_bytes.get() + count;
            while let Some(reply) = unsent.pop_front_if(|reply| reply.len() <= sent) {
                sent -= reply.len();
                self.unreported.update(|(count, bytes)| (count + 1, bytes + reply.len()));
            }
            self.sent_bytes.set(sent);
        }
        unsent.shrink_to(KEPT_PLACES);
        self.drained.notify();
        Ok(())
    }

    async fn write_replies(&self, node: &Node) -> io::Result<()> {
        loop {
            self.to_send.wait().await;
            while let Err(error) = self.write_unsent(node) {
                if error.kind() != ErrorKind::WouldBlock {
                    return Err(error);
                }
                let at = Instant::now() + node.limits.request_timeout;
                let late = fault_at(at, "it does not read its replies (limits.request_timeout)");
                self.readiness.writable().or(late).await?;
            }
        }
    }
}
