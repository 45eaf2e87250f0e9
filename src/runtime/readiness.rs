//! Which clients' sockets have something new, from an epoll set of their own.
//!
//! smol's reactor asks the kernel anew for each wait, which is one system call in three for a small
//! request. Here a socket is registered once, and reports each change.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use smol::future::yield_now;
use smol::{Async, Timer};

use super::node::Node;
use super::signal::Signal;

const EVENTS_PER_TURN: usize = 256;
/// Waking and flushing cost more than a small request does. So after a turn in which this many
/// clients spoke up the next one waits, a little for each of them, and more come to share it.
const CROWD: usize = 12;
const PAUSE_FOR_EACH: Duration = Duration::from_micros(80);
const PAUSE_MAX: Duration = Duration::from_millis(3);

pub struct Sockets(Async<OwnedFd>);

/// Only a change is reported, so a socket must be used until it has no more before it is waited for.
#[derive(Default)]
pub struct Readiness {
    readable: Signal,
    writable: Signal,
    /// The end may have come together with the last bytes, and is then not reported again.
    has_ended: Cell<bool>,
}

impl Sockets {
    pub fn new() -> io::Result<Self> {
        Async::new(epoll::create(CreateFlags::CLOEXEC)?).map(Self)
    }

    /// For as long as it is open.
    pub fn watch(&self, socket: &TcpStream, client: u64) -> io::Result<()> {
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(&self.0, socket, EventData::new_u64(client), changes)?)
    }
}

impl Readiness {
    pub async fn readable(&self) -> io::Result<()> {
        if !self.has_ended.get() {
            self.readable.wait().await;
        }
        Ok(())
    }

    pub async fn writable(&self) -> io::Result<()> {
        self.writable.wait().await;
        Ok(())
    }

    fn note(&self, changes: EventFlags) {
        let has_failed = changes.intersects(EventFlags::HUP | EventFlags::ERR);
        self.has_ended.update(|before| before || has_failed || changes.contains(EventFlags::RDHUP));
        if self.has_ended.get() || changes.contains(EventFlags::IN) {
            self.readable.notify();
        }
        if has_failed || changes.contains(EventFlags::OUT) {
            self.writable.notify();
        }
    }
}

/// Gives the number of clients that had news.
fn take_turn(node: &Node) -> usize {
    let mut events = [MaybeUninit::uninit(); EVENTS_PER_TURN];
    let Ok((events, _)) = epoll::wait(&node.sockets.0, &mut events, Some(&Timespec::default()))
    else {
        return 0;
    };
    let clients = node.clients.borrow();
    for event in &*events {
        if let Some(client) = clients.get(&event.data.u64()) {
            client.readiness.note(event.flags);
        }
    }
    events.len()
}

pub async fn wake_clients(node: Rc<Node>) {
    loop {
        match take_turn(&node) {
            EVENTS_PER_TURN.. => yield_now().await,
            crowd @ CROWD.. => _ = Timer::after(PAUSE_MAX.min(PAUSE_FOR_EACH * crowd as u32)).await,
            _ => _ = node.sockets.0.readable().await,
        }
    }
}
