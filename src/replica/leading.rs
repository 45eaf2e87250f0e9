//! The leader's side of replication: finding where each follower's log parts from ours, and then
//! pushing what it lacks, as far as its link's window allows.

use std::ops::Range;
use std::time::Duration;

use super::leader::Stream;
use super::{Context, Recipient, Replicas, Role};
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::wire::batch::{base_offset_of, batches};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{Message, ReplicaMessage};
use crate::wire::records::clip;

/// Bytes that a follower may hold unflushed from one leader: enough to keep a card busy.
const WINDOW_BYTES: usize = 4 << 20;
/// One partition's turn on a link.
const CHUNK_BYTES: usize = 256 << 10;
const AUDIT_EVERY: Duration = Duration::from_secs(1);

impl Replicas {
    /// Asks the followers that have no stream to say where they are.
    pub(super) fn announce(&self, context: &mut Context<'_>, log: LogId, only: Option<NodeId>) {
        let Some(leader) = self.appointed(log).filter(|leader| leader.may_share) else { return };
        let waiting = leader.followers.iter().filter(|follower| {
            follower.stream.is_none() && only.is_none_or(|node| node == follower.node)
        });
        for peer in waiting.filter_map(|follower| self.peers.get(&follower.node)) {
            context.links.send_on(
                peer.link,
                &Message::Replica(ReplicaMessage::Lead { log, epoch: leader.epoch }),
            );
        }
    }

    pub(super) fn follow_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
        tip: (i32, i64),
        flushed: i64,
    ) {
        let (Some(Role::Leader(leader)), Some(peer)) =
            (self.roles.get_mut(&log), self.peers.get_mut(&from))
        else {
            return;
        };
        if leader.epoch != epoch || !leader.may_share {
            return;
        }
        if leader.canvass.is_some() {
            return self.canvass_answered(context, from, log, tip);
        }
        let Some(follower) = leader.follower(from) else { return };
        let (summary, (last_epoch, mut end)) = (&context.logs.open(log).summary, tip);
        let (shared_epoch, shared_end) = summary.end_of_epoch(last_epoch);
        if summary.epochs.has_forgotten(last_epoch) {
            // All that it could share with this log has expired, so `push` has it restart.
            end = 0;
        } else if shared_epoch != last_epoch || shared_end < end {
            follower.stream = None;
            let diverged = ReplicaMessage::Diverged { log, epoch, shared_epoch, end: shared_end };
            return context.links.send_on(peer.link, &Message::Replica(diverged));
        }
        // Both ends ask when a link comes up. The second answer is older than the stream.
        if follower.stream.as_ref().is_none_or(|stream| stream.is_paused) {
            let boot = peer.boot;
            follower.stream = Some(Stream {
                boot,
                next: end,
                told_watermark: 0,
                told_start: 0,
                is_paused: false,
            });
            (follower.flushed, follower.flushed_start) = (flushed.min(end), 0);
            peer.owed.insert(log);
            self.review(context, log);
        }
    }

    pub(super) fn pause_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
    ) {
        if self.appointed(log).is_some_and(|leader| leader.epoch == epoch) {
            self.stream(from, log).into_iter().for_each(|stream| stream.is_paused = true);
            self.send_to(context, from, ReplicaMessage::Lead { log, epoch });
        }
    }

    /// Moves the start of a log that this node leads, up to its watermark at most. If that is
    /// urgent, every replica flushes it at once.
    pub fn raise_start(
        &mut self,
        context: &mut Context<'_>,
        log: LogId,
        offset: i64,
        is_urgent: bool,
    ) {
        let offset = offset.min(context.logs.open(log).summary.watermark);
        if let Some(leader) =
            self.leader_mut(log).filter(|leader| is_urgent && offset > leader.urgent_start)
        {
            leader.urgent_start = offset;
            let streams =
                leader.followers.iter_mut().filter_map(|follower| follower.stream.as_mut());
            streams.for_each(|stream| stream.told_start = 0);
        }
        self.owe_followers(context.now, log);
        self.changed.insert(log);
        self.room.dropped = context.logs.raise_start(log, offset, is_urgent).max(self.room.dropped);
    }

    pub(super) fn flushed_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
        offsets: Range<i64>,
    ) {
        let follower = self
            .leader_mut(log)
            .filter(|leader| leader.epoch == epoch)
            .and_then(|leader| leader.follower(from));
        if let Some(follower) = follower
            && let Some(stream) = &follower.stream
        {
            follower.flushed = follower.flushed.max(offsets.end.min(stream.next));
            follower.flushed_start = offsets.start;
            self.review(context, log);
        }
    }

    /// To be called after appending to a log that this node leads.
    pub fn appended(&mut self, now: Duration, log: LogId, bytes: usize) {
        let followers = self.appointed(log).map_or(&[][..], |leader| &leader.followers);
        let copies = followers.iter().filter(|it| !it.is_in_sync && it.stream.is_some()).count();
        if copies > 0 {
            self.throttle.refund(bytes * copies, self.settings.copy_bytes_per_second);
        }
        self.want_room();
        self.owe_followers(now, log);
    }

    fn owe_followers(&mut self, now: Duration, log: LogId) {
        let Some(Role::Leader(leader)) = self.roles.get(&log) else { return };
        for follower in &leader.followers {
            self.audit_at.get_or_insert(now + AUDIT_EVERY);
            if let Some(peer) = self.peers.get_mut(&follower.node) {
                peer.owed.insert(log);
            }
        }
    }

    /// Moves the watermark and widens the in-sync set, as far as the followers' progress allows.
    pub(super) fn review(&mut self, context: &mut Context<'_>, id: LogId) {
        let Some((Role::Leader(leader), log)) = self.roles.get_mut(&id).zip(context.logs.get(id))
        else {
            return;
        };
        if leader.canvass.is_some() {
            return;
        }
        if leader.admit_followers(id, log, |node, boot| context.image.is_live_as(node, boot)) {
            self.proposals.extend(leader.pending.as_deref().cloned());
        }
        let rose =
            leader.watermark(log).is_some_and(|offset| context.logs.raise_watermark(id, offset));
        if rose {
            self.changed.insert(id);
            self.owe_followers(context.now, id);
        }
    }

    /// Drops followers that lag and repeats changes that the controller has not applied. It runs
    /// only while something is behind or pending, so idle partitions cost no timer.
    pub(super) fn audit(&mut self, context: &mut Context<'_>) {
        let is_canvassing =
            |log: &LogId| self.appointed(*log).is_some_and(|it| it.canvass.is_some());
        let canvassing: Vec<LogId> =
            self.unverified.iter().copied().filter(is_canvassing).collect();
        let mut is_busy = !canvassing.is_empty();
        canvassing.into_iter().for_each(|log| self.review_canvass(context, log));
        self.proposals.clear();
        for (&id, role) in &mut self.roles {
            if let Some((Role::Leader(leader), log)) = Some(role).zip(context.logs.get(id)) {
                is_busy |= leader.drop_laggards(context.now, id, log) || leader.pending.is_some();
                self.proposals.extend(leader.pending.as_deref().cloned());
            }
        }
        for peer in self.peers.values_mut() {
            peer.owed.append(&mut peer.unreadable);
        }
        self.audit_at = is_busy.then_some(context.now + AUDIT_EVERY);
    }

    pub(super) fn audit_soon(&mut self, now: Duration) {
        self.audit_at.get_or_insert(now + AUDIT_EVERY);
    }

    /// Sends a peer what it is owed, one chunk of each partition in turn.
    pub(super) fn push(&mut self, context: &mut Context<'_>, node: NodeId) {
        while let Some(peer) =
            self.peers.get_mut(&node).filter(|peer| peer.unacknowledged_bytes < WINDOW_BYTES)
        {
            let Some(id) = peer.next_turn() else { break };
            let is_reading = peer.is_reading;

            let Some((next, log)) = self.next_to_send(context, node, id).zip(context.logs.get(id))
            else {
                continue;
            };
            let arrived = log.summary.arrived;
            match log.find(id, Wanted::range(next, log.summary.end, CHUNK_BYTES)) {
                Found::Memory(pieces) if pieces.is_empty() => {
                    self.send(context, node, id, &[], arrived)
                }
                Found::Memory(pieces) => {
                    pieces.iter().for_each(|piece| self.send(context, node, id, piece, arrived))
                }
                Found::Disk(_) if is_reading => {
                    self.peers.entry(node).and_modify(|peer| _ = peer.awaiting_disk.insert(id));
                }
                Found::Disk(_)
                    if self.is_copying(node, id) && !self.throttle.allows(context.now) =>
                {
                    self.try_later(context.now, node, id)
                }
                Found::Disk(read) => {
                    self.peers.entry(node).and_modify(|peer| peer.is_reading = true);
                    self.reads.push((Recipient::Follower(node), read));
                }
                Found::Damaged { .. } => self.try_later(context.now, node, id),
            }
        }
    }

    fn is_copying(&self, node: NodeId, log: LogId) -> bool {
        let mut followers = self.appointed(log).into_iter().flat_map(|leader| &leader.followers);
        followers.any(|follower| follower.node == node && !follower.is_in_sync)
    }

    fn try_later(&mut self, now: Duration, node: NodeId, log: LogId) {
        self.peers.entry(node).and_modify(|peer| _ = peer.unreadable.insert(log));
        self.audit_soon(now);
    }

    fn stream(&mut self, node: NodeId, log: LogId) -> Option<&mut Stream> {
        self.leader_mut(log)?.follower(node)?.stream.as_mut()
    }

    /// Tells a follower what has expired, and gives the offset of the records to send it, if any.
    fn next_to_send(&mut self, context: &mut Context<'_>, node: NodeId, id: LogId) -> Option<i64> {
        let (leader, log) = self.leader_mut(id).zip(context.logs.get(id))?;
        let (epoch, urgent_start, first) = (leader.epoch, leader.urgent_start, log.layout.first());
        let stream = leader.follower(node)?.stream.as_mut()?;
        let restart = (stream.next < first && !stream.is_paused).then(|| {
            stream.next = first;
            ReplicaMessage::Restart {
                log: id,
                epoch,
                offset: first,
                last_epoch: log.summary.epochs.at(first - 1),
            }
        });
        let offset = log.summary.start.min(stream.next);
        let start = (offset > stream.told_start).then(|| {
            let is_urgent = std::mem::replace(&mut stream.told_start, offset) < urgent_start;
            ReplicaMessage::Start { log: id, epoch, offset, is_urgent }
        });
        let next = (!stream.is_paused).then_some(stream.next);
        restart.into_iter().chain(start).for_each(|message| self.send_to(context, node, message));
        next
    }

    /// Sends batches that start at the stream's next offset, or else a watermark that is news.
    fn send(
        &mut self,
        context: &mut Context<'_>,
        node: NodeId,
        log: LogId,
        bytes: &[u8],
        arrived: i64,
    ) {
        let (Some(Role::Leader(leader)), Some(peer)) =
            (self.roles.get_mut(&log), self.peers.get_mut(&node))
        else {
            return;
        };
        let (epoch, age_ms) = (leader.epoch, context.logs.age() - arrived);
        let stream = leader.follower(node).and_then(|follower| follower.stream.as_mut());
        let Some(stream) = stream.filter(|stream| !stream.is_paused) else { return };
        let summary = &context.logs.open(log).summary;
        let watermark = summary.watermark;
        if bytes.is_empty() && watermark <= stream.told_watermark {
            return;
        }
        let starts_early = base_offset_of(bytes).is_some_and(|base| base < stream.next);
        let clipped = starts_early.then(|| clip(bytes, stream.next..i64::MAX));
        let bytes = clipped.as_deref().unwrap_or(bytes);
        stream.told_watermark = watermark;
        stream.next = batches(bytes).last().map_or(stream.next, |last| last.end_offset());
        if !bytes.is_empty() && (stream.next < summary.end || stream.told_start < summary.start) {
            peer.owed.insert(log);
        }
        peer.unacknowledged_bytes += bytes.len();
        let records = ReplicaMessage::Records { log, epoch, watermark, age_ms, batches: bytes };
        context.links.send_on(peer.link, &Message::Replica(records));
    }

    /// Takes the result of a read that was asked for.
    pub fn read_done(
        &mut self,
        context: &mut Context<'_>,
        recipient: Recipient,
        read: &Read,
        result: Result<Chunk, ReadError>,
    ) {
        let is_current = context.logs.accept(read, result.as_ref().ok());
        let node = match (recipient, &result) {
            (Recipient::Follower(node), _) => node,
            (Recipient::Damaged(wish), Ok(chunk)) if is_current => {
                return self.send_patch(context, read.log, wish, &chunk.batches);
            }
            (Recipient::Damaged(..), _) => return,
        };
        let is_current = is_current
            && self.stream(node, read.log).is_some_and(|stream| stream.next == read.wanted.offset);
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.is_reading = false;

        match result {
            Ok(chunk) if is_current && !chunk.batches.is_empty() => {
                if self.is_copying(node, read.log) {
                    self.throttle.spend(
                        context.now,
                        chunk.batches.len(),
                        self.settings.copy_bytes_per_second,
                    );
                }
                self.send(context, node, read.log, &chunk.batches, read.arrived())
            }
            _ if is_current => self.try_later(context.now, node, read.log),
            _ => drop(peer.owed.insert(read.log)),
        }
    }
}
