//! One group, and the classic protocol's cycle of rebalances. How a member gets in is in `join`.
//!
//! ```text
//! Empty -> Joining -> Syncing -> Stable
//!   ^       |  ^         |         |      a member comes, goes or changes
//!   +-------+  +---------+---------+
//! ```
//!
//! The log holds a group as it was when it last became stable or empty.

use std::collections::BTreeMap;
use std::time::Duration;

use super::consumers::{Consumers, Part};
use super::layout::{self, GroupValue};
use super::member::{MEMBER_BYTES, Member};
use super::outbox::{Outbox, WriteId};
use super::writes::{Effect, MAX_RECORD_BYTES, Writes};
use super::{Clock, Settings, duration_from_ms};
use crate::wire::kafka::{
    ErrorCode, HeartbeatRequest, MemberIdentity, ReplyTo, SyncGroupRequest, SyncGroupResponse,
};
use crate::wire::lean::Gather;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Waits for every member's JoinGroup. A group that was empty cannot know who is still to
    /// come, so each newcomer moves its deadline, up to `gather_until`.
    Joining {
        deadline: Duration,
        gather_until: Option<Duration>,
    },
    /// Waits for the leader's assignment, and then for the write that holds it.
    Syncing {
        storing: Option<WriteId>,
    },
    Stable,
}

impl Phase {
    /// What Kafka calls the phases.
    pub const NAMES: [&str; 4] = ["Empty", "PreparingRebalance", "CompletingRebalance", "Stable"];

    pub fn name(self) -> &'static str {
        let [empty, joining, syncing, stable] = Self::NAMES;
        match self {
            Self::Empty => empty,
            Self::Joining { .. } => joining,
            Self::Syncing { .. } => syncing,
            Self::Stable => stable,
        }
    }
}

/// What a group may use of its coordinator while it handles one event.
pub(super) struct Step<'a> {
    pub clock: Clock,
    /// The partition's own clock.
    pub stamp: i64,
    pub settings: &'a Settings,
    /// How much more memory the group's members may take.
    pub spare_bytes: usize,
    pub writes: &'a mut Writes,
    pub out: &'a mut Outbox,
}

#[derive(Default)]
pub(super) struct Group {
    pub id: String,
    pub phase: Phase,
    pub generation: i32,
    /// Empty for a group that only commits offsets.
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, Member>,
    /// Ids handed out to clients that have yet to join with them, and when each expires.
    pub promised_ids: BTreeMap<String, Duration>,
    /// Members that owe a SyncGroup are removed at this time.
    pub sync_deadline: Duration,
    pub is_in_log: bool,
    /// The partition's clock in its last record.
    pub stamp: i64,
    /// Set if the broker deals its partitions. The classic phase then stays empty.
    pub consumers: Option<Box<Consumers>>,
    /// The last write of a heartbeat of those.
    pub last_write: WriteId,
}

/// Who commits offsets.
pub(super) struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
    pub is_transactional: bool,
    /// Whether its request is new enough for a group with `consumers`.
    pub knows_epochs: bool,
}

impl Group {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    pub fn restore(id: &str, stored: &GroupValue<'_>) -> Self {
        let protocol = stored.protocol.unwrap_or_default();
        let members = stored.members.iter();
        Self {
            phase: if stored.members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: stored.generation,
            protocol_type: stored.protocol_type.into(),
            protocol: protocol.into(),
            leader: stored.leader.unwrap_or_default().into(),
            members: members
                .map(|member| (member.member_id.into(), Member::restore(member, protocol)))
                .gather(),
            is_in_log: true,
            stamp: stored.stamp,
            ..Self::new(id)
        }
    }

    /// Adds the group to the open batch, unless it is too large for one.
    pub fn store(&mut self, step: &mut Step<'_>) -> bool {
        let has_members = !self.members.is_empty();
        let members = self.members.iter();
        let value = layout::value(&GroupValue {
            protocol_type: &self.protocol_type,
            generation: self.generation,
            protocol: has_members.then_some(&self.protocol),
            leader: has_members.then_some(&self.leader),
            current_state_timestamp: step.clock.wall_ms,
            members: members.map(|(id, member)| member.stored(id, &self.protocol)).collect(),
            stamp: step.stamp,
            has_consumers: self.consumers.is_some(),
        });
        let key = layout::group_key(&self.id);
        let fits = key.len() + value.len() <= MAX_RECORD_BYTES;
        if fits {
            let effect = Effect::GroupStored(self.id.clone());
            step.writes.append(step.clock, step.out, (&key, Some(&value)), effect);
            (self.is_in_log, self.stamp) = (true, step.stamp);
        }
        fits
    }

    /// The memory that its members take, roughly.
    pub fn bytes(&self) -> usize {
        let members: usize =
            self.members.iter().map(|(id, member)| id.len() + member.bytes()).sum();
        let consumers = self.consumers.as_ref().map_or(0, |it| it.bytes());
        members + consumers + self.promised_ids.len() * MEMBER_BYTES
    }

    pub fn is_vacant(&self) -> bool {
        self.phase == Phase::Empty && self.promised_ids.is_empty() && !self.has_consumers()
    }

    pub fn has_consumers(&self) -> bool {
        self.consumers.as_ref().is_some_and(|consumers| !consumers.is_empty())
    }

    /// As Kafka names it.
    pub fn state(&self) -> &'static str {
        self.consumers.as_ref().map_or(self.phase.name(), |it| it.state(self.generation))
    }

    pub fn static_member_id(&self, instance_id: &str) -> Option<&String> {
        let mut members = self.members.iter();
        members
            .find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
            .map(|it| it.0)
    }

    pub fn member(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut Member, ErrorCode> {
        if let Some(instance_id) = instance_id {
            let holder = self.static_member_id(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
            if holder != member_id {
                return Err(ErrorCode::FENCED_INSTANCE_ID);
            }
        }
        self.members.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn current_member(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        let is_current = generation == self.generation;
        let member = self.member(member_id, instance_id)?;
        if is_current { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    pub fn heartbeat(
        &mut self,
        now: Duration,
        request: &HeartbeatRequest<'_>,
    ) -> Result<(), ErrorCode> {
        self.current_member(request.member_id, request.group_instance_id, request.generation_id)?
            .renew_session(now);
        match self.phase {
            Phase::Joining { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Members may commit while others are joining: that is how they hand over their partitions.
    pub fn admit_commit(
        &mut self,
        now: Duration,
        who: &Committer<'_>,
        parts: impl Iterator<Item = Part>,
    ) -> Result<(), ErrorCode> {
        let &Committer { member_id, instance_id, generation, is_transactional, .. } = who;
        let phase = self.phase;
        // Older transactional producers do not say for which member they commit.
        let is_nameless = is_transactional && member_id.is_empty() && instance_id.is_none();
        if generation < 0 && (is_nameless || phase == Phase::Empty && !self.has_consumers()) {
            return Ok(());
        }
        if let Some(consumers) = &self.consumers {
            return match consumers.admit_commit(member_id, generation, parts) {
                Err(ErrorCode::STALE_MEMBER_EPOCH) if is_transactional => {
                    Err(ErrorCode::ILLEGAL_GENERATION)
                }
                Err(ErrorCode::STALE_MEMBER_EPOCH) | Ok(()) if !who.knows_epochs => {
                    Err(ErrorCode::UNSUPPORTED_VERSION)
                }
                result => result,
            };
        }
        let member = self.current_member(member_id, instance_id, generation)?;
        if is_transactional {
            return Ok(());
        }
        if matches!(phase, Phase::Syncing { .. }) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.renew_session(now);
        Ok(())
    }

    /// Unless this fails, the reply is sent or the member is left waiting for it.
    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        request: &SyncGroupRequest<'_>,
        to: ReplyTo,
    ) -> Result<(), ErrorCode> {
        let phase = self.phase;
        let agrees = request.protocol_type.is_none_or(|given| given == self.protocol_type)
            && request.protocol_name.is_none_or(|given| given == self.protocol);
        let member = self.current_member(
            request.member_id,
            request.group_instance_id,
            request.generation_id,
        )?;
        if !agrees {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if matches!(phase, Phase::Joining { .. }) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.refuse_waiting(ErrorCode::REBALANCE_IN_PROGRESS, step.out);
        member.owes_sync = false;
        member.waiting_sync = Some(to);
        match phase {
            Phase::Stable => self.hand_out_assignments(step),
            Phase::Syncing { storing: None } if request.member_id == self.leader => {
                self.assign(step, request);
            }
            _ => {}
        }
        Ok(())
    }

    fn assign(&mut self, step: &mut Step<'_>, request: &SyncGroupRequest<'_>) {
        let bytes: usize = request.assignments.iter().map(|given| given.assignment.len()).sum();
        if step.writes.is_backlogged() {
            return self.reject_assignment(step, ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        if bytes <= step.spare_bytes {
            for given in &request.assignments {
                if let Some(member) = self.members.get_mut(given.member_id) {
                    member.assignment = given.assignment.into();
                }
            }
            if self.store(step) {
                self.phase = Phase::Syncing { storing: step.writes.flush(step.out) };
                return;
            }
        }
        log::warn!(
            "group {:?} cannot rebalance: its assignment of {bytes} bytes is too large to store; \
             split the group or subscribe to fewer topics",
            self.id
        );
        self.reject_assignment(step, ErrorCode::UNKNOWN_SERVER_ERROR);
    }

    fn reject_assignment(&mut self, step: &mut Step<'_>, error_code: ErrorCode) {
        self.members.values_mut().for_each(|member| member.assignment = Vec::new());
        self.refuse_syncs(step, error_code);
        self.rebalance(step);
    }

    fn refuse_syncs(&mut self, step: &mut Step<'_>, error_code: ErrorCode) {
        for member in self.members.values_mut().filter(|member| member.waiting_sync.is_some()) {
            member.refuse_waiting(error_code, step.out);
            member.renew_session(step.clock.now);
        }
    }

    pub fn stored(&mut self, step: &mut Step<'_>, id: WriteId) {
        if self.phase == (Phase::Syncing { storing: Some(id) }) {
            self.phase = Phase::Stable;
            self.hand_out_assignments(step);
        }
    }

    fn hand_out_assignments(&mut self, step: &mut Step<'_>) {
        for member in self.members.values_mut() {
            let Some(to) = member.waiting_sync.take() else { continue };
            member.renew_session(step.clock.now);
            let response = SyncGroupResponse {
                protocol_type: Some(&self.protocol_type),
                protocol_name: Some(&self.protocol),
                assignment: &member.assignment,
                ..Default::default()
            };
            step.out.reply(to, &response);
        }
    }

    /// An operator's tool names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        who: &MemberIdentity<'_>,
    ) -> Result<(), ErrorCode> {
        if self.consumers.is_some() {
            return self.dismiss_consumer(step, who);
        }
        if self.promised_ids.remove(who.member_id).is_some() {
            return Ok(());
        }
        let member_id = match (who.member_id, who.group_instance_id) {
            ("", Some(instance_id)) => self.static_member_id(instance_id).cloned(),
            (member_id, instance_id) => {
                self.member(member_id, instance_id)?;
                Some(member_id.into())
            }
        };
        let mut member = member_id
            .and_then(|member_id| self.members.remove(&member_id))
            .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.refuse_waiting(ErrorCode::UNKNOWN_MEMBER_ID, step.out);
        self.rebalance(step);
        Ok(())
    }

    /// Asks every member to join again, unless they are doing so already.
    pub fn rebalance(&mut self, step: &mut Step<'_>) {
        let now = step.clock.now;
        let latest = now + self.rebalance_timeout();
        self.phase = match self.phase {
            Phase::Joining { .. } => return,
            Phase::Empty => Phase::Joining {
                deadline: latest.min(now + step.settings.initial_rebalance_delay),
                gather_until: Some(latest),
            },
            Phase::Syncing { .. } | Phase::Stable => {
                Phase::Joining { deadline: latest, gather_until: None }
            }
        };
        self.refuse_syncs(step, ErrorCode::REBALANCE_IN_PROGRESS);
        self.members.values_mut().for_each(|member| member.owes_sync = false);
    }

    pub fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|member| member.terms.rebalance_timeout_ms);
        duration_from_ms(timeouts.max().unwrap_or(0))
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Joining { deadline, .. } => Some(deadline),
            _ => self.members.values().any(|member| member.owes_sync).then_some(self.sync_deadline),
        };
        let sessions = self.members.values().filter_map(Member::deadline);
        let consumers = self.consumers.as_ref().and_then(|it| it.next_deadline());
        sessions.chain(self.promised_ids.values().copied()).chain(phase).chain(consumers).min()
    }

    /// Removes whoever has been silent for too long.
    pub fn expire(&mut self, step: &mut Step<'_>) {
        self.expire_consumers(step);
        let (now, before) = (step.clock.now, self.members.len());
        self.promised_ids.retain(|_, expires| *expires > now);
        self.members.retain(|id, member| {
            let is_late = member.deadline().is_some_and(|deadline| deadline <= now)
                || (member.owes_sync && self.sync_deadline <= now);
            if is_late {
                log::info!("group {:?} drops member {id:?}, which has fallen silent", self.id);
                member.refuse_waiting(ErrorCode::UNKNOWN_MEMBER_ID, step.out);
            }
            !is_late
        });
        if self.members.len() < before {
            self.rebalance(step);
        }
    }
}
