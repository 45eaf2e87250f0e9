//! The simulated clock and its events, and the nodes that run the shipped core and store on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use pipit::broker::{Broker, BrokerSettings, Clock, Job};
use pipit::cluster::{Image, LinkId};
use pipit::store::{Command, Pool, Store, StoreSettings};
use pipit::wire::ids::NodeId;
use pipit::wire::kafka::{Request, write_request};
use pipit::wire::peer::{ClientEndpoint, Endpoints, Interface, Listener};
use pipit::wire::secret::LinkKey;

use crate::card::Card;
use crate::sockets::Socket;
use crate::wan::{Lockstep, Wan};

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A request without its length.
pub fn frame_of<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut frame = Vec::new();
    write_request(&mut frame, 0, version, "simulator", request);
    frame.split_off(4)
}

/// One run of a node's process: its place among the nodes, and how often it has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run(pub usize, pub u32);

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: fastrand::Rng,
    pub now: Duration,
    events: BTreeMap<(Duration, u64), Action>,
    next_event: u64,
    pub nodes: Vec<Node>,
    /// Pairs of nodes between which nothing gets from the first to the second.
    pub blocked: BTreeSet<(usize, usize)>,
    pub network_delay: Duration,
    /// A producer makes a batch at one step in this many.
    pub write_odds: u32,
    pub sockets: BTreeMap<u64, Socket>,
    pub next_socket: u64,
    pub wan: Option<Box<Wan>>,
    /// Of everything that the nodes sent, to show that a seed replays exactly.
    pub trace: DefaultHasher,
}

pub struct Node {
    pub card: Card,
    pub settings: BrokerSettings,
    pub store_settings: StoreSettings,
    pub address: Ipv4Addr,
    pub process: Option<Process>,
    runs: u32,
    /// Why the last run refused to start or go on.
    pub failure: Option<String>,
    pub flush_time: Duration,
    pub card_stalled_until: Duration,
    pub paused_until: Duration,
    pub wall_offset_ms: i64,
    /// From clients.
    pub is_hidden: bool,
}

pub struct Process {
    pub broker: Broker,
    pub forwarder: Option<Lockstep>,
    store: Store,
    pub started: Duration,
    commands: Vec<Command>,
    is_stopping: bool,
    is_store_busy: bool,
    store_wakes_at: Option<Duration>,
    polls_at: Option<Duration>,
    pub wires: BTreeMap<LinkId, crate::network::Wire>,
    /// The broker's connection ids, with their sockets and the requests not yet taken.
    pub connections: BTreeMap<u64, (u64, VecDeque<Vec<u8>>)>,
}

pub const PEER_PORT: u16 = 9093;

impl World {
    /// The first node founds the cluster and the others join it. None is started.
    pub fn new(seed: u64, size: usize) -> Self {
        let mut world = Self {
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            next_event: 0,
            nodes: Vec::new(),
            blocked: BTreeSet::new(),
            network_delay: ms(2),
            write_odds: 4,
            sockets: BTreeMap::new(),
            next_socket: 0,
            wan: None,
            trace: DefaultHasher::new(),
        };
        (0..size).for_each(|_| _ = world.add_node());
        world
    }

    pub fn add_node(&mut self) -> usize {
        let index = self.nodes.len();
        let mut settings = BrokerSettings::default();
        settings.cluster.node_id = Some(NodeId(index as i32));
        settings.cluster.key = Some(LinkKey([0; 32]));
        settings.auth.doors[0].has_tls = true;
        settings.replicas.upkeep_interval = seconds(1);
        settings.groups.consumer_session_timeout = crate::members::SESSION;
        settings.cluster.may_found = index == 0;
        settings.cluster.seeds =
            self.nodes.iter().map(|node| format!("{}:{PEER_PORT}", node.address)).collect();
        // Small, so that a short run rolls segments, bypasses the journal and makes checkpoints.
        let store_settings = StoreSettings {
            segment_bytes: self.rng.u32(2_000..200_000),
            tail_bytes: self.rng.usize(2_000..100_000),
            journal_bytes: self.rng.u64(40_000..400_000),
            bypass_bytes: self.rng.usize(500..20_000),
            flushes_per_second: self.rng.bool().then(|| self.rng.u32(10..200)),
            scrub_bytes_per_second: 8 << 20,
            ..StoreSettings::default()
        };
        self.nodes.push(Node {
            card: Card::new(self.rng.u64(..)),
            settings,
            store_settings,
            address: Ipv4Addr::new(192, 0, 2, 1 + index as u8),
            process: None,
            runs: 0,
            failure: None,
            flush_time: ms(self.rng.u64(1..20)),
            card_stalled_until: Duration::ZERO,
            paused_until: Duration::ZERO,
            wall_offset_ms: 1_800_000_000_000,
            is_hidden: false,
        });
        index
    }

    pub fn at(&mut self, time: Duration, action: impl FnOnce(&mut World) + 'static) {
        self.next_event += 1;
        self.events.insert((time.max(self.now), self.next_event), Box::new(action));
    }

    /// Like `at`, but void if that run of the node has ended, and put off while it is paused.
    pub fn at_node(&mut self, time: Duration, run: Run, action: impl FnOnce(&mut World) + 'static) {
        fn attempt(world: &mut World, run: Run, action: Action) {
            if world.run_of(run.0) != Some(run) {
                return;
            }
            let paused_until = world.nodes[run.0].paused_until;
            if world.now < paused_until {
                world.at(paused_until, move |world| attempt(world, run, action));
            } else {
                action(world);
            }
        }
        self.at(time, move |world| attempt(world, run, Box::new(action)));
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((time, _), action) = entry.remove_entry();
            self.now = time;
            action(self);
        }
        self.now = end;
    }

    pub fn jitter(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(..=most.as_micros() as u64))
    }

    pub fn run_of(&self, node: usize) -> Option<Run> {
        let Node { process, runs, .. } = self.nodes.get(node)?;
        process.as_ref().map(|_| Run(node, *runs))
    }

    pub fn process(&mut self, node: usize) -> &mut Process {
        self.nodes[node].process.as_mut().unwrap()
    }

    pub fn broker(&self, node: usize) -> Option<&Broker> {
        self.nodes[node].process.as_ref().map(|process| &process.broker)
    }

    pub fn image(&self, node: usize) -> Option<&Image> {
        self.broker(node)?.cluster().image()
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].process.is_some()).collect()
    }

    fn clock(&self, node: usize, started: Duration) -> Clock {
        Clock {
            now: self.now - started,
            wall_ms: self.nodes[node].wall_offset_ms + self.now.as_millis() as i64,
        }
    }

    pub fn start(&mut self, index: usize) {
        if self.nodes[index].process.is_some() {
            return;
        }
        let (clock, salt, seed) = (self.clock(index, self.now), self.rng.u64(..), self.rng.u64(..));
        let node = &mut self.nodes[index];
        let listener = |port| Listener {
            interfaces: [Interface { address: IpAddr::V4(node.address), prefix_bits: 24 }]
                .into_iter()
                .collect(),
            port,
        };
        let endpoints = Endpoints {
            clients: vec![ClientEndpoint { listener: listener(9092), ..Default::default() }],
            peer: listener(PEER_PORT),
        };
        let opened = Store::open(Arc::new(node.card.clone()), node.store_settings.clone(), salt)
            .map_err(|error| error.to_string());
        let started = opened.and_then(|(store, recovered)| {
            Ok((
                store,
                Broker::new(
                    clock,
                    node.settings.clone(),
                    endpoints,
                    recovered,
                    Pool::default(),
                    seed,
                )?,
            ))
        });
        // Reads still work on a card whose power has failed, and show what it is about to lose.
        if node.card.state().is_dead() {
            log::debug!("node {index} has no power to start");
            return self.cut_power(index);
        }
        node.failure = started.as_ref().err().cloned();
        let Ok((store, broker)) = started else { return };
        node.runs += 1;
        let ledger = broker.uplink_ledger();
        node.process = Some(Process {
            broker,
            forwarder: None,
            store,
            started: self.now,
            commands: Vec::new(),
            is_stopping: false,
            is_store_busy: false,
            store_wakes_at: None,
            polls_at: None,
            wires: BTreeMap::new(),
            connections: BTreeMap::new(),
        });
        if let Some(ledger) = ledger {
            self.start_forwarder(self.run_of(index).unwrap(), ledger);
        }
        self.wake_store(index);
        self.feed(index, |_, _| {});
    }

    /// Like `kill -9`: the page cache survives, and the kernel closes the connections.
    pub fn kill(&mut self, node: usize) {
        let Some(process) = &self.nodes[node].process else { return };
        let (links, sockets): (Vec<_>, Vec<_>) = (
            process.wires.keys().copied().collect(),
            process.connections.keys().copied().collect(),
        );
        links.into_iter().for_each(|link| self.hang_up(node, link));
        sockets.into_iter().for_each(|connection| self.drop_connection(node, connection));
        self.nodes[node].process = None;
    }

    /// Nobody is told, and unsynced writes are lost or torn.
    pub fn cut_power(&mut self, node: usize) {
        self.nodes[node].process = None;
        self.nodes[node].card.state().cut_power();
    }

    /// Like SIGTERM.
    pub fn stop(&mut self, node: usize) {
        if self.run_of(node).is_some() {
            self.process(node).is_stopping = true;
            self.feed(node, |broker, now| broker.cluster_mut().leave(now));
        }
    }

    pub fn is_any_stopping(&self) -> bool {
        self.nodes.iter().flat_map(|node| &node.process).any(|process| process.is_stopping)
    }

    /// Gives a running node an input, and polls it soon after.
    pub fn feed<T>(&mut self, node: usize, input: impl FnOnce(&mut Broker, Duration) -> T) -> T {
        let started = self.process(node).started;
        let clock = self.clock(node, started);
        let broker = &mut self.process(node).broker;
        broker.set_clock(clock);
        let result = input(broker, clock.now);
        let soon = self.now + self.jitter(Duration::from_micros(300));
        self.poll_at(node, soon);
        result
    }

    fn poll_at(&mut self, node: usize, time: Duration) {
        let (run, time) =
            (self.run_of(node).unwrap(), time.max(self.now + Duration::from_micros(1)));
        if self.process(node).polls_at.is_none_or(|planned| time < planned) {
            self.process(node).polls_at = Some(time);
            self.at_node(time, run, move |world| {
                if world.process(node).polls_at.take_if(|planned| *planned == time).is_some() {
                    world.poll(run);
                }
            });
        }
    }

    fn poll(&mut self, run @ Run(node, _): Run) {
        let started = self.process(node).started;
        let clock = self.clock(node, started);
        let process = self.process(node);
        process.broker.set_clock(clock);
        let outputs = process.broker.poll();
        if !outputs.commands.is_empty() {
            process.commands.extend(outputs.commands);
            self.wake_store(node);
        }
        outputs.jobs.into_iter().for_each(|job| self.run_job(run, job));
        outputs.links.into_iter().for_each(|output| self.link_output(run, output));
        outputs.clients.into_iter().for_each(|output| self.client_output(run, output));
        if outputs.stirs_uplink {
            self.stir_forwarder(run);
        }
        if let Some(deadline) = outputs.deadline {
            self.poll_at(node, started + deadline);
        }
        let Process { broker, store, commands, .. } = self.process(node);
        if broker.cluster().has_left() || broker.cluster().failure().is_some() {
            commands.drain(..).for_each(|command| store.submit(command));
            let _ = store.stop(clock.now);
            self.nodes[node].failure = broker.cluster().failure().map(str::to_owned);
            self.kill(node);
        }
    }

    /// A job reads the card at one moment, and the core hears of it at a later one.
    fn run_job(&mut self, run @ Run(node, _): Run, job: Job) {
        let (read_at, delay) = (
            self.now.max(self.nodes[node].card_stalled_until) + self.jitter(ms(3)),
            self.jitter(ms(3)),
        );
        self.at_node(read_at, run, move |world| {
            let finished = job.run(&world.nodes[node].card, &Pool::default(), &mut Vec::new());
            world.at_node(world.now + delay, run, move |world| {
                world.feed(node, |broker, _| broker.job_finished(finished))
            });
        });
    }

    /// The store takes the commands that wait, and its step ends a flush later.
    fn wake_store(&mut self, node: usize) {
        let run = self.run_of(node).unwrap();
        let process = self.process(node);
        if std::mem::replace(&mut process.is_store_busy, true) {
            return;
        }
        process.commands.drain(..).for_each(|command| process.store.submit(command));
        let flush_time = self.nodes[node].flush_time;
        let done_at = self.now.max(self.nodes[node].card_stalled_until) + self.jitter(flush_time);
        self.at_node(done_at, run, move |world| world.step_store(run));
    }

    fn step_store(&mut self, run @ Run(node, _): Run) {
        let now = self.now;
        let process = self.process(node);
        let deadline =
            process.store.step(now - process.started).map(|deadline| process.started + deadline);
        let events = process.store.take_events();
        (process.is_store_busy, process.store_wakes_at) = (false, deadline);
        let has_more = !process.commands.is_empty();
        if self.nodes[node].card.state().is_dead() {
            return self.cut_power(node);
        }
        if !events.is_empty() {
            self.feed(node, |broker, _| {
                events.into_iter().for_each(|event| broker.store_event(event))
            });
        }
        match deadline {
            _ if has_more => self.wake_store(node),
            Some(time) => self.at_node(time, run, move |world| {
                if world.process(node).store_wakes_at == deadline {
                    world.wake_store(node);
                }
            }),
            None => {}
        }
    }

    pub fn note(&mut self, bytes: &[u8]) {
        (self.now, crc32c::crc32c(bytes)).hash(&mut self.trace);
    }

    pub fn digest(&self) -> u64 {
        self.trace.finish()
    }
}
