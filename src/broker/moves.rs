//! Kafka's requests that move partitions and their leaders, and DescribeQuorum.

use std::collections::{BTreeMap, BTreeSet};

use super::Broker;
use super::metadata::ids;
use super::topics::{change_timeout, replica_set, verdict};
use crate::auth::Resource;
use crate::cluster::Partition;
use crate::wire::access::Operation;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::kafka::*;
use crate::wire::lean::Gather;
use crate::wire::peer::{self, Done, Outcome, Refusal};

const UNCLEAN: i8 = 1;
const QUORUM_TOPIC: &str = "__cluster_metadata";

/// What the controller said of each partition that it was asked about.
fn verdicts(outcome: &Outcome) -> BTreeMap<LogId, (ErrorCode, ErrorMessage<'_>)> {
    let Ok(Done::Each(each)) = outcome else { return BTreeMap::new() };
    let verdict = |refusal: &'_ Option<Refusal>| {
        refusal.as_ref().map_or(ErrorCode::NONE, |it| ErrorCode(it.code))
    };
    let each = each.iter().map(|(log, refusal)| {
        (*log, (verdict(refusal), refusal.as_ref().map(|it| it.message.as_str().into())))
    });
    each.gather()
}

impl Broker {
    fn known_log(&self, name: &str, partition: i32) -> Option<LogId> {
        let log = self.log_named(name, partition).ok()?;
        self.cluster.image()?.partition(log).map(|_| log)
    }

    pub(super) fn reassign(
        &mut self,
        to: ReplyTo,
        request: &AlterPartitionReassignmentsRequest<'_>,
        body: &[u8],
    ) {
        let mut moves = BTreeMap::new();
        for topic in &request.topics {
            for asked in &topic.partitions {
                // Too many replicas are refused as none are.
                let target =
                    asked.replicas.as_ref().map(|ids| replica_set(ids).unwrap_or_default());
                moves.extend(
                    self.known_log(topic.name, asked.partition_index).map(|log| (log, target)),
                );
            }
        }
        let (moves, may_change_factor) =
            (moves.into_iter().collect(), request.allow_replication_factor_change);
        let allowed = self.rights(to).require(Operation::Alter, Resource::Cluster);
        let items = vec![allowed.map(|()| peer::Request::Reassign { moves, may_change_factor })];
        self.call_controller(
            ApiKey::AlterPartitionReassignments,
            to,
            body,
            items,
            change_timeout(request.timeout_ms),
        );
    }

    pub(super) fn answer_reassign(
        &mut self,
        to: ReplyTo,
        request: &AlterPartitionReassignmentsRequest<'_>,
        outcome: &Outcome,
    ) {
        let (verdicts, (error_code, error_message)) = (verdicts(outcome), verdict(outcome));
        let is_denied = error_code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
        let otherwise = if is_denied { error_code } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION };
        let topics = request.topics.iter().filter(|_| outcome.is_ok() || is_denied).map(|topic| {
            let answer = |asked: &ReassignablePartition| {
                let found = self
                    .known_log(topic.name, asked.partition_index)
                    .and_then(|log| verdicts.get(&log));
                let (error_code, error_message) = found.cloned().unwrap_or((otherwise, None));
                ReassignablePartitionResponse {
                    partition_index: asked.partition_index,
                    error_code,
                    error_message,
                }
            };
            ReassignableTopicResponse {
                name: topic.name,
                partitions: topic.partitions.iter().map(answer).collect(),
            }
        });
        let response = AlterPartitionReassignmentsResponse {
            throttle_time_ms: 0,
            allow_replication_factor_change: request.allow_replication_factor_change,
            error_code,
            error_message,
            responses: topics.collect(),
        };
        self.connections.reply(to, &response);
    }

    pub(super) fn list_reassignments(
        &mut self,
        to: ReplyTo,
        request: &ListPartitionReassignmentsRequest<'_>,
    ) {
        let Some(image) = self.cluster.image() else { return };
        let asked: Option<BTreeSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|it| it.partition_indexes.iter().map(|&index| (it.name, index)))
                .gather()
        });
        let topics = image.topics().map(|(_, topic)| {
            let ongoing = |(partition, index): (&Partition, i32)| {
                let is_asked =
                    asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, index)));
                let moving = partition.moving.as_ref().filter(|_| is_asked)?;
                let removing =
                    partition.replicas.iter().filter(|node| !moving.target.contains(node));
                Some(OngoingPartitionReassignment {
                    partition_index: index,
                    replicas: ids(&partition.replicas),
                    adding_replicas: ids(&moving.adding()),
                    removing_replicas: removing.map(|node| node.0).collect(),
                })
            };
            OngoingTopicReassignment {
                name: &topic.name,
                partitions: topic.partitions.iter().zip(0..).filter_map(ongoing).collect(),
            }
        });
        let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
        self.connections
            .reply(to, &ListPartitionReassignmentsResponse { topics, ..Default::default() });
    }

    /// Kafka's tool for moving partitions asks this first.
    pub(super) fn describe_log_dirs(&mut self, to: ReplyTo, request: &DescribeLogDirsRequest<'_>) {
        let Some(image) = self.cluster.image() else { return };
        let asked = request.topics.as_deref().map(|topics| self.known_logs(topics));
        let topics = image.topics().map(|(id, topic)| {
            let logs =
                topic.logs(id).filter(|log| asked.as_ref().is_none_or(|it| it.contains(log)));
            let sizes = logs
                .filter_map(|log| Some((log.partition, self.logs.get(log)?.size_bytes() as i64)));
            let partition = |(partition_index, partition_size)| LogDirPartition {
                partition_index,
                partition_size,
                ..Default::default()
            };
            LogDirTopic { name: &topic.name, partitions: sizes.map(partition).collect() }
        });
        let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
        let (log_dir, usable_bytes) = (&*self.settings.data_dir, self.logs.room_bytes().max(0));
        let total_bytes = usable_bytes.saturating_add_unsigned(self.logs.usage().used_bytes);
        let results =
            vec![LogDir { log_dir, topics, total_bytes, usable_bytes, ..Default::default() }];
        self.connections.reply(to, &DescribeLogDirsResponse { results, ..Default::default() });
    }

    fn known_logs(&self, topics: &[TopicPartitions<'_>]) -> BTreeSet<LogId> {
        let named =
            topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic, index)));
        named.filter_map(|(name, index)| self.known_log(name, index)).gather()
    }

    pub(super) fn elect_leaders(
        &mut self,
        to: ReplyTo,
        request: &ElectLeadersRequest<'_>,
        body: &[u8],
    ) {
        let Some(image) = self.cluster.image() else { return };
        let logs: BTreeSet<LogId> = match &request.topic_partitions {
            Some(topics) => self.known_logs(topics),
            None => image.partitions().map(|(log, ..)| log).gather(),
        };
        let item = match request.election_type {
            kind @ (0 | UNCLEAN) => Ok(peer::Request::Elect {
                logs: logs.into_iter().collect(),
                is_unclean: kind == UNCLEAN,
            }),
            _ => Err(Refusal::new(ErrorCode::INVALID_REQUEST, "there is no such kind of election")),
        };
        self.call_controller(
            ApiKey::ElectLeaders,
            to,
            body,
            vec![self.rights(to).require(Operation::Alter, Resource::Cluster).and(item)],
            change_timeout(request.timeout_ms),
        );
    }

    pub(super) fn answer_elect_leaders(
        &mut self,
        to: ReplyTo,
        request: &ElectLeadersRequest<'_>,
        outcome: &Outcome,
    ) {
        let Some(image) = self.cluster.image() else { return };
        let every = || {
            let is_denied = verdict(outcome).0 == ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
            image.topics().filter(move |_| !is_denied).map(|(id, it)| TopicPartitions {
                topic: &it.name,
                partitions: it.logs(id).map(|log| log.partition).collect(),
            })
        };
        let topics = request.topic_partitions.clone().unwrap_or_else(|| every().collect());
        let verdicts = verdicts(outcome);
        let otherwise = if outcome.is_ok() {
            (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None)
        } else {
            verdict(outcome)
        };
        let results = topics.iter().map(|TopicPartitions { topic, partitions }| {
            let each = partitions.iter().map(|&partition_id| {
                let found = self.known_log(topic, partition_id).and_then(|log| verdicts.get(&log));
                let (error_code, error_message) = found.unwrap_or(&otherwise).clone();
                ElectionResult { partition_id, error_code, error_message }
            });
            // Asked about everything, Kafka leaves out what needed nothing.
            let is_news = |it: &ElectionResult<'_>| {
                request.topic_partitions.is_some()
                    || it.error_code != ErrorCode::ELECTION_NOT_NEEDED
            };
            ReplicaElectionResult { topic, partition_result: each.filter(is_news).collect() }
        });
        let (error_code, replica_election_results) = (verdict(outcome).0, results.collect());
        self.connections.reply(
            to,
            &ElectLeadersResponse { throttle_time_ms: 0, error_code, replica_election_results },
        );
    }

    pub(super) fn answer_describe_quorum(
        &mut self,
        to: ReplyTo,
        request: &DescribeQuorumRequest<'_>,
        outcome: &Outcome,
    ) {
        let (Some(image), Ok(Done::Quorum { leader, term, commit, members })) =
            (self.cluster.image(), outcome)
        else {
            let (error_code, error_message) = verdict(outcome);
            return self.connections.reply(
                to,
                &DescribeQuorumResponse { error_code, error_message, ..Default::default() },
            );
        };
        let replicas = |votes: bool| {
            let replica = |&(node, matched, silent_ms): &(NodeId, u64, u32)| {
                let member = image.members.get(&node).filter(|member| member.is_voter == votes)?;
                let heard_at = self.clock.wall_ms - i64::from(silent_ms);
                Some(QuorumReplica {
                    replica_id: node.0,
                    replica_directory_id: u128::from(member.store.0).to_be_bytes(),
                    log_end_offset: matched as i64 + 1,
                    last_fetch_timestamp: heard_at,
                    last_caught_up_timestamp: if matched >= *commit { heard_at } else { -1 },
                })
            };
            members.iter().filter_map(replica).collect()
        };
        let mut is_described = false;
        let mut describe = |name: &str, &QuorumPartition { partition_index }| {
            if (name, partition_index) != (QUORUM_TOPIC, 0)
                || std::mem::replace(&mut is_described, true)
            {
                return DescribedQuorum {
                    partition_index,
                    error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                    ..Default::default()
                };
            }
            DescribedQuorum {
                leader_id: leader.0,
                leader_epoch: i32::try_from(*term).unwrap_or(i32::MAX),
                high_watermark: *commit as i64 + 1,
                current_voters: replicas(true),
                observers: replicas(false),
                ..Default::default()
            }
        };
        let topics = request.topics.iter().map(|topic| DescribedQuorumTopic {
            topic_name: topic.topic_name,
            partitions: topic
                .partitions
                .iter()
                .map(|asked| describe(topic.topic_name, asked))
                .collect(),
        });
        let topics = topics.collect();
        let voters = image.members.iter().filter(|(_, member)| is_described && member.is_voter);
        let peers = voters.map(|(node, member)| (node.0, &member.endpoints.peer));
        let peers: Vec<_> = peers
            .map(|(id, peer)| {
                (id, peer.interfaces.first().map(|it| it.address.to_string()), peer.port)
            })
            .collect();
        let nodes = peers.iter().map(|(node_id, host, port)| QuorumNode {
            node_id: *node_id,
            listeners: host
                .iter()
                .map(|host| QuorumListener { name: "PEER", host, port: *port })
                .collect(),
        });
        self.connections.reply(
            to,
            &DescribeQuorumResponse { topics, nodes: nodes.collect(), ..Default::default() },
        );
    }
}
