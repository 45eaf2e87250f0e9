//! The groups and offsets of one partition of the offsets topic: their timers, limits and writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::consumers::{Beat, Refusal};
use super::join::Join;
use super::layout::{self, OffsetKey, OffsetValue, Stored};
use super::membership::{Group, Step};
use super::offsets::{Committed, Offsets};
use super::outbox::{Outbox, WriteId};
use super::writes::{Effect, Writes};
use super::{Clock, MAX_GROUP_ID_BYTES, Settings, duration_from_ms};
use crate::wire::kafka::{
    CONSUMER_PROTOCOL_TYPE, ConsumerGroupHeartbeatResponse, ErrorCode, Malformed,
};

/// Clients retry, and each refusal would otherwise be a line on the card.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// Of a KIP-848 group that has had no member yet, as in Kafka.
const FIRST_EPOCH: i32 = 1;

/// A group, with what the coordinator's totals hold for it.
struct Tracked {
    group: Group,
    bytes: usize,
    /// May be early, since heartbeats do not move it. The group is then merely looked at again.
    wake: Option<Duration>,
}

pub(super) struct Coordinator {
    pub settings: Settings,
    pub offsets: Offsets,
    pub writes: Writes,
    groups: BTreeMap<String, Box<Tracked>>,
    wakes: BTreeSet<(Duration, String)>,
    member_bytes: usize,
    quiet_until: Duration,
    /// What the partition's clock read when this node's was 0. While loading, its highest reading.
    pub stamp_base: i64,
    pub sweep_at: Duration,
}

impl Coordinator {
    pub fn new(partition: i32, settings: Settings) -> Self {
        Self {
            settings,
            offsets: Offsets::default(),
            writes: Writes::new(partition),
            groups: BTreeMap::new(),
            wakes: BTreeSet::new(),
            member_bytes: 0,
            quiet_until: Duration::ZERO,
            stamp_base: 0,
            sweep_at: Duration::ZERO,
        }
    }

    /// Replays one record. Limits do not apply: what was acknowledged is kept.
    /// `producer_id` is set if it belongs to a transaction.
    pub fn load(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        producer_id: Option<i64>,
    ) -> Result<(), Malformed> {
        match Stored::read(key, value)? {
            Stored::Offset(key, value) => {
                let change = self.offsets.begin(&key, value.as_ref().map(Into::into), producer_id);
                self.offsets.finish(change);
                value.iter().for_each(|value| _ = self.loaded(key.group, value.stamp));
            }
            Stored::Group(id, Some(stored)) => {
                let group = self.loaded(id, stored.stamp);
                let consumers = group.consumers.take().unwrap_or_default();
                let consumers = stored.has_consumers.then_some(consumers);
                *group = Group { consumers, ..Group::restore(id, &stored) };
            }
            Stored::Group(id, None) => self.remove(id),
            Stored::Consumer(key, value) => {
                let consumers = &mut self.loaded(key.group, 0).consumers;
                if consumers.is_some() || value.is_some() {
                    consumers.get_or_insert_default().load(key.member_id, value.as_ref());
                }
            }
            Stored::Unknown => {}
        }
        Ok(())
    }

    /// The group that a record with this reading of the clock belongs to.
    fn loaded(&mut self, id: &str, stamp: i64) -> &mut Group {
        self.stamp_base = self.stamp_base.max(stamp);
        let group = self.insert(id);
        group.stamp = group.stamp.max(stamp);
        group
    }

    /// Gives every member a whole session in which to find its new coordinator.
    pub fn finish_loading(&mut self, now: Duration) {
        let unlisted = self.offsets.groups().filter(|id| !self.groups.contains_key(*id));
        for id in unlisted.map(String::from).collect::<Vec<_>>() {
            self.loaded(&id, self.stamp_base);
        }
        self.stamp_base -= now.as_millis() as i64;
        let settings = self.settings;
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            let group = self.insert(&id);
            group.members.values_mut().for_each(|member| member.renew_session(now));
            if let Some(consumers) = &mut group.consumers {
                consumers.finish_loading(now, &settings, group.generation);
            }
            self.track(&id);
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(|tracked| &tracked.group)
    }

    pub fn group(&self, id: &str) -> Option<&Group> {
        self.groups.get(id).map(|tracked| &tracked.group)
    }

    /// Only for renewing sessions and stamps. Any other change goes through `update`.
    pub fn group_mut(&mut self, id: &str) -> Option<&mut Group> {
        self.groups.get_mut(id).map(|tracked| &mut tracked.group)
    }

    /// Applies `change` to a group, and then whatever follows from it.
    pub fn update<T>(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        id: &str,
        change: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> Option<T> {
        let (stamp, group) = (self.stamp(clock.now), &mut self.groups.get_mut(id)?.group);
        let spare_bytes = self.settings.max_member_bytes.saturating_sub(self.member_bytes);
        let (settings, writes) = (&self.settings, &mut self.writes);
        let mut step = Step { clock, stamp, settings, spare_bytes, writes, out };
        let result = change(group, &mut step);
        group.advance(&mut step);
        self.track(id);
        Some(result)
    }

    /// Brings the totals up to date for a group, and forgets one of which nothing is left.
    pub fn track(&mut self, id: &str) {
        let Some(tracked) = self.groups.get_mut(id) else { return };
        let group = &tracked.group;
        if group.is_vacant() && !group.is_in_log && !self.offsets.has_group(id) {
            return self.remove(id);
        }
        let (bytes, wake) = (group.bytes(), group.next_deadline());
        self.member_bytes = self.member_bytes - tracked.bytes + bytes;
        if wake != tracked.wake {
            if let Some(old) = tracked.wake {
                self.wakes.remove(&(old, id.into()));
            }
            self.wakes.extend(wake.map(|wake| (wake, id.into())));
        }
        (tracked.bytes, tracked.wake) = (bytes, wake);
    }

    /// Unless it is there.
    fn insert(&mut self, id: &str) -> &mut Group {
        let new = || Box::new(Tracked { group: Group::new(id), bytes: 0, wake: None });
        &mut self.groups.entry(id.into()).or_insert_with(new).group
    }

    fn remove(&mut self, id: &str) {
        let Some(tracked) = self.groups.remove(id) else { return };
        self.member_bytes -= tracked.bytes;
        if let Some(wake) = tracked.wake {
            self.wakes.remove(&(wake, tracked.group.id));
        }
    }

    /// At the limit, a group with neither members nor offsets makes way.
    pub fn create(&mut self, clock: Clock, out: &mut Outbox, id: &str) -> Result<(), ErrorCode> {
        if id.len() > MAX_GROUP_ID_BYTES {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        if self.writes.is_backlogged() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        let max_groups = self.settings.max_groups;
        if self.groups.len() >= max_groups {
            let is_unused =
                |group: &&Group| group.is_vacant() && !self.offsets.has_group(&group.id);
            let Some(unused) = self.groups().find(is_unused).map(|group| group.id.clone()) else {
                self.warn(
                    clock,
                    format_args!(
                        "cannot create group {id:?}: its coordinator holds the limit of \
                         {max_groups} groups; delete groups that are no longer used"
                    ),
                );
                return Err(ErrorCode::POLICY_VIOLATION);
            };
            self.delete(clock, out, &unused);
            self.writes.flush(out);
        }
        self.insert(id).stamp = self.stamp(clock.now);
        Ok(())
    }

    /// Adds tombstones for a group and its offsets to the open batch.
    pub fn delete(&mut self, clock: Clock, out: &mut Outbox, id: &str) {
        self.delete_offsets(clock, out, id, |_| true);
        let record = (&*layout::group_key(id), None);
        self.writes.append(clock, out, record, Effect::GroupStored(id.into()));
        self.remove(id);
    }

    fn delete_offsets(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        group: &str,
        is_doomed: impl Fn(&str) -> bool,
    ) {
        for (topic, partitions) in
            self.offsets.places_of(group).iter().filter(|it| is_doomed(&it.0))
        {
            for &partition in partitions {
                self.write_offset(clock, out, &OffsetKey { group, topic, partition }, None);
            }
        }
    }

    /// Adds a commit, or a tombstone, to the open batch.
    pub fn write_offset(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        key: &OffsetKey<'_>,
        value: Option<&OffsetValue<'_>>,
    ) {
        let change = self.offsets.begin(
            key,
            value.map(Committed::from),
            self.writes.producer.map(|it| it.0),
        );
        if let Some((group, value)) = self.group_mut(key.group).zip(value) {
            group.stamp = value.stamp;
        }
        let (key, value) = (layout::offset_key(key), value.map(|value| layout::value(value)));
        self.writes.append(clock, out, (&key, value.as_deref()), Effect::Offset(change));
    }

    pub fn forget_topic(&mut self, clock: Clock, out: &mut Outbox, name: &str) {
        for group in self.offsets.groups().map(String::from).collect::<Vec<_>>() {
            self.delete_offsets(clock, out, &group, |topic| topic == name);
        }
        self.writes.flush(out);
    }

    pub fn join(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        join: &Join<'_>,
    ) -> Result<(), ErrorCode> {
        let (id, settings) = (join.request.group_id, self.settings);
        let session_timeout = duration_from_ms(join.request.session_timeout_ms);
        if !(settings.min_session_timeout..=settings.max_session_timeout).contains(&session_timeout)
        {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if join.request.member_id.is_empty() && self.group(id).is_none() {
            self.create(clock, out, id)?;
        }
        let result = self.update(clock, out, id, |group, step| group.join(step, join));
        if result == Some(Err(ErrorCode::GROUP_MAX_SIZE_REACHED)) {
            self.warn(
                clock,
                format_args!(
                    "group {id:?} turns client {:?} away: it is at the limit of {} members, or of \
                     the memory for their subscriptions; use fewer consumers or topics",
                    join.client_id, settings.max_members_per_group
                ),
            );
        }
        result.unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID))
    }

    /// Leaves what must be written before the answer in the open batch.
    pub fn beat<'a>(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        beat: &Beat<'a>,
    ) -> Result<ConsumerGroupHeartbeatResponse<'a>, Refusal> {
        let id = beat.request.group_id;
        let not_found =
            |message: &'static str| Refusal(ErrorCode::GROUP_ID_NOT_FOUND, message.into());
        if self.writes.is_backlogged() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.into());
        }
        if beat.is_joining() && self.group(id).is_none() {
            self.create(clock, out, id)?;
        }
        let result = self.update(clock, out, id, |group, step| {
            if group.consumers.is_some() {
                return group.beat(step, beat);
            }
            if !beat.is_joining() || !group.is_vacant() {
                return Err(not_found(
                    "the group uses the classic protocol; stop all its members before any sets group.protocol=consumer",
                ));
            }
            let classic = (group.generation, std::mem::replace(&mut group.protocol_type, CONSUMER_PROTOCOL_TYPE.into()));
            group.generation = FIRST_EPOCH;
            group.consumers.insert(Box::default()).target_epoch = FIRST_EPOCH;
            let result = group.beat(step, beat);
            // Refused before anything was written.
            if group.generation == FIRST_EPOCH {
                (group.consumers, (group.generation, group.protocol_type)) = (None, classic);
            }
            result
        });
        if self.group(id).and_then(|it| it.consumers.as_ref()).is_some_and(|it| it.is_short()) {
            let max_bytes = self.settings.max_member_bytes;
            self.warn(
                clock,
                format_args!(
                    "group {id:?} leaves new partitions unread: its coordinator holds the limit of \
                     {max_bytes} bytes for members; use fewer groups or partitions"
                ),
            );
        }
        result.unwrap_or(Err(not_found("there is no such group")))
    }

    /// Classic replies carry no text, so the log is where a limit explains itself.
    pub fn warn(&mut self, clock: Clock, message: std::fmt::Arguments<'_>) {
        if clock.now >= self.quiet_until {
            self.quiet_until = clock.now + WARNING_INTERVAL;
            log::warn!("{message}");
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.wakes.first().map(|(wake, _)| *wake)
    }

    pub fn handle_timeout(&mut self, clock: Clock, out: &mut Outbox) {
        let due = self.wakes.iter().take_while(|(wake, _)| *wake <= clock.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.update(clock, out, &id, Group::expire);
        }
    }

    /// A marker is replicated.
    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        for group in self.offsets.end_transaction(producer_id, commits) {
            self.track(&group);
        }
    }

    /// Every write up to `last` is replicated.
    pub fn written(&mut self, clock: Clock, out: &mut Outbox, last: WriteId) {
        while let Some(write) = self.writes.pop_through(last) {
            for effect in write.effects {
                match effect {
                    Effect::None => {}
                    Effect::Offset(change) => self.offsets.finish(change),
                    Effect::GroupStored(id) => {
                        self.update(clock, out, &id, |group, step| group.stored(step, write.id));
                    }
                    Effect::Release(to) => out.release(to),
                }
            }
        }
    }

    pub fn resign(mut self, out: &mut Outbox) {
        while let Some(write) = self.writes.pop_through(WriteId::MAX) {
            for effect in write.effects {
                if let Effect::Release(to) = effect {
                    out.fail(to);
                }
            }
        }
        for member in self.groups.values_mut().flat_map(|it| it.group.members.values_mut()) {
            member.refuse_waiting(ErrorCode::NOT_COORDINATOR, out);
        }
    }
}
