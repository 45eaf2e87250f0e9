//! The leader's side of replication: finding where each follower's log parts from ours, and then
//! pushing what it lacks, as far as its link's window allows.

use std::time::Duration;

use super::leader::Stream;
use super::{Context, Replicas, Role};
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{Message, ReplicaMessage};

/// Bytes that a follower may hold unflushed from one leader: enough to keep a card busy.
const WINDOW_BYTES: usize = 4 << 20;
/// One partition's turn on a link.
const CHUNK_BYTES: usize = 256 << 10;
const AUDIT_EVERY: Duration = Duration::from_secs(1);

impl Replicas {
    /// Asks the followers that have no stream to say where they are.
    pub(super) fn announce(&self, context: &mut Context<'_>, log: LogId, only: Option<NodeId>) {
        let Some(leader) = self.leader(log).filter(|leader| leader.may_share) else { return };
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
        let Some(follower) = leader.follower(from) else { return };
        let (last_epoch, end) = tip;
        let (shared_epoch, shared_end) = context.logs.open(log).summary.end_of_epoch(last_epoch);
        if shared_epoch != last_epoch || shared_end < end {
            follower.stream = None;
            let diverged = ReplicaMessage::Diverged { log, epoch, shared_epoch, end: shared_end };
            return context.links.send_on(peer.link, &Message::Replica(diverged));
        }
        // Both ends ask when a link comes up. The second answer is older than the stream.
        if follower.stream.is_none() {
            follower.stream = Some(Stream { boot: peer.boot, next: end, told_watermark: 0 });
            follower.flushed = flushed.min(end);
            peer.owed.insert(log);
            self.review(context, log);
        }
    }

    pub(super) fn flushed_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
        offset: i64,
    ) {
        let follower = self
            .leader_mut(log)
            .filter(|leader| leader.epoch == epoch)
            .and_then(|leader| leader.follower(from));
        if let Some(follower) = follower
            && let Some(stream) = &follower.stream
        {
            follower.flushed = follower.flushed.max(offset.min(stream.next));
            self.review(context, log);
        }
    }

    /// To be called after appending to a log that this node leads.
    pub fn appended(&mut self, now: Duration, log: LogId) {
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
        if leader.admit_followers(id, log, |node, boot| context.image.is_live_as(node, boot)) {
            self.proposals.extend(leader.pending.as_deref().cloned());
        }
        let rose =
            leader.watermark(log).is_some_and(|offset| context.logs.raise_watermark(id, offset));
        if rose {
            self.changed.insert(id);
            self.appended(context.now, id);
        }
    }

    /// Drops followers that lag and repeats changes that the controller has not applied. It runs
    /// only while something is behind or pending, so idle partitions cost no timer.
    pub(super) fn audit(&mut self, context: &mut Context<'_>) {
        let mut is_busy = false;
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
        let mut deferred = Vec::new();
        while let Some(peer) =
            self.peers.get_mut(&node).filter(|peer| peer.unacknowledged_bytes < WINDOW_BYTES)
        {
            let after_last =
                peer.last_served.and_then(|last| peer.owed.range(last..).find(|&&log| log != last));
            let Some(&id) = after_last.or(peer.owed.first()) else { break };
            peer.owed.remove(&id);
            peer.last_served = Some(id);
            let is_reading = peer.is_reading;
            let Some((stream, log)) = self.stream(node, id).zip(context.logs.get(id)) else {
                continue;
            };
            match log.find(id, Wanted::range(stream.next, log.summary.end, CHUNK_BYTES)) {
                Found::Memory(pieces) if pieces.is_empty() => self.send(context, node, id, &[]),
                Found::Memory(pieces) => {
                    pieces.iter().for_each(|piece| self.send(context, node, id, piece))
                }
                Found::Disk(_) if is_reading => deferred.push(id),
                Found::Disk(read) => {
                    self.peers.entry(node).and_modify(|peer| peer.is_reading = true);
                    self.reads.push((node, read));
                }
            }
        }
        if let Some(peer) = self.peers.get_mut(&node) {
            peer.awaiting_disk.extend(deferred);
        }
    }

    fn stream(&mut self, node: NodeId, log: LogId) -> Option<&mut Stream> {
        self.leader_mut(log)?.follower(node)?.stream.as_mut()
    }

    /// Sends batches that start at the stream's next offset, or else a watermark that is news.
    fn send(&mut self, context: &mut Context<'_>, node: NodeId, log: LogId, batches: &[u8]) {
        let (Some(Role::Leader(leader)), Some(peer)) =
            (self.roles.get_mut(&log), self.peers.get_mut(&node))
        else {
            return;
        };
        let epoch = leader.epoch;
        let Some(stream) = leader.follower(node).and_then(|follower| follower.stream.as_mut())
        else {
            return;
        };
        let summary = &context.logs.open(log).summary;
        let watermark = summary.watermark;
        if batches.is_empty() && watermark <= stream.told_watermark {
            return;
        }
        stream.told_watermark = watermark;
        stream.next = crate::wire::batch::batches(batches)
            .last()
            .map_or(stream.next, |last| last.end_offset());
        if stream.next < summary.end {
            peer.owed.insert(log);
        }
        peer.unacknowledged_bytes += batches.len();
        context.links.send_on(
            peer.link,
            &Message::Replica(ReplicaMessage::Records { log, epoch, watermark, batches }),
        );
    }

    /// Takes the result of a read that `push` asked for.
    pub fn read_done(
        &mut self,
        context: &mut Context<'_>,
        node: NodeId,
        read: &Read,
        result: Result<Chunk, ReadError>,
    ) {
        let is_current = context.logs.accept(read, result.as_ref().ok())
            && self.stream(node, read.log).is_some_and(|stream| stream.next == read.wanted.offset);
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.is_reading = false;
        peer.owed.append(&mut peer.awaiting_disk);
        match result {
            Ok(chunk) if is_current && !chunk.batches.is_empty() => {
                self.send(context, node, read.log, &chunk.batches)
            }
            _ if is_current => {
                peer.unreadable.insert(read.log);
                self.audit_soon(context.now);
            }
            _ => drop(peer.owed.insert(read.log)),
        }
    }
}
