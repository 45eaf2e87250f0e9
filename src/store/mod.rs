//! Partition logs and small notes on flash.
//!
//! Three parties share the work. [`Logs`] lives in the core, gives each change a [`Ticket`] and
//! keeps the fresh tail of each log in memory. [`Store`] runs on the writer thread, takes those
//! changes as one ordered queue and reports when they are flushed. A [`Read`] runs on any thread.
//!
//! What is reported flushed survives a power cut at any later moment. The store knows nothing of
//! leaders or topic names. `docs/storage.md` has the formats and the fault model.

mod aside;
mod bounds;
mod buffer;
mod catalog;
mod checkpoint;
mod chores;
mod commit;
mod compact;
mod disk;
mod format;
mod garbage;
mod held;
mod index;
mod intake;
mod journal;
mod layout;
mod leaf;
mod logs;
mod mend;
mod meter;
mod producers;
mod queue;
mod read;
mod rebuild;
mod recovery;
mod scrub;
mod segment;
mod settle;
mod space;
mod summary;
mod survey;
mod transactions;
mod writer;

pub use aside::place_of;
pub use bounds::NEW_OFFSET_MAX;
pub use buffer::{Buffer, Pool};
pub use catalog::cut_tail;
pub use compact::Order;
pub use disk::{Disk, File, Open, Space};
pub use held::Log;
pub use intake::SHARED_BYTES_MIN;
pub use layout::Layout;
pub use leaf::read_set_aside;
pub use logs::Logs;
pub use mend::Mend;
pub use meter::Wear;
pub use producers::{Producer, Sequencing};
pub use queue::{Command, Event, Leftovers, Ticket, Trouble};
pub use read::{Chunk, Found, Read, ReadError, Wanted};
pub use rebuild::{LOST_WRITES, salvage_file};
pub use recovery::{OpenError, Recovered};
pub use segment::{Segment, State};
pub use space::MaxSize;
pub use summary::Summary;
pub use transactions::Span;
pub use writer::{Store, StoreSettings};
