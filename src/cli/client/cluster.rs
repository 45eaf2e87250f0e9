//! A cluster as a command sees it: the brokers, and how long to wait for them.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use super::retry::Patience;
use crate::cli::options::Bootstrap;
use crate::cli::{Exit, Failure, counted};
use crate::client::{Access, Address, Brokers, Setback, Topic};
use crate::wire::kafka::{ErrorCode, MetadataRequest};

/// Long enough for a broker started by the previous line of a script, or for news of a new topic
/// to reach every broker. Short enough for a typing mistake.
const STARTUP_PATIENCE: Duration = Duration::from_secs(2);
const BRIEF_PATIENCE: Duration = Duration::from_secs(8);
/// Covers an election, and the reboot of a gateway.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(90);

impl Topic {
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
}

/// Partitions by the address of their leader.
pub type Routes = BTreeMap<Address, Vec<i32>>;

pub struct Cluster {
    brokers: Brokers,
    pub(super) patience_limit: Duration,
    /// Whether a partition ends before its first open transaction. Only for a consumer it does.
    pub(super) isolation_level: i8,
}

impl Deref for Cluster {
    type Target = Brokers;

    fn deref(&self) -> &Brokers {
        &self.brokers
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Brokers {
        &mut self.brokers
    }
}

impl Cluster {
    pub fn connect(flags: Bootstrap) -> Result<Self, Failure> {
        let (addresses, credentials) = flags.completed()?;
        Self::connect_with(addresses, credentials.access()?)
    }

    pub fn connect_with(bootstrap: Vec<Address>, access: Access) -> Result<Self, Failure> {
        let mut cluster = Self::new(bootstrap, access);
        cluster.reach().map(|()| cluster)
    }

    pub fn new(bootstrap: Vec<Address>, access: Access) -> Self {
        Self {
            brokers: Brokers::new(bootstrap, Arc::new(access)),
            patience_limit: FAILOVER_PATIENCE,
            isolation_level: 0,
        }
    }

    pub fn reach(&mut self) -> Result<(), Failure> {
        Patience::new(STARTUP_PATIENCE).retry(|| self.any_broker().map(drop)).map_err(|it| {
            let way_out = "start one with `pipit serve`, or name another with --bootstrap";
            if it.exit == Exit::Unreachable { it.and(way_out) } else { it }
        })
    }

    /// The same cluster over connections of its own.
    pub fn fork(&self) -> Self {
        Self { brokers: self.brokers.fork(), ..*self }
    }

    /// For a command that someone is waiting for: it outwaits an election, and no more.
    pub fn connect_briefly(flags: Bootstrap) -> Result<Self, Failure> {
        Ok(Self { patience_limit: BRIEF_PATIENCE, ..Self::connect(flags)? })
    }

    pub fn outwait_failovers(&mut self) {
        self.patience_limit = FAILOVER_PATIENCE;
    }

    pub fn never_give_up(&mut self) {
        self.patience_limit = Duration::MAX;
    }

    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.patience_limit)
    }

    /// Brings `topic` up to date.
    pub(super) fn refresh(&mut self, topic: &mut Topic) -> Result<(), Setback> {
        let name = &topic.name;
        let fresh = self.look_up(&[name], false)?.remove(0);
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
                None => format!("check the name, or create it with `pipit topic create {name}`"),
            };
            Failure::failed(format!("topic {name:?} does not exist; {way_out}"))
        })
    }

    pub fn create_or_find_topic(&mut self, name: &str) -> Result<Topic, Failure> {
        self.await_topic(name, true)?.ok_or_else(|| {
            Failure::failed(format!(
                "topic {name:?} does not exist, and the broker did not create it; check the name, \
                 or create it with `pipit topic create {name}`"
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
                match self.look_up(&[name], create)?.remove(0) {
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
            match self.leader_of(topic, partition) {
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
