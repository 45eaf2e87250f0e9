//! DescribeTopicPartitions: the metadata of topics, a page at a time.

use std::collections::BTreeSet;

use super::Broker;
use super::metadata::{ids, offline_replicas};
use crate::auth::Resource;
use crate::cluster::{Image, Partition, check_name};
use crate::wire::ids::LogId;
use crate::wire::kafka::*;
use crate::wire::lean::Gather;

/// Kafka's default.
const PAGE_PARTITIONS_MAX: i32 = 2000;

fn refused(name: &str, error_code: ErrorCode) -> DescribeTopicPartitionsResponseTopic<'_> {
    DescribeTopicPartitionsResponseTopic { error_code, name: Some(name), ..Default::default() }
}

impl Broker {
    pub(super) fn describe_partitions(
        &mut self,
        to: ReplyTo,
        request: &DescribeTopicPartitionsRequest<'_>,
    ) {
        let Some(image) = self.cluster.image() else { return };
        let mut names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name).gather();
        let is_lost = |cursor: &Cursor<'_>| {
            cursor.partition_index < 0 || !names.is_empty() && !names.contains(cursor.topic_name)
        };
        let mut response = DescribeTopicPartitionsResponse::default();
        if request.cursor.as_ref().is_some_and(is_lost) {
            let all = request.topics.iter().map(|it| refused(it.name, ErrorCode::INVALID_REQUEST));
            response.topics = all.collect();
            return self.connections.reply(to, &response);
        }
        let (from, rights) = (request.cursor.clone().unwrap_or_default(), self.rights(to));
        let hidden: Vec<_> =
            names.extract_if(from.topic_name.., |name| !rights.sees_topic(name)).collect();
        if request.topics.is_empty() {
            names.extend(
                image.topics().map(|(_, topic)| &*topic.name).filter(|it| rights.sees_topic(it)),
            );
        }
        let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX) as usize;
        for &name in names.range(from.topic_name..) {
            if room == 0 {
                response.next_cursor.get_or_insert(Cursor { topic_name: name, partition_index: 0 });
                break;
            }
            let Some((id, topic)) = image.topic_named(name) else {
                let code = check_name(name).map_or(ErrorCode::INVALID_TOPIC_EXCEPTION, |()| {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                });
                response.topics.push(DescribeTopicPartitionsResponseTopic {
                    topic_authorized_operations: rights.operations(Resource::Topic(name)),
                    ..refused(name, code)
                });
                continue;
            };
            let skipped = if name == from.topic_name { from.partition_index as usize } else { 0 };
            let mut rest = topic.logs(id).zip(&topic.partitions).skip(skipped);
            let page = rest.by_ref().take(room);
            let partitions: Vec<_> = page
                .map(|(log, partition)| self.describe_partition(image, log, partition))
                .collect();
            room -= partitions.len();
            response.next_cursor = rest
                .next()
                .map(|(log, _)| Cursor { topic_name: name, partition_index: log.partition });
            response.topics.push(DescribeTopicPartitionsResponseTopic {
                error_code: ErrorCode::NONE,
                name: Some(name),
                topic_id: id.0,
                is_internal: topic.is_internal(),
                partitions,
                topic_authorized_operations: rights.operations(Resource::Topic(name)),
            });
        }
        response.topics.extend(
            hidden.into_iter().map(|name| refused(name, ErrorCode::TOPIC_AUTHORIZATION_FAILED)),
        );
        self.connections.reply(to, &response);
    }

    fn describe_partition(
        &self,
        image: &Image,
        log: LogId,
        partition: &Partition,
    ) -> DescribeTopicPartitionsResponsePartition {
        let leader = self.serving_node(log, partition);
        DescribeTopicPartitionsResponsePartition {
            error_code: ErrorCode::NONE,
            partition_index: log.partition,
            leader_id: leader.map_or(-1, |node| node.0),
            leader_epoch: partition.leader_epoch,
            replica_nodes: ids(&partition.replicas),
            isr_nodes: ids(&partition.in_sync),
            eligible_leader_replicas: Some(ids(&partition.eligible)),
            last_known_elr: Some(Vec::new()),
            offline_replicas: offline_replicas(image, partition, leader),
        }
    }
}
