//! The follower's side of replication: cutting its log back to where it parts from the leader's,
//! appending what the leader sends, and reporting what is flushed.

use super::{Context, Replicas, Role};
use crate::wire::batch::batches;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{Message, ReplicaMessage};

impl Replicas {
    fn follows(&self, log: LogId, node: NodeId, in_epoch: i32) -> bool {
        matches!(self.roles.get(&log), Some(&Role::Follower { leader, epoch }) if (leader, epoch) == (node, in_epoch))
    }

    fn send_to_leader(
        &self,
        context: &mut Context<'_>,
        log: LogId,
        message: impl FnOnce(i32) -> ReplicaMessage<'static>,
    ) {
        if let Some(&Role::Follower { leader, epoch }) = self.roles.get(&log)
            && let Some(peer) = self.peers.get(&leader)
        {
            context.links.send_on(peer.link, &Message::Replica(message(epoch)));
        }
    }

    /// Tells the leader how this copy ends.
    pub(super) fn follow(&self, context: &mut Context<'_>, log: LogId) {
        let copy = context.logs.open(log);
        let (last_epoch, end, flushed) =
            (copy.summary.last_epoch(), copy.summary.end, copy.flushed);
        self.send_to_leader(context, log, |epoch| ReplicaMessage::Follow {
            log,
            epoch,
            last_epoch,
            end,
            flushed,
        });
    }

    pub(super) fn report_flushed(&self, context: &mut Context<'_>, log: LogId) {
        let offset = context.logs.open(log).flushed;
        self.send_to_leader(context, log, |epoch| ReplicaMessage::Flushed { log, epoch, offset });
    }

    pub(super) fn lead_received(
        &self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
    ) {
        if self.follows(log, from, epoch) {
            self.follow(context, log);
        }
    }

    /// Cuts back to the end of the last epoch that both logs may share, and asks again. Never to
    /// this node's own watermark, which may lag behind what was acknowledged.
    pub(super) fn diverged_received(
        &self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
        shared: (i32, i64),
    ) {
        if !self.follows(log, from, epoch) {
            return;
        }
        let summary = &context.logs.open(log).summary;
        let end = summary.end_of_epoch(shared.0).1.min(shared.1).max(0);
        if end < summary.watermark {
            let (name, watermark) = (context.image.describe(log), summary.watermark);
            log::error!(
                "the leader of {name} lacks offsets {end} to {} that were acknowledged; they are lost",
                watermark - 1
            );
        }
        if end < summary.end {
            context.logs.truncate(log, end);
            self.follow(context, log);
        }
    }

    pub(super) fn records_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
        watermark: i64,
        bytes: &[u8],
    ) {
        let Some(link) = self.peers.get(&from).map(|peer| peer.link) else { return };
        let mut ticket = None;
        if self.follows(log, from, epoch) {
            let summary = &context.logs.open(log).summary;
            let (mut end, mut last_epoch, mut size) = (summary.end, summary.last_epoch(), 0);
            for batch in batches(bytes) {
                if batch.base_offset() == end
                    && batch.last_offset_delta() >= 0
                    && (last_epoch..=epoch).contains(&batch.leader_epoch())
                {
                    (end, last_epoch, size) =
                        (batch.end_offset(), batch.leader_epoch(), size + batch.size());
                }
            }
            if size != bytes.len() {
                log::warn!(
                    "node {from} sent records that do not continue {}; starting over",
                    context.image.describe(log)
                );
                return context.links.close(link);
            }
            ticket = (size > 0).then(|| context.logs.append_placed(log, bytes));
            if context.logs.raise_watermark(log, watermark.min(end)) {
                self.changed.insert(log);
            }
        }
        if !bytes.is_empty() {
            self.credits.push_back((ticket.unwrap_or_default(), link, bytes.len() as u32));
        }
    }

    /// Opens the leaders' windows by what has been flushed. While the card fails they stay shut.
    pub(super) fn return_credit(&mut self, context: &mut Context<'_>) {
        let logs = &*context.logs;
        while let Some((_, link, mut bytes)) = self
            .credits
            .pop_front_if(|(ticket, ..)| logs.is_flushed(*ticket) && logs.trouble().is_none())
        {
            while let Some((.., more)) = self
                .credits
                .pop_front_if(|(ticket, next, _)| *next == link && logs.is_flushed(*ticket))
            {
                bytes = bytes.saturating_add(more);
            }
            context.links.send_on(link, &Message::Replica(ReplicaMessage::Credit { bytes }));
        }
    }
}
