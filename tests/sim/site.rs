//! A cluster with topics and clients, and the checks that end every run.

use std::collections::BTreeSet;
use std::time::Duration;

use pipit::cluster::{Image, Standing};
use pipit::wire::batch::Batch;
use pipit::wire::ids::{LogId, NodeId};
use pipit::wire::kafka::*;
use pipit::wire::records::records;

use crate::clients::{Client, Committer, Consumer, Producer};
use crate::history::{History, Place, Value};
use crate::ledger;
use crate::members::Member;
use crate::route::decode;
use crate::transactors::{CommittedReader, Transactor};
use crate::world::{World, ms, seconds};

pub const PLACE: Place = ("readings", 0);
const STEP: Duration = ms(20);
/// Once faults end, everything must be well again within this.
const PROGRESS: Duration = seconds(90);

pub struct Site {
    pub world: World,
    pub history: History,
    clients: Vec<Box<dyn Client>>,
    places: Vec<Place>,
    has_ledger: bool,
    pub is_loaded: bool,
    /// Nodes that an operator has asked to remove.
    pub unwanted: BTreeSet<usize>,
}

impl Site {
    /// Started, formed and without topics.
    pub fn new(seed: u64, size: usize) -> Self {
        Self::of(World::new(seed, size))
    }

    /// With `PLACE` at the default factor, and clients that have been at it for a while.
    pub fn loaded(seed: u64, size: usize) -> Self {
        let mut site = Self::new(seed, size);
        site.create_topic(PLACE.0, 1, -1, &[]);
        site.load(PLACE.0, 1);
        site.run_for(seconds(8));
        site
    }

    pub fn of(world: World) -> Self {
        crate::logging::start();
        let mut site = Self {
            world,
            history: History::default(),
            clients: Vec::new(),
            places: Vec::new(),
            has_ledger: false,
            is_loaded: true,
            unwanted: BTreeSet::new(),
        };
        (0..site.world.nodes.len()).for_each(|node| site.world.start(node));
        site.wait_for("the cluster to form", |site| site.trouble().is_none());
        site
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.world.now + duration;
        while self.world.now < end {
            crate::logging::set_time(self.world.now);
            self.clients
                .iter_mut()
                .for_each(|client| client.step(&mut self.world, &mut self.history, self.is_loaded));
            self.world.run_for(STEP);
        }
    }

    /// Says how long it took.
    pub fn wait_for(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.world.now;
        while !is_done(self) {
            assert!(
                self.world.now < start + PROGRESS,
                "no progress waiting for {what}: {:?}, {:?}",
                self.trouble(),
                self.unfinished()
            );
            self.run_for(STEP);
        }
        self.world.now - start
    }

    /// Says how long it took until a write to `PLACE` was acknowledged that had not been before.
    pub fn wait_for_a_write(&mut self) -> Duration {
        // Answers that were already on their way do not count.
        self.run_for(2 * STEP);
        let end = self.history.known_end(PLACE);
        2 * STEP + self.wait_for("a write", |site| site.history.known_end(PLACE) > end)
    }

    /// Sends one request to one node, and gives the reply.
    pub fn ask<R: Request>(&mut self, node: usize, version: i16, request: &R) -> Vec<u8> {
        let socket = self.world.open_socket(node).unwrap();
        let reply = self.ask_on(socket, version, request);
        self.world.close_socket(socket);
        reply
    }

    pub fn ask_on<R: Request>(&mut self, socket: u64, version: i16, request: &R) -> Vec<u8> {
        self.world.send(socket, version, request);
        self.wait_for("a reply", |site| !site.world.sockets[&socket].replies.is_empty());
        self.world.sockets.get_mut(&socket).unwrap().replies.pop_front().unwrap()
    }

    /// A factor of -1 is the default.
    pub fn create_topic(
        &mut self,
        name: &'static str,
        partitions: i32,
        factor: i16,
        settings: &[(&str, &str)],
    ) {
        let configs = settings
            .iter()
            .map(|&(name, value)| ConfigEntry { name, value: Some(value) })
            .collect();
        let topic = CreatableTopic {
            name,
            num_partitions: partitions,
            replication_factor: factor,
            configs,
            ..Default::default()
        };
        let reply = self.ask(
            self.world.running()[0],
            7,
            &CreateTopicsRequest { topics: vec![topic], ..Default::default() },
        );
        assert_eq!(decode::<CreateTopicsResponse<'_>>(&reply, 7).topics[0].error_message, None);
    }

    /// Gives each partition two producers and two consumers, and the topic a group.
    pub fn load(&mut self, name: &'static str, partitions: i32) {
        for place in (0..partitions).map(|partition| (name, partition)) {
            let id = 2 * self.places.len() as u32;
            self.add_client(Producer::new(id, place, true));
            self.add_client(Producer::new(id + 1, place, false));
            self.add_client(Consumer::new(place, true, true));
            self.add_client(Consumer::new(place, false, false));
            self.places.push(place);
        }
        self.add_client(Committer::new(name, (name, 0)));
    }

    /// The topics that transactions write to, each partition with a reader.
    pub fn create_ledger(&mut self) {
        let compacted = [
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "1500"),
            ("delete.retention.ms", "2000"),
        ];
        self.create_topic("ledger", 2, -1, &[]);
        self.create_topic("compacted-ledger", 1, -1, &compacted);
        self.has_ledger = true;
        self.add_ledger_readers();
    }

    fn add_ledger_readers(&mut self) {
        if self.has_ledger {
            ledger::PLACES
                .into_iter()
                .for_each(|place| self.add_client(CommittedReader::new(place)));
        }
    }

    /// Transactional producers and groups, each in the old protocol and in the new.
    pub fn load_coordinators(&mut self) {
        self.create_ledger();
        (0..3).for_each(|id| self.add_client(Transactor::new(id, id != 0)));
        (0..4).for_each(|number| self.add_client(Member::new(number, number < 2)));
    }

    pub fn add_client(&mut self, client: impl Client + 'static) {
        self.clients.push(Box::new(client));
    }

    pub fn dismiss_clients(&mut self) {
        self.clients.clear();
        self.history.ledger.dismiss_readers();
    }

    pub fn log_id(&self, node: usize, (name, partition): Place) -> LogId {
        LogId { topic: self.world.image(node).unwrap().topic_named(name).unwrap().0, partition }
    }

    pub fn partition(&self, node: usize, place: Place) -> &pipit::cluster::Partition {
        self.world.image(node).unwrap().partition(self.log_id(node, place)).unwrap()
    }

    pub fn leader(&self, place: Place) -> usize {
        self.partition(self.controller().unwrap(), place).leader.unwrap().0 as usize
    }

    pub fn controller(&self) -> Option<usize> {
        let leads = |&node: &usize| {
            self.world.broker(node).unwrap().cluster().controller_node()
                == Some(NodeId(node as i32))
        };
        self.world.running().into_iter().find(leads)
    }

    /// Ends every fault and starts every node.
    pub fn heal(&mut self) {
        let world = &mut self.world;
        world.blocked.clear();
        world.network_delay = ms(2);
        for index in 0..world.nodes.len() {
            let mut card = world.nodes[index].card.state();
            let is_dead = card.is_dead();
            (card.steps_left, card.fails_one_in, card.is_read_only, card.foreign_bytes) =
                (None, None, false, 0);
            drop(card);
            if is_dead {
                world.cut_power(index);
            }
            if !world.nodes[index].failure.as_ref().is_some_and(|it| it.contains("was removed")) {
                world.start(index);
            }
        }
    }

    pub fn unfinished(&self) -> Option<String> {
        self.clients.iter().find_map(|client| client.unfinished(&self.history))
    }

    pub fn agreed_image(&self) -> Option<&Image> {
        self.world.image(self.controller()?)
    }

    /// What keeps the cluster from being whole, if anything.
    pub fn trouble(&self) -> Option<String> {
        let Some(image) = self.agreed_image() else { return Some("there is no controller".into()) };
        for (index, node) in self.world.nodes.iter().enumerate() {
            let member = image.members.get(&NodeId(index as i32));
            if member.is_none() && self.unwanted.contains(&index) {
                continue;
            }
            if !self.world.broker(index).is_some_and(|broker| broker.cluster().is_registered()) {
                return Some(format!("node {index} is not registered ({:?})", node.failure));
            }
            if self.world.image(index) != Some(image) {
                return Some(format!("node {index} and the controller have different metadata"));
            }
            if member?.standing != Standing::Regular {
                return Some(format!("node {index} is {:?}", member?.standing));
            }
        }
        let voters = image.members.values().filter(|member| member.is_voter).count();
        if voters != [1, 1, 1, 3, 3, 5][image.members.len().min(5)] {
            return Some(format!("{voters} of {} nodes vote", image.members.len()));
        }
        let lacking = image.partitions().find(|(_, _, partition)| {
            partition.in_sync.len() != partition.replicas.len()
                || partition.leader.is_none()
                || partition.moving.is_some()
        });
        lacking.map(|(log, _, partition)| {
            format!("{} is not in sync: {partition:?}", image.describe(log))
        })
    }

    /// The batches with records that a node holds of a log, or `None` if any cannot be read.
    pub fn stored(&self, node: usize, id: LogId) -> Option<Vec<(i64, u32)>> {
        let log = self.world.broker(node)?.logs().get(id)?;
        let mut found = Vec::new();
        let damage = log.verify(&self.world.nodes[node].card, id, |batch| {
            // Each replica erases aborted records in its own time.
            let is_kept = !batch.is_transactional() || !self.is_aborted(batch);
            if is_kept && batch.record_count() > 0 && batch.end_offset() > log.summary.start {
                found.push((batch.base_offset(), crc32c::crc32c(batch.bytes())));
            }
        });
        damage.is_empty().then_some(found)
    }

    fn is_aborted(&self, batch: Batch<'_>) -> bool {
        let mut scratch = Vec::new();
        let first =
            records(batch, &mut scratch).unwrap().flatten().next().filter(|_| !batch.is_control());
        let value = first.map(|it| Value::decode(it.value.unwrap()));
        let transaction = value.and_then(|it| self.history.ledger.transactions.get(&it));
        transaction.is_some_and(|it| it.outcome == ledger::Outcome::Aborted)
    }

    fn unequal_replicas(&self) -> Option<String> {
        let Some(image) = self.agreed_image() else { return self.trouble() };
        let differs = |(id, topic, partition): &(
            LogId,
            &pipit::cluster::Topic,
            &pipit::cluster::Partition,
        )| {
            let copies: Vec<_> =
                partition.replicas.iter().map(|node| self.stored(node.0 as usize, *id)).collect();
            // Each replica compacts in its own time.
            let must_match = !topic.is_internal() && !topic.name.starts_with("compacted");
            copies.iter().any(|copy| copy.is_none() || must_match && *copy != copies[0])
        };
        image.partitions().find(differs).map(|(id, ..)| image.describe(id))
    }

    /// Heals the site, lets the clients finish, reads everything anew and checks the history.
    pub fn finish(&mut self) {
        self.heal();
        self.run_for(seconds(4));
        self.wait_for("the cluster to heal", |site| {
            site.heal();
            !site.world.is_any_stopping() && site.trouble().is_none()
        });
        let healed_at = self.world.now;
        self.is_loaded = true;
        self.wait_for("new writes", |site| {
            let recent =
                site.history.acknowledged_at.iter().rev().take_while(|(time, _)| *time > healed_at);
            site.places.iter().all(|place| recent.clone().any(|(_, written)| written == place))
        });
        self.is_loaded = false;
        self.wait_for("the clients to finish", |site| site.unfinished().is_none());
        self.places
            .clone()
            .into_iter()
            .for_each(|place| self.add_client(Consumer::new(place, true, true)));
        self.add_ledger_readers();
        self.wait_for("everything to be read", |site| {
            site.unfinished().is_none() && site.trouble().is_none()
        });
        self.wait_for("equal replicas", |site| {
            site.run_for(ms(500));
            site.unequal_replicas()
                .inspect(|name| log::debug!("the replicas of {name} differ"))
                .is_none()
        });
        self.history.check(|topic| topic.starts_with("compacted"));
    }
}
