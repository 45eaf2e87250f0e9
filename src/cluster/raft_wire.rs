//! Between the Raft library's messages and our own, which are all that crosses a network or is
//! stored. The library panics on some impossible messages, so those are stopped here.

use raft::eraftpb::{self, Entry, EntryType, Message, MessageType};

use super::image::{Change, Image};
use super::metadata_log::membership;
use crate::wire::peer::{RaftEntry, RaftKind, RaftMessage, Snapshot};

const KINDS: [(RaftKind, MessageType); 10] = [
    (RaftKind::Append, MessageType::MsgAppend),
    (RaftKind::AppendReply, MessageType::MsgAppendResponse),
    (RaftKind::PreVote, MessageType::MsgRequestPreVote),
    (RaftKind::PreVoteReply, MessageType::MsgRequestPreVoteResponse),
    (RaftKind::Vote, MessageType::MsgRequestVote),
    (RaftKind::VoteReply, MessageType::MsgRequestVoteResponse),
    (RaftKind::Heartbeat, MessageType::MsgHeartbeat),
    (RaftKind::HeartbeatReply, MessageType::MsgHeartbeatResponse),
    (RaftKind::Snapshot, MessageType::MsgSnapshot),
    (RaftKind::TakeOver, MessageType::MsgTimeoutNow),
];
/// Far beyond any real term or index, and far from overflowing.
pub const COUNTER_MAX: u64 = 1 << 60;

/// Our changes travel as an entry's context: the library reads the data of a membership entry.
pub fn entry_in(entry: RaftEntry, index: u64) -> Entry {
    let entry_type =
        if entry.reconfigures { EntryType::EntryConfChange } else { EntryType::EntryNormal };
    Entry { entry_type, term: entry.term, index, context: entry.changes, ..Entry::default() }
}

pub fn entry_out(entry: &Entry) -> RaftEntry {
    let reconfigures = entry.entry_type != EntryType::EntryNormal;
    RaftEntry { term: entry.term, reconfigures, changes: entry.context.clone() }
}

pub fn snapshot_in(snapshot: Snapshot, image: &Image) -> eraftpb::Snapshot {
    let mut converted = eraftpb::Snapshot { data: snapshot.image, ..Default::default() };
    let metadata = converted.mut_metadata();
    (metadata.index, metadata.term) = (snapshot.index, snapshot.term);
    metadata.set_conf_state(membership(image));
    converted
}

pub fn snapshot_out(snapshot: &eraftpb::Snapshot) -> Snapshot {
    let metadata = snapshot.get_metadata();
    Snapshot { index: metadata.index, term: metadata.term, image: snapshot.data.clone() }
}

pub fn message_out(message: &Message) -> Option<RaftMessage> {
    let &(kind, _) = KINDS.iter().find(|(_, kind)| *kind == message.msg_type)?;
    Some(RaftMessage {
        kind,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        is_transfer: message.context == raft::CAMPAIGN_TRANSFER,
        entries: message.entries.iter().map(entry_out).collect(),
        snapshot: message.snapshot.as_ref().map(snapshot_out),
    })
}

/// `None` if the message could not have come from a sound peer. `last_index` is our own log's.
pub fn message_in(message: RaftMessage, from: u64, to: u64, last_index: u64) -> Option<Message> {
    let RaftMessage {
        kind, term, log_term, index, commit, commit_term, reject, reject_hint, ..
    } = message;
    let is_readable = |entry: &RaftEntry| {
        entry.changes.is_empty() || postcard::from_bytes::<Vec<Change>>(&entry.changes).is_ok()
    };
    let is_possible = term > 0
        && [term, log_term, index, commit, commit_term, reject_hint]
            .iter()
            .all(|&value| value < COUNTER_MAX)
        && message
            .entries
            .iter()
            .all(|entry| (1..=term).contains(&entry.term) && is_readable(entry))
        && match kind {
            RaftKind::Heartbeat => commit <= last_index,
            RaftKind::AppendReply => reject || index <= last_index,
            RaftKind::Snapshot => message.snapshot.is_some(),
            _ => true,
        };
    let &(_, msg_type) = KINDS.iter().find(|(ours, _)| *ours == kind).filter(|_| is_possible)?;
    let mut converted = Message {
        msg_type,
        to,
        from,
        term,
        log_term,
        index,
        commit,
        commit_term,
        reject,
        reject_hint,
        ..Message::default()
    };
    converted.entries = message
        .entries
        .into_iter()
        .zip(index + 1..)
        .map(|(entry, index)| entry_in(entry, index))
        .collect();
    if message.is_transfer {
        converted.context = raft::CAMPAIGN_TRANSFER.into();
    }
    if let Some(snapshot) = message.snapshot {
        let image: Image = postcard::from_bytes(&snapshot.image).ok()?;
        if !image.members.values().any(|member| member.is_voter)
            || !(1..COUNTER_MAX).contains(&snapshot.index)
            || snapshot.term >= COUNTER_MAX
        {
            return None;
        }
        converted.set_snapshot(snapshot_in(snapshot, &image));
    }
    Some(converted)
}
