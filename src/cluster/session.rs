//! This node's standing with the controller: registering when it starts or was fenced, and handing
//! its work over before it stops.

use std::time::Duration;

use super::Cluster;
use super::calls::Waiter;
use crate::store::Logs;
use crate::wire::ids::NodeId;
use crate::wire::peer::{Boot, FORMAT_LEVEL, Request};

const REGISTER_TIMEOUT: Duration = Duration::from_secs(2);
/// Time for one election, should the controller be stopping too. Without a quorum nothing can be
/// handed over, and the node stops all the same.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    Leaving { deadline: Duration },
    Left,
}

impl Cluster {
    pub fn leave(&mut self, now: Duration) {
        if self.phase == Phase::Running {
            self.phase = Phase::Leaving { deadline: now + HANDOVER_TIMEOUT };
            self.own_call.take().inspect(|&call| self.calls.cancel(call));
        }
    }

    pub fn has_left(&self) -> bool {
        self.phase == Phase::Left
    }

    pub(super) fn keep_session(&mut self, now: Duration, logs: &Logs) {
        let request = match self.phase {
            Phase::Running if logs.is_broken() => self.resignation(),
            Phase::Running => self.registration(logs),
            Phase::Leaving { deadline } => self.next_step_of_leaving(now >= deadline),
            Phase::Left => None,
        };
        if let Some(request) =
            request.filter(|_| !self.own_call.is_some_and(|call| self.calls.is_pending(call)))
        {
            self.own_call = Some(self.calls.start(request, Waiter::Nobody, now + REGISTER_TIMEOUT));
        }
    }

    fn registration(&self, logs: &Logs) -> Option<Request> {
        let (node, image) = self.view()?;
        let is_current = self.is_registered() && image.members[&node].endpoints == self.endpoints;
        (!is_current && logs.is_flushed(self.boot_written)).then(|| Request::Register {
            node,
            store: self.identity.store,
            boot: Boot { commits: logs.commits(), ..self.boot },
            endpoints: Box::new(self.endpoints.clone()),
            format_level: FORMAT_LEVEL,
        })
    }

    /// This node's id, if another live member could take over its work.
    fn relievable(&self) -> Option<NodeId> {
        let (me, image) = self.view()?;
        image.members.iter().any(|(&node, member)| node != me && member.is_live).then_some(me)
    }

    fn resignation(&self) -> Option<Request> {
        let node = self.relievable().filter(|_| self.is_registered())?;
        Some(Request::Leave { node, boot: self.boot.id })
    }

    fn next_step_of_leaving(&mut self, is_late: bool) -> Option<Request> {
        if self.relievable().is_some() && !is_late && self.links.peers().next().is_some() {
            if self.is_registered() {
                return self.resignation();
            }
            if self.controller.is_some()
                && self.quorum.as_mut().is_some_and(|quorum| quorum.hand_over())
            {
                return None;
            }
        }
        self.phase = Phase::Left;
        None
    }
}
