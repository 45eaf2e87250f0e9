//! The records of the offsets topic, in Kafka's layouts so that its tools can read them. Only
//! the members of KIP-848 groups have a kind of pipit's own, and tags from 100 on are its own.
//!
//! Keys and values each start with a version. The key's also says what kind of record it is.

use crate::wire::kafka::{
    Decode, Encode, Malformed, Reader, Uuid, Writer, messages, write_versioned,
};

const OFFSET_KEY_VERSION: i16 = 1;
const GROUP_KEY_VERSION: i16 = 2;
const CONSUMER_KEY_VERSION: i16 = 1000;
/// The newest version of the values, and their first flexible one.
const VALUE_VERSION: i16 = 4;

messages! {
    struct OffsetKey<'a> {
        group: &'a str,
        topic: &'a str,
        partition: i32,
    }

    struct OffsetValue<'a> {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: &'a str,
        commit_timestamp: i64,
        expire_timestamp: i64 [1] = -1,
        topic_id: Uuid [4.., tag 0],
        /// See `expiry`.
        stamp: i64 [4.., tag 100],
    }

    struct GroupValue<'a> {
        protocol_type: &'a str,
        generation: i32,
        protocol: Option<&'a str>,
        leader: Option<&'a str>,
        current_state_timestamp: i64 [2..] = -1,
        members: Vec<MemberValue<'a>>,
        stamp: i64 [4.., tag 100],
        /// Its members are records of their own, and the generation is its epoch.
        has_consumers: bool [4.., tag 101],
    }

    struct MemberValue<'a> {
        member_id: &'a str,
        group_instance_id: Option<&'a str> [3..],
        client_id: &'a str,
        client_host: &'a str,
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32,
        subscription: &'a [u8],
        assignment: &'a [u8],
    }

    struct ConsumerKey<'a> {
        group: &'a str,
        member_id: &'a str,
    }

    struct ConsumerValue<'a> {
        instance_id: Option<&'a str>,
        rack_id: Option<&'a str>,
        client_id: &'a str,
        client_host: &'a str,
        topics: Vec<&'a str>,
        pattern: &'a str,
        assignor: Option<&'a str>,
        rebalance_timeout_ms: i32,
        epoch: i32,
        previous_epoch: i32,
        assigned: Vec<HeldTopic>,
        revoking: Vec<HeldTopic>,
    }

    struct HeldTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
        epochs: Vec<i32>,
    }
}

/// One record. A value of `None` is a tombstone.
#[derive(Debug, PartialEq)]
pub enum Stored<'a> {
    Offset(OffsetKey<'a>, Option<OffsetValue<'a>>),
    Group(&'a str, Option<GroupValue<'a>>),
    Consumer(ConsumerKey<'a>, Option<ConsumerValue<'a>>),
    /// A kind that a later release writes.
    Unknown,
}

impl<'a> Stored<'a> {
    pub fn read(key: &'a [u8], value: Option<&'a [u8]>) -> Result<Self, Malformed> {
        let mut key = Reader::new(key, 0, false);
        Ok(match key.read()? {
            0..=OFFSET_KEY_VERSION => Self::Offset(key.read()?, value.map(read_value).transpose()?),
            GROUP_KEY_VERSION => Self::Group(key.read()?, value.map(read_value).transpose()?),
            CONSUMER_KEY_VERSION => Self::Consumer(key.read()?, value.map(read_value).transpose()?),
            _ => Self::Unknown,
        })
    }
}

fn read_value<'a, T: Decode<'a>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    let mut prefix = Reader::new(bytes, 0, false);
    let version = prefix.read()?;
    Reader::new(prefix.rest(), version, version >= VALUE_VERSION).read()
}

pub fn offset_key(key: &OffsetKey<'_>) -> Vec<u8> {
    write_versioned(OFFSET_KEY_VERSION, key)
}

pub fn group_key(group_id: &str) -> Vec<u8> {
    write_versioned(GROUP_KEY_VERSION, &group_id)
}

pub fn consumer_key(group: &str, member_id: &str) -> Vec<u8> {
    write_versioned(CONSUMER_KEY_VERSION, &ConsumerKey { group, member_id })
}

pub fn value(value: &dyn Encode) -> Vec<u8> {
    let mut bytes = VALUE_VERSION.to_be_bytes().to_vec();
    value.encode(&mut Writer::new(&mut bytes, VALUE_VERSION, true));
    bytes
}
