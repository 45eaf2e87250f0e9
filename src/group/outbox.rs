//! What the coordinators ask of the broker, and the replies that wait for writes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use crate::wire::kafka::{ReplyTo, Response};

/// Never reused, so a late answer about a write cannot be taken for another's.
pub type WriteId = u64;

#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// A whole frame, with its length.
    Reply(ReplyTo, Vec<u8>),
    /// A sealed batch to append to a partition of the offsets topic, in the order given.
    Write { partition: i32, id: WriteId, batch: Vec<u8> },
}

struct Held {
    writes_awaited: usize,
    success: Vec<u8>,
    failure: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Outbox {
    outputs: VecDeque<Output>,
    held: BTreeMap<ReplyTo, Held>,
    last_write: WriteId,
}

impl Outbox {
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn reply(&mut self, to: ReplyTo, response: &impl Response) {
        self.outputs.push_back(Output::Reply(to, to.frame(response)));
    }

    /// Sends `response` once `release` has been called `writes_awaited` times, or what `failure`
    /// makes of it after one `fail`.
    pub fn reply_after<R: Response>(
        &mut self,
        writes_awaited: usize,
        to: ReplyTo,
        mut response: R,
        failure: impl FnOnce(&mut R),
    ) {
        if writes_awaited == 0 {
            return self.reply(to, &response);
        }
        let success = to.frame(&response);
        failure(&mut response);
        self.held.insert(to, Held { writes_awaited, success, failure: to.frame(&response) });
    }

    pub fn release(&mut self, to: ReplyTo) {
        let Entry::Occupied(mut held) = self.held.entry(to) else { return };
        held.get_mut().writes_awaited -= 1;
        if held.get().writes_awaited == 0 {
            self.outputs.push_back(Output::Reply(to, held.remove().success));
        }
    }

    pub fn fail(&mut self, to: ReplyTo) {
        if let Some(held) = self.held.remove(&to) {
            self.outputs.push_back(Output::Reply(to, held.failure));
        }
    }

    pub fn write(&mut self, partition: i32, batch: Vec<u8>) -> WriteId {
        self.last_write += 1;
        self.outputs.push_back(Output::Write { partition, id: self.last_write, batch });
        self.last_write
    }

    pub fn withdraw_writes(&mut self, resigned: i32) {
        self.outputs.retain(
            |output| !matches!(output, Output::Write { partition, .. } if *partition == resigned),
        );
    }
}
