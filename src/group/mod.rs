//! The coordinator of consumer groups, as a state machine without I/O.
//!
//! Each group belongs to one partition of `__consumer_offsets`, and the broker that leads the
//! partition coordinates it. The broker drives `Groups`:
//!
//! 1. On becoming leader: `begin_loading`, `load` for each batch of the log, `finish_loading`.
//! 2. Then `handle` for each request, `handle_timeout` at `next_deadline`, and `written` for each
//!    batch once it is replicated. After any of these, `poll_output` until it is empty.
//! 3. On losing the partition, or when a write fails or takes too long: `resign`.
//!
//! Every request that decodes gets exactly one reply. Memory is never rolled back: after a failed
//! write it is thrown away and read again from the log.

mod admin;
mod commits;
mod consumers;
mod coordinator;
mod expiry;
mod facts;
mod join;
mod layout;
mod member;
mod membership;
mod offsets;
mod outbox;
mod router;
mod small_map;
#[cfg(test)]
mod tests;
mod writes;

use std::net::IpAddr;
use std::time::Duration;

pub use outbox::{Output, WriteId};
pub use router::Groups;
pub use writes::MAX_WRITE_BYTES;

use crate::auth::Rights;
use crate::wire::kafka::Uuid;
pub use crate::wire::kafka::{OFFSETS_TOPIC, ReplyTo};

/// Of each internal topic: one for each broker of a usual site. It can never change afterwards.
pub const PARTITIONS: i32 = 3;
/// A group's id is repeated in the key of each of its offsets.
const MAX_GROUP_ID_BYTES: usize = 1024;

/// The timeouts of members and the limit on metadata default to Kafka's. The other limits hold for each
/// partition of the offsets topic.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long an empty group waits for more members before its first rebalance.
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// Where the broker deals the partitions, it also sets these two.
    pub consumer_heartbeat_interval: Duration,
    pub consumer_session_timeout: Duration,
    /// Members tend to leave together, so the partitions of one are dealt again only after this.
    /// librdkafka can hang if it is given some while it closes.
    pub leave_delay: Duration,
    /// How long a group without members keeps its offsets. A site can be away for weeks.
    pub offsets_retention: Duration,
    pub max_groups: usize,
    pub max_members_per_group: usize,
    /// Memory for the names, subscriptions and assignments of all members.
    pub max_member_bytes: usize,
    /// Memory for all committed offsets, at about 100 bytes each.
    pub max_offset_bytes: usize,
    pub max_offset_metadata_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            initial_rebalance_delay: Duration::from_secs(3),
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_mins(30),
            consumer_heartbeat_interval: Duration::from_secs(5),
            consumer_session_timeout: Duration::from_secs(45),
            leave_delay: Duration::from_secs(1),
            offsets_retention: Duration::from_hours(90 * 24),
            max_groups: 4_000,
            max_members_per_group: 1_000,
            max_member_bytes: 4 << 20,
            max_offset_bytes: 8 << 20,
            max_offset_metadata_bytes: 4096,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Monotonic. Every timer runs on it.
    pub now: Duration,
    /// Milliseconds since 1970. Only ever written into records.
    pub wall_ms: i64,
}

/// The cluster's topics, as this broker knows them.
pub trait Topics {
    /// A topic's id and number of partitions.
    fn find(&self, name: &str) -> Option<(Uuid, i32)>;
    fn name_of(&self, id: &Uuid) -> Option<&str>;
    /// Ids and names in the order of the ids, from this one on.
    fn starting_at(&self, id: Uuid) -> Box<dyn Iterator<Item = (Uuid, &str)> + '_>;
}

/// What the broker knows as a request arrives.
pub struct Context<'a> {
    pub clock: Clock,
    pub rng: &'a mut fastrand::Rng,
    /// Must include `OFFSETS_TOPIC`, once that exists.
    pub topics: &'a dyn Topics,
    pub client_address: IpAddr,
    pub rights: Rights,
    /// No other broker can have taken over a partition that this one leads, so a commit that
    /// changes nothing needs no write.
    pub surely_current: bool,
}

/// The partition of its internal topic that holds an id: by Java's hash, as in Kafka.
pub fn partition_for(group_id: &str, partition_count: i32) -> i32 {
    let hash = group_id
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count.max(1)
}

fn duration_from_ms(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}
