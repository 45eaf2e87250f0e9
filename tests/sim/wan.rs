//! The link to a far cluster, and the forwarders that use it.
//!
//! A forwarder is blocking code, so it gets a thread. That runs only while the simulator waits for
//! its next call, which keeps a seed exact.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pipit::client::{Address, Network, Stream, Terms};
use pipit::uplink::{Forwarder, Host, SharedLedger};

use crate::world::{Run, World, ms, seconds};

/// How long a kernel goes on sending for a program that has given up.
const LINGER: Duration = seconds(90);
const LOOK_EVERY: Duration = ms(10);

pub struct Wan {
    pub far: World,
    /// Site nodes whose requests wait, and those whose replies do.
    pub mute: BTreeSet<usize>,
    pub deaf: BTreeSet<usize>,
    pub bytes_per_second: u64,
    pub sent_bytes: u64,
    pub dials: u64,
    free_at: Duration,
    lines: BTreeMap<u64, Line>,
}

/// One connection, named by its far socket.
struct Line {
    node: usize,
    partial: Vec<u8>,
    /// Each with the time at which it has crossed.
    frames: VecDeque<(Duration, Vec<u8>)>,
    ends_at: Duration,
}

enum Call {
    Dial(Address, Duration),
    Send(u64, Vec<u8>),
    Receive(u64, Duration),
    IsSilent(u64),
    Close(u64),
    Wait(Duration),
    Nudge,
}

type Reply = Result<Vec<u8>, ErrorKind>;

/// The simulator's end. Dropping it ends the thread.
pub struct Lockstep {
    calls: Receiver<Call>,
    replies: Sender<Reply>,
    now: Arc<Mutex<Duration>>,
    /// Of the waits so far, and whether the last still lasts.
    waits: (u64, bool),
    is_stirred: bool,
}

#[derive(Clone)]
struct Caller {
    calls: Sender<Call>,
    replies: Arc<Mutex<Receiver<Reply>>>,
    now: Arc<Mutex<Duration>>,
}

struct Socket {
    caller: Caller,
    id: u64,
    timeout: Duration,
    received: VecDeque<u8>,
}

impl Caller {
    fn call(&self, call: Call) -> io::Result<Vec<u8>> {
        self.calls.send(call).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(self.replies.lock().unwrap().recv().unwrap_or(Err(ErrorKind::BrokenPipe))?)
    }
}

impl Network for Caller {
    fn now(&self) -> Duration {
        *self.now.lock().unwrap()
    }

    fn nonce(&self) -> Result<[u8; 24], String> {
        Ok([0; 24])
    }

    fn dial(&self, to: &Address, _: bool, timeout: Duration) -> io::Result<Box<dyn Stream>> {
        let id = self.call(Call::Dial(to.clone(), timeout))?;
        let id = u64::from_be_bytes(id.try_into().unwrap());
        Ok(Box::new(Socket { caller: self.clone(), id, timeout, received: VecDeque::new() }))
    }

    fn tls_refusal(&self, _: &io::Error, _: &Terms) -> Option<String> {
        None
    }
}

impl Host for Caller {
    fn wait(&self, until: Duration) -> bool {
        self.call(Call::Wait(until)).is_ok()
    }

    fn nudge(&self) {
        let _ = self.call(Call::Nudge);
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received.is_empty() {
            self.received = self.caller.call(Call::Receive(self.id, self.timeout))?.into();
        }
        self.received.read(buffer)
    }
}

impl Stream for Socket {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.caller.call(Call::Send(self.id, bytes.to_vec())).map(drop)
    }

    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    fn is_silent(&self) -> bool {
        self.caller.call(Call::IsSilent(self.id)).is_ok()
    }

    fn is_private(&self) -> bool {
        false
    }

    /// A router may hold the requests all the same.
    fn abandon(&mut self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.caller.call(Call::Close(self.id));
    }
}

impl Wan {
    pub fn to(far: World) -> Self {
        let (mute, deaf, sent_bytes, dials, free_at, lines) = Default::default();
        Self { far, mute, deaf, bytes_per_second: 1 << 20, sent_bytes, dials, free_at, lines }
    }

    pub fn cut(&mut self) {
        self.mute.extend(0..16);
        self.deaf.extend(0..16);
    }

    pub fn mend(&mut self) {
        (self.mute, self.deaf) = Default::default();
    }
}

impl World {
    /// With the far cluster brought up to the present.
    pub fn wan(&mut self) -> &mut Wan {
        let wan = self.wan.as_deref_mut().unwrap();
        wan.far.run_for(self.now.saturating_sub(wan.far.now));
        wan
    }

    pub fn start_forwarder(&mut self, run: Run, ledger: SharedLedger) {
        let ((calls, call_queue), (replies, reply_queue)) = (mpsc::channel(), mpsc::channel());
        let now = Arc::<Mutex<Duration>>::default();
        let caller = Caller { calls, replies: Arc::new(reply_queue.into()), now: now.clone() };
        std::thread::spawn(move || Forwarder::new(ledger, Arc::new(caller), false, None).run());
        self.process(run.0).forwarder = Some(Lockstep {
            calls: call_queue,
            replies,
            now,
            waits: (0, false),
            is_stirred: false,
        });
        self.serve_forwarder(run);
    }

    fn lockstep(&mut self, node: usize) -> &mut Lockstep {
        self.process(node).forwarder.as_mut().unwrap()
    }

    pub fn stir_forwarder(&mut self, run: Run) {
        let lockstep = self.lockstep(run.0);
        match std::mem::take(&mut lockstep.waits.1) {
            true => self.resume_at(self.now, run, Ok(Vec::new())),
            false => lockstep.is_stirred = true,
        }
    }

    fn resume_at(&mut self, time: Duration, run: Run, reply: Reply) {
        self.at_node(time, run, move |world| world.resume(run, reply));
    }

    fn resume(&mut self, run: Run, reply: Reply) {
        let now = self.now - self.process(run.0).started;
        let lockstep = self.lockstep(run.0);
        *lockstep.now.lock().unwrap() = now;
        lockstep.replies.send(reply).unwrap();
        self.serve_forwarder(run);
    }

    fn serve_forwarder(&mut self, run @ Run(node, _): Run) {
        let now = self.now;
        let reply = match self.lockstep(node).calls.recv().expect("the forwarder has panicked") {
            Call::Dial(to, timeout) => return self.dial_far(run, &to, timeout),
            Call::Receive(id, timeout) => return self.receive_far(run, id, now + timeout),
            Call::Wait(until) => return self.wait_for_news(run, until),
            Call::Send(id, bytes) => self.send_far(id, &bytes),
            Call::IsSilent(id) => {
                let wan = self.wan();
                let is_closed = wan.far.sockets[&id].is_closed && !wan.deaf.contains(&node);
                if is_closed { Err(ErrorKind::BrokenPipe) } else { Ok(Vec::new()) }
            }
            Call::Close(id) => {
                self.wan().lines.get_mut(&id).unwrap().ends_at = now + LINGER;
                self.at(now + LINGER, move |world| world.wan().far.close_socket(id));
                Ok(Vec::new())
            }
            Call::Nudge => self.feed(node, |_, _| Ok(Vec::new())),
        };
        self.resume_at(now + Duration::from_micros(20), run, reply);
    }

    fn wait_for_news(&mut self, run @ Run(node, _): Run, until: Duration) {
        let (started, lockstep) = (self.process(node).started, self.lockstep(node));
        if std::mem::take(&mut lockstep.is_stirred) {
            return self.resume_at(self.now, run, Ok(Vec::new()));
        }
        let this_wait = (lockstep.waits.0 + 1, true);
        lockstep.waits = this_wait;
        let Some(time) = started.checked_add(until).filter(|_| until < Duration::MAX) else {
            return;
        };
        self.at_node(time, run, move |world| {
            if world.lockstep(node).waits == this_wait {
                world.stir_forwarder(run);
            }
        });
    }

    fn dial_far(&mut self, run @ Run(node, _): Run, to: &Address, timeout: Duration) {
        let (now, wan) = (self.now, self.wan());
        wan.dials += 1;
        if wan.mute.contains(&node) || wan.deaf.contains(&node) {
            return self.resume_at(now + timeout, run, Err(ErrorKind::TimedOut));
        }
        let target = wan.far.nodes.iter().position(|it| it.address.to_string() == to.host);
        let socket = wan.far.open_socket(target.unwrap());
        let line =
            Line { node, partial: Vec::new(), frames: VecDeque::new(), ends_at: Duration::MAX };
        wan.lines.extend(socket.map(|id| (id, line)));
        let reply = socket.map(|id| id.to_be_bytes().to_vec()).ok_or(ErrorKind::ConnectionRefused);
        self.resume_at(now + LOOK_EVERY, run, reply);
    }

    fn send_far(&mut self, id: u64, bytes: &[u8]) -> Reply {
        self.note(bytes);
        let (now, wan) = (self.now, self.wan());
        wan.sent_bytes += bytes.len() as u64;
        let crossing = Duration::from_micros(bytes.len() as u64 * 1_000_000 / wan.bytes_per_second);
        wan.free_at = wan.free_at.max(now) + crossing;
        let (line, arrival) = (wan.lines.get_mut(&id).unwrap(), wan.free_at);
        line.partial.extend(bytes);
        if line
            .partial
            .first_chunk()
            .is_some_and(|&it| 4 + u32::from_be_bytes(it) as usize == line.partial.len())
        {
            line.frames.push_back((arrival, std::mem::take(&mut line.partial).split_off(4)));
            self.at(arrival, move |world| world.deliver_far(id));
        }
        Ok(Vec::new())
    }

    fn deliver_far(&mut self, id: u64) {
        let (now, wan) = (self.now, self.wan());
        let line = wan.lines.get_mut(&id).unwrap();
        if now >= line.ends_at {
            line.frames.clear();
        } else if wan.mute.contains(&line.node) {
            self.at(now + ms(500), move |world| world.deliver_far(id));
        } else {
            while let Some((_, frame)) = line.frames.pop_front_if(|(arrival, _)| *arrival <= now) {
                wan.far.send_frame(id, frame);
            }
        }
    }

    fn receive_far(&mut self, run: Run, id: u64, deadline: Duration) {
        let (now, wan) = (self.now, self.wan());
        let (hears, socket) = (!wan.deaf.contains(&run.0), wan.far.sockets.get_mut(&id).unwrap());
        let reply = match socket.replies.pop_front_if(|_| hears) {
            Some(frame) => Ok([&(frame.len() as u32).to_be_bytes()[..], &frame].concat()),
            None if hears && socket.is_closed => Err(ErrorKind::ConnectionReset),
            None if now >= deadline => Err(ErrorKind::TimedOut),
            None => {
                return self.at_node(now + LOOK_EVERY, run, move |world| {
                    world.receive_far(run, id, deadline)
                });
            }
        };
        self.resume_at(now, run, reply);
    }
}
