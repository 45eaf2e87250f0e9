//! Takes each group request to the coordinator of its group, or says why there is none here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::consumers::{Beat, Refusal};
use super::coordinator::Coordinator;
use super::join::Join;
use super::outbox::{Outbox, Output, WriteId};
use super::{Clock, Context, OFFSETS_TOPIC, Settings, Topics, partition_for};
use crate::auth::Resource;
use crate::wire::access::Operation;
use crate::wire::batch::Batch;
use crate::wire::kafka::{
    ApiKey, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ErrorCode,
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, Malformed, MemberIdentity, MemberResponse, ReplyTo, RequestHeader,
    SyncGroupRequest, SyncGroupResponse,
};
use crate::wire::records::{Marker, records};

const FIRST_SYNC_VERSION_WITH_PROTOCOL: i16 = 5;

const FIRST_VERSION_TO_LEAVE_IN_BULK: i16 = 3;

/// The coordinators of the partitions that this broker leads.
#[derive(Default)]
pub(super) struct Coordinators {
    pub loading: BTreeMap<i32, Coordinator>,
    pub active: BTreeMap<i32, Coordinator>,
}

impl Coordinators {
    fn partition(&self, topics: &dyn Topics, group_id: &str) -> Result<i32, ErrorCode> {
        let (_, count) = topics.find(OFFSETS_TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        match partition_for(group_id, count) {
            it if self.loading.contains_key(&it) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            partition => Ok(partition),
        }
    }

    /// For a client that wants to look at the group.
    pub fn for_reader(
        &self,
        context: &Context<'_>,
        group_id: &str,
    ) -> Result<&Coordinator, ErrorCode> {
        context.rights.check(Operation::Describe, Resource::Group(group_id))?;
        self.active
            .get(&self.partition(context.topics, group_id)?)
            .ok_or(ErrorCode::NOT_COORDINATOR)
    }

    pub fn of_mut(
        &mut self,
        topics: &dyn Topics,
        group_id: &str,
    ) -> Result<&mut Coordinator, ErrorCode> {
        let partition = self.partition(topics, group_id)?;
        self.active.get_mut(&partition).ok_or(ErrorCode::NOT_COORDINATOR)
    }

    /// Offsets may be kept under the empty name, but such a group can have no members.
    pub fn of_named(
        &mut self,
        topics: &dyn Topics,
        group_id: &str,
    ) -> Result<&mut Coordinator, ErrorCode> {
        match group_id {
            "" => Err(ErrorCode::INVALID_GROUP_ID),
            _ => self.of_mut(topics, group_id),
        }
    }
}

/// Every group that this broker coordinates.
pub struct Groups {
    settings: Settings,
    pub(super) coordinators: Coordinators,
    pub(super) out: Outbox,
    /// A checksum of the topics and their sizes, once it has been needed.
    topics_version: Option<u32>,
    /// Counts the changes of users and ACLs, which decide what a pattern finds.
    rights_version: u32,
}

fn version_of(topics: &dyn Topics) -> u32 {
    let all = topics.starting_at(Default::default()).filter_map(|(_, name)| topics.find(name));
    all.fold(0, |sum, (id, count)| {
        crc32c::crc32c_append(crc32c::crc32c_append(sum, &id), &count.to_be_bytes())
    })
}

impl Groups {
    pub fn new(settings: Settings) -> Self {
        let (coordinators, out, topics_version, rights_version) = Default::default();
        Self { settings, coordinators, out, topics_version, rights_version }
    }

    /// Whether `handle` takes requests of this kind.
    pub fn serves(api: ApiKey) -> bool {
        use ApiKey::*;
        matches!(api, JoinGroup | SyncGroup | Heartbeat | LeaveGroup)
            || matches!(api, OffsetCommit | OffsetFetch | OffsetDelete)
            || matches!(api, DescribeGroups | ListGroups | DeleteGroups)
            || matches!(api, ConsumerGroupHeartbeat | ConsumerGroupDescribe)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.out.poll()
    }

    /// Starts a partition afresh, resigning it first if need be.
    pub fn begin_loading(&mut self, partition: i32) {
        self.resign(partition);
        self.coordinators.loading.insert(partition, Coordinator::new(partition, self.settings));
    }

    /// Replays the next batch of a loading partition. A record that cannot be read is skipped.
    pub fn load(&mut self, partition: i32, batch: Batch<'_>) {
        let Some(coordinator) = self.coordinators.loading.get_mut(&partition) else { return };
        if let Some(Marker { producer_id, commits, .. }) = Marker::of(batch) {
            return drop(coordinator.offsets.end_transaction(producer_id, commits));
        }
        let producer_id = batch.is_transactional().then(|| batch.producer_id());
        for record in records(batch, &mut Vec::new()).into_iter().flatten().flatten() {
            if let Err(cause) =
                coordinator.load(record.key.unwrap_or_default(), record.value, producer_id)
            {
                log::warn!(
                    "skipping a record of {OFFSETS_TOPIC}-{partition}: {cause}; a group may resume \
                     from an earlier offset"
                );
            }
        }
    }

    /// After the replay: commits each transaction that has no marker and yet is not open. Damage has
    /// then taken the marker, and the log would have made good an abort's.
    pub fn commit_unmarked(&mut self, partition: i32, is_open: impl Fn(i64) -> bool) {
        let Some(Coordinator { offsets, .. }) = self.coordinators.loading.get_mut(&partition)
        else {
            return;
        };
        for producer_id in offsets.staging_producers().into_iter().filter(|&id| !is_open(id)) {
            offsets.end_transaction(producer_id, true);
        }
    }

    /// Reports a marker that is replicated, in its place among the writes.
    pub fn end_transaction(&mut self, partition: i32, producer_id: i64, commits: bool) {
        if let Some(coordinator) = self.coordinators.active.get_mut(&partition) {
            coordinator.end_transaction(producer_id, commits);
        }
    }

    /// Topics or partitions may have come or gone.
    pub fn topics_changed(&mut self) {
        self.topics_version = None;
    }

    pub fn rights_changed(&mut self) {
        self.rights_version = self.rights_version.wrapping_add(1);
    }

    /// To be called once the whole log is replayed, and all of it is replicated.
    pub fn finish_loading(&mut self, partition: i32, now: Duration) {
        if let Some(mut coordinator) = self.coordinators.loading.remove(&partition) {
            coordinator.finish_loading(now);
            self.coordinators.active.insert(partition, coordinator);
        }
    }

    /// Forgets a partition, and answers all that wait on it with NOT_COORDINATOR.
    pub fn resign(&mut self, partition: i32) {
        self.coordinators.loading.remove(&partition);
        if let Some(coordinator) = self.coordinators.active.remove(&partition) {
            self.out.withdraw_writes(partition);
            coordinator.resign(&mut self.out);
        }
    }

    /// Whether a partition is loading or active.
    pub fn holds(&self, partition: i32) -> bool {
        let Coordinators { loading, active } = &self.coordinators;
        loading.contains_key(&partition) || active.contains_key(&partition)
    }

    /// Reports a write, and with it every earlier one to the partition. A failure resigns the
    /// partition. News of a write from before a resignation is ignored.
    pub fn written(
        &mut self,
        clock: Clock,
        partition: i32,
        id: WriteId,
        result: Result<(), ErrorCode>,
    ) {
        let Some(coordinator) = self.coordinators.active.get_mut(&partition) else { return };
        match result {
            Ok(()) => coordinator.written(clock, &mut self.out, id),
            Err(_) if coordinator.writes.is_in_flight(id) => self.resign(partition),
            Err(_) => {}
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.coordinators.active.values().filter_map(Coordinator::next_deadline).min()
    }

    /// Also to be called every so often, since the expiry of groups has no deadline.
    pub fn handle_timeout(&mut self, clock: Clock) {
        for coordinator in self.coordinators.active.values_mut() {
            coordinator.handle_timeout(clock, &mut self.out);
            coordinator.sweep(clock, &mut self.out);
        }
    }

    /// Deletes the offsets of a deleted topic. A coordinator that misses this call still tells
    /// them from those of a new topic with the same name.
    pub fn forget_topic(&mut self, clock: Clock, name: &str) {
        for coordinator in self.coordinators.active.values_mut() {
            coordinator.forget_topic(clock, &mut self.out, name);
        }
    }

    /// Takes a request that `serves` accepts. After an error there is no reply, and the connection
    /// should be closed.
    pub fn handle(
        &mut self,
        context: &mut Context<'_>,
        header: &RequestHeader<'_>,
        body: &[u8],
        to: ReplyTo,
    ) -> Result<(), Malformed> {
        match header.api_key {
            ApiKey::JoinGroup => self.join(context, header.client_id, &header.body(body)?, to),
            ApiKey::SyncGroup => self.sync(context, &header.body(body)?, to),
            ApiKey::Heartbeat => self.heartbeat(context, &header.body(body)?, to),
            ApiKey::LeaveGroup => self.leave(context, header.body(body)?, to),
            ApiKey::OffsetCommit => self.commit(context, &header.body(body)?, to),
            ApiKey::OffsetFetch => self.fetch(context, header.body(body)?, to),
            ApiKey::OffsetDelete => self.delete_offsets(context, &header.body(body)?, to),
            ApiKey::DescribeGroups => self.describe(context, header.body(body)?, to)?,
            ApiKey::ListGroups => self.list(context, &header.body(body)?, to),
            ApiKey::DeleteGroups => self.delete(context, header.body(body)?, to)?,
            ApiKey::ConsumerGroupHeartbeat => {
                self.beat(context, header.client_id, &header.body(body)?, to)
            }
            ApiKey::ConsumerGroupDescribe => {
                self.describe_consumers(context, header.body(body)?, to)?
            }
            other => unreachable!("{other:?} is not a group request"),
        }
        Ok(())
    }

    fn join(
        &mut self,
        context: &mut Context<'_>,
        client_id: &str,
        request: &JoinGroupRequest<'_>,
        to: ReplyTo,
    ) {
        let (client_address, random) = (context.client_address, context.rng.u128(..));
        let join = Join { request, client_id, client_address, random, to };
        let coordinator = self.coordinators.of_named(context.topics, request.group_id);
        if let Err(error_code) =
            coordinator.and_then(|it| it.join(context.clock, &mut self.out, &join))
        {
            let member_id = request.member_id;
            self.out.reply(to, &JoinGroupResponse { error_code, member_id, ..Default::default() });
        }
    }

    fn beat(
        &mut self,
        context: &mut Context<'_>,
        client_id: &str,
        request: &ConsumerGroupHeartbeatRequest<'_>,
        to: ReplyTo,
    ) {
        let made_up =
            request.member_id.is_empty().then(|| format!("{:032x}", context.rng.u128(..)));
        let beat = Beat {
            request,
            member_id: made_up.as_deref().unwrap_or(request.member_id),
            client_id,
            client_address: context.client_address,
            topics: context.topics,
            topics_version: *self.topics_version.get_or_insert_with(|| version_of(context.topics))
                ^ self.rights_version,
            rights: &context.rights,
        };
        let refused = |Refusal(error_code, message)| ConsumerGroupHeartbeatResponse {
            error_code,
            error_message: Some(message),
            ..Default::default()
        };
        let (out, id) = (&mut self.out, request.group_id);
        let found = beat
            .check(to.version)
            .and_then(|()| Ok(self.coordinators.of_mut(context.topics, id)?));
        let coordinator = match found {
            Ok(coordinator) => coordinator,
            Err(refusal) => return out.reply(to, &refused(refusal)),
        };
        let response = coordinator.beat(context.clock, out, &beat).unwrap_or_else(refused);
        let writes = coordinator.update(context.clock, out, id, |group, step| {
            step.writes.flush_all_for(to, step.out, &mut group.last_write)
        });
        out.reply_after(writes.unwrap_or(0), to, response, |response| {
            *response = refused(ErrorCode::NOT_COORDINATOR.into());
        });
    }

    fn sync(&mut self, context: &Context<'_>, request: &SyncGroupRequest<'_>, to: ReplyTo) {
        let id = request.group_id;
        let lacks_protocol = to.version >= FIRST_SYNC_VERSION_WITH_PROTOCOL
            && request.protocol_type.and(request.protocol_name).is_none();
        let result = match self.coordinators.of_named(context.topics, id) {
            _ if lacks_protocol => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
            Ok(coordinator) => coordinator
                .update(context.clock, &mut self.out, id, |group, step| {
                    group.sync(step, request, to)
                })
                .unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID)),
            // Clients do not expect that code here. Joining again, they will hear it.
            Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            Err(error_code) => Err(error_code),
        };
        if let Err(error_code) = result {
            self.out.reply(to, &SyncGroupResponse { error_code, ..Default::default() });
        }
    }

    fn heartbeat(&mut self, context: &Context<'_>, request: &HeartbeatRequest<'_>, to: ReplyTo) {
        let result = match self.coordinators.of_named(context.topics, request.group_id) {
            Ok(coordinator) => coordinator
                .group_mut(request.group_id)
                .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
                .and_then(|group| group.heartbeat(context.clock.now, request)),
            // The member is most likely in the log, so it is left to carry on.
            Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => Ok(()),
            Err(error_code) => Err(error_code),
        };
        let error_code = ErrorCode::of(&result);
        self.out.reply(to, &HeartbeatResponse { error_code, ..Default::default() });
    }

    fn leave(&mut self, context: &Context<'_>, mut request: LeaveGroupRequest<'_>, to: ReplyTo) {
        let is_single = to.version < FIRST_VERSION_TO_LEAVE_IN_BULK;
        if is_single {
            let member_id = request.member_id;
            request.members.push(MemberIdentity { member_id, ..Default::default() });
        }
        let mut members: Vec<_> = (request.members.iter())
            .map(|who| MemberResponse {
                member_id: who.member_id,
                group_instance_id: who.group_instance_id,
                error_code: ErrorCode::UNKNOWN_MEMBER_ID,
            })
            .collect();
        let mut writes = 0;
        let error_code = match self.coordinators.of_named(context.topics, request.group_id) {
            Ok(coordinator) => {
                coordinator.update(
                    context.clock,
                    &mut self.out,
                    request.group_id,
                    |group, step| {
                        for (who, outcome) in request.members.iter().zip(&mut members) {
                            outcome.error_code = ErrorCode::of(&group.leave(step, who));
                        }
                        writes = step.writes.flush_for(to, step.out);
                    },
                );
                if is_single { members[0].error_code } else { ErrorCode::NONE }
            }
            Err(error_code) => {
                members.clear();
                error_code
            }
        };
        let response = LeaveGroupResponse { error_code, members, ..Default::default() };
        self.out.reply_after(writes, to, response, |response| {
            (response.error_code, response.members) = (ErrorCode::NOT_COORDINATOR, Vec::new());
        });
    }
}
