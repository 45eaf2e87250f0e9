//! The follower's side of replication: cutting its log back to where it parts from the leader's,
//! appending what the leader sends, and reporting what is flushed.

use super::{Context, Replicas, Role};
use crate::cluster::{EPOCH_LEAP, LinkId};
use crate::store::{Leftovers, NEW_OFFSET_MAX, Summary, Ticket};
use crate::wire::batch::batches;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{Message, ReplicaMessage};

/// Records that the old incarnation of a cluster took may have been acknowledged, whatever the
/// watermark here says.
fn leftovers(summary: &Summary, epoch: i32) -> Leftovers {
    let is_reborn = epoch.saturating_sub(summary.last_epoch()) >= EPOCH_LEAP / 2;
    if is_reborn { Leftovers::SetAside } else { Leftovers::Discard }
}

impl Replicas {
    pub(super) fn follows(&self, log: LogId, node: NodeId, in_epoch: i32) -> bool {
        matches!(self.roles.get(&log), Some(&Role::Follower { leader, epoch }) if (leader, epoch) == (node, in_epoch))
    }

    pub(super) fn send_to_leader(
        &self,
        context: &mut Context<'_>,
        log: LogId,
        message: impl FnOnce(i32) -> ReplicaMessage<'static>,
    ) {
        if let Some(&Role::Follower { leader, epoch }) = self.roles.get(&log) {
            self.send_to(context, leader, message(epoch));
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
        let copy = context.logs.open(log);
        let (start, offset) = (copy.flushed_start, copy.flushed);
        self.send_to_leader(context, log, |epoch| ReplicaMessage::Flushed {
            log,
            epoch,
            start,
            offset,
        });
    }

    pub(super) fn lead_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        epoch: i32,
    ) {
        if !self.follows(log, from, epoch) {
            return;
        }
        match self.room.paused.get_mut(&log) {
            Some(is_confirmed) => *is_confirmed = true,
            None => self.follow(context, log),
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
        // The leader may have the records that this copy skipped.
        let skipped = summary.lost.iter().find(|lost| lost.contains(&end));
        let end = skipped.map_or(end, |lost| lost.start);
        let mut leftovers = leftovers(summary, epoch);
        if end < summary.watermark {
            let (name, last) = (context.image.describe(log), summary.watermark - 1);
            log::error!(
                "the leader of {name} lacks offsets {end} to {last}, which were acknowledged"
            );
            leftovers = Leftovers::SetAside;
        }
        if end < summary.end {
            context.logs.truncate(log, end, leftovers);
            self.follow(context, log);
        }
    }

    /// Gives the ticket of the append, if there is one.
    pub(super) fn records_received(
        &mut self,
        context: &mut Context<'_>,
        link: LinkId,
        log: LogId,
        watermark: i64,
        age_ms: i64,
        bytes: &[u8],
    ) -> Option<Ticket> {
        let Some(&Role::Follower { leader, epoch }) = self.roles.get(&log) else { return None };
        if self.room.paused.contains_key(&log) || !bytes.is_empty() && !self.has_room(context, log)
        {
            return None;
        }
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
            let name = context.image.describe(log);
            log::warn!("node {leader} sent records that do not continue {name}; starting over");
            context.links.close(link);
            return None;
        }
        let ticket = (size > 0).then(|| context.logs.append_placed(log, bytes, age_ms));
        if end >= watermark {
            self.unverified.remove(&log);
        }
        if context.logs.raise_watermark(log, watermark.min(end)) {
            self.changed.insert(log);
        }
        ticket
    }

    pub(super) fn start_received(
        &mut self,
        context: &mut Context<'_>,
        log: LogId,
        offset: i64,
        is_urgent: bool,
    ) {
        let offset = offset.min(context.logs.open(log).summary.end);
        let ticket = context.logs.raise_start(log, offset, is_urgent);
        self.room.dropped = self.room.dropped.max(ticket);
        if is_urgent && context.logs.is_flushed(ticket) {
            self.report_flushed(context, log);
        }
    }

    pub(super) fn restart_received(
        &self,
        context: &mut Context<'_>,
        log: LogId,
        epoch: i32,
        offset: i64,
        last_epoch: i32,
    ) {
        if !self.room.paused.contains_key(&log) && (1..=NEW_OFFSET_MAX).contains(&offset) {
            let leftovers = leftovers(&context.logs.open(log).summary, epoch);
            context.logs.restart(log, offset, last_epoch, leftovers);
        }
    }

    /// Opens the leaders' windows by what has been flushed. While the card fails they stay shut.
    pub(super) fn return_credit(&mut self, context: &mut Context<'_>) {
        let logs = &*context.logs;
        while let Some((_, link, mut bytes)) =
            self.credits.pop_front_if(|(ticket, ..)| logs.is_flushed(*ticket) && !logs.is_broken())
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
