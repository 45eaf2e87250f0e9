//! Whether this node may answer a client for a partition, and with which error if not.

use super::Broker;
use crate::auth::{Resource, Rights};
use crate::cluster::{Image, Topic};
use crate::replica::Leader;
use crate::store::Log;
use crate::wire::access::Operation;
use crate::wire::ids::{LogId, TopicId};
use crate::wire::kafka::{ErrorCode, LeaderIdAndEpoch, ReplyTo, Uuid};

/// In a request: the client does not know the leader's epoch.
pub const ANY_EPOCH: i32 = -1;

/// Finds a topic as requests name it: by id in the newest versions, else by name.
pub fn find_topic<'a>(
    image: &'a Image,
    name: &str,
    id: Option<Uuid>,
) -> Result<(TopicId, &'a Topic), ErrorCode> {
    match id.map(TopicId) {
        Some(id) => image.topic(id).map(|topic| (id, topic)).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
        None => image.topic_named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    }
}

/// The same for a client, which without the right does not learn whether a name is in use.
pub fn find_allowed<'a>(
    image: &'a Image,
    (rights, operation): (&Rights, Operation),
    name: &str,
    id: Option<Uuid>,
) -> Result<(TopicId, &'a Topic), ErrorCode> {
    let found = find_topic(image, name, id);
    rights.check(operation, Resource::Topic(if id.is_some() { &found?.1.name } else { name }))?;
    found
}

/// A partition that may be read here.
pub struct Readable<'a> {
    pub log: &'a Log,
    pub epoch: i32,
    /// `None` if this node only stands in for a leader that is out of reach.
    pub leader: Option<&'a Leader>,
}

impl Broker {
    pub(super) fn log_named(&self, name: &str, partition: i32) -> Result<LogId, ErrorCode> {
        let image = self.cluster.image().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        find_topic(image, name, None).map(|(topic, _)| LogId { topic, partition })
    }

    pub(super) fn log_allowed(
        &self,
        (rights, operation): (&Rights, Operation),
        name: &str,
        partition: i32,
    ) -> Result<LogId, ErrorCode> {
        rights.check(operation, Resource::Topic(name))?;
        self.log_named(name, partition)
    }

    /// With no controller in reach nobody can be elected, so any replica serves what it knows to
    /// be acknowledged.
    pub(super) fn readable(&self, id: LogId, client_epoch: i32) -> Result<Readable<'_>, ErrorCode> {
        let partition = self.cluster.image().and_then(|image| image.partition(id));
        let epoch = partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.leader_epoch;
        let log = self.logs.get(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let leader = self.replicas.leader(id);
        if client_epoch != ANY_EPOCH && client_epoch < epoch {
            Err(ErrorCode::FENCED_LEADER_EPOCH)
        } else if client_epoch > epoch {
            Err(ErrorCode::UNKNOWN_LEADER_EPOCH)
        } else if leader.is_none() && !self.cluster.is_cut_off(self.clock.now) {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        } else {
            Ok(Readable { log, epoch, leader })
        }
    }

    pub(super) fn writable(&self, id: LogId) -> Result<(&Leader, &Log), ErrorCode> {
        let led = self.replicas.leader(id).zip(self.logs.get(id));
        match led {
            Some(_) if self.logs.is_broken() => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            Some(led) => Ok(led),
            None => Err(self.why_not_led(id)),
        }
    }

    pub(super) fn why_not_led(&self, id: LogId) -> ErrorCode {
        match self.cluster.image() {
            Some(image) if image.partition(id).is_none() => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            _ => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        }
    }

    /// Whether no other node can have become this log's leader without this one knowing.
    pub(super) fn is_surely_leading(&self, id: LogId) -> bool {
        let is_private = self.logs.get(id).is_some_and(|log| !log.summary.shared);
        self.replicas.leader(id).is_some()
            && (is_private || self.cluster.is_surely_current(self.clock.now))
    }

    /// Where to send a client that came to the wrong node (KIP-951).
    pub(super) fn redirect(
        &mut self,
        to: ReplyTo,
        id: LogId,
        error: ErrorCode,
    ) -> Option<LeaderIdAndEpoch> {
        let (me, image) = self.cluster.view()?;
        let partition = image.partition(id)?;
        let is_misdirected =
            matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH);
        let leader = partition.leader.filter(|&leader| {
            is_misdirected && (leader != me || self.replicas.leader(id).is_some())
        })?;
        if leader != me {
            self.connections.strays(to.connection)?.redirected(self.clock.now, id);
        }
        Some(LeaderIdAndEpoch { leader_id: leader.0, leader_epoch: partition.leader_epoch })
    }
}
