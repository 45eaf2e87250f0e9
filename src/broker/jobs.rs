//! Work that is too slow for the network thread: reading the card, decompressing, hashing
//! passwords, and writing out the status.

use super::checking::Checking;
use super::fetch::Fetch;
use super::lanes::Lane;
use super::uplink_source::Reading;
use crate::auth::Password;
use crate::replica::Recipient;
use crate::status::{Census, Format};
use crate::store::{Chunk, Disk, Pool, Read, ReadError, Wanted, read_set_aside};
use crate::wire::access::Credential;
use crate::wire::batch::batches;
use crate::wire::ids::TopicId;
use crate::wire::kafka::ReplyTo;
use crate::wire::manage::Bookmark;
use crate::wire::peer::encode;
use crate::wire::records::records;

/// Scratch space that grew past this is given back after the job.
const SCRATCH_BYTES_KEPT: usize = 256 << 10;

pub struct Job(pub(super) Task);
pub struct Finished {
    pub(super) outcome: Outcome,
    pub(super) connection: Option<u64>,
    pub(super) lane: Option<Lane>,
}

/// Who a read is for.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    Replica(Recipient),
    Fetch(ReplyTo),
    Ahead,
    Coordinator,
    Uplink(Reading),
}

pub(super) enum Task {
    Read(Reader, Box<Read>),
    Check(Box<Checking>),
    Convert(Box<Fetch>),
    Try(ReplyTo, Password),
    Render(Box<Census>, Vec<Format>),
    /// Reads on in what was set aside.
    Leaf(ReplyTo, TopicId, Box<Bookmark>),
    /// Finds the first record of `batch` at or past `offset` that is not older than `timestamp`.
    Search {
        to: ReplyTo,
        batch: bytes::Bytes,
        offset: i64,
        timestamp: i64,
    },
    /// The same in the batch that this read finds, which so waits in no queue.
    Look(ReplyTo, Box<Read>),
}

/// The record's offset and timestamp, or else the offset at which to go on.
pub(super) type Sought = Result<(i64, i64), i64>;

pub(super) enum Outcome {
    Read(Reader, Box<Read>, Result<Chunk, ReadError>),
    Checked(Box<Checking>),
    Converted(Box<Fetch>),
    Tried(ReplyTo, Option<Credential>),
    Rendered(Vec<(Format, Vec<u8>)>),
    Leafed(ReplyTo, std::io::Result<Vec<u8>>),
    Searched(ReplyTo, Sought),
    Looked(ReplyTo, Box<Read>, Result<Sought, ReadError>),
}

impl Task {
    /// The client that it is for.
    pub fn connection(&self) -> Option<u64> {
        let to = match self {
            Self::Read(Reader::Fetch(to), _) | Self::Look(to, _) => to,
            Self::Read(..) | Self::Render(..) => return None,
            Self::Try(to, _) | Self::Search { to, .. } | Self::Leaf(to, ..) => to,
            Self::Check(checking) => &checking.to,
            Self::Convert(fetch) => &fetch.to,
        };
        Some(to.connection)
    }

    pub fn lane(&self) -> Option<Lane> {
        match self {
            Self::Read(..) | Self::Render(..) => None,
            Self::Check(checking) if !checking.is_heavy => Some(Lane::Light),
            Self::Check(_)
            | Self::Convert(_)
            | Self::Search { .. }
            | Self::Look(..)
            | Self::Leaf(..) => Some(Lane::Heavy),
            Self::Try(..) => Some(Lane::Password),
        }
    }
}

impl Job {
    /// `scratch` is worth keeping between jobs.
    pub fn run(self, disk: &dyn Disk, pool: &Pool, scratch: &mut Vec<u8>) -> Finished {
        let (connection, lane) = (self.0.connection(), self.0.lane());
        let outcome = match self.0 {
            Task::Try(to, password) => Outcome::Tried(to, password.check()),
            Task::Render(census, formats) => Outcome::Rendered(census.render(&formats)),
            Task::Leaf(to, topic, from) => {
                let answer = read_set_aside(disk, topic, &from).map(|found| {
                    let (leaf, batches) = found.unzip();
                    [&encode(&leaf)[..], &batches.unwrap_or_default()].concat()
                });
                Outcome::Leafed(to, answer)
            }
            Task::Read(reader, read) => {
                let result = read.run(disk, pool, scratch);
                Outcome::Read(reader, read, result)
            }
            Task::Check(mut checking) => {
                checking.run(scratch);
                Outcome::Checked(checking)
            }
            Task::Convert(mut fetch) => {
                fetch.convert(scratch);
                Outcome::Converted(fetch)
            }
            Task::Look(to, read) => {
                let Wanted { offset, min_timestamp, .. } = read.wanted;
                let result =
                    read.run(disk, pool, scratch).map(|chunk| match chunk.batches.is_empty() {
                        true => Err(chunk.next_offset().max(offset + 1)),
                        false => search(&chunk.batches, offset, min_timestamp, scratch),
                    });
                Outcome::Looked(to, read, result)
            }
            Task::Search { to, batch, offset, timestamp } => {
                Outcome::Searched(to, search(&batch, offset, timestamp, scratch))
            }
        };
        if scratch.capacity() > SCRATCH_BYTES_KEPT {
            *scratch = Vec::new();
        }
        Finished { outcome, connection, lane }
    }
}

fn search(bytes: &[u8], offset: i64, timestamp: i64, scratch: &mut Vec<u8>) -> Sought {
    let batch = batches(bytes).next().ok_or(i64::MAX)?;
    let mut records = records(batch, scratch).into_iter().flatten().flatten();
    let found = records.find(|record| record.offset >= offset && record.timestamp >= timestamp);
    found.map(|record| (record.offset, record.timestamp)).ok_or(batch.end_offset())
}
