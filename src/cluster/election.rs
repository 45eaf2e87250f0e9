//! The rules by which a partition's leader, in-sync set and eligible set change.
//!
//! They keep one invariant: every replica in either set has flushed every record below the
//! watermark, and only such a replica is elected. A restart does not break it, since a replica
//! counts only for what it has flushed.

use super::image::Partition;
use crate::wire::ids::NodeId;
use crate::wire::peer::Nodes;

/// The minimum for a topic that sets none.
pub fn default_min_in_sync(factor: usize) -> u8 {
    if factor >= 3 { 2 } else { 1 }
}

impl Partition {
    /// A partition with an empty log, which every replica therefore holds in full.
    pub fn new(replicas: Nodes, min_in_sync: u8, is_live: impl Fn(NodeId) -> bool) -> Self {
        let min_in_sync = min_in_sync.min(replicas.len() as u8);
        let mut partition =
            Self { in_sync: replicas.clone(), replicas, min_in_sync, ..Self::default() };
        partition.drop_from_sync(|node| !is_live(node));
        partition.leader = partition.in_sync.first().copied();
        partition
    }

    /// Takes replicas out of the in-sync set in one step. Leaves the leader for `elect` to replace.
    pub fn drop_from_sync(&mut self, leaves: impl Fn(NodeId) -> bool) {
        let leaving: Nodes = self.in_sync.iter().copied().filter(|&node| leaves(node)).collect();
        self.in_sync.retain(|&node| !leaves(node));
        if self.in_sync.len() < usize::from(self.min_in_sync) {
            self.eligible.extend(leaving);
        }
    }

    pub fn add_to_sync(&mut self, node: NodeId) {
        if self.replicas.contains(&node) && !self.in_sync.contains(&node) {
            let _ = self.in_sync.push(node);
            self.eligible.retain(|&other| other != node);
            self.settle_eligible();
        }
    }

    /// For a replica that may have lost records: it counts for nothing, unless no better copy exists.
    pub fn distrust(&mut self, node: NodeId) {
        if !self.depends_on(node) {
            self.drop_from_sync(|other| other == node);
            self.eligible.retain(|&other| other != node);
        }
    }

    /// With the minimum met the watermark moves again, past what eligible replicas hold.
    pub fn settle_eligible(&mut self) {
        if self.in_sync.len() >= usize::from(self.min_in_sync) {
            self.eligible.clear();
        }
    }

    /// Keeps a leader that is in sync, and otherwise finds the best one there is.
    pub fn elect(&mut self, is_live: impl Fn(NodeId) -> bool) {
        if self.leader.is_some_and(|leader| self.in_sync.contains(&leader)) {
            return;
        }
        let first_live_of = |set: &Nodes| {
            self.replicas.iter().copied().find(|node| set.contains(node) && is_live(*node))
        };
        let leader = first_live_of(&self.in_sync).or_else(|| first_live_of(&self.eligible));
        if leader != self.leader {
            self.hand_to(leader);
        }
    }

    /// Starts a new epoch, also if the leader stays the same.
    pub fn hand_to(&mut self, leader: Option<NodeId>) {
        self.leader = leader;
        self.leader_epoch = self.leader_epoch.saturating_add(1);
        if let Some(leader) = leader {
            self.add_to_sync(leader);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(ids: &[i32]) -> Nodes {
        ids.iter().map(|&id| NodeId(id)).collect()
    }

    fn lose(partition: &mut Partition, lost: &[i32], live: &[i32]) {
        partition.drop_from_sync(|node| lost.contains(&node.0));
        partition.elect(|node| live.contains(&node.0));
    }

    #[test]
    fn a_replica_that_left_a_full_set_is_never_elected() {
        let mut partition = Partition::new(nodes(&[1, 2, 3]), 2, |_| true);
        lose(&mut partition, &[1], &[2, 3]);
        lose(&mut partition, &[2], &[3]);
        lose(&mut partition, &[3], &[1]);
        assert_eq!((partition.leader, &partition.eligible), (None, &nodes(&[2, 3])));
        partition.elect(|node| node.0 <= 2);
        assert_eq!((partition.leader, partition.leader_epoch), (Some(NodeId(2)), 4));
        assert_eq!((partition.in_sync, partition.eligible), (nodes(&[2]), nodes(&[3])));
    }

    #[test]
    fn replicas_lost_together_all_stay_eligible_until_the_minimum_is_met() {
        let mut partition = Partition::new(nodes(&[1, 2, 3]), 2, |_| true);
        lose(&mut partition, &[1, 2], &[3]);
        assert_eq!(partition.eligible, nodes(&[1, 2]));
        partition.add_to_sync(NodeId(2));
        assert_eq!(partition.eligible, nodes(&[]));
    }
}
