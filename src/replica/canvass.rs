//! The election after an outage. A card can lose its last flushed write, so a leader whose copy
//! dates from before its start first hears how the other copies end, and yields to one that
//! goes further. Such a copy has every record of this one that was acknowledged.

use std::ops::Range;
use std::time::Duration;

use super::{Context, Replicas, is_skip};
use crate::cluster::{Partition, Standing};
use crate::store::Leftovers;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::Nodes;

/// For gateways that got their power back together but boot at different speeds.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Canvass {
    until: Duration,
    unheard: Nodes,
}

impl Replicas {
    pub(super) fn plan_canvass(
        &self,
        context: &Context<'_>,
        log: LogId,
        partition: &Partition,
    ) -> Option<Box<Canvass>> {
        let may_answer = |node: &NodeId| {
            let member = context.image.members.get(node).filter(|_| *node != context.me);
            member.is_some_and(|member| member.standing != Standing::WrittenOff)
        };
        let unheard: Nodes = partition.replicas.iter().copied().filter(may_answer).collect();
        (self.unverified.contains(&log) && !unheard.is_empty())
            .then(|| Box::new(Canvass { until: context.now + PATIENCE, unheard }))
    }

    /// `tip` is the last epoch and the end of that node's copy.
    pub(super) fn canvass_answered(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        tip: (i32, i64),
    ) {
        let Some(leader) = self.leader_mut(log) else { return };
        let Some(canvass) = leader.canvass.as_mut().filter(|it| it.unheard.contains(&from)) else {
            return;
        };
        let (image, own) = (context.image, &context.logs.open(log).summary);
        let is_last_skip = |lost: &&Range<i64>| lost.end == own.end && is_skip(lost);
        let skipped_from = own.lost.iter().find(is_last_skip).map(|lost| lost.start);
        // The other copy left the in-sync set, but may have done so after this image was made.
        let (shared_epoch, shared_end) = own.end_of_epoch(tip.0);
        let parted_at = skipped_from
            .filter(|_| image.was_taken_over() && !own.epochs.has_forgotten(tip.0))
            .filter(|_| shared_epoch != tip.0 || shared_end < tip.1)
            .map(|offset| offset.min(shared_end));
        // An epoch that has not begun yet is from another incarnation. A later one on a replica
        // that does not count may be from an old image that ran alone.
        let counts = image.partition(log).is_some_and(|it| it.is_complete_on(from));
        let is_doubtful = own.end == 0 || skipped_from.is_some();
        let goes_further = tip > (own.last_epoch(), own.end)
            && (counts || is_doubtful || tip.0 == own.last_epoch());
        if tip.0 >= leader.epoch || tip.1 == 0 || !goes_further && parted_at.is_none() {
            canvass.unheard.retain(|&node| node != from);
        } else if leader.pending.is_none() && image.is_live(from) {
            // Otherwise the other node would find this copy the longer, and yield in turn.
            parted_at
                .into_iter()
                .for_each(|end| context.logs.truncate(log, end, Leftovers::SetAside));
            leader.yield_to(log, from);
            let change = leader.pending.as_deref().cloned();
            self.proposals.extend(change);
        }
        self.review_canvass(context, log);
    }

    /// Lets the leader start once everyone is heard or the time is up.
    pub(super) fn review_canvass(&mut self, context: &mut Context<'_>, log: LogId) {
        let Some(leader) = self.leader_mut(log).filter(|leader| leader.pending.is_none()) else {
            return;
        };
        let is_over = |it: &mut Box<Canvass>| it.unheard.is_empty() || context.now >= it.until;
        if leader.canvass.take_if(is_over).is_some() {
            self.unverified.remove(&log);
            self.changed.insert(log);
            self.review(context, log);
            self.announce(context, log, None);
        }
    }
}
