//! What operators' tools ask: listing, describing and deleting groups, and deleting offsets.

use std::collections::BTreeSet;

use super::commits::lose_coordinator;
use super::coordinator::Coordinator;
use super::layout::OffsetKey;
use super::membership::{Group, Phase};
use super::outbox::Outbox;
use super::{Context, Groups, Topics, consumers};
use crate::auth::Resource;
use crate::wire::access::Operation;
use crate::wire::kafka::{
    CONSUMER_PROTOCOL_TYPE, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
    ConsumerSubscription, DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse,
    DescribeGroupsRequest, DescribeGroupsResponse, DescribedConsumerGroup, DescribedGroup,
    DescribedGroupMember, ErrorCode, ListGroupsRequest, ListGroupsResponse, ListedGroup, Malformed,
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponseTopic, PartitionResult, ReplyTo,
    read_versioned,
};

const GROUP_TYPES: [&str; 2] = ["classic", "consumer"];
const FIRST_VERSION_WITH_GROUP_NOT_FOUND: i16 = 6;
const MAX_GROUPS_PER_REQUEST: usize = 20_000;

/// A short request must not get a long answer by naming a group again and again.
fn distinct(mut ids: Vec<&str>) -> Result<Vec<&str>, Malformed> {
    if ids.len() > MAX_GROUPS_PER_REQUEST {
        return Err(Malformed::TooManyElements);
    }
    let mut seen = BTreeSet::new();
    ids.retain(|&id| seen.insert(id));
    Ok(ids)
}

impl Groups {
    pub(super) fn list(
        &mut self,
        context: &Context<'_>,
        request: &ListGroupsRequest<'_>,
        to: ReplyTo,
    ) {
        let passes = |filter: &[&str], name: &str| {
            filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
        };
        let mut response = ListGroupsResponse::default();
        if !self.coordinators.loading.is_empty() {
            response.error_code = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
        } else {
            let types = GROUP_TYPES.map(|name| passes(&request.types_filter, name).then_some(name));
            let states: Vec<_> = Phase::NAMES
                .into_iter()
                .chain(consumers::STATES)
                .filter(|name| passes(&request.states_filter, name))
                .collect();
            let sees = |resource| context.rights.allows(Operation::Describe, resource);
            let sees_all = sees(Resource::Cluster);
            response.groups = (self.coordinators.active.values())
                .flat_map(Coordinator::groups)
                .filter(|group| sees_all || sees(Resource::Group(&group.id)))
                .filter_map(|group| {
                    Some(ListedGroup {
                        group_id: &group.id,
                        protocol_type: &group.protocol_type,
                        group_state: Some(group.state()).filter(|state| states.contains(state))?,
                        group_type: types[usize::from(group.consumers.is_some())]?,
                    })
                })
                .collect();
        }
        self.out.reply(to, &response);
    }

    pub(super) fn describe(
        &mut self,
        context: &Context<'_>,
        request: DescribeGroupsRequest<'_>,
        to: ReplyTo,
    ) -> Result<(), Malformed> {
        let mut response = DescribeGroupsResponse::default();
        for group_id in distinct(request.groups)? {
            let found =
                self.coordinators.for_reader(context, group_id).map(|it| it.group(group_id));
            let mut described = match found {
                Ok(Some(group)) if group.consumers.is_none() => group.describe(),
                Ok(_) => describe_missing(group_id, to.version),
                Err(error_code) => DescribedGroup { error_code, group_id, ..Default::default() },
            };
            if request.include_authorized_operations && !described.error_code.is_error() {
                described.authorized_operations =
                    context.rights.operations(Resource::Group(group_id));
            }
            response.groups.push(described);
        }
        self.out.reply(to, &response);
        Ok(())
    }

    pub(super) fn describe_consumers(
        &mut self,
        context: &Context<'_>,
        request: ConsumerGroupDescribeRequest<'_>,
        to: ReplyTo,
    ) -> Result<(), Malformed> {
        let mut response = ConsumerGroupDescribeResponse::default();
        for group_id in distinct(request.group_ids)? {
            let found = self.coordinators.for_reader(context, group_id).and_then(|it| {
                let group = it.group(group_id).and_then(|it| Some((it, it.consumers.as_ref()?)));
                let (group, consumers) = group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
                let mut described = consumers.describe(group, context.topics);
                let assignments =
                    described.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                for topic in assignments.flat_map(|it| &it.topic_partitions) {
                    context.rights.check(Operation::Describe, Resource::Topic(topic.topic_name))?;
                }
                if request.include_authorized_operations {
                    described.authorized_operations =
                        context.rights.operations(Resource::Group(group_id));
                }
                Ok(described)
            });
            response.groups.push(found.unwrap_or_else(|error_code| {
                DescribedConsumerGroup {
                    error_code,
                    error_message: (error_code == ErrorCode::GROUP_ID_NOT_FOUND)
                        .then(|| format!("there is no consumer group {group_id:?}").into()),
                    group_id,
                    ..Default::default()
                }
            }));
        }
        self.out.reply(to, &response);
        Ok(())
    }

    pub(super) fn delete(
        &mut self,
        context: &Context<'_>,
        request: DeleteGroupsRequest<'_>,
        to: ReplyTo,
    ) -> Result<(), Malformed> {
        let mut response = DeleteGroupsResponse::default();
        for group_id in distinct(request.groups_names)? {
            let allowed = context.rights.check(Operation::Delete, Resource::Group(group_id));
            let result =
                allowed.and(self.coordinators.of_mut(context.topics, group_id)).and_then(|it| {
                    let group = it.group_to_trim(group_id)?;
                    if group.phase != Phase::Empty || group.has_consumers() {
                        return Err(ErrorCode::NON_EMPTY_GROUP);
                    }
                    it.delete(context.clock, &mut self.out, group_id);
                    Ok(())
                });
            let error_code = ErrorCode::of(&result);
            response.results.push(DeletableGroupResult { group_id, error_code });
        }
        let coordinators = self.coordinators.active.values_mut();
        let writes = coordinators.map(|it| it.writes.flush_for(to, &mut self.out)).sum();
        self.out.reply_after(writes, to, response, |response| {
            for result in response.results.iter_mut().filter(|it| !it.error_code.is_error()) {
                result.error_code = ErrorCode::NOT_COORDINATOR;
            }
        });
        Ok(())
    }

    pub(super) fn delete_offsets(
        &mut self,
        context: &Context<'_>,
        request: &OffsetDeleteRequest<'_>,
        to: ReplyTo,
    ) {
        let out = &mut self.out;
        let result = self.coordinators.of_named(context.topics, request.group_id).and_then(|it| {
            let topics = it.delete_unused_offsets(context, out, request)?;
            Ok((topics, it.writes.flush_for(to, out)))
        });
        let error_code = ErrorCode::of(&result);
        let (topics, writes) = result.unwrap_or_default();
        let response = OffsetDeleteResponse { error_code, topics, ..Default::default() };
        out.reply_after(writes, to, response, |response| {
            response.error_code = ErrorCode::NOT_COORDINATOR;
            response.topics.iter_mut().for_each(|topic| lose_coordinator(&mut topic.partitions));
        });
    }
}

fn describe_missing(group_id: &str, version: i16) -> DescribedGroup<'_> {
    let mut described = DescribedGroup { group_id, group_state: "Dead", ..Default::default() };
    if version >= FIRST_VERSION_WITH_GROUP_NOT_FOUND {
        described.error_code = ErrorCode::GROUP_ID_NOT_FOUND;
        described.error_message = Some(format!("there is no classic group {group_id:?}").into());
    }
    described
}

impl Coordinator {
    fn group_to_trim(&self, id: &str) -> Result<&Group, ErrorCode> {
        if self.writes.is_backlogged() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        self.group(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)
    }

    fn delete_unused_offsets<'a>(
        &mut self,
        context: &Context<'_>,
        out: &mut Outbox,
        request: &OffsetDeleteRequest<'a>,
    ) -> Result<Vec<OffsetDeleteResponseTopic<'a>>, ErrorCode> {
        let subscribed = self.group_to_trim(request.group_id)?.subscribed_topics(context.topics)?;
        let mut deleted = BTreeSet::new();
        let mut delete = |topic: &'a str, partition| {
            let key = OffsetKey { group: request.group_id, topic, partition };
            if let Err(code) = context.rights.check(Operation::Read, Resource::Topic(topic)) {
                return code;
            }
            if context.topics.find(topic).is_none_or(|(_, count)| !(0..count).contains(&partition))
            {
                return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
            }
            if subscribed.contains(topic) {
                return ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC;
            }
            if self.offsets.contains(&key) && deleted.insert((topic, partition)) {
                self.write_offset(context.clock, out, &key, None);
            }
            ErrorCode::NONE
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| PartitionResult {
                partition_index: partition.partition_index,
                error_code: delete(topic.name, partition.partition_index),
            });
            OffsetDeleteResponseTopic { name: topic.name, partitions: partitions.collect() }
        });
        Ok(topics.collect())
    }
}

impl Group {
    /// Subscriptions and assignments are shown only while they are in force.
    fn describe(&self) -> DescribedGroup<'_> {
        let is_stable = self.phase == Phase::Stable;
        let members = self.members.iter().map(|(member_id, member)| DescribedGroupMember {
            member_id,
            group_instance_id: member.instance_id.as_deref(),
            client_id: &member.client_id,
            client_host: &member.client_host,
            member_metadata: (member.terms.metadata(&self.protocol))
                .filter(|_| is_stable)
                .unwrap_or_default(),
            member_assignment: if is_stable { &member.assignment } else { &[] },
        });
        DescribedGroup {
            group_id: &self.id,
            group_state: self.phase.name(),
            protocol_type: &self.protocol_type,
            protocol_data: if is_stable { &self.protocol } else { "" },
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Fails if there are members whose subscriptions cannot be read: they might use any topic.
    fn subscribed_topics(&self, all: &dyn Topics) -> Result<BTreeSet<String>, ErrorCode> {
        let mut topics =
            self.consumers.as_ref().map(|it| it.subscribed_topics(all)).unwrap_or_default();
        for protocol in self.members.values().flat_map(|member| &member.terms.protocols) {
            let subscription = read_versioned::<ConsumerSubscription<'_>>(&protocol.metadata)
                .ok()
                .filter(|_| self.protocol_type == CONSUMER_PROTOCOL_TYPE)
                .ok_or(ErrorCode::NON_EMPTY_GROUP)?;
            topics.extend(subscription.topics.into_iter().map(String::from));
        }
        Ok(topics)
    }
}
