//! Making room on a full node: the oldest segments go, of the topics that allow it.
//!
//! Only a leader moves a log's start, so a follower asks for that. With no room at all it pauses,
//! and so leaves the in-sync set.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Context, Replicas, Role};
use crate::cluster::Image;
use crate::store::Ticket;
use crate::wire::ids::LogId;
use crate::wire::peer::ReplicaMessage;
use crate::wire::uplink::BULK;

/// Time for a leader to answer.
const RETRY_AFTER: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Room {
    /// Nothing is dropped but for a write: another program's files may soon go again.
    is_wanted: bool,
    /// The last drop, which the store's figure must take in before the next.
    pub dropped: Ticket,
    pub retry_at: Option<Duration>,
    dropped_offsets: u64,
    /// Of dropping, and of refusing.
    report_at: [Duration; 2],
    /// Followed logs that take no records, each with whether its leader has stopped sending.
    pub paused: BTreeMap<LogId, bool>,
}

/// Of the segment that ends here. What has been forwarded goes first, and unsent alarms last.
fn worth(image: &Image, log: LogId, end: i64) -> u16 {
    match image.unsent_from(log).zip(image.uplink_rank(log)) {
        Some((unsent, _)) if end <= unsent => 0,
        Some((_, rank)) => 1 + u16::from(BULK - rank),
        None => 1,
    }
}

impl Replicas {
    /// To be called for each write, taken or not.
    pub fn want_room(&mut self) {
        self.room.is_wanted = true;
    }

    /// Whether a followed log may take records. If not, it is paused.
    pub(super) fn has_room(&mut self, context: &mut Context<'_>, log: LogId) -> bool {
        self.want_room();
        let is_internal =
            || context.image.topic(log.topic).is_some_and(|topic| topic.is_internal());
        if !context.logs.is_full() || !context.logs.is_broken() && is_internal() {
            return true;
        }
        self.room.paused.insert(log, false);
        self.send_to_leader(context, log, |epoch| ReplicaMessage::Pause { log, epoch });
        false
    }

    pub(super) fn poll_room(&mut self, context: &mut Context<'_>) {
        let is_followed = |log: &LogId| matches!(self.roles.get(log), Some(Role::Follower { .. }));
        self.room.paused.retain(|log, _| is_followed(log));
        if !context.logs.is_full() {
            let resumed: Vec<_> =
                self.room.paused.extract_if(.., |_, is_confirmed| *is_confirmed).collect();
            resumed.into_iter().for_each(|(log, _)| self.follow(context, log));
        }
        self.room.retry_at.take_if(|at| *at <= context.now);
        if self.room.retry_at.is_none()
            && (self.room.is_wanted || !self.room.paused.is_empty())
            && let Some((needed, wanted)) = context.logs.shortage(self.room.dropped)
        {
            self.room.is_wanted = false;
            self.drop_oldest(context, needed, wanted);
        }
    }

    fn gives_way(&self, context: &Context<'_>, log: LogId) -> bool {
        context
            .image
            .topic(log.topic)
            .is_some_and(|it| it.settings.gives_way(self.settings.when_full))
    }

    /// Frees `wanted` bytes, or fewer; but nothing if even `needed` are not to be had.
    fn drop_oldest(&mut self, context: &mut Context<'_>, needed: i64, wanted: i64) {
        let mut oldest = Vec::new();
        for (&id, role) in &self.roles {
            let can_move = match role {
                Role::Follower { leader, .. } => self.peers.contains_key(leader),
                _ => self.leader(id).is_some(),
            };
            let Some(log) =
                context.logs.get(id).filter(|_| can_move && self.gives_way(context, id))
            else {
                continue;
            };
            let held = log.layout.from(log.summary.start).iter();
            let mut arrived = i64::MIN;
            for segment in held.take_while(|segment| segment.end <= log.summary.watermark) {
                arrived = arrived.max(segment.arrived);
                oldest.push((
                    worth(context.image, id, segment.end),
                    arrived,
                    id,
                    segment.end,
                    i64::from(segment.bytes()),
                ));
            }
        }
        oldest.sort_unstable();
        let (mut starts, mut freed) = (BTreeMap::new(), 0);
        for (_, _, log, end, bytes) in oldest {
            if freed < wanted {
                starts.insert(log, end);
                freed += bytes;
            }
        }
        let is_in_vain = starts.is_empty() || freed <= needed;
        let report_at = &mut self.room.report_at[usize::from(is_in_vain)];
        if context.now >= *report_at && !(is_in_vain && needed < 0) {
            *report_at = context.now + REPORT_EVERY;
            let outcome = if is_in_vain {
                "writes are refused until space is freed"
            } else {
                "the oldest records are dropped to make room"
            };
            log::warn!("the volume is full or storage.max_size is reached; {outcome}");
        }
        if is_in_vain {
            self.room.retry_at = Some(context.now + RETRY_AFTER);
            return;
        }
        for (log, offset) in starts {
            if self.leader(log).is_some() {
                self.give_up(context, log, offset);
            } else {
                self.send_to_leader(context, log, |epoch| ReplicaMessage::Trim {
                    log,
                    epoch,
                    offset,
                });
                self.room.retry_at = Some(context.now + RETRY_AFTER);
            }
        }
    }

    pub(super) fn trim_received(
        &mut self,
        context: &mut Context<'_>,
        log: LogId,
        epoch: i32,
        offset: i64,
    ) {
        if self.leader(log).is_some_and(|leader| leader.epoch == epoch)
            && self.gives_way(context, log)
        {
            self.give_up(context, log, offset);
        }
    }

    fn give_up(&mut self, context: &mut Context<'_>, log: LogId, offset: i64) {
        let before = context.logs.open(log).summary.start;
        self.raise_start(context, log, offset, true);
        self.room.dropped_offsets += context.logs.open(log).summary.start.abs_diff(before);
    }

    /// To make room, in the logs that this node has led since it started.
    pub fn dropped_offsets(&self) -> u64 {
        self.room.dropped_offsets
    }
}
