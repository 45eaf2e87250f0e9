//! The shipped core and store on the simulator's card, with no delays and no faults.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use pipit::auth::{Anonymous, Door, Mechanism, scram};
use pipit::broker::{Broker, BrokerSettings, ClientOutput, Clock};
use pipit::cluster::LinkOutput;
use pipit::store::{Pool, Recovered, Store, StoreSettings};
use pipit::wire::access::{Hash, User};
use pipit::wire::ids::NodeId;
use pipit::wire::peer::{ClientEndpoint, Endpoints, Interface, Listener};
use pipit::wire::secret::LinkKey;

use super::card::Card;

pub const PEER_PORT: u16 = 9093;
pub const DOORS: [Anonymous; 3] = [Anonymous::Everything, Anonymous::Nothing, Anonymous::ByAcl];
pub const ADMIN: &str = "admin";
pub const PASSWORD: &[u8] = b"password";
/// Far more than any input gives a node to do without time passing.
const ROUNDS_MAX: usize = 10_000;

pub struct Node {
    pub index: u8,
    pub card: Card,
    pub broker: Broker,
    store: Store,
    pub now: Duration,
    pub deadline: Option<Duration>,
    pub clients: Vec<ClientOutput>,
    pub links: Vec<LinkOutput>,
}

pub fn address(index: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, 1 + index).into()
}

/// Small, since its files count as memory.
pub fn blank_card() -> Card {
    let card = Card::new(0);
    card.state().capacity = 4 << 20;
    card
}

pub fn open_store(card: &Card) -> Result<(Store, Recovered), String> {
    let settings = StoreSettings {
        segment_bytes: 100_000,
        bypass_bytes: 2000,
        scrub_bytes_per_second: 4 << 20,
        ..StoreSettings::default()
    };
    Store::open(Arc::new(card.clone()), settings, 0).map_err(|error| error.to_string())
}

/// Node 0 founds the cluster, and the others join it.
fn settings(index: u8) -> BrokerSettings {
    let mut settings = BrokerSettings::default();
    settings.cluster.node_id = Some(NodeId(index.into()));
    settings.cluster.key = Some(LinkKey([0; 32]));
    settings.cluster.may_found = index == 0;
    settings.cluster.seeds.extend((index > 0).then(|| format!("{}:{PEER_PORT}", address(0))));
    settings.cluster.limits.max_partitions = 64;
    settings.replicas.upkeep_interval = Duration::from_secs(1);
    let door = |anonymous| Door { anonymous, mechanisms: Mechanism::ALL.into(), has_tls: false };
    settings.auth.doors = DOORS.map(door).into();
    settings.auth.reauthenticate_after = Some(Duration::from_secs(60));
    // One round, so that trying a password takes no time.
    let salted = scram::salted_password(Hash::Sha256, PASSWORD, b"", 1);
    let credentials = vec![scram::credential(Hash::Sha256, &salted, b"", 1)];
    settings.auth.admin = Some((ADMIN.into(), User { is_admin: true, credentials }));
    settings
}

fn clock(now: Duration) -> Clock {
    Clock { now, wall_ms: 1_800_000_000_000 + now.as_millis() as i64 }
}

impl Node {
    /// The same card and inputs always give the same run.
    pub fn start(index: u8, card: Card) -> Result<Self, String> {
        let interface = Interface { address: address(index), prefix_bits: 24 };
        let listener = |port| Listener { interfaces: [interface].into_iter().collect(), port };
        let client = |name: &str| ClientEndpoint {
            name: name.into(),
            listener: listener(9092),
            advertised: None,
        };
        let endpoints = Endpoints {
            clients: ["", "users", "guests"].map(client).into(),
            peer: listener(PEER_PORT),
        };
        let (store, recovered) = open_store(&card)?;
        let (now, seed) = (Duration::ZERO, u64::from(card.state().steps) << 8 | u64::from(index));
        let mut broker =
            Broker::new(clock(now), settings(index), endpoints, recovered, Pool::default(), seed)?;
        broker.date_checked(true);
        let (deadline, clients, links) = Default::default();
        let mut node = Self { index, card, broker, store, now, deadline, clients, links };
        node.settle();
        Ok(node)
    }

    /// The process ends when this holds.
    pub fn has_failed(&self) -> bool {
        self.broker.cluster().failure().is_some()
    }

    /// Does all that is due.
    pub fn settle(&mut self) {
        for _ in 0..ROUNDS_MAX {
            let outputs = self.broker.poll();
            self.clients.extend(outputs.clients);
            self.links.extend(outputs.links);
            outputs.commands.into_iter().for_each(|command| self.store.submit(command));
            let store_due = self.store.step(self.now);
            let events = self.store.take_events();
            let is_idle = events.is_empty() && outputs.jobs.is_empty();
            events.into_iter().for_each(|event| self.broker.store_event(event));
            for job in outputs.jobs {
                self.broker.job_finished(job.run(&self.card, &Pool::default(), &mut Vec::new()));
            }
            if is_idle && store_due.is_none_or(|due| due > self.now) || self.has_failed() {
                self.deadline = outputs.deadline.into_iter().chain(store_due).min();
                return;
            }
        }
        panic!("the node never comes to rest");
    }

    /// In a few leaps, as if the process were paused in between.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end && !self.has_failed() {
            self.now = self.deadline.unwrap_or(end).max(self.now + duration / 4).min(end);
            self.broker.set_clock(clock(self.now));
            self.settle();
        }
    }

    /// As on SIGTERM, which leaves the journal empty.
    pub fn stop(&mut self) {
        let _ = self.store.stop(self.now);
    }
}
