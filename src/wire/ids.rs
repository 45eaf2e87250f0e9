//! The names by which nodes, stores, topics and logs are known, on disk and between peers.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// A broker as clients and operators name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub i32);

/// One data folder, from its creation on. A blank card under an old node id is a new store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoreId(pub u64);

/// A topic from its creation to its deletion: a name that is used again gets a new id.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicId(pub [u8; 16]);

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub topic: TopicId,
    pub partition: i32,
}

impl TopicId {
    /// Never one of the small ids that Kafka reserves, and never shown with a leading dash, which
    /// Kafka's tools would take for a flag.
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        Self(rng.u128(1 << 64..0xf8 << 120).to_be_bytes())
    }
}

/// As a number, since comparing the bytes takes a call and a loop.
impl Ord for TopicId {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for TopicId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for TopicId {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(u128::from_ne_bytes(self.0) as u32);
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}-{}", self.topic, self.partition)
    }
}

/// As Kafka shows ids: URL-safe base 64 without padding.
pub fn show_id(id: [u8; 16]) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let id = u128::from_be_bytes(id);
    (0..22).map(|digit| char::from(DIGITS[(id << (6 * digit) >> 122) as usize])).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_are_shown_as_kafka_shows_them() {
        assert_eq!(super::show_id(1_u128.to_be_bytes()), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!(super::show_id(*b"pipit on a board"), "cGlwaXQgb24gYSBib2FyZA");
    }
}
