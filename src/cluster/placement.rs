//! Which brokers get a new partition, and how many partitions and replicas a topic gets by default.

use std::collections::BTreeMap;

use super::image::Image;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::lean::{Gather, sort_few};
use crate::wire::peer::Nodes;

pub fn default_partitions(brokers: usize) -> usize {
    match brokers {
        0..6 => 2 * brokers.max(1),
        6..=12 => 12,
        _ => brokers,
    }
}

pub fn default_factor(brokers: usize) -> usize {
    brokers.clamp(1, 3)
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
#[derive(Clone)]
pub struct Placement(BTreeMap<NodeId, Load>);

impl Placement {
    pub fn of(image: &Image) -> Self {
        let load = |node| (node, Load { is_down: !image.is_live(node), ..Load::default() });
        let mut placement = Self(image.brokers().map(load).gather());
        for (_, _, partition) in image.partitions().filter(|(_, topic, _)| !topic.is_internal()) {
            placement.count(partition.target());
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

    /// Keeps the counts true while `edit` changes a partition's replicas.
    pub fn edit(&mut self, replicas: &mut Nodes, edit: impl FnOnce(&Self, &mut Nodes)) {
        for (rank, node) in replicas.iter().enumerate() {
            if let Some(load) = self.0.get_mut(node) {
                load.replicas = load.replicas.saturating_sub(1);
                load.leaders = load.leaders.saturating_sub(usize::from(rank == 0));
            }
        }
        edit(self, replicas);
        self.count(replicas);
    }

    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.0.get(&node).map_or(0, |load| load.replicas)
    }

    /// One that is down only if there is no other.
    pub fn emptiest_besides(&self, taken: &[NodeId]) -> Option<NodeId> {
        let others = self.0.iter().filter(|(node, _)| !taken.contains(node));
        others.min_by_key(|(_, load)| (load.is_down, load.replicas)).map(|(&node, _)| node)
    }

    /// Of the brokers that hold more than `before`, the one with the most replicas, and their number.
    pub fn fullest_since(&self, before: &Self) -> Option<(NodeId, usize)> {
        let counts = self.0.iter().map(|(&node, load)| (node, load.replicas));
        counts
            .filter(|&(node, count)| count > before.replicas_on(node))
            .max_by_key(|&(_, count)| count)
    }

    /// `factor` is at most the number of brokers. Those that are down are used only if it needs them.
    pub fn place(&mut self, partitions: usize, factor: usize) -> Vec<Nodes> {
        let mut ring: Vec<NodeId> = self.0.keys().copied().collect();
        sort_few(&mut ring, |node| {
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
                sort_few(&mut others, |node| {
                    self.0[node].replicas + usize::from(leads_later(node))
                });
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
        self.edit(replicas, |placement, replicas| {
            while replicas.len() < factor
                && let Some(node) =
                    placement.emptiest_besides(replicas).filter(|&node| placement.is_up(node))
            {
                let _ = replicas.push(node);
            }
            placement.prefer_least_leading(replicas);
        });
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|load| !load.is_down)
    }

    fn prefer_least_leading(&self, replicas: &mut Nodes) {
        let leaders_of =
            |rank: &usize| self.0.get(&replicas[*rank]).map_or(usize::MAX, |load| load.leaders);
        let preferred = (0..replicas.len()).min_by_key(leaders_of).unwrap_or(0);
        replicas.rotate_left(preferred);
    }

    /// New replicas for few partitions, so that the live brokers hold equally many, give or take
    /// one, and lead nearly so.
    pub fn rebalance(mut self, image: &Image) -> Vec<(LogId, Nodes)> {
        let topics = image.topics().filter(|(_, topic)| !topic.is_internal());
        let mut topics: Vec<Vec<(LogId, Nodes)>> = topics
            .map(|(id, topic)| {
                topic.logs(id).zip(topic.partitions.iter().map(|it| it.target().clone())).collect()
            })
            .collect();
        // The first moves are those that also even out their own topic.
        for least_gap in [1, 0, isize::MIN] {
            while topics.iter_mut().map(|topic| self.level(topic, least_gap)).sum::<usize>() > 0 {}
        }
        let mut all: Vec<(LogId, Nodes)> = topics.into_iter().flatten().collect();
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for (_, replicas) in &mut all {
                let preferred = replicas.first().copied();
                self.edit(replicas, Self::prefer_least_leading);
                is_settled &= preferred == replicas.first().copied();
            }
        }
        all.retain(|(log, target)| image.partition(*log).is_some_and(|it| it.target() != target));
        all
    }

    /// Moves replicas of one topic from fuller brokers to emptier ones, and says how many.
    fn level(&mut self, topic: &mut [(LogId, Nodes)], least_gap: isize) -> usize {
        let mut own = Self(self.0.keys().map(|&node| (node, Load::default())).gather());
        topic.iter().for_each(|(_, replicas)| own.count(replicas));
        let up = self.0.values().filter(|load| !load.is_down).map(|load| load.replicas);
        let (share, mut moved) = (up.clone().sum::<usize>() / up.count().max(1), 0);
        for (_, replicas) in topic {
            let givers = replicas.iter().enumerate().filter(|&(_, &node)| self.is_up(node));
            let fullest = givers.max_by_key(|&(_, &node)| self.replicas_on(node));
            let Some((rank, &from)) = fullest.filter(|&(_, &node)| self.replicas_on(node) > share)
            else {
                continue;
            };
            let Some(to) = self.emptiest_besides(replicas).filter(|&node| self.is_up(node)) else {
                continue;
            };
            let gap = own.replicas_on(from) as isize - own.replicas_on(to) as isize - 1;
            if self.replicas_on(from) > self.replicas_on(to) + 1
                && self.replicas_on(to) <= share
                && gap >= least_gap
            {
                own.edit(&mut replicas.clone(), |_, replicas| replicas[rank] = to);
                self.edit(replicas, |_, replicas| replicas[rank] = to);
                moved += 1;
            }
        }
        moved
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
                    replicas.sort_unstable();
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
