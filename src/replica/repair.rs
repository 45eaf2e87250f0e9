//! Filling the holes that damage leaves, from any other replica, leader or not.
//!
//! An offset and the epoch that wrote it name one record on every replica. A hole is given up only
//! once every other replica has said that it lacks those offsets; one that is down is waited for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::{Context, Recipient, Replicas};
use crate::store::{Found, Log, Mend, Span, State, Wanted};
use crate::wire::batch::batches;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{Nodes, ReplicaMessage};
use crate::wire::records::{clip, empty_batch, outside_transaction};

const PATCH_BYTES: usize = 1 << 20;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);
const LINK_AFTER: Duration = Duration::from_millis(300);
/// Patches on their way to this node, or waiting for its card.
const IN_FLIGHT_MAX: usize = 4;

#[derive(Default)]
pub struct Repairs {
    by_log: BTreeMap<LogId, Repair>,
    pub due: Option<Duration>,
}

/// Another replica's hole, and how far each of the two had erased aborted records when it asked.
#[derive(Clone, Copy)]
pub struct Wish {
    node: NodeId,
    start: i64,
    end: i64,
    damaged_until: i64,
    watermark_there: i64,
    erased_there: i64,
    erased_here: i64,
}

/// Of a log's first hole.
#[derive(Default)]
struct Repair {
    /// What all of `lacking` lack.
    offsets: Range<i64>,
    lacking: Nodes,
    asked: usize,
    is_in_flight: bool,
    due: Duration,
}

impl Replicas {
    pub(super) fn poll_repairs(&mut self, context: &mut Context<'_>) {
        let mut old = std::mem::take(&mut self.repairs.by_log);
        let holes: Vec<_> = context.logs.holes().collect();
        let mut in_flight =
            old.values().filter(|it| it.is_in_flight && it.due > context.now).count();
        for (log, hole) in holes {
            let known = old.remove(&log).filter(|repair| repair.offsets.start == hole.start);
            let mut repair = known.unwrap_or(Repair { offsets: hole.clone(), ..Repair::default() });
            if repair.due <= context.now {
                (repair.is_in_flight, repair.due) = (false, context.now + LINK_AFTER);
                if in_flight < IN_FLIGHT_MAX {
                    self.advance_repair(context, log, hole, &mut repair);
                    in_flight += usize::from(repair.is_in_flight);
                }
            }
            self.repairs.by_log.insert(log, repair);
        }
        self.repairs.due = self.repairs.by_log.values().map(|repair| repair.due).min();
    }

    fn advance_repair(
        &self,
        context: &mut Context<'_>,
        log: LogId,
        hole: Range<i64>,
        repair: &mut Repair,
    ) {
        let Some(partition) = context.image.partition(log) else { return };
        let may_have = |node: &NodeId| *node != context.me && !repair.lacking.contains(node);
        let mut others: Nodes = partition.replicas.iter().copied().filter(may_have).collect();
        if others.is_empty() {
            repair.due = context.now + ASK_AGAIN_AFTER;
            return context.logs.mend(log, Mend::GiveUp(repair.offsets.clone()));
        }
        for member in others.iter().filter_map(|node| context.image.members.get(node)) {
            context.links.want_store(context.now, member.store, &member.endpoints.peer);
        }
        others.retain(|node| self.peers.contains_key(node));
        if let Some(place) = repair.asked.checked_rem(others.len()) {
            let Log { summary, layout, .. } = context.logs.open(log);
            let (epoch, erased_until) =
                (summary.epochs.at(hole.start), layout.compacted.erased_until);
            let last_hole = layout.segments().iter().rfind(|it| it.state == State::Damaged);
            let whole = last_hole.map_or(hole.end, |last| last.end)..summary.watermark;
            self.send_to(
                context,
                others[place],
                ReplicaMessage::Want { log, offsets: hole, epoch, erased_until, whole },
            );
            (repair.asked, repair.is_in_flight) = (repair.asked + 1, true);
            repair.due = context.now + ASK_AGAIN_AFTER;
        }
    }

    pub(super) fn patch_received(&mut self, context: &mut Context<'_>, log: LogId, batches: &[u8]) {
        if self.repairs.by_log.contains_key(&log) {
            context.logs.mend(log, Mend::Patch(Bytes::copy_from_slice(batches)));
        }
    }

    pub(super) fn lacks_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        log: LogId,
        offsets: Range<i64>,
    ) {
        let repair = self.repairs.by_log.get_mut(&log);
        if let Some(repair) =
            repair.filter(|it| it.offsets.start == offsets.start && !it.lacking.contains(&from))
        {
            let _ = repair.lacking.push(from);
            (repair.offsets.end, repair.due) = (repair.offsets.end.min(offsets.end), context.now);
        }
    }

    pub(super) fn want_received(
        &mut self,
        context: &mut Context<'_>,
        from: NodeId,
        id: LogId,
        offsets: Range<i64>,
        epoch: i32,
        (erased_there, whole): (i64, Range<i64>),
    ) {
        let offset = offsets.start;
        let erased_here = context.logs.get(id).map_or(0, |log| log.layout.compacted.erased_until);
        let wish = Wish {
            node: from,
            start: offset,
            end: offsets.end,
            damaged_until: whole.start,
            watermark_there: whole.end,
            erased_there,
            erased_here,
        };
        let found = context.logs.get(id).map_or(Found::Damaged { end: offsets.end }, |log| {
            let (summary, first) = (&log.summary, log.layout.first());
            let given_up = log.layout.from(offset).first().filter(|it| it.state == State::Lost);
            let skipped = summary.lost.iter().find(|lost| lost.contains(&offset));
            if offset < first {
                Found::Damaged { end: first }
            } else if offset >= summary.end || summary.epochs.at(offset) != epoch {
                Found::Damaged { end: offsets.end }
            } else if let Some(end) = given_up.map(|it| it.end).or(skipped.map(|it| it.end)) {
                Found::Damaged { end }
            } else {
                log.find(id, Wanted::range(offset, summary.end, PATCH_BYTES))
            }
        });
        match found {
            Found::Damaged { end } => {
                self.send_to(context, from, ReplicaMessage::Lacks { log: id, offsets: offset..end })
            }
            Found::Memory(pieces) => self.send_patch(context, id, wish, &pieces.concat()),
            Found::Disk(read) => self.reads.push((Recipient::Damaged(wish), read)),
        }
    }

    /// Where the other replica has forgotten its transactions, they are settled here for it.
    pub(super) fn send_patch(
        &self,
        context: &mut Context<'_>,
        id: LogId,
        wish: Wish,
        bytes: &[u8],
    ) {
        // If not, the bytes may be older than what this node still knows. It is asked again.
        let is_unchanged = |log: &&Log| log.layout.compacted.erased_until == wish.erased_here;
        let Some(log) = context.logs.get(id).filter(is_unchanged) else { return };
        let is_compacted = context.image.topic(id.topic).is_some_and(|it| it.settings.compacts());
        let (transactions, mut patch) = (&log.summary.transactions, Vec::new());
        for batch in batches(&clip(bytes, wish.start..wish.end)) {
            let offsets = batch.base_offset()..batch.end_offset();
            let is_open = |span: &Span| span.first <= offsets.start;
            if !batch.is_transactional() || batch.is_control() || offsets.start >= wish.erased_there
            {
                patch.extend_from_slice(batch.bytes());
            } else if transactions.open_of(batch.producer_id()).is_some_and(is_open) {
                // The marker will come, unless the other's holes keep it away, or it was lost.
                let waits_in_vain = log.summary.end < wish.damaged_until
                    || log.summary.watermark >= wish.watermark_there;
                if patch.is_empty() && waits_in_vain {
                    return self.send_to(
                        context,
                        wish.node,
                        ReplicaMessage::Lacks { log: id, offsets },
                    );
                }
                break;
            } else if transactions.has_aborted(batch) {
                patch.extend(empty_batch(offsets, batch.leader_epoch()));
            } else {
                // Its marker may be gone there.
                patch.extend(if is_compacted {
                    outside_transaction(batch)
                } else {
                    batch.bytes().into()
                });
            }
        }
        if !patch.is_empty() {
            self.send_to(context, wish.node, ReplicaMessage::Patch { log: id, batches: &patch });
        }
    }
}
