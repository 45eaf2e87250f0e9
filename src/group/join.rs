//! JoinGroup: who is admitted, and how the members that joined become the next generation.

use std::net::IpAddr;
use std::time::Duration;

use super::duration_from_ms;
use super::member::{MEMBER_BYTES, Member, Terms};
use super::membership::{Group, Phase, Step};
use super::writes::MAX_RECORD_BYTES;
use crate::wire::kafka::{
    ErrorCode, JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember, ReplyTo,
};

/// Clients of older versions do not understand being sent away with a new id.
const FIRST_VERSION_TO_REQUIRE_ID: i16 = 4;
const FIRST_VERSION_TO_SKIP_ASSIGNMENT: i16 = 9;
/// As in Kafka.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_mins(5);
/// Keeps a member id short, whatever the client calls itself.
const MAX_ID_PREFIX_BYTES: usize = 200;
/// Clients offer two or three. Choosing one takes time with the square of their number.
const MAX_PROTOCOLS: usize = 32;
/// A group keeps its protocol type even when it is empty.
const MAX_PROTOCOL_TYPE_BYTES: usize = 255;
/// A join phase that nobody has entered waits at least this much longer.
const MIN_EXTENSION: Duration = Duration::from_secs(1);

pub(super) struct Join<'a> {
    pub request: &'a JoinGroupRequest<'a>,
    pub client_id: &'a str,
    pub client_address: IpAddr,
    /// Makes a new member's id unique.
    pub random: u128,
    pub to: ReplyTo,
}

impl Join<'_> {
    fn new_member_id(&self) -> String {
        let prefix = self.request.group_instance_id.unwrap_or(self.client_id);
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
        let hex = format!("{:032x}", self.random);
        [prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    fn new_member(&self, terms: Terms) -> Member {
        Member {
            instance_id: self.request.group_instance_id.map(String::from),
            client_id: self.client_id.into(),
            client_host: format!("/{}", self.client_address),
            terms,
            ..Member::default()
        }
    }
}

impl Group {
    /// Unless this fails, the reply is sent or the member is left waiting for it.
    pub fn join(&mut self, step: &mut Step<'_>, join: &Join<'_>) -> Result<(), ErrorCode> {
        let request = join.request;
        if self.has_consumers() || !self.shares_a_protocol(request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.consumers.take().is_some() {
            self.generation = 0;
        }
        let terms = Terms::of(request);
        match (request.member_id, request.group_instance_id) {
            ("", Some(instance_id)) => match self.static_member_id(instance_id).cloned() {
                Some(old_id) => self.replace_static_member(step, join, &old_id, terms),
                None => self.add_member(step, join, join.new_member_id(), terms),
            },
            ("", None) if join.to.version >= FIRST_VERSION_TO_REQUIRE_ID => {
                self.promise_id(step, join)
            }
            ("", None) => self.add_member(step, join, join.new_member_id(), terms),
            (member_id, None) if self.promised_ids.remove(member_id).is_some() => {
                self.add_member(step, join, member_id.into(), terms)
            }
            _ => self.rejoin(step, join, terms),
        }
    }

    fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.terms.metadata(protocol).is_some())
    }

    fn shares_a_protocol(&self, request: &JoinGroupRequest<'_>) -> bool {
        let mut names = request.protocols.iter().map(|protocol| protocol.name);
        (1..=MAX_PROTOCOL_TYPE_BYTES).contains(&request.protocol_type.len())
            && names.len() <= MAX_PROTOCOLS
            && (self.members.is_empty() || self.protocol_type == request.protocol_type)
            && names.any(|name| self.all_support(name))
    }

    fn check_room(
        &self,
        step: &Step<'_>,
        more_members: usize,
        more_bytes: usize,
    ) -> Result<(), ErrorCode> {
        let max_members = step.settings.max_members_per_group;
        let fits = (more_members == 0 || self.members.len() + more_members <= max_members)
            && more_bytes <= step.spare_bytes
            && (more_bytes == 0 || self.bytes() + more_bytes <= MAX_RECORD_BYTES);
        if fits { Ok(()) } else { Err(ErrorCode::GROUP_MAX_SIZE_REACHED) }
    }

    /// A client that times out and tries again then leaves no ghost in the group.
    fn promise_id(&mut self, step: &mut Step<'_>, join: &Join<'_>) -> Result<(), ErrorCode> {
        if self.promised_ids.len() >= step.settings.max_members_per_group {
            let oldest = self.promised_ids.iter().min_by_key(|(_, expires)| **expires);
            if let Some(oldest) = oldest.map(|(id, _)| id.clone()) {
                self.promised_ids.remove(&oldest);
            }
        }
        self.check_room(step, 1, MEMBER_BYTES)?;
        let member_id = join.new_member_id();
        let error_code = ErrorCode::MEMBER_ID_REQUIRED;
        let response =
            JoinGroupResponse { error_code, member_id: &member_id, ..Default::default() };
        step.out.reply(join.to, &response);
        let expires = step.clock.now + duration_from_ms(join.request.session_timeout_ms);
        self.promised_ids.insert(member_id, expires);
        Ok(())
    }

    fn add_member(
        &mut self,
        step: &mut Step<'_>,
        join: &Join<'_>,
        member_id: String,
        terms: Terms,
    ) -> Result<(), ErrorCode> {
        let now = step.clock.now;
        let member = Member {
            expires: now + NEW_MEMBER_TIMEOUT,
            is_new: true,
            waiting_join: Some(join.to),
            ..join.new_member(terms)
        };
        self.check_room(step, 1, member_id.len() + member.bytes())?;
        if self.members.is_empty() {
            self.protocol_type = join.request.protocol_type.into();
            self.leader = member_id.clone();
        }
        self.members.insert(member_id, member);
        if let Phase::Joining { deadline, gather_until: Some(latest) } = &mut self.phase {
            *deadline = (now + step.settings.initial_rebalance_delay).min(*latest);
        }
        self.rebalance(step);
        Ok(())
    }

    fn rejoin(
        &mut self,
        step: &mut Step<'_>,
        join: &Join<'_>,
        terms: Terms,
    ) -> Result<(), ErrorCode> {
        let JoinGroupRequest { member_id, group_instance_id, .. } = *join.request;
        let known = &self.member(member_id, group_instance_id)?.terms;
        let is_unchanged = known.protocols == terms.protocols;
        let growth = terms.bytes().saturating_sub(known.bytes());
        // Such a member has only missed its answer. A leader joins to have partitions dealt anew.
        let keeps_generation = match self.phase {
            Phase::Syncing { .. } => is_unchanged,
            Phase::Stable => is_unchanged && member_id != self.leader,
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if keeps_generation {
            step.out.reply(join.to, &self.joined(member_id));
            return Ok(());
        }
        self.check_room(step, 0, growth)?;
        let member = self.member(member_id, None)?;
        member.refuse_waiting(ErrorCode::REBALANCE_IN_PROGRESS, step.out);
        member.terms = terms;
        member.waiting_join = Some(join.to);
        self.rebalance(step);
        Ok(())
    }

    /// A static member has restarted. It takes over its old place, and fences whoever holds it.
    fn replace_static_member(
        &mut self,
        step: &mut Step<'_>,
        join: &Join<'_>,
        old_id: &str,
        terms: Terms,
    ) -> Result<(), ErrorCode> {
        if step.writes.is_backlogged() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        let mut member = join.new_member(terms);
        let old = self.member(old_id, None)?;
        let growth = (member.bytes() + old.assignment.len()).saturating_sub(old.bytes());
        self.check_room(step, 0, growth)?;
        let mut old = self.members.remove(old_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        old.refuse_waiting(ErrorCode::FENCED_INSTANCE_ID, step.out);
        member.assignment = old.assignment;
        member.renew_session(step.clock.now);

        let (new_id, old_leader) = (join.new_member_id(), self.leader.clone());
        if self.leader == old_id {
            self.leader = new_id.clone();
        }
        self.members.insert(new_id.clone(), member);
        if self.phase == Phase::Stable && self.vote() == self.protocol && self.store(step) {
            self.confirm_replacement(step, join.to, &new_id, &old_leader);
        } else {
            self.member(&new_id, None)?.waiting_join = Some(join.to);
            self.rebalance(step);
        }
        Ok(())
    }

    /// The assignment stands, so a leader must be kept from making another.
    fn confirm_replacement(&self, step: &mut Step<'_>, to: ReplyTo, id: &str, old_leader: &str) {
        let mut response = self.joined(id);
        if to.version >= FIRST_VERSION_TO_SKIP_ASSIGNMENT {
            response.skip_assignment = id == self.leader;
        } else {
            response.leader = old_leader;
            response.members.clear();
        }
        let writes = step.writes.flush_for(to, step.out);
        step.out.reply_after(writes, to, response, |response| {
            *response =
                JoinGroupResponse { error_code: ErrorCode::NOT_COORDINATOR, ..Default::default() };
        });
    }

    /// Ends the join phase if everyone is here or the time is up.
    pub fn advance(&mut self, step: &mut Step<'_>) {
        let Phase::Joining { deadline, gather_until } = self.phase else { return };
        let (now, has_joined) = (step.clock.now, |member: &Member| member.waiting_join.is_some());
        let all_joined = self.promised_ids.is_empty() && self.members.values().all(has_joined);
        if now < deadline && !(all_joined && gather_until.is_none()) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, member| has_joined(member) || member.instance_id.is_some());
        if self.members.is_empty() {
            return self.become_empty(step);
        }
        if !self.members.get(&self.leader).is_some_and(has_joined) {
            let Some((id, _)) = self.members.iter().find(|(_, member)| has_joined(member)) else {
                let deadline = now + self.rebalance_timeout().max(MIN_EXTENSION);
                self.phase = Phase::Joining { deadline, gather_until: None };
                return;
            };
            self.leader = id.clone();
        }
        self.begin_generation(step);
    }

    pub fn next_generation(&mut self) {
        // Negative generations mean "not a member".
        self.generation = self.generation.checked_add(1).unwrap_or(1);
    }

    fn become_empty(&mut self, step: &mut Step<'_>) {
        self.next_generation();
        (self.phase, self.protocol, self.leader) = (Phase::Empty, String::new(), String::new());
        self.store(step);
        step.writes.flush(step.out);
    }

    fn begin_generation(&mut self, step: &mut Step<'_>) {
        self.next_generation();
        self.protocol = self.vote().into();
        self.phase = Phase::Syncing { storing: None };
        self.sync_deadline = step.clock.now + self.rebalance_timeout();
        for (id, member) in &self.members {
            if let Some(to) = member.waiting_join {
                step.out.reply(to, &self.joined(id));
            }
        }
        for member in self.members.values_mut() {
            member.renew_session(step.clock.now);
            (member.waiting_join, member.is_new, member.owes_sync) = (None, false, true);
            member.assignment = Vec::new();
        }
        log::info!(
            "group {:?} begins generation {} with {} member(s)",
            self.id,
            self.generation,
            self.members.len()
        );
    }

    /// Of the protocols that all support, the favourite of the most. The leader breaks a tie.
    fn vote(&self) -> &str {
        let offered = self.members.get(&self.leader).map_or(&[][..], |it| &it.terms.protocols);
        let mut tally: Vec<(&str, usize)> = offered
            .iter()
            .filter(|protocol| self.all_support(&protocol.name))
            .map(|protocol| (&*protocol.name, 0))
            .collect();
        for member in self.members.values() {
            let mut preferences = member.terms.protocols.iter();
            let favourite = preferences
                .find_map(|protocol| tally.iter().position(|(name, _)| *name == protocol.name));
            if let Some(index) = favourite {
                tally[index].1 += 1;
            }
        }
        tally.iter().rev().max_by_key(|(_, votes)| votes).map_or("", |(name, _)| name)
    }

    fn joined<'a>(&'a self, member_id: &'a str) -> JoinGroupResponse<'a> {
        let describe = |(id, member): (&'a String, &'a Member)| JoinGroupResponseMember {
            member_id: id,
            group_instance_id: member.instance_id.as_deref(),
            metadata: member.terms.metadata(&self.protocol).unwrap_or_default(),
        };
        let is_leader = member_id == self.leader;
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(&self.protocol_type),
            protocol_name: Some(&self.protocol),
            leader: &self.leader,
            member_id,
            members: if is_leader { self.members.iter().map(describe).collect() } else { vec![] },
            ..Default::default()
        }
    }
}
