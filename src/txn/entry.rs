//! One transactional id: who holds it, and how far its transaction has come.
//!
//! ```text
//! Empty -> Ongoing -> Prepare(outcome) -> Complete(outcome)
//!             ^                                  |
//!             +----------------------------------+
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use super::Place;
use crate::group::WriteId;
use crate::wire::kafka::ErrorCode;

pub const MAX_ID_BYTES: usize = 1024;
/// The low bits of a producer id name its coordinator, so that a log can ask after its transaction.
pub const PARTITION_BITS: i64 = 0xff;
/// The highest epoch is kept for the markers that fence this one.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// A producer id and its epoch.
pub type Identity = (i64, i16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Empty,
    Ongoing,
    /// Decided, with markers still to be written.
    Prepare {
        commits: bool,
    },
    Complete {
        commits: bool,
    },
}

impl Phase {
    /// In the order of Kafka's numbers for them, and with its names.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Prepare { commits: true }, "PrepareCommit"),
        (Self::Prepare { commits: false }, "PrepareAbort"),
        (Self::Complete { commits: true }, "CompleteCommit"),
        (Self::Complete { commits: false }, "CompleteAbort"),
    ];

    pub fn number(self) -> usize {
        Self::ALL.iter().take_while(|(phase, _)| *phase != self).count()
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare { .. })
    }
}

#[derive(Default)]
pub struct Entry {
    /// While markers are written, as they have it.
    pub producer: Identity,
    /// Takes over when they are, if the epochs have run out.
    pub next_id: Option<i64>,
    /// Who held the id before the last change of epoch, and may not have heard of that change.
    pub previous: Option<Identity>,
    pub timeout_ms: i32,
    pub phase: Phase,
    /// In `Prepare`, those that still lack their marker.
    pub places: BTreeSet<Place>,
    /// Dates, only to be shown.
    pub started_ms: i64,
    pub updated_ms: i64,

    // The rest is not stored.
    /// The write that holds the above.
    pub write: WriteId,
    pub wake: Option<Duration>,
    /// The newest connection that added a partition to the open transaction.
    pub connection: u64,
}

/// A place's share of the set that holds it, the same on every architecture.
pub fn place_bytes(topic: &str) -> usize {
    40 + topic.len()
}

pub fn new_producer_id(rng: &mut fastrand::Rng, partition: i32) -> i64 {
    rng.i64(0..) & !PARTITION_BITS | i64::from(partition) & PARTITION_BITS
}

impl Entry {
    /// As the producer must name itself from now on.
    pub fn identity(&self) -> Identity {
        self.next_id.map_or(self.producer, |id| (id, 0))
    }

    /// Says why `producer` does not hold this id, if it does not.
    pub fn check_holder(&self, producer: Identity) -> Result<(), ErrorCode> {
        let ids = [Some(self.identity()), self.previous].map(|it| it.map(|(id, _)| id));
        match producer == self.identity() {
            true => Ok(()),
            false if ids.contains(&Some(producer.0)) => Err(ErrorCode::PRODUCER_FENCED),
            false => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
        }
    }

    /// Fences the present epoch. `spare_id` is used if it was the last.
    pub fn next_epoch(&mut self, spare_id: i64) {
        self.previous = Some(self.producer);
        self.next_id = (self.producer.1 >= LAST_EPOCH).then_some(spare_id);
        self.producer.1 = self.producer.1.saturating_add(1);
    }

    /// For when no marker needs the old identity any more.
    pub fn settle_identity(&mut self) {
        (self.producer, self.next_id) = (self.identity(), None);
    }
}
