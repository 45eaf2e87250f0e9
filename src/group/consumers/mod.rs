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

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use heartbeat::{Beat, Refusal};

use self::assignors::{Assignor, Deck};
pub(super) use self::consumer::Part;
use self::consumer::{Consumer, Lasting, PARTITION_BYTES, Subscription, by_topic};
use super::layout::{self, ConsumerValue};
use super::membership::{Group, Step};
use super::writes::Effect;
use super::{Settings, Topics, duration_from_ms};
use crate::wire::kafka::*;
use crate::wire::pattern::Pattern;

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
    dealt_from: Option<u64>,
}

/// The names of the topics that a subscription stands for. Some may not exist.
fn resolve<'a>(subscription: &'a Subscription, topics: &'a dyn Topics) -> BTreeSet<&'a str> {
    let mut names: BTreeSet<&str> = subscription.topics.iter().map(String::as_str).collect();
    if let Some(Ok(pattern)) =
        (!subscription.pattern.is_empty()).then(|| Pattern::new(&subscription.pattern))
    {
        names.extend(topics.names().into_iter().filter(|name| pattern.matches(name)));
    }
    names
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.members.iter().map(|(id, member)| id.len() + member.bytes()).sum()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.members.values().map(Consumer::deadline).min()
    }

    pub fn load(&mut self, member_id: &str, value: Option<&ConsumerValue<'_>>) {
        self.members.remove(member_id);
        self.members.extend(value.map(Lasting::restore).map(|lasting| {
            let target = lasting.assigned.keys().copied().collect();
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

    pub fn subscribed_topics(&self, topics: &dyn Topics) -> BTreeSet<String> {
        let distinct: BTreeSet<_> =
            self.members.values().map(|it| &it.lasting.subscription).collect();
        distinct.into_iter().flat_map(|it| resolve(it, topics)).map(String::from).collect()
    }

    /// Deals new targets, and says whether any changed. `None` if they would take too much memory.
    fn deal(&mut self, topics: &dyn Topics, spare_bytes: usize) -> Option<bool> {
        let (assignor, mut members) = (self.assignor(), Vec::from_iter(self.members.values_mut()));
        // Static members keep their places across restarts.
        members.sort_by(|a, b| {
            let (a, b) = (&a.lasting.instance_id, &b.lasting.instance_id);
            (a.is_none(), a).cmp(&(b.is_none(), b))
        });
        let (mut resolved, mut decks) = (BTreeMap::new(), BTreeMap::<Uuid, Deck>::new());
        for (Consumer { lasting: Lasting { subscription, .. }, target, .. }, place) in
            members.iter().map(|it| &**it).zip(0..)
        {
            let found: &Vec<_> = resolved.entry(subscription).or_insert_with(|| {
                resolve(subscription, topics).into_iter().filter_map(|it| topics.find(it)).collect()
            });
            for &(id, count) in found {
                let unowned =
                    || Deck { subscribers: Vec::new(), owners: vec![None; count as usize] };
                let deck = decks.entry(id).or_insert_with(unowned);
                deck.subscribers.push(place);
                target
                    .range((id, 0)..(id, count))
                    .for_each(|it| deck.owners[it.1 as usize] = Some(place));
            }
        }
        let (ids, mut decks): (Vec<_>, Vec<_>) = decks.into_iter().unzip();
        let before: usize = members.iter().map(|member| member.target.len()).sum();
        let after: usize = decks.iter().map(|deck| deck.owners.len()).sum();
        (after.saturating_sub(before) * PARTITION_BYTES <= spare_bytes).then_some(())?;
        assignor.deal(&mut decks, members.len());
        let mut targets = vec![BTreeSet::new(); members.len()];
        for (id, deck) in ids.into_iter().zip(decks) {
            for (owner, index) in deck.owners.into_iter().flatten().zip(0..) {
                targets[usize::from(owner)].insert((id, index));
            }
        }
        let mut has_changed = false;
        for (member, target) in members.into_iter().zip(targets) {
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
                assignment: named(by_topic(BTreeSet::from_iter(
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
            self.consumers_mut().target_epoch = self.generation;
        }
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
