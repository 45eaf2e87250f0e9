//! Which brokers get a new partition, and how many partitions and replicas a topic gets by default.

use std::collections::BTreeMap;

use super::image::Image;
use crate::wire::ids::NodeId;
use crate::wire::peer::Nodes;

pub fn default_partitions(brokers: usize) -> usize {
    match brokers {
        0..6 => 2 * brokers,
        6..=12 => 12,
        _ => brokers,
    }
}

pub fn default_factor(brokers: usize) -> usize {
    brokers.min(3)
}

#[derive(Clone, Copy, Default)]
struct Load {
    is_down: bool,
    /// Partitions that prefer it as their leader.
    leaders: usize,
    replicas: usize,
}

/// What each broker holds, kept up to date as partitions are placed. Internal topics are left out:
/// they are small, and must not push the topics that users see out of balance.
pub struct Placement(BTreeMap<NodeId, Load>);

impl Placement {
    pub fn of(image: &Image) -> Self {
        let members = image
            .members
            .iter()
            .map(|(&node, member)| (node, Load { is_down: !member.is_live, ..Load::default() }));
        let mut placement = Self(members.collect());
        for (_, _, partition) in image.partitions().filter(|(_, topic, _)| !topic.is_internal()) {
            placement.count(&partition.replicas);
        }
        placement
    }

    pub fn brokers(&self) -> usize {
        self.0.len()
    }

    pub fn count(&mut self, replicas: &[NodeId]) {
        for (rank, node) in replicas.iter().enumerate() {
            if let Some(load) = self.0.get_mut(node) {
                load.replicas += 1;
                load.leaders += usize::from(rank == 0);
            }
        }
    }

    /// The broker with the most replicas, and their number.
    pub fn fullest(&self) -> Option<(NodeId, usize)> {
        self.0.iter().map(|(&node, load)| (node, load.replicas)).max_by_key(|&(_, count)| count)
    }

    /// `factor` is at most the number of brokers. Those that are down are used only if it needs them.
    pub fn place(&mut self, partitions: usize, factor: usize) -> Vec<Nodes> {
        let mut ring: Vec<NodeId> = self.0.keys().copied().collect();
        ring.sort_by_key(|node| {
            (self.0[node].is_down, self.0[node].leaders, self.0[node].replicas)
        });
        ring.truncate(factor.max(self.0.values().filter(|load| !load.is_down).count()));
        let size = ring.len();
        let place_one = |index: usize| {
            let (round, first) = (index / size, index % size);
            // Each round starts its followers one further on, so that the partitions of a broker
            // that dies go to different successors.
            let mut others: Vec<NodeId> = (0..size - 1)
                .map(|step| ring[(first + 1 + (round + step) % (size - 1)) % size])
                .collect();
            // Whole rounds load every broker alike; what is left over goes to the emptiest.
            if round == partitions / size {
                let leads_later = |node: &NodeId| ring[first..partitions % size].contains(node);
                others.sort_by_key(|node| self.0[node].replicas + usize::from(leads_later(node)));
            }
            let replicas: Nodes = [ring[first]].into_iter().chain(others).take(factor).collect();
            self.count(&replicas);
            replicas
        };
        (0..partitions).map(place_one).collect()
    }

    /// Adds the emptiest live brokers until there are `factor` replicas, and lets the one that
    /// leads least be preferred.
    pub fn widen(&mut self, replicas: &mut Nodes, factor: usize) {
        for (rank, node) in replicas.iter().enumerate() {
            if let Some(load) = self.0.get_mut(node) {
                load.replicas = load.replicas.saturating_sub(1);
                load.leaders = load.leaders.saturating_sub(usize::from(rank == 0));
            }
        }
        let mut others: Vec<_> = self
            .0
            .iter()
            .filter(|(node, load)| !load.is_down && !replicas.contains(node))
            .collect();
        others.sort_by_key(|(_, load)| load.replicas);
        replicas.extend(
            others.into_iter().map(|(&node, _)| node).take(factor.saturating_sub(replicas.len())),
        );
        let leaders_of =
            |rank: &usize| self.0.get(&replicas[*rank]).map_or(usize::MAX, |load| load.leaders);
        let preferred = (0..replicas.len()).min_by_key(leaders_of).unwrap_or(0);
        replicas.rotate_left(preferred);
        self.count(replicas);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(placement: &Placement, of: impl Fn(&Load) -> usize) -> usize {
        let counts = || placement.0.values().map(&of);
        counts().max().unwrap() - counts().min().unwrap()
    }

    #[test]
    fn defaults_follow_the_sizing_guidelines() {
        assert_eq!([1, 3, 5, 6, 12, 13].map(default_partitions), [2, 6, 10, 12, 12, 13]);
        assert_eq!([1, 2, 3, 9].map(default_factor), [1, 2, 3, 3]);
    }

    #[test]
    fn any_mix_of_topics_spreads_evenly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for brokers in 1..=16 {
            let mut placement =
                Placement((0..brokers).map(|id| (NodeId(id), Load::default())).collect());
            for _ in 0..200 {
                let factor = default_factor(brokers as usize);
                for mut replicas in placement.place(rng.usize(1..30), factor) {
                    replicas.sort();
                    assert!(
                        replicas.len() == factor
                            && replicas.windows(2).all(|pair| pair[0] != pair[1])
                    );
                }
                assert!(spread(&placement, |load| load.leaders) <= 1, "{brokers} brokers");
                assert!(spread(&placement, |load| load.replicas) <= 2, "{brokers} brokers");
            }
        }
    }
}
