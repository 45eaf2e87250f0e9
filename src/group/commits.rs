//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use std::collections::BTreeSet;

use super::coordinator::Coordinator;
use super::layout::{OffsetKey, OffsetValue};
use super::membership::Committer;
use super::offsets::{Committed, Offsets};
use super::outbox::Outbox;
use super::{Context, Groups, Topics};
use crate::auth::{Resource, Rights};
use crate::wire::access::Operation;
use crate::wire::kafka::{
    ErrorCode, OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetCommitResponse, OffsetCommitResponseTopic, OffsetFetchRequest, OffsetFetchRequestGroup,
    OffsetFetchRequestTopic, OffsetFetchResponse, OffsetFetchResponseGroup,
    OffsetFetchResponsePartition, OffsetFetchResponseTopic, PartitionResult, ReplyTo,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse, Uuid,
};

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_VERSION_WITH_MANY_GROUPS: i16 = 8;
const FIRST_VERSION_WITH_MEMBER_EPOCHS: i16 = 9;
/// The same for both requests.
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;

/// The name of a topic that a request gives by name or by id.
fn topic_name<'a>(
    topics: &'a dyn Topics,
    version: i16,
    name: &'a str,
    id: &Uuid,
) -> Result<&'a str, ErrorCode> {
    if version < FIRST_VERSION_WITH_TOPIC_IDS {
        return Ok(name);
    }
    topics.name_of(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
}

/// Marks as unsure every partition that would have succeeded.
pub(super) fn lose_coordinator(partitions: &mut [PartitionResult]) {
    for partition in partitions.iter_mut().filter(|partition| !partition.error_code.is_error()) {
        partition.error_code = ErrorCode::NOT_COORDINATOR;
    }
}

impl Groups {
    pub(super) fn commit(
        &mut self,
        context: &Context<'_>,
        request: &OffsetCommitRequest<'_>,
        to: ReplyTo,
    ) {
        let (topics, writes) = self.write_commit(context, request, Ok(None), to);
        let response = OffsetCommitResponse { topics, ..Default::default() };
        self.out.reply_after(writes, to, response, |response| {
            response.topics.iter_mut().for_each(|topic| lose_coordinator(&mut topic.partitions));
        });
    }

    /// `admitted` is the word of the transaction's coordinator.
    pub fn commit_in_transaction(
        &mut self,
        context: &Context<'_>,
        request: &TxnOffsetCommitRequest<'_>,
        admitted: Result<(), ErrorCode>,
        to: ReplyTo,
    ) {
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| OffsetCommitRequestPartition {
                partition_index: it.partition_index,
                committed_offset: it.committed_offset,
                committed_leader_epoch: it.committed_leader_epoch,
                committed_metadata: it.committed_metadata,
                ..Default::default()
            });
            OffsetCommitRequestTopic {
                name: topic.name,
                partitions: partitions.collect(),
                ..Default::default()
            }
        });
        let plain = OffsetCommitRequest {
            group_id: request.group_id,
            generation_id_or_member_epoch: request.generation_id,
            member_id: request.member_id,
            group_instance_id: request.group_instance_id,
            topics: topics.collect(),
            ..Default::default()
        };
        let producer = admitted.map(|()| Some((request.producer_id, request.producer_epoch)));
        let (topics, writes) = self.write_commit(context, &plain, producer, to);
        let response = TxnOffsetCommitResponse { topics, ..Default::default() };
        self.out.reply_after(writes, to, response, |response| {
            response.topics.iter_mut().for_each(|topic| lose_coordinator(&mut topic.partitions));
        });
    }

    /// Gives each partition's outcome, and the number of writes that the answer waits for.
    fn write_commit<'a>(
        &mut self,
        context: &Context<'_>,
        request: &OffsetCommitRequest<'a>,
        producer: Result<Option<(i64, i16)>, ErrorCode>,
        to: ReplyTo,
    ) -> (Vec<OffsetCommitResponseTopic<'a>>, usize) {
        let (out, group) = (&mut self.out, request.group_id);
        let is_denial =
            |code: &ErrorCode| *code == ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
        let allowed = producer.err().filter(is_denial).map_or(Ok(()), Err);
        let allowed = allowed.and(context.rights.check(Operation::Read, Resource::Group(group)));
        let mut admitted =
            allowed.and(self.coordinators.of_mut(context.topics, group)).and_then(|it| {
                it.admit_commit(context, out, request, producer?.is_some(), to.version)?;
                it.writes.producer = producer?;
                Ok(it)
            });
        let mut topics = Vec::new();
        for topic in &request.topics {
            let name =
                allowed.and(topic_name(context.topics, to.version, topic.name, &topic.topic_id));
            let name = name.and_then(|name| {
                context.rights.check(Operation::Read, Resource::Topic(name)).and(Ok(name))
            });
            let mut commit = |partition: &OffsetCommitRequestPartition<'_>| {
                let index = partition.partition_index;
                let (topic_id, _) = (context.topics.find(name?))
                    .filter(|&(_, partitions)| (0..partitions).contains(&index))
                    .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
                let coordinator = admitted.as_mut().map_err(|error_code| *error_code)?;
                coordinator.commit(context, out, group, (name?, topic_id), partition)
            };
            let partitions = topic.partitions.iter().map(|partition| PartitionResult {
                partition_index: partition.partition_index,
                error_code: ErrorCode::of(&commit(partition)),
            });
            let (name, topic_id, partitions) = (topic.name, topic.topic_id, partitions.collect());
            topics.push(OffsetCommitResponseTopic { name, topic_id, partitions });
        }
        let writes = admitted.map_or(0, |coordinator| {
            // A group made for this request goes again if nothing was committed.
            if !coordinator.offsets.has_group(group) {
                coordinator.track(group);
            }
            let writes = coordinator.writes.flush_for(to, out);
            coordinator.writes.producer = None;
            writes
        });
        (topics, writes)
    }

    pub(super) fn fetch(
        &mut self,
        context: &Context<'_>,
        request: OffsetFetchRequest<'_>,
        to: ReplyTo,
    ) {
        let is_single = to.version < FIRST_VERSION_WITH_MANY_GROUPS;
        let OffsetFetchRequest { group_id, topics, mut groups, require_stable } = request;
        if is_single {
            groups.push(OffsetFetchRequestGroup { group_id, topics, ..Default::default() });
        }
        drop_repeats(&mut groups);
        let mut response = OffsetFetchResponse::default();
        for group in &groups {
            let offsets = self.coordinators.for_reader(context, group.group_id).and_then(|it| {
                let consumers = it.group(group.group_id).and_then(|it| it.consumers.as_ref());
                // An operator's tool names no member.
                let is_member = group.member_id.is_some() || group.member_epoch >= 0;
                if let Some(consumers) = consumers.filter(|_| is_member) {
                    consumers
                        .admit_fetch(group.member_id.unwrap_or_default(), group.member_epoch)?;
                }
                Ok(&it.offsets)
            });
            let lookup = Lookup {
                offsets,
                topics: context.topics,
                rights: &context.rights,
                group: group.group_id,
                version: to.version,
                require_stable,
            };
            response.groups.push(lookup.answer(group.topics.as_deref()));
        }
        if is_single && let Some(only) = response.groups.pop() {
            (response.topics, response.error_code) = (only.topics, only.error_code);
        }
        self.out.reply(to, &response);
    }
}

/// A short request must not get a long answer by naming the same thing again and again.
fn drop_repeats(groups: &mut Vec<OffsetFetchRequestGroup<'_>>) {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.group_id));
    for group in groups {
        let mut seen = BTreeSet::new();
        for topic in group.topics.iter_mut().flatten() {
            let identity = (topic.name, topic.topic_id);
            topic.partition_indexes.retain(|&partition| seen.insert((identity, partition)));
        }
    }
}

impl Coordinator {
    /// A client that deals its own partitions commits with generation -1, and needs no join.
    fn admit_commit(
        &mut self,
        context: &Context<'_>,
        out: &mut Outbox,
        request: &OffsetCommitRequest<'_>,
        is_transactional: bool,
        version: i16,
    ) -> Result<(), ErrorCode> {
        let who = Committer {
            member_id: request.member_id,
            instance_id: request.group_instance_id,
            generation: request.generation_id_or_member_epoch,
            is_transactional,
            knows_epochs: is_transactional || version >= FIRST_VERSION_WITH_MEMBER_EPOCHS,
        };
        let parts = request.topics.iter().flat_map(|topic| {
            let id = context.topics.find(topic.name).map_or(topic.topic_id, |(id, _)| id);
            topic.partitions.iter().map(move |partition| (id, partition.partition_index))
        });
        match self.group_mut(request.group_id) {
            Some(group) => group.admit_commit(context.clock.now, &who, parts),
            None if who.generation < 0 => self.create(context.clock, out, request.group_id),
            None if version >= FIRST_VERSION_WITH_MEMBER_EPOCHS => {
                Err(ErrorCode::GROUP_ID_NOT_FOUND)
            }
            None => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    fn commit(
        &mut self,
        context: &Context<'_>,
        out: &mut Outbox,
        group: &str,
        (topic, topic_id): (&str, Uuid),
        given: &OffsetCommitRequestPartition<'_>,
    ) -> Result<(), ErrorCode> {
        let key = OffsetKey { group, topic, partition: given.partition_index };
        let value = OffsetValue {
            offset: given.committed_offset,
            leader_epoch: given.committed_leader_epoch,
            metadata: given.committed_metadata.unwrap_or_default(),
            commit_timestamp: context.clock.wall_ms,
            topic_id,
            stamp: self.stamp(context.clock.now),
            ..Default::default()
        };
        if value.metadata.len() > self.settings.max_offset_metadata_bytes {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        let idle_time = self.group(group).map(|group| self.idle_time(context.clock.now, group));
        if context.surely_current
            && self.writes.producer.is_none()
            && idle_time <= Some(self.settings.stamp_slack())
            && self.offsets.is_settled_at(&key, &Committed::from(&value))
        {
            return Ok(());
        }
        if self.writes.is_backlogged() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        let max_bytes = self.settings.max_offset_bytes;
        if !self.offsets.has_room(&key, value.metadata, max_bytes) {
            self.warn(
                context.clock,
                format_args!(
                    "group {group:?} cannot commit to topic {topic:?}: its coordinator holds the \
                     limit of {max_bytes} bytes of offsets; delete groups that are no longer used"
                ),
            );
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        self.write_offset(context.clock, out, &key, Some(&value));
        Ok(())
    }
}

/// One group's part of an OffsetFetch.
struct Lookup<'a> {
    offsets: Result<&'a Offsets, ErrorCode>,
    topics: &'a dyn Topics,
    rights: &'a Rights,
    group: &'a str,
    version: i16,
    require_stable: bool,
}

impl<'a> Lookup<'a> {
    fn answer(
        &self,
        asked: Option<&[OffsetFetchRequestTopic<'a>]>,
    ) -> OffsetFetchResponseGroup<'a> {
        let topics = match (self.offsets, asked) {
            (Ok(offsets), None) => self.everything(offsets),
            (Err(_), _) if self.version >= FIRST_VERSION_WITH_GROUP_ERROR => Vec::new(),
            (_, asked) => asked.into_iter().flatten().map(|topic| self.topic(topic)).collect(),
        };
        let error_code = ErrorCode::of(&self.offsets);
        OffsetFetchResponseGroup { group_id: self.group, topics, error_code }
    }

    fn topic(&self, asked: &OffsetFetchRequestTopic<'a>) -> OffsetFetchResponseTopic<'a> {
        let name = topic_name(self.topics, self.version, asked.name, &asked.topic_id);
        let name = name.and_then(|name| {
            self.rights.check(Operation::Describe, Resource::Topic(name)).and(Ok(name))
        });
        let partitions = asked.partition_indexes.iter().map(|&partition| {
            let found = self.offsets.and_then(|offsets| Ok(self.find(offsets, name?, partition)));
            found.unwrap_or(None).unwrap_or(OffsetFetchResponsePartition {
                partition_index: partition,
                committed_offset: -1,
                error_code: ErrorCode::of(&self.offsets.and(name)),
                ..Default::default()
            })
        });
        let partitions = partitions.collect();
        OffsetFetchResponseTopic { name: asked.name, topic_id: asked.topic_id, partitions }
    }

    fn everything(&self, offsets: &'a Offsets) -> Vec<OffsetFetchResponseTopic<'a>> {
        let topics = offsets.topics_of(self.group).filter_map(|(name, partitions)| {
            let (topic_id, _) = self.topics.find(name).filter(|_| self.rights.sees_topic(name))?;
            let key = |partition| OffsetKey { group: self.group, topic: name, partition };
            let committed = partitions.filter(|&index| offsets.replicated(&key(index)).is_some());
            let partitions =
                committed.filter_map(|index| self.find(offsets, name, index)).collect();
            Some(OffsetFetchResponseTopic { name, topic_id, partitions })
        });
        topics.filter(|topic| !topic.partitions.is_empty()).collect()
    }

    /// An offset into an earlier topic of the same name would make a consumer skip records.
    fn find(
        &self,
        offsets: &'a Offsets,
        topic: &str,
        partition: i32,
    ) -> Option<OffsetFetchResponsePartition<'a>> {
        let key = OffsetKey { group: self.group, topic, partition };
        if self.require_stable && offsets.is_unstable(&key) {
            return Some(OffsetFetchResponsePartition {
                partition_index: partition,
                committed_offset: -1,
                error_code: ErrorCode::UNSTABLE_OFFSET_COMMIT,
                ..Default::default()
            });
        }
        let committed = offsets.replicated(&key)?;
        let is_outdated = committed.topic_id != Uuid::default()
            && self.topics.find(topic).is_some_and(|(id, _)| id != committed.topic_id);
        (!is_outdated).then_some(OffsetFetchResponsePartition {
            partition_index: partition,
            committed_offset: committed.offset,
            committed_leader_epoch: committed.leader_epoch,
            metadata: Some(&committed.metadata),
            error_code: ErrorCode::NONE,
        })
    }
}
