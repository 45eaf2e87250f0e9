//! The metadata quorum: the Raft library behind a narrow interface.
//!
//! Raft knows a node by its store id, so a wiped card never inherits a promise. Every member is a
//! voter or a learner. A reply that promises something waits for the flush; heartbeats do not, and
//! a node whose own card is slow starts no election.

use std::collections::VecDeque;

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use super::contact::{Contact, ELECTION_TICKS, HEARTBEAT_TICKS};
use super::image::{Change, Image, Standing, Touched};
use super::metadata_log::{MetadataLog, membership};
use super::notes::Vote;
use super::raft_wire;
use crate::store::{Logs, Ticket};
use crate::wire::ids::StoreId;
use crate::wire::peer::{RaftKind, RaftMessage, Snapshot, encode};

const MESSAGE_BYTES_MAX: u64 = 256 << 10;
/// Replies held for a stalled card. Raft repeats whatever is dropped past this.
const HELD_MAX: usize = 256;
/// A leader whose card keeps it waiting this long can decide nothing, and lets another lead.
const CARD_PATIENCE_TICKS: u32 = 20;
/// Well within the time after which the leader gives a handover up.
const TAKE_OVER_TICKS: u32 = 6;

pub struct Quorum {
    node: RawNode<MetadataLog>,
    rng: fastrand::Rng,
    election_ticks: usize,
    /// Ready numbers with the ticket that makes them durable.
    unflushed: VecDeque<(u64, Ticket)>,
    held: VecDeque<(Ticket, Message)>,
    /// The last write that Raft's safety depends on, and the last that set a term or a vote.
    last_promise: Ticket,
    last_vote: Ticket,
    is_waiting_for_card: bool,
    waited_ticks: u32,
    /// The leader's request to succeed it, until its last entries are flushed here.
    take_over: Option<(Message, u32)>,
    contact: Contact,
}

impl Quorum {
    pub fn new(log: MetadataLog, store: StoreId, rng: fastrand::Rng) -> raft::Result<Self> {
        let config = raft::Config {
            id: store.0,
            applied: log.applied,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS.start,
            max_election_tick: ELECTION_TICKS.end,
            max_size_per_msg: MESSAGE_BYTES_MAX,
            max_inflight_msgs: 16,
            check_quorum: true,
            pre_vote: true,
            ..raft::Config::default()
        };
        // The library panics on an id of 0 before it checks the rest.
        config.validate()?;
        let mut node = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))?;
        if membership(&node.store().image).voters == [store.0] {
            node.campaign()?;
        }
        Ok(Self {
            node,
            rng,
            election_ticks: 0,
            unflushed: VecDeque::new(),
            held: VecDeque::new(),
            last_promise: Ticket::default(),
            last_vote: Ticket::default(),
            is_waiting_for_card: false,
            waited_ticks: 0,
            take_over: None,
            contact: Contact::default(),
        })
    }

    pub fn image(&self) -> &Image {
        &self.node.store().image
    }

    pub fn latest_image(&self) -> Image {
        self.node.store().latest_image()
    }

    pub fn unapplied(&self) -> impl Iterator<Item = Change> {
        self.node.store().unapplied()
    }

    pub fn applied(&self) -> u64 {
        self.node.store().applied
    }

    /// The term and index of the last entry. Of two members, the one with the higher knows more.
    pub fn tip(&self) -> (u64, u64) {
        let log = &self.node.raft.raft_log;
        (log.last_term(), log.last_index())
    }

    pub fn snapshot(&self) -> Snapshot {
        self.node.store().snapshot()
    }

    pub fn erase(mut self, logs: &mut Logs) {
        self.node.mut_store().erase(logs);
    }

    pub fn leader(&self) -> Option<StoreId> {
        let raft = &self.node.raft;
        // A learner never campaigns, so it would go on naming a leader that is long gone.
        let is_recent =
            raft.state == StateRole::Leader || raft.election_elapsed < 2 * ELECTION_TICKS.end;
        Some(StoreId(raft.leader_id)).filter(|leader| leader.0 != raft::INVALID_ID && is_recent)
    }

    /// Whether the leader, or on the leader a majority, has been heard too recently for this node
    /// to have been fenced.
    pub fn is_in_touch(&self) -> bool {
        let raft = &self.node.raft;
        let Some(leader) = self.leader().filter(|_| !self.is_waiting_for_card) else {
            return false;
        };
        if leader.0 != raft.id {
            return self.contact.keeps_up_with(leader, (raft.term, self.applied()));
        }
        let voters = self.image().members.values().filter(|member| member.is_voter);
        let heard = voters.filter(|it| it.store == leader || self.contact.is_fresh(it.store));
        2 * heard.count() > self.image().voters()
    }

    /// The term in which this node leads, if it does.
    pub fn leading_term(&self) -> Option<u64> {
        (self.node.raft.state == StateRole::Leader).then_some(self.node.raft.term)
    }

    /// Whether every entry that this node holds has been applied.
    pub fn is_settled(&self) -> bool {
        self.applied() == self.node.raft.raft_log.last_index()
    }

    /// On the leader: the last entry that a member is known to hold.
    pub fn matched(&self, store: StoreId) -> u64 {
        self.node.raft.prs().get(store.0).map_or(0, |progress| progress.matched)
    }

    /// On the leader: whether a member holds all but perhaps the latest entries.
    pub fn has_caught_up(&self, store: StoreId) -> bool {
        self.matched(store) + 2 >= self.applied()
    }

    pub fn tick(&mut self) {
        self.contact.tick();
        self.take_over.take_if(|(_, ticks)| {
            *ticks -= 1;
            *ticks == 0
        });
        if self.is_waiting_for_card && self.leading_term().is_none() {
            return;
        }
        self.waited_ticks += u32::from(self.is_waiting_for_card);
        if self.waited_ticks >= CARD_PATIENCE_TICKS {
            self.waited_ticks = 0;
            self.hand_over();
        }
        // The library draws its timeout from the thread's generator, which no seed can replay.
        if self.node.raft.election_elapsed == 0 || self.election_ticks == 0 {
            self.election_ticks = self.rng.usize(ELECTION_TICKS);
        }
        self.node.raft.set_randomized_election_timeout(self.election_ticks);
        self.node.tick();
    }

    /// False if the message shows that this store has lost entries that it once acknowledged.
    pub fn receive(&mut self, from: StoreId, message: RaftMessage) -> bool {
        let raft = &self.node.raft;
        let last_index = raft.raft_log.last_index();
        if message.kind == RaftKind::Heartbeat
            && message.term >= raft.term
            && message.commit > last_index
        {
            return false;
        }
        let kind = message.kind;
        let Some(message) = raft_wire::message_in(message, from.0, raft.id, last_index) else {
            return true;
        };
        if kind == RaftKind::TakeOver {
            self.take_over = Some((message, TAKE_OVER_TICKS));
            return true;
        }
        let tip = (message.term, message.commit.max(message.index + message.entries.len() as u64));
        // It fails for a reply from a node that is no member, or no longer one.
        if self.node.step(message).is_ok() && tip.0 == self.node.raft.term {
            match kind {
                RaftKind::Heartbeat | RaftKind::Append => self.contact.leader_heard(from, tip),
                RaftKind::HeartbeatReply | RaftKind::AppendReply => self.contact.heard(from),
                _ => {}
            }
        }
        true
    }

    /// Whatever was on its way to this member is lost.
    pub fn link_lost(&mut self, store: StoreId) {
        self.node.report_snapshot(store.0, SnapshotStatus::Failure);
        self.node.report_unreachable(store.0);
    }

    /// Says whether the proposal entered the log.
    pub fn propose(&mut self, changes: &[Change], reconfigures: bool) -> bool {
        log::debug!("proposing {changes:?}");
        let context = encode(&changes).to_vec();
        if reconfigures {
            self.node.propose_conf_change(context, ConfChange::default()).is_ok()
        } else {
            self.node.propose(context, Vec::new()).is_ok()
        }
    }

    /// Asks another live voter to lead. False if there is none.
    pub fn hand_over(&mut self) -> bool {
        let others = self
            .image()
            .members
            .values()
            .filter(|it| it.is_voter && it.is_live && it.store.0 != self.node.raft.id);
        let best = others
            .max_by_key(|it| (it.standing == Standing::Regular, self.matched(it.store)))
            .map(|it| it.store.0);
        best.inspect(|&store| self.node.transfer_leader(store)).is_some()
    }

    /// Stores and applies what Raft has decided, and gives the messages that may leave now.
    pub fn poll(
        &mut self,
        logs: &mut Logs,
        touched: &mut Touched,
    ) -> postcard::Result<Vec<(StoreId, RaftMessage)>> {
        let mut leaving = Vec::new();
        loop {
            while let Some((number, _)) =
                self.unflushed.pop_front_if(|(_, ticket)| logs.is_flushed(*ticket))
            {
                self.node.on_persist_ready(number);
            }
            while let Some((_, message)) =
                self.held.pop_front_if(|(ticket, _)| logs.is_flushed(*ticket))
            {
                leaving.push(message);
            }
            // A snapshot is applied before it is flushed, which the library must not hear of.
            let raft_log = &self.node.raft.raft_log;
            let applied = self.applied().min(raft_log.persisted);
            if applied > raft_log.applied {
                self.node.advance_apply_to(applied);
            }
            if self.node.has_ready() {
                self.take_ready(logs, touched, &mut leaving)?;
            } else if let Some((message, _)) =
                self.take_over.take_if(|_| logs.is_flushed(self.last_promise))
            {
                let _ = self.node.step(message);
            } else {
                break;
            }
        }
        self.is_waiting_for_card = !logs.is_flushed(self.last_promise);
        if !self.is_waiting_for_card {
            self.waited_ticks = 0;
        }
        // The library leaves this unused, and caps a heartbeat's commit at what the receiver holds.
        for message in leaving.iter_mut().filter(|it| it.msg_type == MessageType::MsgHeartbeat) {
            message.index = self.node.raft.raft_log.last_index();
        }
        let convert =
            |message: &Message| Some((StoreId(message.to), raft_wire::message_out(message)?));
        Ok(leaving.iter().filter_map(convert).collect())
    }

    fn take_ready(
        &mut self,
        logs: &mut Logs,
        touched: &mut Touched,
        leaving: &mut Vec<Message>,
    ) -> postcard::Result<()> {
        let mut ready = self.node.ready();
        let log = self.node.mut_store();
        if !ready.snapshot().is_empty() {
            self.last_promise =
                log.install(&raft_wire::snapshot_out(ready.snapshot()), logs, touched)?;
        }
        for entry in ready.entries() {
            self.last_promise = log.append(entry, logs);
        }
        if let Some(state) = ready.hs() {
            let votes_anew = (state.term, state.vote) != (log.vote.term, log.vote.voted_for);
            let ticket = log.set_vote(
                Vote { term: state.term, voted_for: state.vote, commit: state.commit },
                logs,
            );
            if votes_anew {
                (self.last_vote, self.last_promise) = (ticket, ticket);
            }
        }
        let of_leader = ready.take_messages().into_iter().map(|message| (self.last_vote, message));
        let of_follower =
            ready.take_persisted_messages().into_iter().map(|message| match message.msg_type {
                MessageType::MsgHeartbeatResponse => (Ticket::default(), message),
                _ => (self.last_promise, message),
            });
        for (ticket, message) in of_leader.chain(of_follower) {
            // A sole voter leads before its term is flushed, and may speak of it only afterwards.
            if logs.is_flushed(ticket) || message.msg_type == MessageType::MsgHeartbeat {
                leaving.push(message);
            } else if self.held.len() < HELD_MAX {
                self.held.push_back((ticket, message));
            }
        }
        self.unflushed.pop_back_if(|(_, ticket)| *ticket == self.last_promise);
        self.unflushed.push_back((ready.number(), self.last_promise));
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        for _ in committed {
            let before = membership(self.image());
            self.node.mut_store().apply_next(touched)?;
            self.reconfigure(&before);
        }

        self.node.mut_store().compact_if_long(logs);
        Ok(())
    }

    /// Tells Raft how the image's members differ from `before`.
    fn reconfigure(&mut self, before: &ConfState) {
        let after = membership(self.image());
        let new_in = |now: &[u64], then: &[u64]| {
            now.iter().copied().filter(|id| !then.contains(id)).collect::<Vec<_>>()
        };
        let everyone = |state: &ConfState| [&state.voters[..], &state.learners].concat();
        for (change_type, stores) in [
            (ConfChangeType::AddNode, new_in(&after.voters, &before.voters)),
            (ConfChangeType::AddLearnerNode, new_in(&after.learners, &before.learners)),
            (ConfChangeType::RemoveNode, new_in(&everyone(before), &everyone(&after))),
        ] {
            for node_id in stores {
                let change = ConfChange { change_type, node_id, ..ConfChange::default() };
                if let Err(error) = self.node.apply_conf_change(&change) {
                    log::error!("the quorum cannot change its members: {error}");
                }
            }
        }
    }
}
