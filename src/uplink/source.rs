//! A partition leader's side: what its log holds for the forwarder.

use bytes::Bytes;

use crate::store::{Log, State, Summary};
use crate::wire::batch::batches;
use crate::wire::uplink::{Extent, Piece, Position};

pub const READ_BYTES: usize = 256 << 10;

/// `age` is the time on the retention clock.
pub fn extent(log: &Log, position: i64, age: i64) -> Extent {
    let Summary { start, end, .. } = log.summary;
    Extent { start, stable: log.summary.stable(), end, age_ms: age - arrival(log, position) }
}

/// An estimate, since only each segment's last arrival is known.
fn arrival(log: &Log, offset: i64) -> i64 {
    let (summary, offset) = (&log.summary, offset.max(log.summary.start));
    let (all, later) = (log.layout.segments(), log.layout.from(offset));
    let before = all[..all.len() - later.len()].last();
    let (offsets, first, last) = match later.first() {
        Some(it) if it.state != State::Open || later.len() > 1 => {
            // The oldest is taken to span as long as the next.
            let next = later.get(1).map_or(summary.arrived, |next| next.arrived);
            let first = before.map_or(it.arrived - (next - it.arrived), |before| before.arrived);
            (it.base..it.end, Some(first), it.arrived)
        }
        _ => {
            let open = all.last().filter(|it| it.state == State::Open);
            let base = open.map_or(log.layout.end, |open| open.base);
            (base..summary.end, summary.open_since, summary.arrived)
        }
    };
    let share = (offset - offsets.start) as f64 / (offsets.end - offsets.start - 1).max(1) as f64;
    let first = first.map_or(last, |first| first.min(last));
    first + ((last - first) as f64 * share.clamp(0.0, 1.0)) as i64
}

/// The offset at which this log parts from the one that the position was taken in, if it does.
/// That takes an election by force, or a card put back to an old image.
pub fn divergence(summary: &Summary, from: Position, noted: Option<i64>) -> Option<i64> {
    if from.epoch < 0 || from.offset <= summary.start {
        return None;
    }
    let (latest_epoch, end) = summary.end_of_epoch(from.epoch);
    // Without that epoch, its earlier ones may be new too. To repeat some is better than to skip.
    let parting = noted.filter(|_| latest_epoch != from.epoch).map_or(end, |noted| noted.min(end));
    (parting < from.offset).then_some(parting.max(summary.start))
}

/// Takes what was found from `offset` on. It must be stable.
pub fn piece(log: &Log, found: &[Bytes], offset: i64, until: i64, age: i64) -> Piece {
    let (summary, mut kept, mut end) = (&log.summary, Vec::new(), offset);
    kept.reserve_exact(found.iter().map(Bytes::len).sum());
    let all = found.iter().flat_map(|bytes| batches(bytes));
    for batch in all.take_while(|batch| batch.base_offset() < until) {
        end = batch.end_offset().min(until).max(end);
        if !batch.is_control() && !summary.transactions.has_aborted(batch) {
            kept.extend_from_slice(batch.bytes());
        }
    }
    let lost = summary.lost.iter().map(|lost| lost.start.max(offset)..lost.end.min(end));
    Piece {
        offsets: offset..end,
        last_epoch: summary.epochs.at(end - 1),
        age_ms: age - arrival(log, end),
        lost: lost.filter(|lost| !lost.is_empty()).collect(),
        batches: kept.into(),
    }
}
