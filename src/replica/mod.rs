//! The partitions that this node holds, each as leader or follower, replicated the Kafka way: by
//! leader epochs and an in-sync set that only the controller changes.
//!
//! A record is below the watermark once every in-sync replica has flushed it. Leaders push changes
//! over the peer links, so a partition that is idle costs no message, timer or write.

mod canvass;
mod following;
mod leader;
mod leading;
mod repair;
mod retention;
mod room;
mod throttle;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use leader::Leader;

use crate::cluster::{Doubt, Image, LinkId, Links, Partition, Touched, WhenFull};
use crate::store::{Leftovers, Logs, Read, Ticket};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::lean::{Gather, Table};
use crate::wire::peer::{InSyncChange, Message, ReplicaMessage};

/// More offsets than one partition can be given between two checkpoints.
const SKIPPED_OFFSETS: i64 = 100_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub when_full: WhenFull,
    /// How often to look for records to expire or compact.
    pub upkeep_interval: Duration,
    pub copy_bytes_per_second: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            when_full: WhenFull::default(),
            upkeep_interval: Duration::from_secs(15),
            copy_bytes_per_second: 4 << 20,
        }
    }
}

/// Whom a read is for.
#[derive(Clone, Copy)]
pub enum Recipient {
    Follower(NodeId),
    Damaged(repair::Wish),
}

/// The rest of the node, as replication needs it.
pub struct Context<'a> {
    pub now: Duration,
    pub me: NodeId,
    /// Whether the controller has renewed this node's leader epochs since it started.
    pub is_registered: bool,
    pub image: &'a Image,
    pub links: &'a mut Links,
    pub logs: &'a mut Logs,
}

enum Role {
    Leader(Leader),
    Follower {
        leader: NodeId,
        epoch: i32,
    },
    /// The partition has no leader, or this node waits for a new epoch to lead it in.
    Waiting,
}

/// A member that this node has a link to.
struct Peer {
    link: LinkId,
    boot: u64,
    /// Logs that it may lack records or a watermark of.
    owed: BTreeSet<LogId>,
    /// Logs that wait for the read under way, and logs whose last read failed.
    awaiting_disk: BTreeSet<LogId>,
    unreadable: BTreeSet<LogId>,
    is_reading: bool,
    last_served: Option<LogId>,
    last_read: Option<LogId>,
    unacknowledged_bytes: usize,
}

impl Peer {
    /// Logs take turns in the order of their ids, and those that need the card only while it is free.
    fn next_turn(&mut self) -> Option<LogId> {
        let (logs, last) = match self.is_reading || self.awaiting_disk.is_empty() {
            true => (&mut self.owed, &mut self.last_served),
            false => (&mut self.awaiting_disk, &mut self.last_read),
        };
        let after_last = last.and_then(|last| logs.range(last..).find(|&&log| log != last));
        *last = Some(*after_last.or(logs.first())?);
        last.inspect(|log| _ = logs.remove(log))
    }

    fn has_work(&self) -> bool {
        !self.owed.is_empty() || !self.is_reading && !self.awaiting_disk.is_empty()
    }
}

#[derive(Default)]
pub struct Replicas {
    settings: Settings,
    roles: Table<LogId, Role>,
    peers: BTreeMap<NodeId, Peer>,
    /// Leaders that this node has needed a link to.
    followed: BTreeSet<NodeId>,
    /// Logs whose shared mark is not flushed yet.
    marking: BTreeMap<LogId, Ticket>,
    /// Bytes received from leaders, to be credited once flushed.
    credits: VecDeque<(Ticket, LinkId, u32)>,
    audit_at: Option<Duration>,
    upkeep_at: Option<Duration>,
    /// The last upkeep closed segments, and the next comes soon to compact them.
    has_rolled: bool,
    /// Logs not compared with another replica since this run began, or since they had no leader.
    unverified: BTreeSet<LogId>,
    room: room::Room,
    repairs: repair::Repairs,
    throttle: throttle::Throttle,
    /// Logs whose watermark or role has changed, for the broker to take.
    pub changed: BTreeSet<LogId>,
    /// Changes for the broker to send to the controller.
    pub proposals: Vec<InSyncChange>,
    /// Reads for the broker to run.
    pub reads: Vec<(Recipient, Box<Read>)>,
}

impl Replicas {
    pub fn new(settings: Settings, logs: &Logs) -> Self {
        Self { settings, unverified: logs.ids().gather(), ..Self::default() }
    }

    /// `None` also while a leader is still making sure that it should lead.
    pub fn leader(&self, log: LogId) -> Option<&Leader> {
        self.appointed(log).filter(|leader| leader.canvass.is_none())
    }

    fn appointed(&self, log: LogId) -> Option<&Leader> {
        match self.roles.get(&log)? {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    fn leader_mut(&mut self, log: LogId) -> Option<&mut Leader> {
        match self.roles.get_mut(&log)? {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        [self.audit_at, self.upkeep_at, self.room.retry_at, self.repairs.due]
            .into_iter()
            .flatten()
            .min()
    }

    fn send_to(&self, context: &mut Context<'_>, node: NodeId, message: ReplicaMessage<'_>) {
        if let Some(peer) = self.peers.get(&node) {
            context.links.send_on(peer.link, &Message::Replica(message));
        }
    }

    /// Gives up every role, for a node that is no member any more or is one anew.
    pub fn resign(&mut self, logs: &Logs) {
        let changed = self.changed.iter().chain(self.roles.keys()).copied().gather();
        *self = Self { changed, ..Self::new(self.settings, logs) };
    }

    /// Before any role is taken: keeps the logs that the metadata does not know, and makes sure
    /// that no offset of a log without a better copy is given out twice.
    pub fn settle_doubt(&mut self, context: &mut Context<'_>, doubt: Doubt) {
        self.resign(context.logs);
        let (me, image) = (context.me, context.image);
        let is_unknown =
            |log: &LogId| image.partition(*log).is_none_or(|it| !it.replicas.contains(&me));
        for log in context.logs.ids().filter(is_unknown).collect::<Vec<_>>() {
            context.logs.delete(log, Leftovers::SetAside);
        }
        for (log, _, partition) in image.partitions().filter(|_| doubt.lost_writes) {
            let lost = context.logs.get(log).map_or(&[][..], |log| &log.summary.lost);
            let skipped = lost.iter().find(|lost| is_skip(lost));
            if partition.depends_on(me) {
                context.logs.skip(log, SKIPPED_OFFSETS);
                self.unverified.insert(log);
                context
                    .logs
                    .open(log)
                    .summary
                    .lost
                    .iter()
                    .for_each(|lost| report_loss(image, log, lost));
            } else if let Some(start) = skipped.map(|lost| lost.start) {
                // It may have skipped while it took itself for the only copy.
                context.logs.truncate(log, start, Leftovers::SetAside);
            }
        }
    }

    /// Takes on the roles that the metadata gives this node, and deletes logs that it does not.
    pub fn metadata_changed(&mut self, context: &mut Context<'_>, touched: &Touched) {
        let mut logs = touched.logs.clone();
        if touched.everything {
            let assigned = context
                .image
                .partitions()
                .filter(|(_, _, partition)| partition.replicas.contains(&context.me));
            logs.extend(assigned.map(|(log, ..)| log).chain(context.logs.ids()));
        }
        for log in logs {
            match context
                .image
                .partition(log)
                .filter(|partition| partition.replicas.contains(&context.me))
            {
                Some(partition) => self.assume_role(context, log, partition),
                None if context.logs.get(log).is_some() => {
                    context.logs.delete(log, Leftovers::Discard);
                    self.unverified.remove(&log);
                    self.roles.remove(&log);
                }
                None => continue,
            }
            self.changed.insert(log);
        }
    }

    fn assume_role(&mut self, context: &mut Context<'_>, log: LogId, partition: &Partition) {
        let (me, epoch) = (context.me, partition.leader_epoch);
        let topic = context.image.topic(log.topic);
        context.logs.set_segment_bytes(log, topic.and_then(|topic| topic.settings.segment_bytes()));
        let summary = &context.logs.open(log).summary;
        let (is_shared, end) = (summary.shared, summary.end);
        // No other node has or can get a record of such a log, so no controller is needed.
        let is_private = !is_shared && partition.depends_on(me) && partition.min_in_sync == 1;
        let is_appointed = partition.leader == Some(me) && context.is_registered;
        if is_appointed || is_private {
            if self.appointed(log).is_none_or(|leader| leader.epoch != epoch) {
                let canvass = self.plan_canvass(context, log, partition);
                self.roles.insert(log, Role::Leader(Leader::new(epoch, end, canvass)));
            }
            self.lead(context, log, partition, is_appointed);
        } else if let Some(leader) = partition.leader.filter(|&leader| leader != me) {
            if !is_shared {
                // Only after damage can a log that was never shared both hold records and have
                // another leader. Its history is then not to be trusted.
                if end > 0 {
                    context.logs.truncate(log, 0, Leftovers::SetAside);
                }
                context.logs.share(log);
            }
            self.followed.insert(leader);
            let old = self.roles.insert(log, Role::Follower { leader, epoch });
            if !matches!(old, Some(Role::Follower { epoch: old, .. }) if old == epoch) {
                self.room.paused.remove(&log);
                self.follow(context, log);
            }
        } else {
            // Whoever leads next may be elected by force, and should yield to a longer copy.
            self.unverified.insert(log);
            self.roles.insert(log, Role::Waiting);
        }
    }

    fn lead(
        &mut self,
        context: &mut Context<'_>,
        log: LogId,
        partition: &Partition,
        is_appointed: bool,
    ) {
        let Some(Role::Leader(leader)) = self.roles.get_mut(&log) else { return };
        leader.update(context.me, partition);
        if is_appointed && !leader.followers.is_empty() {
            if !context.logs.open(log).summary.shared {
                self.marking.insert(log, context.logs.share(log));
            }
            leader.may_share = !self.marking.contains_key(&log);
            self.announce(context, log, None);
            self.audit_soon(context.now);
        }
        self.review(context, log);
    }

    /// Starts replication afresh with each member whose link is new, and ends it where it is gone.
    pub fn peers_changed(&mut self, context: &mut Context<'_>) {
        let linked = context.image.members.iter().filter_map(|(&node, member)| {
            let (link, hello) =
                context.links.to(member.store).filter(|(_, hello)| hello.cluster.is_some())?;
            Some((node, (link, hello.boot.id)))
        });
        let linked: BTreeMap<NodeId, (LinkId, u64)> = linked.gather();
        let gone = self.peers.extract_if(.., |node, peer| {
            linked.get(node).is_none_or(|&(link, _)| link != peer.link)
        });
        for (node, _) in gone {
            for role in self.roles.values_mut() {
                if let Role::Leader(leader) = role
                    && let Some(follower) = leader.follower(node)
                {
                    follower.stream = None;
                }
            }
        }
        for (node, (link, boot)) in linked {
            if self.peers.contains_key(&node) {
                continue;
            }
            let (owed, awaiting_disk, unreadable) = Default::default();
            let peer = Peer {
                link,
                boot,
                owed,
                awaiting_disk,
                unreadable,
                is_reading: false,
                last_served: None,
                last_read: None,
                unacknowledged_bytes: 0,
            };
            self.peers.insert(node, peer);
            let follows_it = |log: &LogId| matches!(self.roles.get(log), Some(&Role::Follower { leader, .. }) if leader == node);
            self.room.paused.retain(|log, _| !follows_it(log));
            for (&log, role) in &self.roles {
                match *role {
                    Role::Leader(_) => self.announce(context, log, Some(node)),
                    Role::Follower { leader, .. } if leader == node => self.follow(context, log),
                    _ => {}
                }
            }
        }
    }

    pub fn message_received(
        &mut self,
        context: &mut Context<'_>,
        link: LinkId,
        message: ReplicaMessage<'_>,
    ) {
        let Some((&from, peer)) = self.peers.iter_mut().find(|(_, peer)| peer.link == link) else {
            return;
        };
        match message {
            ReplicaMessage::Lead { log, epoch } => self.lead_received(context, from, log, epoch),
            ReplicaMessage::Follow { log, epoch, last_epoch, end, flushed } => {
                self.follow_received(context, from, log, epoch, (last_epoch, end), flushed);
            }
            ReplicaMessage::Diverged { log, epoch, shared_epoch, end } => {
                self.diverged_received(context, from, log, epoch, (shared_epoch, end));
            }
            ReplicaMessage::Records { log, epoch, watermark, age_ms, batches } => {
                let link = peer.link;
                let is_followed = self.follows(log, from, epoch);
                let ticket = is_followed
                    .then(|| self.records_received(context, link, log, watermark, age_ms, batches));
                if !batches.is_empty() {
                    self.credits.push_back((
                        ticket.flatten().unwrap_or_default(),
                        link,
                        batches.len() as u32,
                    ));
                }
            }
            ReplicaMessage::Flushed { log, epoch, start, offset } => {
                self.flushed_received(context, from, log, epoch, start..offset)
            }
            ReplicaMessage::Start { log, epoch, offset, is_urgent } => {
                if self.follows(log, from, epoch) {
                    self.start_received(context, log, offset, is_urgent);
                }
            }
            ReplicaMessage::Restart { log, epoch, offset, last_epoch } => {
                if self.follows(log, from, epoch) {
                    self.restart_received(context, log, epoch, offset, last_epoch);
                }
            }
            ReplicaMessage::Trim { log, epoch, offset } => {
                self.trim_received(context, log, epoch, offset)
            }
            ReplicaMessage::Pause { log, epoch } => self.pause_received(context, from, log, epoch),
            ReplicaMessage::Want { log, offsets, epoch, erased_until, whole } => {
                self.want_received(context, from, log, offsets, epoch, (erased_until, whole))
            }
            ReplicaMessage::Patch { log, batches } => self.patch_received(context, log, batches),
            ReplicaMessage::Lacks { log, offsets } => {
                self.lacks_received(context, from, log, offsets)
            }
            ReplicaMessage::Credit { bytes } => {
                peer.unacknowledged_bytes =
                    peer.unacknowledged_bytes.saturating_sub(bytes as usize);
            }
        }
    }

    /// More of a log is on this node's card.
    pub fn flushed(&mut self, context: &mut Context<'_>, log: LogId) {
        match self.roles.get(&log) {
            Some(Role::Leader(_)) => self.review(context, log),
            Some(Role::Follower { .. }) => self.report_flushed(context, log),
            _ => {}
        }
    }

    /// Does all that is due.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        let marked: Vec<_> =
            self.marking.extract_if(.., |_, ticket| context.logs.is_flushed(*ticket)).collect();
        for (log, _) in marked {
            if let Some(leader) = self.leader_mut(log) {
                leader.may_share = true;
                self.announce(context, log, None);
            }
        }
        if self.audit_at.is_some_and(|at| at <= context.now) {
            self.audit(context);
        }
        if !self.proposals.is_empty() {
            self.audit_soon(context.now);
        }
        if *self.upkeep_at.get_or_insert(context.now + self.settings.upkeep_interval) <= context.now
        {
            self.upkeep(context);
        }
        self.poll_room(context);
        self.poll_repairs(context);
        self.return_credit(context);
        let owed: Vec<NodeId> =
            self.peers.iter().filter(|(_, peer)| peer.has_work()).map(|(&node, _)| node).collect();
        owed.into_iter().for_each(|node| self.push(context, node));
        self.followed.retain(|node| context.image.members.contains_key(node));
        for member in self
            .followed
            .iter()
            .map(|node| &context.image.members[node])
            .filter(|member| member.is_live)
        {
            context.links.want_store(context.now, member.store, &member.endpoints.peer);
        }
    }
}

fn is_skip(lost: &std::ops::Range<i64>) -> bool {
    lost.end - lost.start >= SKIPPED_OFFSETS
}

pub fn report_loss(image: &Image, log: LogId, offsets: &std::ops::Range<i64>) {
    let (name, first, last) = (image.describe(log), offsets.start, offsets.end - 1);
    log::error!(
        "records of {name} at offsets {first} to {last} may be lost; consumers go on after them"
    );
}
