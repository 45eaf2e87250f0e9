//! The client's picture of a cluster: its brokers, the connections to them, and who leads what.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Access, Address, Connection, REPLY_TIMEOUT, Setback};
use crate::wire::kafka::{
    ErrorCode, MetadataRequest, MetadataRequestTopic, MetadataResponseTopic, Request, Uuid,
};

/// More than any cluster has.
const BROKERS_MAX: usize = 4096;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// Zero before Kafka 2.8.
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

    pub fn describe(&self, partition: i32) -> String {
        format!("partition {partition} of topic {:?}", self.name)
    }
}

pub struct Brokers {
    /// Whom to ask about the cluster. One that fails goes to the back.
    contacts: VecDeque<Address>,
    bootstrap: Vec<Address>,
    access: Arc<Access>,
    known: Vec<(i32, Address)>,
    /// Each with its stripe, which tells several to one broker apart.
    connections: Vec<(u8, Connection)>,
    /// This and the next are as of the last `look_up`.
    pub cluster_id: String,
    pub controller_id: i32,
}

impl Brokers {
    pub fn new(bootstrap: Vec<Address>, access: Arc<Access>) -> Self {
        let contacts = bootstrap.iter().cloned().collect();
        let (known, connections, cluster_id) = Default::default();
        Self { contacts, bootstrap, access, known, connections, cluster_id, controller_id: -1 }
    }

    /// The same cluster over connections of its own.
    pub fn fork(&self) -> Self {
        let (contacts, known) = (self.contacts.clone(), self.known.clone());
        Self { contacts, known, ..Self::new(self.bootstrap.clone(), self.access.clone()) }
    }

    fn place_of(&self, address: &Address, stripe: u8) -> Option<usize> {
        self.connections.iter().position(|it| (it.0, &it.1.address) == (stripe, address))
    }

    /// A connection that is ready for a request.
    pub fn connection(&mut self, address: &Address) -> Result<&mut Connection, Setback> {
        self.stripe(address, 0)
    }

    pub fn stripe(&mut self, address: &Address, stripe: u8) -> Result<&mut Connection, Setback> {
        match self.place_of(address, stripe) {
            Some(place) if self.connections[place].1.is_usable() => {
                return Ok(&mut self.connections[place].1);
            }
            Some(place) => self.connections.swap_remove(place).1.abandon(),
            None => {}
        }
        Ok(&mut self.connections.push_mut((stripe, Connection::open(address, &self.access)?)).1)
    }

    /// The connection on which a request has just been sent.
    pub fn in_use(&mut self, address: &Address) -> &mut Connection {
        self.stripe_in_use(address, 0)
    }

    pub fn stripe_in_use(&mut self, address: &Address, stripe: u8) -> &mut Connection {
        let place = self.place_of(address, stripe).expect("a request was sent to this address");
        &mut self.connections[place].1
    }

    /// Closes those of this stripe and of all later ones.
    pub fn hang_up(&mut self, first_stripe: u8) {
        let closed = self.connections.extract_if(.., |it| it.0 >= first_stripe);
        closed.for_each(|(_, connection)| connection.abandon());
    }

    pub fn any_broker(&mut self) -> Result<Address, Setback> {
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
        Err(match (setback, self.contacts.len() - 1) {
            (Setback::Passing(failure), 1) => {
                Setback::Passing(failure.and("1 other broker failed too"))
            }
            (Setback::Passing(failure), others @ 2..) => {
                Setback::Passing(failure.and(format_args!("{others} other brokers failed too")))
            }
            (setback, _) => setback,
        })
    }

    pub fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response<'_>, Setback> {
        let address = self.any_broker()?;
        self.in_use(&address).call(request, REPLY_TIMEOUT)
    }

    /// A broker that is cut off from its peers answers, but with old news.
    pub fn try_another_contact(&mut self) {
        self.contacts.rotate_left(1);
    }

    /// Gives an answer for each of these topics, and learns the brokers' addresses on the way.
    pub fn look_up(
        &mut self,
        names: &[&str],
        create: bool,
    ) -> Result<Vec<Result<Topic, ErrorCode>>, Setback> {
        let asked = |&name| MetadataRequestTopic { name: Some(name), ..Default::default() };
        let response = self.ask_any(&MetadataRequest {
            topics: Some(names.iter().map(asked).collect()),
            allow_auto_topic_creation: create,
            ..Default::default()
        })?;
        let find = |name: &&str| {
            let metadata = response.topics.iter().find(|it| it.name == Some(name));
            Topic::from_metadata(name, metadata.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?)
        };
        let topics = names.iter().map(find).collect();
        let brokers = response.brokers.iter().take(BROKERS_MAX);
        let known = brokers.map(|it| (it.node_id, Address::advertised(it.host, it.port))).collect();
        let cluster_id = format!("{:.64}", response.cluster_id.unwrap_or_default());
        (self.cluster_id, self.controller_id) = (cluster_id, response.controller_id);
        self.learn(known);
        Ok(topics)
    }

    fn learn(&mut self, brokers: Vec<(i32, Address)>) {
        let known = || self.bootstrap.iter().chain(brokers.iter().map(|(_, address)| address));
        self.contacts.retain(|contact| known().any(|address| address == contact));
        for address in known() {
            if !self.contacts.contains(address) {
                self.contacts.push_back(address.clone());
            }
        }
        self.connections.retain(|it| self.contacts.contains(&it.1.address));
        self.known = brokers;
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.known.iter().map(|(_, address)| address.clone()).collect()
    }

    pub fn address_of(&self, broker_id: i32) -> Option<&Address> {
        self.known.iter().find(|(id, _)| *id == broker_id).map(|(_, address)| address)
    }

    pub fn leader_of(&self, topic: &Topic, partition: i32) -> Option<&Address> {
        self.address_of(*topic.leaders.get(partition as usize)?)
    }
}
