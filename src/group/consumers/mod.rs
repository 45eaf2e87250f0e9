//! Groups in which the broker deals the partitions (KIP-848).
//!
//! A change of members or topics raises the group's epoch, and the next heartbeat deals a target
//! for it. Each member then moves to its target by itself: it first gives up what it must, and gets
//! a partition only once no other member holds it. Nobody waits for the whole group.
//!
//! The log holds each member and what it reads. Targets are dealt anew after a failover.

mod assignors;
mod consumer;
mod heartbeat;
mod matches;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use heartbeat::{Beat, Refusal};

use self::assignors::{Assignor, Deck};
pub(super) use self::consumer::Part;
use self::consumer::{Consumer, Lasting, PARTITION_BYTES, Subscription, by_topic};
use self::matches::Matches;
use super::layout::{self, ConsumerValue};
use super::membership::{Group, Step};
use super::writes::Effect;
use super::{Settings, Topics, duration_from_ms};
use crate::wire::kafka::*;
use crate::wire::lean::{Gather, sort_few};

/// Kafka's names for the states that a group can be in.
pub(super) const STATES: [&str; 4] = ["Empty", "Assigning", "Reconciling", "Stable"];
const MEMBER_TYPE: i8 = 1;

/// The group's own epoch is its `generation`.
#[derive(Default)]
pub(super) struct Consumers {
    members: BTreeMap<String, Consumer>,
    /// The group's epoch when the targets were dealt.
    pub target_epoch: i32,
    /// The version of the topics from which they were, unless they come from the log.
    dealt_from: Option<u32>,
    /// How many partitions of each topic they were, and whether some were left out.
    dealt: BTreeMap<Uuid, usize>,
    lacks_partitions: bool,
    matches: Matches,
    /// Nothing is dealt before this, unless a member asks for something new.
    calm_until: Duration,
}

fn topics_dealt(members: &BTreeMap<String, Consumer>) -> BTreeSet<Uuid> {
    members.values().flat_map(|member| &member.target).map(|&(topic, _)| topic).gather()
}

fn patterns_of(members: &BTreeMap<String, Consumer>) -> BTreeSet<&str> {
    let patterns = members.values().map(|member| &*member.lasting.subscription.pattern);
    patterns.filter(|pattern| !pattern.is_empty()).gather()
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let members = self.members.iter().map(|(id, member)| id.len() + member.bytes());
        // A member's partitions stay reserved for those who are dealt them next.
        let orphans = self.reserved() - self.targeted();
        members.sum::<usize>() + orphans * PARTITION_BYTES + self.matches.bytes()
    }

    fn reserved(&self) -> usize {
        self.dealt.values().sum::<usize>().max(self.targeted())
    }

    fn targeted(&self) -> usize {
        self.members.values().map(|member| member.target.len()).sum()
    }

    /// Whether some topics or partitions are left out for want of memory.
    pub fn is_short(&self) -> bool {
        self.lacks_partitions || self.matches.is_short()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.members.values().map(Consumer::deadline).min()
    }

    pub fn load(&mut self, member_id: &str, value: Option<&ConsumerValue<'_>>) {
        self.members.remove(member_id);
        self.members.extend(value.map(Lasting::restore).map(|lasting| {
            let target = lasting.assigned.keys().copied().gather();
            (member_id.into(), Consumer { lasting, target, ..Consumer::default() })
        }));
    }

    /// Gives every member its whole time in which to find its new coordinator.
    pub fn finish_loading(&mut self, now: Duration, settings: &Settings, epoch: i32) {
        self.target_epoch = epoch;
        for member in self.members.values_mut() {
            member.expires = now + settings.consumer_session_timeout;
            member.revoke_by = now + duration_from_ms(member.lasting.rebalance_timeout_ms);
        }
    }

    pub fn state(&self, epoch: i32) -> &'static str {
        let [empty, assigning, reconciling, stable] = STATES;
        match self.members.values().all(|member| member.is_settled_in(epoch)) {
            _ if self.is_empty() => empty,
            _ if self.target_epoch < epoch => assigning,
            false => reconciling,
            true => stable,
        }
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes =
            |it| self.members.values().filter(|member| member.lasting.assignor == Some(it)).count();
        Assignor::ALL.into_iter().rev().max_by_key(|&it| votes(it)).unwrap_or_default()
    }

    fn patterns(&self) -> BTreeSet<&str> {
        patterns_of(&self.members)
    }

    /// The id and the number of partitions of each topic that a subscription stands for.
    fn resolve(&self, subscription: &Subscription, topics: &dyn Topics) -> BTreeSet<(Uuid, i32)> {
        let matched = self.matches.of(&subscription.pattern).filter_map(|id| topics.name_of(id));
        let names = subscription.topics.iter().map(String::as_str).chain(matched);
        names.filter_map(|name| topics.find(name)).gather()
    }

    pub fn subscribed_topics(&self, topics: &dyn Topics) -> BTreeSet<String> {
        let distinct: BTreeSet<_> =
            self.members.values().map(|it| &it.lasting.subscription).gather();
        let found = distinct.into_iter().flat_map(|it| self.resolve(it, topics));
        // After a reload the patterns have yet to be matched.
        let found = found.map(|(id, _)| id).chain(topics_dealt(&self.members));
        found.filter_map(|id| topics.name_of(&id)).map(String::from).gather()
    }

    /// Every subscribed topic with its present owners, who are known by their place in `members`.
    fn decks(&self, members: &[&String], topics: &dyn Topics) -> BTreeMap<Uuid, Deck> {
        let (mut decks, mut last) = (BTreeMap::new(), None);
        for (id, place) in members.iter().zip(0..) {
            let Consumer { lasting: Lasting { subscription, .. }, target, .. } = &self.members[*id];
            last.take_if(|(of, _)| *of != subscription);
            let (_, found) =
                last.get_or_insert_with(|| (subscription, self.resolve(subscription, topics)));
            for &(id, count) in &*found {
                let unowned =
                    || Deck { subscribers: Vec::new(), owners: vec![None; count as usize] };
                let deck = decks.entry(id).or_insert_with(unowned);
                deck.subscribers.push(place);
                for &(_, index) in target.range((id, 0)..(id, count)) {
                    deck.owners[index as usize] = Some(place);
                }
            }
        }
        decks
    }

    /// Deals new targets, and says whether any changed. Partitions for which there is no memory
    /// are left out, or with `refuses` make it `None`.
    fn deal(&mut self, topics: &dyn Topics, spare_bytes: usize, refuses: bool) -> Option<bool> {
        let mut members = Vec::from_iter(self.members.keys());
        // Static members keep their places across restarts.
        sort_few(&mut members, |id| {
            let instance_id = &self.members[*id].lasting.instance_id;
            (instance_id.is_none(), instance_id)
        });
        let (ids, mut decks): (Vec<_>, Vec<_>) = self.decks(&members, topics).into_iter().unzip();
        let before = self.reserved();
        let after: usize = decks.iter().map(|deck| deck.owners.len()).sum();
        let mut excess = after.saturating_sub(before + spare_bytes / PARTITION_BYTES);
        if excess > 0 && refuses {
            return None;
        }
        self.lacks_partitions = excess > 0;
        for (id, Deck { owners, .. }) in ids.iter().zip(&mut decks) {
            let kept = self.dealt.get(id).copied().unwrap_or(0);
            while excess > 0 && owners.len() > kept && owners.pop_if(|it| it.is_none()).is_some() {
                excess -= 1;
            }
        }
        let counts = ids.iter().zip(&decks).map(|(&id, deck)| (id, deck.owners.len()));
        self.dealt = counts.filter(|&(_, count)| count > 0).gather();
        self.assignor().deal(&mut decks, members.len());
        let mut targets = vec![BTreeSet::new(); members.len()];
        for (id, deck) in ids.into_iter().zip(decks) {
            for (owner, index) in deck.owners.into_iter().flatten().zip(0..) {
                targets[usize::from(owner)].insert((id, index));
            }
        }
        let targets: BTreeMap<_, _> = members.into_iter().cloned().zip(targets).gather();
        let mut has_changed = false;
        for (member, target) in self.members.values_mut().zip(targets.into_values()) {
            has_changed |= member.target != target;
            member.target = target;
        }
        Some(has_changed)
    }

    /// A commit from an earlier epoch holds if the member has had the partition ever since.
    pub fn admit_commit(
        &self,
        member_id: &str,
        epoch: i32,
        mut parts: impl Iterator<Item = Part>,
    ) -> Result<(), ErrorCode> {
        let member = &self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.lasting;
        let has_had = |part| member.holds_since(&part).is_some_and(|since| since <= epoch);
        let holds = epoch == member.epoch || epoch < member.epoch && parts.all(has_had);
        if holds { Ok(()) } else { Err(ErrorCode::STALE_MEMBER_EPOCH) }
    }

    pub fn admit_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = &self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.lasting;
        if epoch == member.epoch { Ok(()) } else { Err(ErrorCode::STALE_MEMBER_EPOCH) }
    }

    pub fn client_ids(&self) -> impl Iterator<Item = &str> {
        self.members.values().map(|member| &*member.lasting.client_id)
    }

    pub fn describe<'a>(
        &'a self,
        group: &'a Group,
        topics: &'a dyn Topics,
    ) -> DescribedConsumerGroup<'a> {
        let named = |parts: Vec<(Uuid, Vec<i32>)>| {
            let topics = parts.into_iter().filter_map(|(topic_id, partitions)| {
                Some(DescribedAssignedTopic {
                    topic_id,
                    topic_name: topics.name_of(&topic_id)?,
                    partitions,
                })
            });
            DescribedAssignment { topic_partitions: topics.collect() }
        };
        let members = self.members.iter().map(|(member_id, Consumer { lasting, target, .. })| {
            DescribedConsumer {
                member_id,
                instance_id: lasting.instance_id.as_deref(),
                rack_id: lasting.rack_id.as_deref(),
                member_epoch: lasting.epoch,
                client_id: &lasting.client_id,
                client_host: &lasting.client_host,
                subscribed_topic_names: lasting
                    .subscription
                    .topics
                    .iter()
                    .map(|it| &**it)
                    .collect(),
                subscribed_topic_regex: Some(&lasting.subscription.pattern),
                assignment: named(by_topic(Gather::gather::<BTreeSet<_>>(
                    lasting.assigned.keys().chain(lasting.revoking.keys()),
                ))),
                target_assignment: named(by_topic(target)),
                member_type: MEMBER_TYPE,
            }
        });
        DescribedConsumerGroup {
            group_id: &group.id,
            group_state: self.state(group.generation),
            group_epoch: group.generation,
            assignment_epoch: self.target_epoch,
            assignor_name: self.assignor().name(),
            members: members.collect(),
            ..Default::default()
        }
    }
}

impl Group {
    fn consumers_mut(&mut self) -> &mut Consumers {
        self.consumers.get_or_insert_default()
    }

    /// Adds a member as it now is, or its tombstone, to the open batch.
    fn store_consumer(&mut self, step: &mut Step<'_>, member_id: &str) {
        let key = layout::consumer_key(&self.id, member_id);
        let member = self.consumers_mut().members.get(member_id);
        let value = member.map(|member| layout::value(&member.lasting.stored()));
        step.writes.append(step.clock, step.out, (&key, value.as_deref()), Effect::None);
    }

    fn next_epoch(&mut self, step: &mut Step<'_>) {
        self.next_generation();
        self.store(step);
    }

    fn remove_consumer(&mut self, step: &mut Step<'_>, member_id: &str) {
        self.consumers_mut().members.remove(member_id);
        self.store_consumer(step, member_id);
        self.next_epoch(step);
        if !self.has_consumers() {
            *self.consumers_mut() =
                Consumers { target_epoch: self.generation, ..Default::default() };
        }
    }

    /// LeaveGroup, by which an operator removes a member. Leaves that in the open batch.
    pub(super) fn dismiss_consumer(
        &mut self,
        step: &mut Step<'_>,
        who: &MemberIdentity<'_>,
    ) -> Result<(), ErrorCode> {
        let members = &self.consumers_mut().members;
        let found = match who.group_instance_id {
            None => members.get_key_value(who.member_id),
            instance => {
                members.iter().find(|(_, it)| it.lasting.instance_id.as_deref() == instance)
            }
        };
        let member_id = found.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.0.clone();
        if !who.member_id.is_empty() && who.member_id != member_id {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        self.remove_consumer(step, &member_id);
        Ok(())
    }

    /// Removes whoever has been silent for too long, or keeps what it was told to give up.
    pub(super) fn expire_consumers(&mut self, step: &mut Step<'_>) {
        let members = self.consumers.iter().flat_map(|it| &it.members);
        let late = members.filter(|(_, member)| member.deadline() <= step.clock.now);
        for member_id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            log::info!("group {:?} drops member {member_id:?}, which is overdue", self.id);
            self.remove_consumer(step, &member_id);
        }
        step.writes.flush(step.out);
    }
}
