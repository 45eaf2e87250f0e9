//! This node's requests to the controller. Each is repeated until it is answered or its time is
//! up, and completes only once the local metadata shows its effect.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller::Caller;
use crate::wire::ids::StoreId;
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Outcome, Refusal, Request};

const REPEAT_AFTER: Duration = Duration::from_secs(1);
const CALLS_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// Who waits for a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waiter {
    Nobody,
    Broker,
    Applicant(Caller),
}

struct Call {
    request: Request,
    waiter: Waiter,
    deadline: Duration,
    sent: Option<(StoreId, Duration)>,
    answer: Option<(u64, Outcome)>,
}

pub struct Calls {
    calls: BTreeMap<CallId, Call>,
    next_id: u64,
}

impl Calls {
    /// `first_id` is random, so that an answer meant for an earlier run matches nothing.
    pub fn new(first_id: u64) -> Self {
        Self { calls: BTreeMap::new(), next_id: first_id }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn is_pending(&self, id: CallId) -> bool {
        self.calls.contains_key(&id)
    }

    pub fn start(&mut self, request: Request, waiter: Waiter, deadline: Duration) -> CallId {
        self.next_id = self.next_id.wrapping_add(1);
        let busy = || {
            (
                0,
                Err(Refusal::new(
                    ErrorCode::REQUEST_TIMED_OUT,
                    "too many changes are waiting for the controller; try again",
                )),
            )
        };
        let answer = (self.calls.len() >= CALLS_MAX).then(busy);
        self.calls
            .insert(CallId(self.next_id), Call { request, waiter, deadline, sent: None, answer });
        CallId(self.next_id)
    }

    pub fn cancel(&mut self, id: CallId) {
        self.calls.remove(&id);
    }

    /// The first answer counts: a later one is to a repeat, and may find the work already done.
    pub fn answered(&mut self, id: CallId, index: u64, outcome: Outcome) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.answer.get_or_insert((index, outcome));
        }
    }

    /// Offers `send` each call that this controller has not been sent lately.
    pub fn send_due(
        &mut self,
        now: Duration,
        controller: StoreId,
        mut send: impl FnMut(CallId, Request) -> bool,
    ) {
        for (&id, call) in &mut self.calls {
            let is_due =
                call.sent.is_none_or(|(to, at)| to != controller || now >= at + REPEAT_AFTER);
            if call.answer.is_none() && is_due && send(id, call.request.clone()) {
                call.sent = Some((controller, now));
            }
        }
    }

    pub fn take_finished(&mut self, now: Duration, applied: u64) -> Vec<(CallId, Waiter, Outcome)> {
        let is_finished = |_: &CallId, call: &mut Call| {
            now >= call.deadline || call.answer.as_ref().is_some_and(|(index, _)| *index <= applied)
        };
        let timed_out = || {
            let message = "the cluster's controller did not answer in time, and may yet make the change; changes need a majority of its voters to be running and in reach";
            Err(Refusal::new(ErrorCode::REQUEST_TIMED_OUT, message))
        };
        let finished = self.calls.extract_if(.., is_finished);
        finished
            .map(|(id, call)| {
                (id, call.waiter, call.answer.map_or_else(timed_out, |(_, outcome)| outcome))
            })
            .collect()
    }
}
