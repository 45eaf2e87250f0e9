//! The election after an outage. A card can lose its last flushed write, so a leader whose copy
//! dates from before its start first hears how the other complete copies end, and yields to one
//! that goes further.

use std::time::Duration;

use super::{Context, Replicas};
use crate::cluster::Partition;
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
        let complete = partition.in_sync.iter().chain(&partition.eligible);
        let unheard: Nodes = complete.copied().filter(|&node| node != context.me).collect();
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
        let own = &context.logs.open(log).summary;
        if tip <= (own.last_epoch(), own.end) {
            canvass.unheard.retain(|&node| node != from);
        } else if leader.pending.is_none() {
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
