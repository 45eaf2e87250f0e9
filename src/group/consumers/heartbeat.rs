//! ConsumerGroupHeartbeat, by which a member joins, moves towards its target, and leaves.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::assignors::Assignor;
use super::consumer::{AWAY, Consumer, Held, Lasting, PARTITION_BYTES, Part, by_topic};
use super::{Consumers, patterns_of, topics_dealt};
use crate::auth::Rights;
use crate::group::membership::{Group, Step};
use crate::group::writes::MAX_RECORD_BYTES;
use crate::group::{Topics, duration_from_ms};
use crate::wire::kafka::*;
use crate::wire::lean::Gather;
use crate::wire::pattern::Pattern;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const FIRST_VERSION_WITH_OWN_IDS: i16 = 1;
const MAX_MEMBER_ID_BYTES: usize = 1024;
/// Each is matched against every topic whenever one comes or goes.
const MAX_PATTERNS: usize = 32;
/// Heartbeats drive that matching, so they come quickly while it lasts.
const SEARCHING_INTERVAL: Duration = Duration::from_millis(50);

pub struct Refusal(pub ErrorCode, pub Cow<'static, str>);

pub struct Beat<'a> {
    pub request: &'a ConsumerGroupHeartbeatRequest<'a>,
    /// The request's, or a new one where it has none.
    pub member_id: &'a str,
    pub client_id: &'a str,
    pub client_address: IpAddr,
    pub topics: &'a dyn Topics,
    pub rights: &'a Rights,
    /// Changes whenever the topics or the rights to them may have.
    pub topics_version: u32,
}

fn refuse<T>(code: ErrorCode, message: &'static str) -> Result<T, Refusal> {
    Err(Refusal(code, message.into()))
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        let message = match code {
            ErrorCode::POLICY_VIOLATION => {
                "the coordinator holds its limit of groups; delete groups that are no longer used"
            }
            ErrorCode::GROUP_MAX_SIZE_REACHED => {
                "the group is at its limit of members, of patterns, or of memory for subscriptions \
                 and partitions; use fewer consumers or topics"
            }
            ErrorCode::UNKNOWN_MEMBER_ID => "the group has no such member; join it again",
            _ => return Self(code, code.to_string().into()),
        };
        Self(code, message.into())
    }
}

impl Beat<'_> {
    pub fn is_joining(&self) -> bool {
        self.request.member_epoch == JOINING
    }

    /// What can be said without the group.
    pub fn check(&self, version: i16) -> Result<(), Refusal> {
        let request = self.request;
        let needs_id = version >= FIRST_VERSION_WITH_OWN_IDS || !self.is_joining();
        let names = [Some(request.group_id), request.instance_id, request.rack_id];
        let names = names.into_iter().chain([needs_id.then_some(request.member_id)]);
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_complete = request.rebalance_timeout_ms != -1
            && subscribes
            && request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        let flaw = match request.member_epoch {
            _ if names.flatten().any(|name| name.trim().is_empty()) => "an id is empty",
            _ if request.member_id.len() > MAX_MEMBER_ID_BYTES => "the member id is too long",
            JOINING if !is_complete => {
                "a member that joins must give a rebalance timeout, a subscription and no partitions"
            }
            AWAY if request.instance_id.is_none() => "only a static member can keep its place",
            ..AWAY => "no member has such an epoch",
            _ if request.server_assignor.is_some_and(|name| Assignor::named(name).is_none()) => {
                return refuse(
                    ErrorCode::UNSUPPORTED_ASSIGNOR,
                    "the assignors are uniform and range",
                );
            }
            _ => return Ok(()),
        };
        refuse(ErrorCode::INVALID_REQUEST, flaw)
    }

    /// Whether the member may be reading a partition that `is_meant`. One that does not say, may.
    fn may_read(&self, is_meant: impl Fn(&Part) -> bool) -> bool {
        self.request.topic_partitions.as_ref().is_none_or(|topics| {
            topics
                .iter()
                .any(|it| it.partitions.iter().any(|&index| is_meant(&(it.topic_id, index))))
        })
    }

    /// A client sends every field after an answer may have been lost.
    fn is_full(&self) -> bool {
        let request = self.request;
        request.rebalance_timeout_ms != -1
            && request.topic_partitions.is_some()
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
    }

    fn check_epoch(&self, member: &Lasting) -> Result<(), Refusal> {
        let epoch = self.request.member_epoch;
        let missed_an_answer = epoch == member.previous_epoch
            && epoch < member.epoch
            && !self.may_read(|part| !member.assigned.contains_key(part));
        if self.is_joining() || epoch == member.epoch || missed_an_answer {
            return Ok(());
        }
        refuse(
            ErrorCode::FENCED_MEMBER_EPOCH,
            "the member's epoch is not the group's record of it; join again",
        )
    }

    fn update(&self, member: &mut Lasting) -> Result<(), Refusal> {
        let request = self.request;
        if let Some(text) =
            request.subscribed_topic_regex.filter(|&it| it != member.subscription.pattern)
        {
            Pattern::new(text)
                .map_err(|cause| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, cause.into()))?;
            member.subscription.pattern = text.into();
        }
        if let Some(names) = &request.subscribed_topic_names {
            let names: BTreeSet<&str> = names.iter().copied().gather();
            member.subscription.topics = names.into_iter().map(String::from).collect();
        }
        member.instance_id = request.instance_id.map(String::from).or(member.instance_id.take());
        member.rack_id = request.rack_id.map(String::from).or(member.rack_id.take());
        member.assignor = request.server_assignor.and_then(Assignor::named).or(member.assignor);
        if request.rebalance_timeout_ms != -1 {
            member.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        member.client_id = self.client_id.into();
        member.client_host = format!("/{}", self.client_address);
        Ok(())
    }
}

impl Group {
    /// Leaves what must be written before the answer in the open batch.
    pub(in crate::group) fn beat<'a>(
        &mut self,
        step: &mut Step<'_>,
        beat: &Beat<'a>,
    ) -> Result<ConsumerGroupHeartbeatResponse<'a>, Refusal> {
        let (id, known_as) = (beat.member_id, self.identify(beat)?);
        let member_epoch = beat.request.member_epoch;
        let mut response = ConsumerGroupHeartbeatResponse {
            member_id: Some(id),
            member_epoch,
            ..Default::default()
        };
        let members = &mut self.consumers_mut().members;
        let before = members.get(known_as.as_deref().unwrap_or(id)).map(|it| it.lasting.clone());
        let mut lasting = before.clone().unwrap_or_default();
        if member_epoch == LEAVING {
            self.consumers_mut().calm_until = step.clock.now + step.settings.leave_delay;
            self.remove_consumer(step, id);
            return Ok(response);
        }
        if member_epoch == AWAY {
            (lasting.epoch, lasting.revoking) = (AWAY, Held::new());
            members.entry(id.into()).or_default().lasting = lasting;
            self.store_consumer(step, id);
            return Ok(response);
        }
        beat.check_epoch(&lasting)?;
        beat.update(&mut lasting)?;
        self.check_consumer_room(step, before.as_ref(), &lasting)?;
        let is_news = before.as_ref().is_none_or(|old| {
            (&old.subscription, old.assignor) != (&lasting.subscription, lasting.assignor)
        });
        if beat.is_joining() {
            // It reads nothing, so it may go straight to the newest epoch.
            (lasting.epoch, lasting.previous_epoch) = (JOINING, JOINING);
        }

        let members = &mut self.consumers_mut().members;
        let old = members.remove(known_as.as_deref().unwrap_or(id)).unwrap_or_default();
        let expires = step.clock.now + step.settings.consumer_session_timeout;
        members.insert(id.into(), Consumer { lasting, expires, ..old });
        let replaced = known_as.filter(|old_id| old_id != id);
        replaced.iter().for_each(|old_id| self.store_consumer(step, old_id));
        if self.deal_if_due(step, beat, is_news).is_none() {
            self.remove_consumer(step, id);
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.into());
        }
        self.reconcile(step, beat);

        let consumers = self.consumers_mut();
        let (lasting, usual) =
            (&consumers.members[id].lasting, step.settings.consumer_heartbeat_interval);
        response.member_epoch = lasting.epoch;
        let interval = match consumers.calm_until.saturating_sub(step.clock.now) {
            _ if consumers.matches.is_searching() => SEARCHING_INTERVAL,
            Duration::ZERO => usual,
            calm => usual.min(calm + SEARCHING_INTERVAL),
        };
        response.heartbeat_interval_ms = interval.as_millis() as i32;
        if beat.is_full() || before.as_ref().is_none_or(|old| old.assigned != lasting.assigned) {
            let topics = by_topic(lasting.assigned.keys()).into_iter();
            let topics =
                topics.map(|(topic_id, partitions)| PartitionsOfTopicId { topic_id, partitions });
            response.assignment = Some(HeartbeatAssignment { topic_partitions: topics.collect() });
        }
        if before.as_ref() != Some(lasting) || replaced.is_some() {
            self.store_consumer(step, id);
        }
        Ok(response)
    }

    /// The id under which the group knows the sender, which is another if a static member has
    /// restarted. `None` for a newcomer.
    fn identify(&mut self, beat: &Beat<'_>) -> Result<Option<String>, Refusal> {
        let (id, members) = (beat.member_id, &self.consumers_mut().members);
        let known = match beat.request.instance_id {
            None => members.get_key_value(id),
            instance => {
                members.iter().find(|(_, it)| it.lasting.instance_id.as_deref() == instance)
            }
        };
        match known {
            Some((known, _)) if known == id => Ok(Some(id.into())),
            _ if !beat.is_joining() && known.is_none() => Err(ErrorCode::UNKNOWN_MEMBER_ID.into()),
            _ if !beat.is_joining() || known.is_some() && members.contains_key(id) => {
                refuse(ErrorCode::FENCED_INSTANCE_ID, "another member has taken this instance id")
            }
            Some((_, member)) if member.lasting.epoch != AWAY => refuse(
                ErrorCode::UNRELEASED_INSTANCE_ID,
                "another member still has this instance id; stop it, or wait until its session ends",
            ),
            _ => Ok(known.map(|(known, _)| known.clone())),
        }
    }

    fn check_consumer_room(
        &mut self,
        step: &Step<'_>,
        old: Option<&Lasting>,
        new: &Lasting,
    ) -> Result<(), ErrorCode> {
        let (consumers, pattern) = (&*self.consumers_mut(), &*new.subscription.pattern);
        let is_pattern_too_many = || {
            let patterns = consumers.patterns();
            patterns.len() >= MAX_PATTERNS && !pattern.is_empty() && !patterns.contains(pattern)
        };
        let fits = (old.is_some() || consumers.members.len() < step.settings.max_members_per_group)
            && new.bytes().saturating_sub(old.map_or(0, Lasting::bytes)) <= step.spare_bytes
            // The other half of its record is for its partitions.
            && new.bytes() <= MAX_RECORD_BYTES / 2
            && (old.is_some_and(|old| old.subscription.pattern == pattern) || !is_pattern_too_many());
        if fits { Ok(()) } else { Err(ErrorCode::GROUP_MAX_SIZE_REACHED) }
    }

    /// `None` if there is no memory for what a member's news asks for.
    fn deal_if_due(&mut self, step: &mut Step<'_>, beat: &Beat<'_>, is_news: bool) -> Option<()> {
        if is_news {
            self.next_epoch(step);
            self.consumers_mut().calm_until = Duration::ZERO;
        } else if step.clock.now < self.consumers_mut().calm_until {
            return Some(());
        }
        // Growth that nobody asked for leaves room for members that restart.
        let is_asked_for = is_news && !self.consumers_mut().is_short();
        let reserve = if is_asked_for { 0 } else { step.settings.max_member_bytes / 8 };
        let mut spare_bytes = step.spare_bytes.saturating_sub(reserve);
        let (epoch, consumers) = (self.generation, self.consumers_mut());
        let is_behind = consumers.target_epoch != epoch;
        if is_behind || consumers.dealt_from.is_none() {
            consumers.matches.set_patterns(&patterns_of(&consumers.members));
        }
        // As in Kafka, a newcomer first gets the topics that it names, and then those of its pattern.
        let Consumer { lasting: Lasting { subscription, .. }, target, .. } =
            &consumers.members[beat.member_id];
        let has_it = |it: &&Consumer| it.lasting.subscription.pattern == subscription.pattern;
        let has_matched = if is_news
            && target.is_empty()
            && !subscription.topics.is_empty()
            && consumers.members.values().filter(has_it).count() == 1
        {
            consumers.matches.search_in_background(&subscription.pattern, beat.topics_version);
            false
        } else {
            let dealt = LazyCell::new(|| topics_dealt(&consumers.members));
            let topics = (beat.topics, beat.topics_version);
            consumers
                .matches
                .advance(beat.rights, topics, &mut spare_bytes, |id| dealt.contains(id))
        };
        let is_due = is_behind
            || has_matched
            || consumers.lacks_partitions && spare_bytes >= PARTITION_BYTES
            || consumers.dealt_from != Some(beat.topics_version);
        if is_due && consumers.matches.is_complete() {
            // What is spare may have gone to the newcomer. The next heartbeat will know.
            let spare_bytes = if is_news && !is_asked_for { 0 } else { spare_bytes };
            let has_changed = consumers.deal(beat.topics, spare_bytes, is_asked_for)?;
            consumers.dealt_from = Some(beat.topics_version);
            if has_changed && !is_behind {
                self.next_epoch(step);
            }
            self.consumers_mut().target_epoch = self.generation;
        } else if is_due {
            consumers.dealt_from = None;
        }
        Some(())
    }

    /// Moves a member one step towards its target.
    fn reconcile(&mut self, step: &Step<'_>, beat: &Beat<'_>) {
        let Consumers { target_epoch: epoch, ref mut members, .. } = *self.consumers_mut();
        let Some((id, mut member)) = members.remove_entry(beat.member_id) else { return };
        let Consumer { lasting, target, revoke_by, .. } = &mut member;
        if lasting.revoking.is_empty() || !beat.may_read(|part| lasting.revoking.contains_key(part))
        {
            lasting.revoking =
                lasting.assigned.extract_if(.., |part, _| !target.contains(part)).gather();
            if !lasting.revoking.is_empty()
                && beat.may_read(|part| lasting.revoking.contains_key(part))
            {
                *revoke_by = step.clock.now + duration_from_ms(lasting.rebalance_timeout_ms);
            } else {
                lasting.revoking.clear();
                let is_free =
                    |part| members.values().all(|it| it.lasting.holds_since(part).is_none());
                for part in &*target {
                    if !lasting.assigned.contains_key(part) && is_free(part) {
                        lasting.assigned.insert(*part, epoch);
                    }
                }
                if lasting.epoch != epoch {
                    (lasting.previous_epoch, lasting.epoch) = (lasting.epoch, epoch);
                }
            }
        }
        members.insert(id, member);
    }
}
