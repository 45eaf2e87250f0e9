//! The far topic of positions. Each transaction writes there the progress of the topics that it
//! moved, keyed by the ids of the cluster and the topic.
//!
//! It is a compacted topic and not a group's offsets, which would expire. The site's metadata holds
//! a state and a bookmark, so only what follows that is ever read.

use super::causes::setback;
use super::desk::{Desk, Halt};
use super::far::{Far, Want};
use crate::client::{Failure, REPLY_TIMEOUT, Setback};
use crate::wire::batch::{Batch, batches};
use crate::wire::compression::Compression;
use crate::wire::ids::{TopicId, show_id};
use crate::wire::kafka::{ErrorCode, FetchPartition, FetchRequest, FetchTopic};
use crate::wire::peer::encode_into;
use crate::wire::records::{BatchBuilder, Marker, NO_TIMESTAMP, records};
use crate::wire::uplink::Progress;

/// The first byte of each value. The topic's id and its `Progress` follow, in postcard.
const VERSION: u8 = 1;
const FETCH_BYTES: i32 = 64 << 10;
/// Twice the topics that one transaction moves.
const UNDECIDED_MAX: usize = 2 * super::shipment::TOPICS_MAX;
const OFFSET_MAX: i64 = 1 << 62;

pub(super) fn want(name: &str) -> Want<'_> {
    // Small segments, since only closed ones are compacted and a new site reads them all.
    let settings = vec![("cleanup.policy", "compact"), ("segment.bytes", "1048576")];
    Want { name, partitions: 1, settings, essential: 1 }
}

pub(super) fn add(batch: &mut BatchBuilder, cluster_id: &str, topic: TopicId, progress: &Progress) {
    let (key, mut value) = (format!("{cluster_id}/{}", show_id(topic.0)), vec![VERSION]);
    encode_into(&(topic, progress), &mut value);
    batch.push(NO_TIMESTAMP, Some(key.as_bytes()), Some(&value));
}

/// `None` unless this version of pipit could have written it.
pub fn decode(value: &[u8]) -> Option<(TopicId, Progress)> {
    let (topic, progress): (_, Progress) =
        postcard::from_bytes(value.strip_prefix(&[VERSION])?).ok()?;
    let is_sound = progress.positions.iter().all(|it| (-1..OFFSET_MAX).contains(&it.offset));
    is_sound.then_some((topic, progress))
}

/// A record of this site whose transaction has not been seen to end.
struct Undecided {
    producer_id: i64,
    offset: i64,
    topic: TopicId,
    progress: Progress,
}

/// Brings the ledger up to all that the far side has committed. To be called after fencing.
///
/// It reads uncommitted records and their markers, since another site's open transaction would hold
/// a `read_committed` reader back. The inner error says why the far side does not allow it.
pub(super) fn catch_up(
    desk: &Desk,
    far: &mut Far,
    route: usize,
) -> Result<Result<(), String>, Halt> {
    // Only a write shows where the topic truly ends. A deposed leader would still answer a read.
    let held = match far.append((route, 0), &desk.cluster_id, &[], Compression::None)? {
        Err(Setback::Final(failure)) => return Ok(Err(failure.message)),
        held => held?,
    };
    let topic = far.routes[route].topic.clone();
    let mut ledger = desk.ledger()?;
    let (known_id, known_offset) = ledger.uplink.bookmark;
    let is_same = known_id == topic.id && (held.start..=held.end).contains(&known_offset);
    if !is_same && known_offset > 0 {
        ledger.notice(format!(
            "far topic {:?} has lost records or been made again; forwarding goes on from this \
             site's own notes, so the last records before that may arrive twice",
            topic.name
        ));
    }
    drop(ledger);
    let (mut offset, mut undecided) = (if is_same { known_offset } else { held.start }, Vec::new());
    let (leader, mut patience) = (far.leader(route, 0)?, far.patience());
    // Up to the record just written, so that a missing right to read shows at the first contact.
    while offset <= held.end {
        let asked = FetchPartition {
            fetch_offset: offset,
            partition_max_bytes: FETCH_BYTES,
            ..Default::default()
        };
        let topics =
            vec![FetchTopic { topic: &topic.name, partitions: vec![asked], ..Default::default() }];
        let request = FetchRequest { max_bytes: FETCH_BYTES, topics, ..Default::default() };
        let mut topics = far.brokers.connection(&leader)?.call(&request, REPLY_TIMEOUT)?.responses;
        let answer = topics.pop().and_then(|mut topic| topic.partitions.pop()).unwrap_or_default();
        let before = offset;
        for batch in batches(answer.records).filter(|batch| batch.end_offset() > before) {
            take_in(desk, batch, &mut undecided)?;
            offset = offset.max(batch.end_offset());
        }
        if answer.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED {
            let name = &topic.name;
            return Ok(Err(format!(
                "cannot read topic {name:?}; give this site's user Read on it there"
            )));
        } else if answer.error_code.is_error() || offset == before && !patience.waits() {
            let code = Some(answer.error_code).filter(|code| code.is_error());
            let code = code.unwrap_or(ErrorCode::OFFSET_NOT_AVAILABLE);
            return Err(setback(format_args!("read topic {:?}", topic.name), code, None).into());
        }
    }
    // A successor may yet commit those.
    let first_undecided = undecided.first().map_or(i64::MAX, |it| it.offset);
    desk.ledger()?.uplink.bookmark = (topic.id, first_undecided.min(held.end));
    Ok(Ok(()))
}

fn take_in(desk: &Desk, batch: Batch<'_>, undecided: &mut Vec<Undecided>) -> Result<(), Halt> {
    let unreadable = || {
        let name = desk.settings.positions_topic();
        Halt::Link(Setback::Final(Failure::failed(format!(
            "cannot read offset {} of far topic {name:?}; if a newer pipit wrote it, upgrade pipit, \
             and otherwise delete that topic",
            batch.base_offset()
        ))))
    };
    let (producer_id, now) = (batch.producer_id(), desk.now());
    if !batch.checksum_holds() {
        return Err(unreadable());
    } else if let Some(marker) = Marker::of(batch) {
        let mut ledger = desk.ledger()?;
        let decided = undecided.extract_if(.., |it| it.producer_id == producer_id);
        decided
            .filter(|_| marker.commits)
            .for_each(|it| ledger.recover(it.topic, it.progress, now));
        return Ok(());
    }
    let mut scratch = Vec::new();
    for record in records(batch, &mut scratch).map_err(|_| unreadable())? {
        let record = record.map_err(|_| unreadable())?;
        let of_topic = record.key.and_then(|key| key.strip_prefix(desk.cluster_id.as_bytes()));
        let Some((value, [b'/', ..])) = record.value.zip(of_topic) else { continue };
        let (topic, progress) = decode(value).ok_or_else(unreadable)?;
        if !batch.is_transactional() {
            // As pipit's compaction leaves committed records.
            desk.ledger()?.recover(topic, progress, now);
        } else if undecided.len() < UNDECIDED_MAX {
            undecided.push(Undecided { producer_id, offset: record.offset, topic, progress });
        } else {
            return Err(unreadable());
        }
    }
    Ok(())
}
