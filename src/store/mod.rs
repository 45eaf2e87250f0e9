//! Partition logs and small notes on flash.
//!
//! Three parties share the work. [`Logs`] lives in the core, gives each change a [`Ticket`] and
//! keeps the fresh tail of each log in memory. [`Store`] runs on the writer thread, takes those
//! changes as one ordered queue and reports when they are flushed. A [`Read`] runs on any thread.
//!
//! What is reported flushed survives a power cut at any later moment. The store knows nothing of
//! leaders or topic names. `docs/storage.md` has the formats and the fault model.

mod buffer;
mod catalog;
mod checkpoint;
mod disk;
mod format;
mod index;
mod journal;
mod logs;
mod producers;
mod read;
mod recovery;
mod segment;
mod settle;
mod summary;
mod writer;

use bytes::Bytes;

pub use buffer::{Buffer, Pool};
pub use disk::{Disk, File, Open};
pub use logs::{Found, Log, Logs};
pub use producers::Sequencing;
pub use read::{Chunk, Read, ReadError, Wanted};
pub use recovery::{OpenError, Recovered};
pub use segment::Layout;
pub use summary::Summary;
pub use writer::{Store, StoreSettings};

use crate::wire::ids::LogId;

/// The place of a command in the store's queue, counted from 1 at each start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Debug)]
pub enum Command {
    /// Whole batches that continue the log.
    Append {
        log: LogId,
        batches: Bytes,
    },
    /// Drops `end` and everything after it.
    Truncate {
        log: LogId,
        end: i64,
    },
    Delete {
        log: LogId,
    },
    /// Causes no flush of its own: it rides in the next frame.
    Watermark {
        log: LogId,
        offset: i64,
    },
    /// From here on another node may hold records of this log.
    Share {
        log: LogId,
    },
    /// Sets or removes a small value that belongs to the node as a whole.
    Note {
        key: u64,
        value: Option<Bytes>,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Every command up to `ticket` is on the card, in the store's first `commits` commits.
    Flushed { ticket: Ticket, commits: u64 },
    /// Where a log's records lie in files, after the commands up to `as_of`.
    Settled { log: LogId, layout: Layout, as_of: Ticket },
    /// Writing fails, for this reason, and the store keeps trying. `None` once it works again.
    Trouble(Option<String>),
}
