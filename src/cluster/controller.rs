//! The controller: the quorum's leader, turning requests and silences into metadata changes.
//!
//! One proposal is under way at a time, drafted against metadata that is fully applied, so no
//! decision rests on another that might still be lost. Requests that wait share the next proposal.

use std::collections::{BTreeMap, VecDeque};

use super::TICK;
use super::draft::Draft;
use super::image::{Image, Standing};
use super::quorum::Quorum;
use super::topics::Limits;
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::lean::Gather;
use crate::wire::peer::{Applicant, Done, Outcome, Request};

/// A member is fenced after this many ticks without an answer: seven heartbeats in a row.
/// Counting ticks rather than time keeps a controller that was paused from fencing everyone.
const SESSION_TICKS: u32 = 15;
/// The last controller has been silent for an election already, so it gets only this long.
const PREDECESSOR_TICKS: u32 = 4;
/// A member gets its partitions back once it has been live this long, so one that keeps failing
/// does not move leaders each time.
const STEADY_TICKS: u32 = 100;
/// A voter that is silent this long is replaced, if a member without a vote is running.
const LONG_GONE_TICKS: u32 = 300;
/// How often to look for voters to promote and leaders to restore.
const UPKEEP_TICKS: u32 = 10;
/// Callers repeat what is not answered, so requests past this are dropped.
const QUEUE_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller {
    pub store: StoreId,
    pub id: u64,
}

pub struct Answer {
    pub caller: Caller,
    pub index: u64,
    pub outcome: Outcome,
}

#[derive(Default)]
struct Session {
    silent_ticks: u32,
    live_ticks: u32,
}

pub struct Controller {
    me: NodeId,
    pub term: u64,
    queue: VecDeque<(Caller, Request)>,
    /// Sent once the proposal under way is applied.
    answers: Vec<(Caller, Outcome)>,
    sessions: BTreeMap<NodeId, Session>,
    ticks: u32,
    handover_ticks: u32,
    /// Upkeep walks every partition, so it is skipped while nothing could have changed its result.
    upkeep_index: Option<u64>,
}

impl Controller {
    pub fn new(me: NodeId, term: u64, predecessor: Option<NodeId>) -> Self {
        let suspect = |node| {
            (node, Session { silent_ticks: SESSION_TICKS - PREDECESSOR_TICKS, live_ticks: 0 })
        };
        let sessions = predecessor.filter(|&node| node != me).map(suspect).into_iter().gather();
        Self {
            me,
            term,
            queue: VecDeque::new(),
            answers: Vec::new(),
            sessions,
            ticks: 0,
            handover_ticks: 0,
            upkeep_index: None,
        }
    }

    pub fn enqueue(&mut self, caller: Caller, request: Request) {
        if self.queue.len() < QUEUE_MAX && !self.queue.iter().any(|(queued, _)| *queued == caller) {
            self.queue.push_back((caller, request));
        }
    }

    pub fn heard_from(&mut self, node: NodeId) {
        self.sessions.entry(node).or_default().silent_ticks = 0;
    }

    pub fn tick(&mut self, image: &Image) {
        self.ticks = self.ticks.saturating_add(1);
        self.handover_ticks = self.handover_ticks.saturating_sub(1);
        self.sessions.retain(|node, _| image.members.contains_key(node));
        for (&node, member) in &image.members {
            let session = self.sessions.entry(node).or_default();
            session.silent_ticks =
                if node == self.me { 0 } else { session.silent_ticks.saturating_add(1) };
            session.live_ticks =
                if member.is_live { session.live_ticks.saturating_add(1) } else { 0 };
            if session.live_ticks == STEADY_TICKS || session.silent_ticks == LONG_GONE_TICKS {
                self.upkeep_index = None;
            }
        }
    }

    fn silent_members(&self, image: &Image) -> Vec<NodeId> {
        let silent = self.sessions.iter().filter(|(node, session)| {
            session.silent_ticks >= SESSION_TICKS && image.is_live(**node)
        });
        silent.map(|(&node, _)| node).collect()
    }

    /// Makes the next proposal if the last is done, and gives the answers that now hold.
    pub fn poll(&mut self, quorum: &mut Quorum, limits: &Limits) -> Vec<Answer> {
        if !quorum.is_settled() {
            return Vec::new();
        }
        let mut ready = std::mem::take(&mut self.answers);
        let silent = self.silent_members(quorum.image());
        let wants_upkeep =
            self.ticks >= UPKEEP_TICKS && self.upkeep_index != Some(quorum.applied());
        if let Some(change) = quorum.end_of_change_of_secret() {
            log::info!("the cluster secret has been changed");
            quorum.propose(&[change], false);
        } else if !silent.is_empty() || !self.queue.is_empty() || wants_upkeep {
            let draft = self.draft(quorum, &silent, wants_upkeep, limits);
            if draft.changes.is_empty() {
                ready.append(&mut self.answers);
            } else if !quorum.propose(&draft.changes, draft.reconfigures) {
                self.answers.clear();
            }
        }
        let members = &quorum.image().members;
        let is_leaving = members.get(&self.me).is_some_and(|me| me.standing == Standing::Leaving);
        // Two that are both leaving would hand over to each other for ever.
        let has_heir = members
            .values()
            .any(|it| it.is_voter && it.is_live && it.standing == Standing::Regular);
        // A handover that fails must leave time for other work before the next.
        let is_due = is_leaving && has_heir && self.handover_ticks == 0;
        if is_due && quorum.is_settled() && quorum.hand_over() {
            self.handover_ticks = 2 * SESSION_TICKS;
        }
        let index = quorum.applied();
        ready.into_iter().map(|(caller, outcome)| Answer { caller, index, outcome }).collect()
    }

    fn draft(
        &mut self,
        quorum: &Quorum,
        silent: &[NodeId],
        wants_upkeep: bool,
        limits: &Limits,
    ) -> Draft {
        let mut draft = Draft::new(quorum.image());
        if !silent.is_empty() {
            silent.iter().for_each(|node| {
                log::warn!("node {node} does not answer; its partitions go to other replicas")
            });
            draft.fence(silent);
        }
        while !draft.reconfigures
            && let Some((caller, request)) = self.queue.pop_front()
        {
            let outcome = self.decide(&mut draft, &request, quorum, limits);
            self.answers.push((caller, outcome));
        }
        if wants_upkeep && !draft.reconfigures {
            let is_steady = |node| {
                self.sessions.get(&node).is_some_and(|session| session.live_ticks >= STEADY_TICKS)
            };
            draft.restore_leaders(is_steady);
            draft.elect_unclean_where_allowed(is_steady);
            draft.widen_default_topics();
            draft.advance_orders(self.me);
            if !draft.reconfigures {
                let is_long_gone = |node| {
                    self.sessions.get(&node).is_some_and(|it| it.silent_ticks >= LONG_GONE_TICKS)
                };
                draft.adjust_voters(self.me, |store| quorum.has_caught_up(store), is_long_gone);
            }
            // A voter's promotion is followed by the next without delay: an even number is fragile.
            self.ticks = if draft.reconfigures { UPKEEP_TICKS } else { 0 };
            let all_caught_up = draft
                .image
                .members
                .values()
                .all(|member| !member.is_live || quorum.has_caught_up(member.store));
            self.upkeep_index = all_caught_up.then(|| quorum.applied());
        }
        draft
    }

    fn decide(
        &mut self,
        draft: &mut Draft,
        request: &Request,
        quorum: &Quorum,
        limits: &Limits,
    ) -> Outcome {
        match request {
            Request::Join(applicant) => {
                let absent_ms = |node| {
                    self.sessions
                        .get(&node)
                        .map_or(0, |it| u64::from(it.silent_ticks) * TICK.as_millis() as u64)
                };
                let place = draft.vacancy_for(applicant, absent_ms)?;
                draft
                    .join(&Applicant { node: place.or(applicant.node), ..(**applicant).clone() })?;
                // Or the next blank card would take the place from this one.
                if let Some(node) = place.filter(|_| !applicant.only_asking) {
                    self.sessions.insert(node, Session::default());
                }
            }
            Request::Declare { edition, declaration, default_partitions } => {
                draft.declare(*edition, declaration, *default_partitions, limits)
            }
            Request::Register { node, store, boot, endpoints, format_level } => {
                draft.register(*node, *store, *boot, endpoints, *format_level);
                self.sessions.insert(*node, Session::default());
                // The first members must be voters before anyone relies on surviving a loss.
                self.ticks = UPKEEP_TICKS;
            }
            Request::Leave { node, boot } if draft.image.is_live_as(*node, *boot) => {
                draft.fence(&[*node])
            }
            Request::Leave { .. } => {}
            Request::ChangeInSync { leader, changes } => {
                changes.iter().for_each(|change| draft.change_in_sync(*leader, change));
            }
            Request::CreateTopic(new) => return draft.create_topic(new, limits),
            Request::DeleteTopic(which) => return draft.delete_topic(which),
            Request::AddPartitions { topic, count, assignments, only_asking } => {
                let (count, assignments) = (*count as usize, assignments.as_deref());
                return draft.attempt(*only_asking, |draft| {
                    draft.add_partitions(topic, count, assignments, limits)
                });
            }
            Request::AlterSettings { topic, edits, replaces_all, only_asking } => {
                return draft.attempt(*only_asking, |draft| {
                    draft.alter_settings(topic, edits, *replaces_all)
                });
            }
            Request::Reassign { moves, may_change_factor } => {
                return draft.reassign(moves, *may_change_factor, limits);
            }
            Request::Elect { logs, is_unclean } => {
                let each =
                    logs.iter().map(|&log| (log, draft.elect_on_request(log, *is_unclean).err()));
                return Ok(Done::Each(each.collect()));
            }
            Request::Manage { order, only_asking } => {
                return draft.manage(order, *only_asking, limits);
            }
            Request::EditUser { name, initial, edits } => {
                return draft.edit_user(name, initial, edits);
            }
            Request::CreateAcl(acl) => return draft.create_acl(acl),
            Request::DeleteAcls(filter) => return draft.delete_acls(filter),
            Request::SetQuotas { entity, rates } => return draft.set_quotas(entity, rates),
            Request::ChangeSecret { current, next, only_asking } => {
                return draft.attempt(*only_asking, |draft| draft.change_secret(*current, *next));
            }
            Request::ChangeUplink(change) => draft.change_uplink(change),
            Request::DescribeQuorum => {
                let members = draft.image.members.iter().map(|(&node, member)| {
                    let silent_ticks = self.sessions.get(&node).map_or(0, |it| it.silent_ticks);
                    (
                        node,
                        quorum.matched(member.store),
                        silent_ticks.saturating_mul(TICK.as_millis() as u32),
                    )
                });
                let (leader, term, commit) = (self.me, self.term, quorum.applied());
                return Ok(Done::Quorum { leader, term, commit, members: members.collect() });
            }
        }
        Ok(Done::Nothing)
    }
}
