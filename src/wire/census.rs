//! What a node tells of itself when another gathers the site's status.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ids::LogId;
use super::site::{Edition, Vacancy};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CensusMessage {
    Ask { id: u64 },
    Answer { id: u64, facts: Box<Facts> },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub version: String,
    pub uptime_ms: u64,
    pub date_ms: i64,
    pub is_date_synchronised: bool,
    pub connections: u32,
    /// How much more it may store.
    pub room_bytes: i64,
    /// Why its card takes no writes.
    pub trouble: Option<String>,
    /// Entries in its `set-aside` folder.
    pub set_aside: u32,
    pub warnings: Vec<String>,
    /// From its `cluster.size` and `cluster.replace_after`.
    pub vacancy: Option<Vacancy>,
    /// Of what its file declares.
    pub edition: Option<Edition>,
    /// It has just met another cluster that holds the same secret.
    pub has_rival: bool,
    /// It has just heard from a card that was removed or replaced.
    pub hears_retired: bool,
    pub totals: Totals,
    /// Taken at a fixed step from its start on. The oldest are gone after an hour.
    pub history: Vec<Sample>,
    pub led: Vec<Led>,
    pub damaged: Vec<LogId>,
    pub groups: Vec<GroupFacts>,
    /// Those that it coordinates besides.
    pub more_groups: u32,
    /// The report as JSON, if it is the forwarder.
    pub uplink: Option<Bytes>,
}

/// Since the node started, unless it says otherwise.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub sample: Sample,
    pub bytes_in: u64,
    pub refused_batches: u64,
    pub failed_logins: u64,
    /// In the life of the store.
    pub flushes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub records_in: u64,
    pub bytes_out: u64,
    /// In the life of the store.
    pub flash_bytes: u64,
    /// To make room.
    pub dropped_offsets: u64,
    /// At that moment.
    pub used_bytes: u64,
}

/// A partition as its leader has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Led {
    pub log: LogId,
    /// Up to the watermark.
    pub offsets: Range<i64>,
    pub bytes: u64,
    pub lost: Vec<Range<i64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupFacts {
    pub name: String,
    pub state: String,
    pub members: u32,
    /// Of the first few members.
    pub client_ids: Vec<String>,
    pub offsets: Vec<(LogId, i64)>,
}
