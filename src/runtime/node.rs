//! The network thread's shared state, and the task that polls the broker and acts on its outputs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol::future::FutureExt;
use smol::{LocalExecutor, Timer};

use super::clients::Client;
use super::peers::{self, Link};
use super::readiness::Sockets;
use super::signal::Signal;
use super::tls::ServerTls;
use super::workers::{Done, Workers};
use crate::broker::{Broker, ClientOutput, Clock, Limits, Outputs};
use crate::cluster::{LinkId, LinkOutput};
use crate::store::Pool;
use crate::wire::lean::Table;

pub struct Node {
    pub broker: RefCell<Broker>,
    pub clients: RefCell<Table<u64, Rc<Client>>>,
    pub sockets: Sockets,
    pub links: RefCell<BTreeMap<LinkId, Rc<Link>>>,
    pub executor: LocalExecutor<'static>,
    pub has_input: Signal,
    /// Set by every poll, for the watchdog to take.
    pub has_polled: Cell<bool>,
    pub pool: Pool,
    /// `None` if no listener has it.
    pub tls: Option<Arc<ServerTls>>,
    /// Held for each step of a client's TLS handshake.
    pub handshake_turn: smol::lock::Mutex<()>,
    pub started: Instant,
    pub limits: Limits,
}

pub fn clock(started: Instant) -> Clock {
    Clock { now: started.elapsed(), wall_ms: super::date::now().as_millis() as i64 }
}

impl Node {
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.executor.spawn(task).detach();
    }

    /// Feeds the broker. It is polled after the other tasks that are ready have had their turn,
    /// which is what gathers many clients' records into one commit.
    pub fn input<T>(&self, feed: impl FnOnce(&mut Broker) -> T) -> T {
        self.has_input.notify();
        self.tell(feed)
    }

    /// The same for news that calls for no poll.
    pub fn tell<T>(&self, feed: impl FnOnce(&mut Broker) -> T) -> T {
        let mut broker = self.broker.borrow_mut();
        broker.set_clock(clock(self.started));
        feed(&mut broker)
    }

    pub fn add_link(&self, id: LinkId) -> Rc<Link> {
        self.links.borrow_mut().entry(id).or_default().clone()
    }

    /// Runs until the node has left the cluster or cannot go on. `on_ready` is called once.
    pub async fn drive(
        self: &Rc<Self>,
        workers: &Workers,
        on_ready: impl FnOnce(&Broker),
    ) -> Result<(), String> {
        let (mut on_ready, mut woken_by) = (Some(on_ready), None);
        let (mut timer, mut armed_for) = (Timer::never(), None);
        loop {
            let outputs = {
                let mut broker = self.broker.borrow_mut();
                broker.set_clock(clock(self.started));
                for done in woken_by
                    .take()
                    .into_iter()
                    .chain(std::iter::from_fn(|| workers.done.try_recv().ok()))
                {
                    match done {
                        Done::Store(events) => {
                            events.into_iter().for_each(|event| broker.store_event(event))
                        }
                        Done::Job(finished) => broker.job_finished(finished),
                        Done::Uplink => {}
                    }
                }
                broker.poll()
            };
            // Setting a timer wakes the reactor, and waking early costs only an empty poll.
            if let Some(deadline) =
                outputs.deadline.filter(|&deadline| armed_for.is_none_or(|armed| deadline < armed))
            {
                timer.set_at(self.started + deadline);
                armed_for = Some(deadline);
            }
            self.act(outputs, workers);
            self.has_polled.set(true);
            {
                let broker = self.broker.borrow();
                if let Some(failure) = broker.cluster().failure() {
                    return Err(failure.to_owned());
                } else if broker.cluster().has_left() {
                    return Ok(());
                } else if let Some(on_ready) = on_ready.take_if(|_| broker.is_ready()) {
                    on_ready(&broker);
                }
            }
            let input = async {
                self.has_input.wait().await;
                None
            };
            let timeout = async {
                (&mut timer).await;
                armed_for = None;
                None
            };
            woken_by = timeout.or(input).or(async { workers.done.recv().await.ok() }).await;
        }
    }

    fn act(
        self: &Rc<Self>,
        Outputs { commands, jobs, links, clients, stirs_uplink, .. }: Outputs,
        workers: &Workers,
    ) {
        // A worker is gone only after a panic, which ends the process.
        if !commands.is_empty() {
            let _ = workers.commands.send(commands);
        }
        for job in jobs {
            let _ = workers.jobs.try_send(job);
        }
        workers.uplink.iter().filter(|_| stirs_uplink).for_each(|thread| thread.unpark());
        for output in links {
            match output {
                LinkOutput::Dial { link, address } => {
                    self.spawn(peers::dial(self.clone(), link, self.add_link(link), address))
                }
                LinkOutput::Send { link, lane, frame } => {
                    self.links.borrow().get(&link).map_or((), |link| link.queue(lane, frame))
                }
                LinkOutput::Close(link) => {
                    self.links.borrow().get(&link).map_or((), |link| link.close())
                }
            }
        }
        let (open, mut to_flush) = (self.clients.borrow(), Vec::new());
        for output in clients {
            match output {
                ClientOutput::Reply(id, reply) => {
                    to_flush.extend(open.get(&id).filter(|client| client.queue(reply)))
                }
                ClientOutput::Resume(id) => {
                    open.get(&id).map_or((), |client| client.resumed.notify())
                }
                ClientOutput::Close(id) => {
                    open.get(&id).map_or((), |client| client.closed.notify())
                }
            }
        }
        to_flush.into_iter().for_each(|client| client.flush(self));
    }
}
