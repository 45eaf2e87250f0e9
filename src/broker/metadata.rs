//! Metadata and DescribeCluster, answered from this node's own copy whether or not it has a quorum.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Broker;
use super::access::find_allowed;
use super::coordinator::INTERNAL_SETTINGS;
use super::strays::Strays;
use crate::auth::{Resource, Rights};
use crate::cluster::{Image, Partition, Topic, check_name};
use crate::group;
use crate::wire::access::Operation;
use crate::wire::ids::{LogId, NodeId, TopicId, show_id};
use crate::wire::kafka::*;
use crate::wire::lean::Gather;
use crate::wire::peer::{self, Outcome};

/// A reply waits this long for the topics that it makes, which spares clients their back-off.
pub const AUTO_CREATE_TIMEOUT: Duration = Duration::from_secs(2);
/// In one request. The rest are made when the client asks again.
const AUTO_CREATE_MAX: usize = 64;
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

pub fn offline_replicas(image: &Image, partition: &Partition, leader: Option<NodeId>) -> Vec<i32> {
    let offline = partition.replicas.iter().filter(|&&it| !image.is_live(it) && Some(it) != leader);
    offline.map(|node| node.0).collect()
}

fn cluster_operations(rights: &Rights) -> i32 {
    let may_see = rights.allows(Operation::Describe, Resource::Cluster);
    if may_see { rights.operations(Resource::Cluster) } else { 0 }
}

impl Broker {
    pub(super) fn metadata(&mut self, to: ReplyTo, request: &MetadataRequest<'_>, body: &[u8]) {
        let (mut missing, rights) = (self.topics_to_create(request), self.rights(to));
        missing.retain(|name| rights.sees_topic(name) && rights.may_create_topic(name));
        missing.retain(|_| self.cluster.controller_node().is_some());
        let creations = missing
            .into_iter()
            .take(AUTO_CREATE_MAX)
            .map(|name| Ok(self.default_topic(name)))
            .collect();
        self.call_controller(ApiKey::Metadata, to, body, creations, AUTO_CREATE_TIMEOUT);
    }

    fn may_auto_create(&self, request: &MetadataRequest<'_>) -> bool {
        request.allow_auto_topic_creation && self.settings.auto_create
    }

    fn topics_to_create<'a>(&self, request: &MetadataRequest<'a>) -> BTreeSet<&'a str> {
        let is_missing = |name: &&str| {
            self.cluster.image().is_some_and(|image| image.topic_named(name).is_none())
                && check_name(name).is_ok()
        };
        let named = request.topics.iter().flatten().filter_map(|topic| topic.name);
        named.filter(|_| self.may_auto_create(request)).filter(is_missing).gather()
    }

    /// The request that makes a topic with every default.
    pub(super) fn default_topic(&mut self, name: &str) -> peer::Request {
        let (partitions, settings) = match name {
            _ if is_internal(name) => (Some(group::PARTITIONS as u32), &INTERNAL_SETTINGS[..]),
            _ => (self.settings.default_partitions, &[][..]),
        };
        peer::Request::CreateTopic(Box::new(peer::NewTopic {
            id: TopicId::random(&mut self.rng),
            name: name.to_owned(),
            partitions,
            factor: None,
            assignments: Vec::new(),
            settings: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            only_asking: false,
        }))
    }

    pub(super) fn answer_metadata(
        &mut self,
        to: ReplyTo,
        request: &MetadataRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let Some((me, image)) = self.cluster.view() else { return };
        let (uncreated, rights) = (self.topics_to_create(request), self.rights(to));
        let refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        let is_lasting =
            |code: ErrorCode| !code.is_retriable() && code != ErrorCode::TOPIC_ALREADY_EXISTS;
        let lasting = refusals.filter(|it| is_lasting(ErrorCode(it.code))).min_by_key(|it| it.code);
        // The reply has no room for the reason.
        if let Some(refusal) = lasting.filter(|_| self.clock.now >= self.complain_at) {
            self.complain_at = self.clock.now + COMPLAIN_EVERY;
            log::warn!("{}", refusal.message);
        }
        let lasting = lasting.map(|refusal| ErrorCode(refusal.code));
        let stuck =
            self.connections.strays(to.connection).map(Strays::take_stuck).unwrap_or_default();
        let describe = |(id, topic)| {
            self.describe_topic(
                image,
                id,
                topic,
                &stuck,
                request.include_topic_authorized_operations.then_some(&rights),
            )
        };
        let topics = match request.topics.as_deref().filter(|it| !it.is_empty() || to.version > 0) {
            None => {
                image.topics().filter(|(_, it)| rights.sees_topic(&it.name)).map(describe).collect()
            }
            Some(asked) => {
                let mut seen = BTreeSet::new();
                // An id decides, whatever name comes with it, so each topic is described twice at most.
                let distinct = asked.iter().filter(|asked| {
                    seen.insert((asked.name.filter(|_| asked.topic_id == [0; 16]), asked.topic_id))
                });
                let answer = |asked: &MetadataRequestTopic<'_>| {
                    let (name, id) = (
                        asked.name.unwrap_or_default(),
                        Some(asked.topic_id).filter(|&id| id != [0; 16]),
                    );
                    find_allowed(image, (&rights, Operation::Describe), name, id).map_err(|code| {
                        match code {
                            ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                                code
                            }
                            _ if self.may_auto_create(request)
                                && !rights.may_create_topic(name) =>
                            {
                                ErrorCode::TOPIC_AUTHORIZATION_FAILED
                            }
                            _ if check_name(name).is_err() => ErrorCode::INVALID_TOPIC_EXCEPTION,
                            _ if uncreated.contains(name) => {
                                lasting.unwrap_or(ErrorCode::LEADER_NOT_AVAILABLE)
                            }
                            _ => code,
                        }
                    })
                };
                let unknown =
                    |asked: &MetadataRequestTopic<'_>, error_code| MetadataResponseTopic {
                        error_code,
                        topic_id: asked.topic_id,
                        ..Default::default()
                    };
                distinct
                    .map(|asked| {
                        answer(asked).map_or_else(
                            |code| MetadataResponseTopic {
                                name: asked.name,
                                ..unknown(asked, code)
                            },
                            describe,
                        )
                    })
                    .collect()
            }
        };
        let (brokers, cluster_id) =
            (self.addresses_of(to, live_brokers(me, image)), show_id(image.mark.id));
        let response = MetadataResponse {
            brokers: brokers.endpoints(),
            cluster_id: Some(&cluster_id),
            controller_id: self.advertised_controller(me, image),
            topics,
            cluster_authorized_operations: if request.include_cluster_authorized_operations {
                cluster_operations(&rights)
            } else {
                OPERATIONS_OMITTED
            },
            ..Default::default()
        };
        self.connections.reply_frame(to, to.frame(&response));
    }

    /// Any broker passes changes on, so one that knows no live controller names itself.
    fn advertised_controller(&self, me: NodeId, image: &Image) -> i32 {
        let wanted = [self.cluster.controller_node(), Some(me)].map(|node| node.map(|node| node.0));
        let is_listed = |id: &i32| live_brokers(me, image).any(|listed| listed == *id);
        wanted
            .into_iter()
            .flatten()
            .find(is_listed)
            .or(live_brokers(me, image).next())
            .unwrap_or(-1)
    }

    fn describe_topic<'a>(
        &self,
        image: &Image,
        id: TopicId,
        topic: &'a Topic,
        leaderless: &BTreeSet<LogId>,
        operations_of: Option<&Rights>,
    ) -> MetadataResponseTopic<'a> {
        let describe = |(log, partition): (LogId, &Partition)| {
            let leader = self.serving_node(log, partition).filter(|_| !leaderless.contains(&log));
            MetadataResponsePartition {
                error_code: if leader.is_some() {
                    ErrorCode::NONE
                } else {
                    ErrorCode::LEADER_NOT_AVAILABLE
                },
                partition_index: log.partition,
                leader_id: leader.map_or(-1, |node| node.0),
                leader_epoch: partition.leader_epoch,
                replica_nodes: ids(&partition.replicas),
                isr_nodes: ids(&partition.in_sync),
                offline_replicas: offline_replicas(image, partition, leader),
            }
        };
        MetadataResponseTopic {
            error_code: ErrorCode::NONE,
            name: Some(&topic.name),
            topic_id: id.0,
            is_internal: topic.is_internal(),
            partitions: topic.logs(id).zip(&topic.partitions).map(describe).collect(),
            topic_authorized_operations: operations_of
                .map_or(OPERATIONS_OMITTED, |it| it.operations(Resource::Topic(&topic.name))),
        }
    }

    /// The leader, or this node where it leads without the controller or stands in for reading.
    pub(super) fn serving_node(&self, log: LogId, partition: &Partition) -> Option<NodeId> {
        let (me, image) = self.cluster.view()?;
        let is_in_reach = |node: NodeId| {
            image
                .members
                .get(&node)
                .is_some_and(|member| self.cluster.links.to(member.store).is_some())
        };
        let stands_in = || {
            self.cluster.is_cut_off(self.clock.now)
                && partition.replicas.contains(&me)
                && !partition.leader.is_some_and(is_in_reach)
        };
        if self.replicas.leader(log).is_some() || stands_in() { Some(me) } else { partition.leader }
    }

    pub(super) fn describe_cluster(&mut self, to: ReplyTo, request: &DescribeClusterRequest) {
        let Some((me, image)) = self.cluster.view() else { return };
        let mut response = DescribeClusterResponse::default();
        let everyone = image
            .members
            .iter()
            .filter(|(_, it)| request.include_fenced_brokers && !it.is_witness)
            .map(|(node, _)| node.0);
        let (brokers, cluster_id) = (
            self.addresses_of(to, live_brokers(me, image).chain(everyone)),
            show_id(image.mark.id),
        );
        if request.endpoint_type == BROKER_ENDPOINTS {
            (response.cluster_id, response.controller_id) =
                (&cluster_id, self.advertised_controller(me, image));
            for NodeEndpoint { node_id, host, port, rack } in brokers.endpoints() {
                let is_fenced = node_id != me.0 && !image.is_live(NodeId(node_id));
                response.brokers.push(DescribeClusterBroker {
                    broker_id: node_id,
                    host,
                    port,
                    rack,
                    is_fenced,
                });
            }
        } else {
            response.error_code = match request.endpoint_type {
                CONTROLLER_ENDPOINTS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
            };
            response.error_message =
                Some("pipit has no separate controller endpoint; connect as to a broker".into());
        }
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cluster_operations(&self.rights(to));
        }
        self.connections.reply(to, &response);
    }
}

fn live_brokers(me: NodeId, image: &Image) -> impl Iterator<Item = i32> {
    image
        .members
        .iter()
        .filter(move |&(&node, member)| !member.is_witness && (member.is_live || node == me))
        .map(|(node, _)| node.0)
}
