//! The client's picture of a cluster: its brokers, the connections to them, and who leads what.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Access, Address, Connection, REPLY_TIMEOUT};
use super::retry::{Patience, Setback};
use crate::cli::options::Bootstrap;
use crate::cli::{Exit, Failure, counted};
use crate::wire::kafka::{
    ErrorCode, MetadataRequest, MetadataRequestTopic, MetadataResponseTopic, Request, Uuid,
};
use crate::wire::lean::Gather;

/// Long enough for a broker started by the previous line of a script, or for news of a new topic
/// to reach every broker. Short enough for a typing mistake.
const STARTUP_PATIENCE: Duration = Duration::from_secs(2);
/// Covers an election, and the reboot of a gateway.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    /// The broker id for each partition, or -1.
    leaders: Vec<i32>,
}

impl Topic {
    fn from_metadata(name: &str, metadata: &MetadataResponseTopic<'_>) -> Result<Self, ErrorCode> {
        metadata.error_code.into_result()?;
        let mut leaders = vec![-1; metadata.partitions.len()];
        for partition in &metadata.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = partition.leader_id;
            }
        }
        if leaders.is_empty() {
            return Err(ErrorCode::LEADER_NOT_AVAILABLE);
        }
        Ok(Self { name: name.into(), id: metadata.topic_id, leaders })
    }

    pub fn partition_count(&self) -> i32 {
        self.leaders.len() as i32
    }

    /// Checks a partition that the user named.
    pub fn partition(&self, index: u16) -> Result<i32, Failure> {
        let count = self.partition_count();
        if i32::from(index) < count {
            return Ok(index.into());
        }
        Err(Failure::usage(format!(
            "topic {:?} has {}, so no partition {index}; choose from 0 to {}",
            self.name,
            counted(count as u64, "partition"),
            count - 1
        )))
    }

    pub fn describe(&self, partition: i32) -> String {
        format!("partition {partition} of topic {:?}", self.name)
    }
}

/// Partitions by the address of their leader.
pub type Routes = BTreeMap<Address, Vec<i32>>;

pub struct Cluster {
    /// Whom to ask about the cluster. One that fails goes to the back.
    contacts: VecDeque<Address>,
    bootstrap: Vec<Address>,
    access: Arc<Access>,
    brokers: BTreeMap<i32, Address>,
    connections: BTreeMap<Address, Connection>,
    pub(super) patience_limit: Duration,
}

impl Cluster {
    pub fn connect(flags: Bootstrap) -> Result<Self, Failure> {
        Self::connect_with(flags.addresses, flags.credentials.access()?)
    }

    pub fn connect_with(bootstrap: Vec<Address>, access: Access) -> Result<Self, Failure> {
        let mut cluster = Self {
            contacts: bootstrap.iter().cloned().collect(),
            bootstrap,
            access: Arc::new(access),
            brokers: BTreeMap::new(),
            connections: BTreeMap::new(),
            patience_limit: FAILOVER_PATIENCE,
        };
        Patience::new(STARTUP_PATIENCE).retry(|| cluster.any_broker().map(drop)).map_err(|it| {
            let way_out = "start one with `pipit serve`, or name another with --bootstrap";
            if it.exit == Exit::Unreachable { it.and(way_out) } else { it }
        })?;
        Ok(cluster)
    }

    /// The same cluster over connections of its own.
    pub fn fork(&self) -> Self {
        Self {
            contacts: self.contacts.clone(),
            bootstrap: self.bootstrap.clone(),
            access: self.access.clone(),
            brokers: self.brokers.clone(),
            connections: BTreeMap::new(),
            patience_limit: self.patience_limit,
        }
    }

    pub fn never_give_up(&mut self) {
        self.patience_limit = Duration::MAX;
    }

    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.patience_limit)
    }

    /// A connection that is ready for a request.
    pub(super) fn connection(&mut self, address: &Address) -> Result<&mut Connection, Setback> {
        if self.connections.get(address).is_some_and(|known| !known.is_usable()) {
            self.connections.remove(address);
        }
        Ok(match self.connections.entry(address.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Connection::open(address, &self.access)?),
        })
    }

    /// The connection on which a request has just been sent.
    pub(super) fn in_use(&mut self, address: &Address) -> &mut Connection {
        self.connections.get_mut(address).expect("a request was sent to this address")
    }

    pub(super) fn any_broker(&mut self) -> Result<Address, Setback> {
        let mut first_setback = None;
        for _ in 0..self.contacts.len() {
            let address = self.contacts[0].clone();
            match self.connection(&address) {
                Ok(_) => return Ok(address),
                // A refusal says more than a broker that is down.
                Err(setback @ Setback::Final(_)) => first_setback = Some(setback),
                Err(setback) => first_setback = first_setback.or(Some(setback)),
            }
            self.contacts.rotate_left(1);
        }
        let setback = first_setback.expect("there is at least one bootstrap address");
        Err(match (setback, self.contacts.len() as u64 - 1) {
            (Setback::Passing(failure), others @ 1..) => Setback::Passing(
                failure.and(format_args!("{} failed too", counted(others, "other broker"))),
            ),
            (setback, _) => setback,
        })
    }

    pub(super) fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response<'_>, Setback> {
        let address = self.any_broker()?;
        self.in_use(&address).call(request, REPLY_TIMEOUT)
    }

    /// A broker that is cut off from its peers answers, but with old news.
    pub(super) fn try_another_contact(&mut self) {
        self.contacts.rotate_left(1);
    }

    /// Asks about one topic, and learns the brokers' addresses on the way.
    pub(super) fn look_up(
        &mut self,
        name: &str,
        create: bool,
    ) -> Result<Result<Topic, ErrorCode>, Setback> {
        let response = self.ask_any(&MetadataRequest {
            topics: Some(vec![MetadataRequestTopic { name: Some(name), ..Default::default() }]),
            allow_auto_topic_creation: create,
            ..Default::default()
        })?;
        let metadata = response.topics.first().ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let topic = metadata.and_then(|metadata| Topic::from_metadata(name, metadata));
        let brokers = response.brokers.iter();
        let brokers =
            brokers.map(|it| (it.node_id, Address::advertised(it.host, it.port))).gather();
        self.learn(brokers);
        Ok(topic)
    }

    pub(super) fn learn(&mut self, brokers: BTreeMap<i32, Address>) {
        let known = || self.bootstrap.iter().chain(brokers.values());
        self.contacts.retain(|contact| known().any(|address| address == contact));
        for address in known() {
            if !self.contacts.contains(address) {
                self.contacts.push_back(address.clone());
            }
        }
        self.connections.retain(|address, _| self.contacts.contains(address));
        self.brokers = brokers;
    }

    /// Brings `topic` up to date.
    pub(super) fn refresh(&mut self, topic: &mut Topic) -> Result<(), Setback> {
        let name = &topic.name;
        let fresh = self.look_up(name, false)?;
        let fresh = fresh
            .map_err(|code| Setback::refused(format_args!("find topic {name:?}"), code, None))?;
        if fresh.id != topic.id {
            return Err(Setback::Final(Failure::failed(format!(
                "topic {name:?} has been deleted and created again; run the command again"
            ))));
        }
        *topic = fresh;
        Ok(())
    }

    pub fn find_topic(&mut self, name: &str) -> Result<Topic, Failure> {
        self.await_topic(name, false)?.ok_or_else(|| {
            let way_out = match self.similar_topic(name) {
                Some(similar) => format!("did you mean {similar:?}?"),
                None => format!("check the name, or create it with `pipit produce {name}`"),
            };
            Failure::failed(format!("topic {name:?} does not exist; {way_out}"))
        })
    }

    pub fn create_or_find_topic(&mut self, name: &str) -> Result<Topic, Failure> {
        self.await_topic(name, true)?.ok_or_else(|| {
            Failure::failed(format!(
                "topic {name:?} does not exist, and the broker did not create it; check the name, \
                 or set topics.auto_create = true on the broker"
            ))
        })
    }

    fn await_topic(&mut self, name: &str, create: bool) -> Result<Option<Topic>, Failure> {
        // Kafka says "unknown" also of a topic that it is still creating.
        let mut absence =
            Patience::new(if create { 2 * STARTUP_PATIENCE } else { STARTUP_PATIENCE });
        let refused = |code| Setback::refused(format_args!("use topic {name:?}"), code, None);
        self.patience().retry(|| {
            loop {
                match self.look_up(name, create)? {
                    Ok(topic) => return Ok(Some(topic)),
                    Err(code @ ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                        if absence.endure(refused(code)).is_err() {
                            return Ok(None);
                        }
                    }
                    Err(code) => return Err(refused(code)),
                }
            }
        })
    }

    fn similar_topic(&mut self, name: &str) -> Option<String> {
        let response = self.ask_any(&MetadataRequest::default()).ok()?;
        let distance =
            |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let nearest =
            response.topics.iter().filter_map(|it| it.name).min_by_key(|it| distance(it))?;
        (distance(nearest) <= name.len() / 4).then(|| nearest.into())
    }

    /// Groups partitions by leader. If some have none, the second value says so.
    pub(super) fn route(
        &self,
        topic: &Topic,
        partitions: impl Iterator<Item = i32>,
    ) -> (Routes, Result<(), Setback>) {
        let (mut routes, mut outcome) = (Routes::new(), Ok(()));
        for partition in partitions {
            match topic.leaders.get(partition as usize).and_then(|id| self.brokers.get(id)) {
                Some(address) => routes.entry(address.clone()).or_default().push(partition),
                None => {
                    let action = format!("use {}", topic.describe(partition));
                    outcome = Setback::unless_ok(action, ErrorCode::LEADER_NOT_AVAILABLE);
                }
            }
        }
        (routes, outcome)
    }
}
