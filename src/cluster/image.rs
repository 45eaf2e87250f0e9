//! The cluster's metadata as every node holds it, and the changes that the quorum agrees on.
//!
//! Changes state results, not intentions, so nodes of different versions apply them alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::{Access, AccessChange};
use super::topic_settings::TopicSettings;
use crate::wire::ids::{LogId, NodeId, StoreId, TopicId};
use crate::wire::kafka::is_internal;
use crate::wire::lean::Gather;
use crate::wire::peer::{Boot, ClusterMark, Endpoints, Nodes};
use crate::wire::secret::Keyring;
use crate::wire::site::Applied;
use crate::wire::uplink::{Tracking, Uplink};

/// Cheap to clone: the controller tries changes out on a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub mark: ClusterMark,
    pub members: BTreeMap<NodeId, Member>,
    /// The latest stores to have been removed or replaced, so that they can be told.
    pub retired: Vec<StoreId>,
    pub access: Arc<Access>,
    /// `None` until the secret is first changed.
    pub keyring: Option<Keyring>,
    pub uplink: Arc<Uplink>,
    pub applied: Applied,
    topics: BTreeMap<TopicId, Arc<Topic>>,
    names: BTreeMap<Arc<str>, TopicId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub store: StoreId,
    /// The store that its card was before it last started over.
    pub predecessor: Option<StoreId>,
    /// The run that registered last.
    pub boot: Boot,
    /// False once that run has left or gone silent. Only live members lead or are in sync.
    pub is_live: bool,
    pub is_voter: bool,
    /// It votes, and holds no partitions.
    pub is_witness: bool,
    pub standing: Standing,
    pub endpoints: Endpoints,
    /// The highest format level that it reads.
    pub format_level: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Regular,
    /// It is removed once its partitions and its vote have gone to others.
    Leaving,
    /// The cluster was recovered without it. It keeps its replicas, and gets no more until it is back.
    WrittenOff,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub name: Arc<str>,
    pub settings: TopicSettings,
    /// It took the default replication factor, and gains replicas as brokers join.
    pub follows_default_factor: bool,
    pub partitions: Vec<Partition>,
    /// `None` until a forwarder has seen it.
    pub tracking: Option<Arc<Tracking>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The first is the preferred leader.
    pub replicas: Nodes,
    pub in_sync: Nodes,
    /// Replicas that left the in-sync set while it was below its minimum. The watermark has stood
    /// still since, so they hold every acknowledged record.
    pub eligible: Nodes,
    pub min_in_sync: u8,
    pub leader: Option<NodeId>,
    pub leader_epoch: i32,
    /// Rises with every change.
    pub version: u32,
    pub moving: Option<Box<Moving>>,
}

/// While a partition moves, its replicas are the old ones and then those that are added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moving {
    pub target: Nodes,
    pub origin: Nodes,
}

impl Moving {
    pub fn adding(&self) -> Nodes {
        self.target.iter().copied().filter(|node| !self.origin.contains(node)).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Member(NodeId, Option<Box<Member>>),
    Topic(TopicId, Option<Arc<Topic>>),
    Partition(LogId, Partition),
    Access(Box<AccessChange>),
    Keyring(Box<Keyring>),
    Uplink(Arc<Uplink>),
    Tracking(TopicId, Arc<Tracking>),
    Applied(Applied),
}

/// What some changes touched.
#[derive(Debug, Default)]
pub struct Touched {
    /// Members changed, or the whole image was replaced.
    pub everything: bool,
    pub logs: BTreeSet<LogId>,
    pub deleted_topics: Vec<Arc<str>>,
    pub acls: bool,
    pub quotas: bool,
    /// The forwarder changed, or which topics it takes.
    pub uplink: bool,
}

const RETIRED_MAX: usize = 256;

impl Image {
    pub fn new(mark: ClusterMark, node: NodeId, founder: Member) -> Self {
        let members = [(node, founder)].into_iter().gather();
        let (retired, access, keyring, uplink, applied, topics, names) = Default::default();
        Self { mark, members, retired, access, keyring, uplink, applied, topics, names }
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    pub fn topic_named(&self, name: &str) -> Option<(TopicId, &Topic)> {
        let id = *self.names.get(name)?;
        Some((id, self.topic(id)?))
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = (TopicId, &Topic)> {
        self.names.values().filter_map(|&id| Some((id, self.topic(id)?)))
    }

    /// In the order of their ids.
    pub fn topics_from(&self, first: TopicId) -> impl Iterator<Item = (TopicId, &Topic)> {
        self.topics.range(first..).map(|(&id, topic)| (id, &**topic))
    }

    pub fn partition(&self, log: LogId) -> Option<&Partition> {
        self.topic(log.topic)?.partition(log.partition)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (LogId, &Topic, &Partition)> {
        self.topics.iter().flat_map(|(&id, topic)| {
            topic.logs(id).zip(&topic.partitions).map(|(log, partition)| (log, &**topic, partition))
        })
    }

    pub fn node_of(&self, store: StoreId) -> Option<NodeId> {
        self.members.iter().find(|(_, member)| member.store == store).map(|(&node, _)| node)
    }

    /// Whether a store was removed or replaced, and did not merely start over on its own card.
    pub fn is_gone(&self, store: StoreId) -> bool {
        self.retired.contains(&store)
            && self.members.values().all(|it| it.predecessor != Some(store))
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.is_live)
    }

    /// Whether this very run of the node is the live one.
    pub fn is_live_as(&self, node: NodeId, boot: u64) -> bool {
        self.members.get(&node).is_some_and(|member| member.is_live && member.boot.id == boot)
    }

    /// The members that may be given partitions.
    pub fn brokers(&self) -> impl Iterator<Item = NodeId> {
        let takes = |member: &Member| !member.is_witness && member.standing == Standing::Regular;
        self.members.iter().filter(move |(_, member)| takes(member)).map(|(&node, _)| node)
    }

    /// Whether this incarnation began when an old image of the only voter gave way to its peer.
    pub fn was_taken_over(&self) -> bool {
        self.mark.begun_by.is_some_and(|store| self.retired.contains(&store))
    }

    pub fn voters(&self) -> usize {
        self.members.values().filter(|member| member.is_voter).count()
    }

    pub fn voters_wanted(&self) -> usize {
        match self.members.values().filter(|member| member.standing == Standing::Regular).count() {
            0..3 => 1,
            3..5 => 3,
            _ => 5,
        }
    }

    /// A partition as people name it, for messages.
    pub fn describe(&self, log: LogId) -> String {
        self.topic(log.topic)
            .map_or_else(|| log.to_string(), |topic| format!("{}-{}", topic.name, log.partition))
    }

    pub fn apply(&mut self, change: Change, touched: &mut Touched) {
        match change {
            Change::Access(change) => {
                let is_quota = matches!(*change, AccessChange::Quota(..));
                (touched.quotas, touched.acls) =
                    (touched.quotas || is_quota, touched.acls || !is_quota);
                Arc::make_mut(&mut self.access).apply(*change);
            }
            Change::Applied(applied) => self.applied = applied,
            Change::Keyring(keyring) => self.keyring = Some(*keyring),
            Change::Uplink(uplink) => {
                touched.uplink |= uplink.forwarder != self.uplink.forwarder;
                self.uplink = uplink;
            }
            Change::Tracking(id, tracking) => {
                if let Some(topic) = self.topics.get_mut(&id).map(Arc::make_mut) {
                    touched.uplink |=
                        topic.tracking.as_ref().is_none_or(|it| it.rank != tracking.rank);
                    topic.tracking = Some(tracking);
                }
            }
            Change::Member(node, member) => {
                touched.everything = true;
                let store = member.as_ref().map(|member| member.store);
                let old = match member {
                    Some(member) => self.members.insert(node, *member),
                    None => self.members.remove(&node),
                };
                self.retired.extend(old.map(|old| old.store).filter(|&old| Some(old) != store));
                self.retired.drain(..self.retired.len().saturating_sub(RETIRED_MAX));
            }
            Change::Topic(id, topic) => {
                if let Some(old) = self.topics.remove(&id) {
                    touched.logs.extend(old.logs(id));
                    touched.deleted_topics.extend(topic.is_none().then(|| old.name.clone()));
                    self.names.remove(&old.name);
                }
                if let Some(topic) = topic {
                    touched.logs.extend(topic.logs(id));
                    self.names.insert(topic.name.clone(), id);
                    self.topics.insert(id, topic);
                }
            }
            Change::Partition(log, partition) => {
                let topic = self.topics.get_mut(&log.topic).map(Arc::make_mut);
                let index = usize::try_from(log.partition).ok();
                if let Some(slot) =
                    topic.zip(index).and_then(|(topic, index)| topic.partitions.get_mut(index))
                {
                    *slot = partition;
                    touched.logs.insert(log);
                }
            }
        }
    }

    /// Takes the place of an older image.
    pub fn replace(&mut self, newer: Self, touched: &mut Touched) {
        (touched.everything, touched.acls, touched.quotas) = (true, true, true);
        let gone = self.topics.iter().filter(|(id, _)| !newer.topics.contains_key(id));
        touched.deleted_topics.extend(gone.map(|(_, topic)| topic.name.clone()));
        *self = newer;
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn logs(&self, topic: TopicId) -> impl Iterator<Item = LogId> + use<> {
        (0..).take(self.partitions.len()).map(move |partition| LogId { topic, partition })
    }

    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }
}

impl Partition {
    /// The replicas that it will have when any move is done.
    pub fn target(&self) -> &Nodes {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// Whether `node` holds every acknowledged record.
    pub fn is_complete_on(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether `node` is the only replica that may be elected.
    pub fn depends_on(&self, node: NodeId) -> bool {
        self.in_sync.iter().chain(&self.eligible).eq([&node])
    }
}
