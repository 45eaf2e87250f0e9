//! The records of the transactions topic, in Kafka's layout so that its tools can read them.

use super::Place;
use super::entry::{Entry, Phase};
use crate::wire::kafka::{
    Encode, Malformed, Reader, TransactionTopic, Writer, messages, write_versioned,
};
use crate::wire::lean::Gather;

const KEY_VERSION: i16 = 0;
/// The first flexible one.
const VALUE_VERSION: i16 = 1;

messages! {
    struct Value<'a> {
        producer_id: i64,
        producer_epoch: i16,
        timeout_ms: i32,
        status: i8,
        partitions: Option<Vec<TransactionTopic<'a>>>,
        updated_ms: i64,
        started_ms: i64,
        previous_id: i64 [1.., tag 0] = -1,
        next_id: i64 [1.., tag 1] = -1,
        /// pipit's own, so that a retry is still known for one after a failover.
        previous_epoch: i16 [1.., tag 100] = -1,
    }
}

pub fn by_topic<'a>(places: impl IntoIterator<Item = &'a Place>) -> Vec<TransactionTopic<'a>> {
    let mut topics = Vec::<TransactionTopic<'a>>::new();
    for (topic, partition) in places {
        match topics.last_mut().filter(|last| last.topic == &**topic) {
            Some(last) => last.partitions.push(*partition),
            None => topics.push(TransactionTopic { topic, partitions: vec![*partition] }),
        }
    }
    topics
}

pub fn key(id: &str) -> Vec<u8> {
    write_versioned(KEY_VERSION, &id)
}

/// `None` for a kind of record that a later release writes.
pub fn read_key(bytes: &[u8]) -> Result<Option<&str>, Malformed> {
    let mut reader = Reader::new(bytes, 0, false);
    (reader.read::<i16>()? == KEY_VERSION).then(|| reader.read()).transpose()
}

pub fn value(entry: &Entry) -> Vec<u8> {
    let (previous_id, previous_epoch) = entry.previous.unwrap_or((-1, -1));
    let value = Value {
        producer_id: entry.producer.0,
        producer_epoch: entry.producer.1,
        timeout_ms: entry.timeout_ms,
        status: entry.phase.number() as i8,
        partitions: Some(by_topic(&entry.places)),
        updated_ms: entry.updated_ms,
        started_ms: entry.started_ms,
        previous_id,
        next_id: entry.next_id.unwrap_or(-1),
        previous_epoch,
    };
    let mut bytes = VALUE_VERSION.to_be_bytes().to_vec();
    value.encode(&mut Writer::new(&mut bytes, VALUE_VERSION, true));
    bytes
}

pub fn read_value(bytes: &[u8]) -> Result<Entry, Malformed> {
    let mut prefix = Reader::new(bytes, 0, false);
    let version = prefix.read()?;
    let value: Value<'_> = Reader::new(prefix.rest(), version, version >= VALUE_VERSION).read()?;
    let topics = value.partitions.iter().flatten();
    let places = topics.flat_map(|it| it.partitions.iter().map(|&index| (it.topic.into(), index)));
    Ok(Entry {
        producer: (value.producer_id, value.producer_epoch),
        next_id: Some(value.next_id).filter(|&id| id >= 0),
        previous: Some((value.previous_id, value.previous_epoch)).filter(|&(id, _)| id >= 0),
        timeout_ms: value.timeout_ms,
        phase: Phase::ALL.get(value.status as usize).ok_or(Malformed::BadLength)?.0,
        places: places.gather(),
        started_ms: value.started_ms,
        updated_ms: value.updated_ms,
        ..Entry::default()
    })
}
