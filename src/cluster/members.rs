//! The controller's decisions on nodes: who joins, who is live, and who votes.

use super::draft::Draft;
use super::election::default_min_in_sync;
use super::image::Member;
use super::placement::{Placement, default_factor};
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Applicant, Boot, Endpoints, InSyncChange, Refusal};

/// Every member hears from the controller five times a second, which sets the practical limit.
const MEMBERS_MAX: usize = 256;

impl Draft {
    /// Admits a store as a member that neither votes nor holds anything yet. Under the id of a
    /// member that is down, it takes that member's place.
    pub fn join(&mut self, applicant: &Applicant) -> Result<(), Refusal> {
        let image = &self.image;
        if image.node_of(applicant.store).is_some() {
            return Ok(());
        }
        if applicant.format_level < image.mark.format_level {
            let level = image.mark.format_level;
            let message = format!(
                "the cluster uses the newer format level {level}; upgrade pipit on this node"
            );
            return Err(Refusal::new(ErrorCode::UNSUPPORTED_VERSION, message));
        }
        let next_id =
            || image.members.keys().next_back().map_or(1, |last| last.0.saturating_add(1));
        let node = applicant.node.unwrap_or_else(|| NodeId(next_id()));
        match image.members.get(&node) {
            Some(old) => self.check_replacement(node, old, applicant)?,
            None if image.members.len() >= MEMBERS_MAX => {
                let message = format!(
                    "the cluster has reached its limit of {MEMBERS_MAX} nodes; found a second one"
                );
                return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
            }
            None => {}
        }
        if applicant.only_asking {
            return Ok(());
        }
        // The new store holds nothing that counts, unless no better copy exists.
        self.edit_partitions(|_, _, partition| partition.distrust(node));
        let member = Member {
            store: applicant.store,
            boot: Boot::default(),
            is_live: false,
            is_voter: false,
            endpoints: applicant.endpoints.clone(),
            format_level: applicant.format_level,
        };
        log::info!("node {node} joins the cluster");
        self.set_member(node, member);
        Ok(())
    }

    fn check_replacement(
        &self,
        node: NodeId,
        old: &Member,
        applicant: &Applicant,
    ) -> Result<(), Refusal> {
        let duplicate =
            |message| Err(Refusal::new(ErrorCode::DUPLICATE_BROKER_REGISTRATION, message));
        if old.is_live {
            return duplicate(format!(
                "node id {node} is in use by a running member; give this node another node.id, or none"
            ));
        }
        let only_copy =
            self.image.partitions().find(|(_, _, partition)| partition.depends_on(node));
        match only_copy {
            Some((log, ..)) if applicant.predecessor != Some(old.store) => duplicate(format!(
                "node id {node} belongs to a member that is down and holds the only complete copy of {}; start that member again, or give this node another node.id",
                self.image.describe(log)
            )),
            _ => Ok(()),
        }
    }

    pub fn register(
        &mut self,
        node: NodeId,
        store: StoreId,
        boot: Boot,
        endpoints: &Endpoints,
        format_level: u16,
    ) {
        let Some(old) = self.image.members.get(&node).filter(|old| old.store == store) else {
            return;
        };
        let restarted = old.boot.id != boot.id;
        // A call from an earlier run can arrive late.
        if restarted && boot.commits <= old.boot.commits
            || !restarted && old.is_live && old.endpoints == *endpoints
        {
            return;
        }
        let endpoints = endpoints.clone();
        self.set_member(
            node,
            Member { boot, is_live: true, endpoints, format_level, ..old.clone() },
        );
        self.edit_partitions(|image, _, partition| {
            if restarted && partition.leader == Some(node) {
                // It may have lost records that it had sent to followers but not flushed.
                partition.hand_to(Some(node));
            }
            partition.elect(|node| image.is_live(node));
        });
    }

    /// Takes members out of service, all in one step so that they stay eligible together.
    pub fn fence(&mut self, nodes: &[NodeId]) {
        for &node in nodes {
            self.edit_member(node, |member| member.is_live = false);
        }
        self.edit_partitions(|image, _, partition| {
            partition.drop_from_sync(|node| nodes.contains(&node));
            partition.elect(|node| image.is_live(node));
        });
    }

    /// A change that matches always raises the version, even if nothing of it can be done: that is
    /// how its leader learns that no copy of it is still on its way.
    pub fn change_in_sync(&mut self, leader: NodeId, change: &InSyncChange) {
        let Some(topic) = self.image.topic(change.log.topic) else { return };
        let Some(mut partition) = topic.partition(change.log.partition).cloned() else { return };
        if (partition.leader, partition.version) != (Some(leader), change.version) {
            return;
        }
        partition.drop_from_sync(|node| node != leader && change.remove.contains(&node));
        for &(node, _) in
            change.add.iter().filter(|&&(node, boot)| self.image.is_live_as(node, boot))
        {
            partition.add_to_sync(node);
        }
        let may_succeed = |node: &NodeId| {
            self.image.is_live(*node)
                && partition.in_sync.iter().chain(&partition.eligible).any(|other| other == node)
        };
        if let Some(successor) = change.successor.filter(may_succeed) {
            partition.hand_to(Some(successor));
        }
        // A topic that has gained replicas takes its new minimum once they are in sync.
        if partition.in_sync.len() == partition.replicas.len() {
            let factor = partition.replicas.len();
            let wanted = topic.settings.min_in_sync().unwrap_or(default_min_in_sync(factor));
            partition.min_in_sync = partition.min_in_sync.max(wanted.min(factor as u8));
        }
        self.set_partition(change.log, partition);
    }

    /// One step towards 1, 3 or 5 voters. `has_caught_up` says who may be promoted.
    pub fn adjust_voters(&mut self, controller: NodeId, has_caught_up: impl Fn(StoreId) -> bool) {
        let members = &self.image.members;
        let (voters, wanted) = (self.image.voters(), self.image.voters_wanted());
        let ready = members.iter().filter(|(_, member)| {
            !member.is_voter && member.is_live && has_caught_up(member.store)
        });
        let ready: Vec<NodeId> = ready.map(|(&node, _)| node).collect();
        // An even number of voters survives no more than one fewer, so it is only passed through.
        let reaches_odd = ready.len() > voters % 2;
        if voters < wanted && reaches_odd {
            self.edit_member(ready[0], |member| member.is_voter = true);
        } else if voters > wanted {
            let others =
                members.iter().filter(|&(&node, member)| member.is_voter && node != controller);
            if let Some((&node, _)) = others.min_by_key(|(_, member)| member.is_live) {
                self.edit_member(node, |member| member.is_voter = false);
            }
        }
    }

    /// Gives topics that took the default replication factor the replicas that it now calls for.
    pub fn widen_default_topics(&mut self) {
        let factor = default_factor(self.image.members.len());
        let mut placement = None;
        self.edit_partitions(|image, topic, partition| {
            let has_room =
                |node: &NodeId| image.is_live(*node) && !partition.replicas.contains(node);
            if topic.follows_default_factor
                && partition.replicas.len() < factor
                && image.members.keys().any(has_room)
            {
                placement
                    .get_or_insert_with(|| Placement::of(image))
                    .widen(&mut partition.replicas, factor);
            }
        });
    }

    /// Hands partitions back to their preferred leaders, of those that `is_steady`.
    pub fn restore_leaders(&mut self, is_steady: impl Fn(NodeId) -> bool) {
        self.edit_partitions(|_, _, partition| {
            let preferred = partition.replicas.first().copied();
            if preferred != partition.leader
                && preferred
                    .is_some_and(|node| partition.in_sync.contains(&node) && is_steady(node))
            {
                partition.hand_to(preferred);
            }
        });
    }
}
