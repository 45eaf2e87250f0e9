//! Jobs that a client can make costly run one at a time for each kind. That bounds their memory,
//! and leaves a thread for reading the card.

use std::collections::VecDeque;

use super::budget::Turns;
use super::jobs::Task;
use super::{Broker, Job};

#[derive(Clone, Copy)]
pub enum Lane {
    /// Checking compressed batches of ordinary size.
    Light,
    /// Whatever may decompress a batch of the largest size.
    Heavy,
    Password,
}

/// Each connection has at most one job.
#[derive(Default)]
pub struct Lanes([Queue; Lanes::COUNT]);

#[derive(Default)]
struct Queue {
    is_busy: bool,
    waiting: VecDeque<(u64, Task)>,
    turns: Turns,
}

impl Lanes {
    pub const COUNT: usize = 3;
}

impl Broker {
    pub(super) fn start(&mut self, task: Task) {
        let (connection, lane) = (task.connection(), task.lane());
        connection.into_iter().for_each(|id| self.connections.budget.count_job(id, true));
        match connection.zip(lane) {
            Some((id, lane)) => self.lanes.0[lane as usize].waiting.push_back((id, task)),
            None => self.jobs.push(Job(task)),
        }
    }

    pub(super) fn leave_lane(&mut self, lane: Lane) {
        self.lanes.0[lane as usize].is_busy = false;
    }

    /// Only a batch must still be stored, since with `acks=0` its producer need not stay.
    pub(super) fn drop_jobs_of(&mut self, connection: u64) {
        for Queue { waiting, .. } in &mut self.lanes.0 {
            let is_void =
                |(id, task): &(u64, Task)| *id == connection && !matches!(task, Task::Check(_));
            if let Some(place) = waiting.iter().position(is_void) {
                waiting.remove(place);
                self.connections.budget.count_job(connection, false);
            }
        }
    }

    pub(super) fn poll_lanes(&mut self) {
        for Queue { is_busy, waiting, turns } in self.lanes.0.iter_mut().filter(|it| !it.is_busy) {
            if !waiting.is_empty() {
                let place =
                    self.connections.budget.whose_turn(turns, &mut waiting.iter().map(|it| it.0));
                self.jobs.extend(waiting.remove(place).map(|(_, task)| Job(task)));
                *is_busy = true;
            }
        }
    }
}
