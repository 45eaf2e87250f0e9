//! The controller's decisions on nodes: who joins, who is live, and what follows for partitions.

use super::draft::Draft;
use super::image::{Member, Standing};
use super::placement::{Placement, default_factor};
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Applicant, Boot, Endpoints, InSyncChange, Refusal};

/// Every member hears from the controller five times a second, which sets the practical limit.
const MEMBERS_MAX: usize = 256;
/// Two runs seldom draw the same, and the epochs last for a million starts.
const RESTART_LEAP_MAX: u64 = 4096;

/// A random number that every node gets alike.
pub fn leap_of(boot: Boot) -> i32 {
    (boot.id % RESTART_LEAP_MAX) as i32
}

impl Draft {
    /// Admits a store as a member that neither votes nor holds anything yet. Under the id of a
    /// member that is down, it takes that member's place.
    pub fn join(&mut self, applicant: &Applicant) -> Result<(), Refusal> {
        let image = &self.image;
        if image.node_of(applicant.store).is_some() {
            return Ok(());
        }
        let is_retired = |store| image.retired.contains(&store);
        // Damage can take a card back to the store that it was before the member's.
        let member = applicant.node.and_then(|node| image.members.get(&node));
        let is_same_card = member.is_some_and(|it| it.predecessor == applicant.predecessor);
        if is_retired(applicant.store)
            || applicant.predecessor.is_some_and(is_retired) && !is_same_card
        {
            let message = "this node was removed from the cluster; move its data folder aside, and join with a blank one";
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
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
        let old = image.members.get(&node).cloned();
        match &old {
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
        if !(applicant.is_intact && applicant.predecessor == old.as_ref().map(|old| old.store)) {
            self.edit_partitions(|_, _, partition| partition.distrust(node));
        }
        let member = Member {
            store: applicant.store,
            predecessor: applicant.predecessor,
            boot: Boot::default(),
            is_live: false,
            is_voter: false,
            is_witness: applicant.is_witness,
            standing: old
                .map(|old| old.standing)
                .filter(|&it| it == Standing::Leaving)
                .unwrap_or(Standing::Regular),
            endpoints: applicant.endpoints.clone(),
            format_level: applicant.format_level,
        };
        log::info!("node {node} joins the cluster");
        self.set_member(node, member);
        Ok(())
    }

    /// For an applicant without an id at a site that is full: the member whose place it takes.
    pub fn vacancy_for(
        &self,
        applicant: &Applicant,
        absent_ms: impl Fn(NodeId) -> u64,
    ) -> Result<Option<NodeId>, Refusal> {
        let members = self.image.members.iter().filter(|(_, it)| it.standing != Standing::Leaving);
        let is_new = applicant.node.is_none() && self.image.node_of(applicant.store).is_none();
        let Some(vacancy) =
            applicant.vacancy.filter(|it| is_new && members.clone().count() >= it.size.into())
        else {
            return Ok(None);
        };
        let is_needed = |node| self.image.partitions().any(|(.., it)| it.depends_on(node));
        let absent = members.filter(|(_, it)| !it.is_live && it.is_witness == applicant.is_witness);
        let longest = absent.map(|(&node, _)| (!is_needed(node), absent_ms(node), node)).max();
        let message = match longest {
            Some((true, ms, node)) if ms >= vacancy.absent_ms => return Ok(Some(node)),
            Some((true, _, node)) => format!(
                "it takes the place of node {node} once that has been absent for cluster.replace_after"
            ),
            Some((false, _, node)) => format!(
                "node {node} is down, but holds the only complete copy of some records; start it, or give them up with `pipit cluster remove {node} --abandon`"
            ),
            None => format!(
                "the site has all of its {} nodes, so this one is a spare; raise cluster.size to add it",
                vacancy.size
            ),
        };
        Err(Refusal::new(ErrorCode::BROKER_NOT_AVAILABLE, message))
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
        if applicant.is_witness
            && self.image.partitions().any(|(.., it)| it.replicas.contains(&node))
        {
            return duplicate(format!(
                "node id {node} belongs to a broker with partitions; give the witness another node.id"
            ));
        }
        let only_copy =
            self.image.partitions().find(|(_, _, partition)| partition.depends_on(node));
        match only_copy {
            Some((log, ..)) if applicant.predecessor != Some(old.store) => duplicate(format!(
                "node id {node} belongs to a member that is down and holds the only complete copy of {}; start that member again, give those records up with `pipit cluster remove {node} --abandon`, or give this node another node.id",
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
        // A sole voter needs nobody's word, so an old image of it would use its epochs again.
        let is_sole_voter = old.is_voter && self.image.voters() == 1;
        // Only a peer or the far side of an uplink could have seen those.
        let leaps =
            restarted && is_sole_voter && (endpoints.peer.port != 0 || self.image.has_uplink());
        let leap = if leaps { leap_of(boot) } else { 0 };
        let endpoints = endpoints.clone();
        self.set_member(
            node,
            Member { boot, is_live: true, endpoints, format_level, ..old.clone() },
        );
        self.edit_partitions(|image, _, partition| {
            partition.leader_epoch = partition.leader_epoch.saturating_add(leap);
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
        let may_succeed =
            |&node: &NodeId| self.image.is_live(node) && partition.replicas.contains(&node);
        if let Some(successor) = change.successor.filter(may_succeed) {
            partition.hand_to(Some(successor));
        }
        partition.advance(topic);
        self.set_partition(change.log, partition);
    }

    /// Gives topics that took the default replication factor the replicas that it now calls for.
    pub fn widen_default_topics(&mut self) {
        let factor = default_factor(self.image.brokers().count());
        let mut placement = None;
        self.edit_partitions(|image, topic, partition| {
            let has_room =
                |node: NodeId| image.is_live(node) && !partition.replicas.contains(&node);
            if topic.follows_default_factor
                && partition.replicas.len() < factor
                && partition.moving.is_none()
                && image.brokers().any(has_room)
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
            let preferred = partition.target().first().copied();
            if preferred != partition.leader
                && preferred
                    .is_some_and(|node| partition.in_sync.contains(&node) && is_steady(node))
            {
                partition.hand_to(preferred);
            }
        });
    }
}
