//! What the core and the writer say to each other.

use std::ops::Range;

use bytes::Bytes;

use super::compact::Order;
use super::layout::Layout;
use super::mend::Mend;
use super::meter::Wear;
use crate::wire::ids::LogId;

/// The place of a command in the store's queue, counted from 1 at each start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// What becomes of records that are dropped from a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftovers {
    Discard,
    /// Someone may have been told that they were stored.
    SetAside,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Whole batches that continue the log.
    Append {
        log: LogId,
        batches: Bytes,
        arrived: i64,
        /// Someone reads the log's files, and will likely want these too.
        is_read: bool,
    },
    /// Drops `end` and everything after it.
    Truncate {
        log: LogId,
        end: i64,
        leftovers: Leftovers,
    },
    Delete {
        log: LogId,
        leftovers: Leftovers,
    },
    /// Empties the log, to go on at `offset` as if `epoch` had written the one before.
    Restart {
        log: LogId,
        offset: i64,
        epoch: i32,
        leftovers: Leftovers,
    },
    /// From here on another node may hold records of this log.
    Share {
        log: LogId,
    },
    Lost {
        log: LogId,
        offsets: Range<i64>,
    },
    /// Sets or removes a small value that belongs to the node as a whole.
    Note {
        key: u64,
        value: Option<Bytes>,
    },
    /// Drops what lies before `offset`. Unless it is urgent it rides in the next frame, so that
    /// records expiring on an idle node cause no writes.
    Start {
        log: LogId,
        offset: i64,
        is_urgent: bool,
    },

    // Nobody waits for the rest.
    Watermark {
        log: LogId,
        offset: i64,
    },
    /// What the log holds now gets no more records in its segment.
    Roll {
        log: LogId,
    },
    SegmentBytes {
        log: LogId,
        bytes: Option<u32>,
    },
    /// How far the date is ahead of the retention clock, while the kernel vouches for it.
    Dated {
        lead: Option<i64>,
    },
    /// What arrived up to `before` is older by the time that the node was switched off.
    Backdate {
        before: i64,
        by: i64,
    },
    /// A reader could not get this offset.
    Check {
        log: LogId,
        offset: i64,
    },
    Mend {
        log: LogId,
        mend: Mend,
    },
    Compact {
        log: LogId,
        order: Order,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Every command up to `ticket` is on the card, in the store's first `commits` commits.
    Flushed { ticket: Ticket, commits: u64, wear: Wear },
    /// Where a log's records lie in files, after the commands up to `as_of`.
    Settled { log: LogId, layout: Layout, as_of: Ticket },
    /// Readers are moved past these offsets from now on.
    Lost { log: LogId, offsets: Range<i64> },
    /// How much more may be appended after the commands up to `as_of`.
    Room { bytes: i64, as_of: Ticket, usage: Usage },
    /// Writing fails, and the store keeps trying. `None` once it works again.
    Trouble(Option<Trouble>),
}

/// What the data folder holds, for the status.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub used_bytes: u64,
    /// Entries in the folder of that name.
    pub set_aside: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub cause: String,
    /// If not, only checkpoints fail, and the journal still has room for offsets and metadata.
    pub is_total: bool,
}
