//! What the uplink keeps in the cluster's metadata and on the far side, and what its nodes say to
//! each other.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ids::{LogId, NodeId, TopicId};

/// The rank of a topic without a priority. Lower ranks go first.
pub const BULK: u8 = u8::MAX;
const NOTICES_KEPT: usize = 16;

/// Where forwarding goes on in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub offset: i64,
    /// That of the offset before, by which a log that was cut back and written again is noticed.
    pub epoch: i32,
}

impl Position {
    pub const FIRST: Self = Self { offset: 0, epoch: -1 };
    /// Wherever the log starts: what expired before a topic was chosen does not count as dropped.
    pub const UNSET: Self = Self { offset: -1, epoch: -1 };
}

/// How far one topic has come. It is written in the same far transaction as the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Rises with every commit.
    pub serial: u64,
    pub positions: Vec<Position>,
    /// The far topic's id, or zero.
    pub far_id: [u8; 16],
    pub records: u64,
    pub bytes: u64,
    pub dead_letters: u64,
    /// Offsets that were gone before their turn, and the latest ranges of them by partition.
    pub dropped: u64,
    pub gaps: Vec<(i32, Range<i64>)>,
    /// By the forwarder's date.
    pub sent_at_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tracking {
    /// `None` if the topic is not to be forwarded.
    pub rank: Option<u8>,
    pub progress: Progress,
}

/// The site's part. Together with each topic's [`Tracking`] it is a state that once held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uplink {
    /// Rises by one with every change.
    pub version: u64,
    pub forwarder: Option<NodeId>,
    /// The far cluster's id and the site's names there. Empty before the first contact.
    pub destination: String,
    /// The id of the far topic of positions, and the offset from which it may hold news.
    pub bookmark: ([u8; 16], i64),
    /// Unsent offsets of topics that have been deleted.
    pub dropped: u64,
    /// The latest things that an operator should know of, oldest first.
    pub notices: Vec<String>,
}

impl Uplink {
    pub fn add_notice(&mut self, text: String) {
        self.notices.retain(|old| *old != text);
        self.notices.push(text);
        self.notices.drain(..self.notices.len().saturating_sub(NOTICES_KEPT));
    }
}

/// For the controller, which takes it only if it follows the version in the metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UplinkChange {
    pub uplink: Uplink,
    pub topics: Vec<(TopicId, Tracking)>,
}

/// A partition as its leader has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub start: i64,
    /// Where its committed records end.
    pub stable: i64,
    pub end: i64,
    /// Of the record at the position in the metadata.
    pub age_ms: i64,
}

/// Between the forwarder and the other nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UplinkMessage {
    /// Asks for the extents of all that the receiver leads, and from then on for their changes.
    Watch,
    Extents(Vec<(LogId, Extent)>),
    /// For the leader of `log`.
    Ask {
        id: u64,
        log: LogId,
        chore: Chore,
    },
    /// An error is one of Kafka's codes. That for none means to ask again.
    Answer {
        id: u64,
        result: Result<Piece, i16>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Chore {
    /// `noted` is the position that the site knew of itself, if `from` is the far side's word.
    Read { from: Position, noted: Option<i64>, until: i64 },
    /// Appends a batch of dead letters, and is answered once that is replicated.
    Keep(Bytes),
}

/// Some of a log, without markers and aborted records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Piece {
    /// They start past the offset asked for if that has been dropped, and before it if the log has
    /// been cut back.
    pub offsets: Range<i64>,
    pub last_epoch: i32,
    /// Of the record that follows.
    pub age_ms: i64,
    /// Those among the offsets that damage has taken.
    pub lost: Vec<Range<i64>>,
    /// The first and the last may reach beyond the offsets.
    pub batches: Bytes,
}
