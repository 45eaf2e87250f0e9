//! Closing a hole that damage left: with another replica's batches, or by giving it up.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::catalog::Entry;
use super::layout::Compacted;
use super::queue::Event;
use super::segment::{Segment, State};
use super::settle::Round;
use super::writer::Store;
use crate::wire::batch::{base_offset_of, batches};
use crate::wire::ids::LogId;

/// Each applies to the start of a hole, and is ignored anywhere else.
#[derive(Clone, Debug)]
pub enum Mend {
    Patch(Bytes),
    GiveUp(Range<i64>),
}

impl Store {
    pub(super) fn mend(&mut self, log: LogId, mend: &Mend) -> io::Result<()> {
        let base = match mend {
            Mend::Patch(bytes) => base_offset_of(bytes).unwrap_or(-1),
            Mend::GiveUp(offsets) => offsets.start,
        };
        let hole = self.catalog.logs.get(&log).and_then(|state| state.layout.from(base).first());
        let Some(&hole) = hole.filter(|hole| (hole.base, hole.state) == (base, State::Damaged))
        else {
            return Ok(());
        };
        let mended = match mend {
            Mend::Patch(bytes) => self.write_patch(log, hole, bytes)?,
            Mend::GiveUp(offsets) => {
                let end = offsets.end.min(hole.end);
                Segment { end, max_timestamp: i64::MIN, state: State::Lost, ..hole }
            }
        };
        if mended.end <= base {
            return Ok(());
        }
        let rest = Some(Segment { base: mended.end, from: hole.to, ..hole });
        let segments = [mended].into_iter().chain(rest.filter(|rest| rest.base < rest.end));
        self.stage_move(log, Entry::Replace { log, segments: segments.collect() });
        let state = self.catalog.log(log);
        let (offsets, compacted) =
            (base.max(state.summary.start)..mended.end, state.layout.compacted);
        if mended.state == State::Lost && !offsets.is_empty() {
            self.stage(Entry::Lost { log, offsets: offsets.clone() });
            self.events.push(Event::Lost { log, offsets });
        } else if compacted.until > base {
            // The other replica may not have compacted as far.
            let compacted = Compacted { until: base, tombstones: None, ..compacted };
            self.stage(Entry::Compacted { log, compacted });
        }
        self.is_pressed = true;
        Ok(())
    }

    /// Takes the batches that fit the hole and the log's history, up to the first that does not.
    fn write_patch(&mut self, log: LogId, hole: Segment, bytes: &[u8]) -> io::Result<Segment> {
        let epochs = &self.catalog.log(log).summary.epochs;
        let (mut end, mut size) = (hole.base, 0);
        for batch in batches(bytes) {
            if batch.base_offset() != end
                || !(end + 1..=hole.end).contains(&batch.end_offset())
                || batch.leader_epoch() != epochs.at(end)
                || !batch.checksum_holds()
            {
                break;
            }
            (end, size) = (batch.end_offset(), size + batch.size());
        }
        if size == 0 {
            return Ok(Segment { end, ..hole });
        }
        let mut round = Round::new(&*self.disk, self.catalog.next_serial);
        let mut appender = round.create(log, hole.base, hole.arrived)?;
        appender.add(&bytes[..size], u32::MAX)?;
        let segment = round.finish(log, appender)?;
        round.sync()?;
        log::info!(
            "offsets {} to {} were restored from another replica, as {}",
            hole.base,
            end - 1,
            segment.file.path(log)
        );
        Ok(Segment { state: State::Closed, ..segment })
    }
}
