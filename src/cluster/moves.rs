//! Changing which brokers hold a partition, and which of them leads it.
//!
//! A move adds its new replicas first, and drops the old ones only once that leaves no fewer in
//! sync than before. It is all in the metadata, so it resumes after any crash.

use std::sync::Arc;

use super::draft::Draft;
use super::election::default_min_in_sync;
use super::image::{Change, Moving, Partition, Topic};
use super::placement::Placement;
use super::topics::{Limits, check_fullest};
use crate::wire::ids::{LogId, NodeId, TopicId};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Done, Nodes, Outcome, REPLICAS_MAX, Refusal};

impl Partition {
    /// Takes the place of any move under way. False if there would be too many replicas meanwhile.
    pub fn start_move(&mut self, target: &Nodes) -> bool {
        let origin = self.moving.as_ref().map_or(&self.replicas, |it| &it.origin).clone();
        // What an earlier move added and this one does not want goes, unless it counts as a copy.
        let stays = |node: &NodeId| {
            origin.contains(node) || target.contains(node) || self.is_complete_on(*node)
        };
        let kept: Nodes = self.replicas.iter().copied().filter(stays).collect();
        let new = target.iter().copied().filter(|node| !kept.contains(node));
        if kept.len() + new.clone().count() > REPLICAS_MAX {
            return false;
        }

        let replicas = kept.iter().copied().chain(new).collect();
        self.set_replicas(replicas);
        self.moving = Some(Box::new(Moving { target: target.clone(), origin }));
        true
    }

    /// A replica that goes deletes its log, so nothing that a leader knows of it may outlast that.
    fn set_replicas(&mut self, replicas: Nodes) {
        let drops_any = self.replicas.iter().any(|node| !replicas.contains(node));
        self.in_sync.retain(|node| replicas.contains(node));
        self.eligible.retain(|node| replicas.contains(node));
        self.replicas = replicas;
        if drops_any {
            let successor = self.replicas.iter().copied().find(|node| self.in_sync.contains(node));
            self.hand_to(self.leader.filter(|node| self.in_sync.contains(node)).or(successor));
        }
    }

    /// Ends the move if it is done, and gives the partition the minimum that its replicas call for.
    pub fn advance(&mut self, topic: &Topic) {
        let count = |nodes: &Nodes| nodes.iter().filter(|node| self.in_sync.contains(node)).count();
        let is_done = |moving: &&Moving| {
            let adding = moving.adding();
            let needed = (self.in_sync.len() - count(&adding)).max(self.min_in_sync.into());
            count(&adding) == adding.len()
                && count(&moving.target) >= needed.min(moving.target.len())
        };
        if let Some(target) = self.moving.as_deref().filter(is_done).map(|it| it.target.clone()) {
            self.moving = None;
            self.set_replicas(target);
        }
        let factor = self.replicas.len();
        let wanted =
            topic.settings.min_in_sync().unwrap_or(default_min_in_sync(factor)).min(factor as u8);
        // It rises only once every replica is in sync, so that writes go on meanwhile.
        if self.moving.is_none() && (wanted < self.min_in_sync || self.in_sync.len() == factor) {
            self.min_in_sync = wanted;
            self.settle_eligible();
        }
    }
}

fn unknown() -> Refusal {
    Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "there is no such partition")
}

impl Draft {
    pub fn move_partition(&mut self, log: LogId, target: &Nodes) -> Result<(), Refusal> {
        let (topic, old) =
            self.image.topic(log.topic).zip(self.image.partition(log)).ok_or_else(unknown)?;
        let mut partition = old.clone();
        if !partition.start_move(target) {
            let message = format!(
                "{} would have more than {REPLICAS_MAX} replicas while it moves; move fewer at once",
                self.image.describe(log)
            );
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        partition.advance(topic);
        if partition != *old {
            self.set_partition(log, partition);
        }
        Ok(())
    }

    /// An operator has chosen a topic's factor, so it no longer follows the number of brokers.
    pub fn fix_factor(&mut self, id: TopicId) {
        if let Some(topic) = self.image.topic(id).filter(|topic| topic.follows_default_factor) {
            let topic = Topic { follows_default_factor: false, ..topic.clone() };
            self.apply(Change::Topic(id, Some(Arc::new(topic))));
        }
    }

    pub fn reassign(
        &mut self,
        moves: &[(LogId, Option<Nodes>)],
        may_change_factor: bool,
        limits: &Limits,
    ) -> Outcome {
        let before = Placement::of(&self.image);
        self.attempt(false, |draft| {
            let each = moves.iter().map(|(log, target)| {
                (*log, draft.reassign_one(*log, target.as_ref(), may_change_factor).err())
            });
            let done = Done::Each(each.collect());
            check_fullest(&before, &Placement::of(&draft.image), limits)?;
            Ok(done)
        })
    }

    fn reassign_one(
        &mut self,
        log: LogId,
        target: Option<&Nodes>,
        may_change_factor: bool,
    ) -> Result<(), Refusal> {
        let partition = self.image.partition(log).ok_or_else(unknown)?;
        let Some(target) = target else {
            let idle = || {
                Refusal::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, "the partition is not moving")
            };
            let origin = partition.moving.as_ref().ok_or_else(idle)?.origin.clone();
            return self.move_partition(log, &origin);
        };
        self.check_replicas(target, &partition.replicas)?;
        let changes_factor = target.len() != partition.target().len();
        if changes_factor && !may_change_factor {
            return Err(Refusal::new(
                ErrorCode::INVALID_REPLICATION_FACTOR,
                "that would change the replication factor, which the request does not allow",
            ));
        }
        self.move_partition(log, target)?;
        if changes_factor {
            self.fix_factor(log.topic);
        }
        Ok(())
    }

    pub fn elect_on_request(&mut self, log: LogId, is_unclean: bool) -> Result<(), Refusal> {
        let mut partition = self.image.partition(log).ok_or_else(unknown)?.clone();
        let preferred = partition.replicas.first().copied();
        if partition.leader.is_some() && (is_unclean || partition.leader == preferred) {
            return Err(Refusal::new(
                ErrorCode::ELECTION_NOT_NEEDED,
                "it has such a leader already",
            ));
        }
        let leader = if is_unclean {
            let live = partition.replicas.iter().copied().find(|&node| self.image.is_live(node));
            let node = live.ok_or(Refusal::new(
                ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
                "none of its replicas is running",
            ))?;
            log::warn!(
                "node {node} leads {} by an unclean election, although it may lack records",
                self.image.describe(log)
            );
            partition.eligible.clear();
            node
        } else {
            let in_sync = preferred.filter(|node| partition.in_sync.contains(node));
            in_sync.ok_or(Refusal::new(
                ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
                "its preferred leader is not in sync",
            ))?
        };
        partition.hand_to(Some(leader));
        self.set_partition(log, partition);
        Ok(())
    }

    /// Only a steady replica is taken, which gives a complete one time to return after an outage.
    pub fn elect_unclean_where_allowed(&mut self, is_steady: impl Fn(NodeId) -> bool) {
        let leaderless = self.image.partitions().filter(|(_, topic, partition)| {
            partition.leader.is_none()
                && topic.settings.elects_unclean()
                && partition.replicas.iter().any(|&node| is_steady(node))
        });
        for log in leaderless.map(|(log, ..)| log).collect::<Vec<_>>() {
            // It is refused only if that replica was fenced just now.
            let _ = self.elect_on_request(log, true);
        }
    }
}
