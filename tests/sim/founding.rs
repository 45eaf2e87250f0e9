//! Identical blank cards, which find each other as mDNS would show them.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;
use std::time::Duration;

use crate::world::{PEER_PORT, World, ms, seconds};

struct Cards {
    world: World,
    /// Of each cluster that has ever served.
    founded: BTreeSet<[u8; 16]>,
}

impl Cards {
    fn new(seed: u64, size: usize) -> Self {
        crate::logging::start();
        let mut world = World::new(seed, size);
        for node in &mut world.nodes {
            let it = &mut node.settings.cluster;
            (it.node_id, it.may_found, it.seeds) = (None, false, Vec::new());
            (it.size, it.discovers, it.replace_after) =
                (Some(size as u16), true, Some(seconds(20)));
        }
        Self { world, founded: BTreeSet::new() }
    }

    fn run_for(&mut self, duration: Duration) {
        let world = &mut self.world;
        for _ in 0..duration.as_millis().div_ceil(10) {
            crate::logging::set_time(world.now);
            world.run_for(ms(10));
            let [speaker, hearer] = [(); 2].map(|()| world.rng.usize(..world.nodes.len()));
            if let Some((run, _)) = world.run_of(speaker).zip(world.run_of(hearer))
                && speaker != hearer
                && !world.blocked.contains(&(speaker, hearer))
            {
                let address = SocketAddrV4::new(world.nodes[speaker].address, PEER_PORT);
                world.feed(hearer, |broker, now| {
                    broker.cluster_mut().neighbour_seen(now, run.1, address)
                });
            }
            for node in world.running() {
                let cluster = world.broker(node).unwrap().cluster();
                self.founded.extend(
                    cluster.image().filter(|_| cluster.is_registered()).map(|it| it.mark.id),
                );
            }
        }
        assert!(self.founded.len() <= 1, "two clusters were founded");
    }

    /// Until the nodes that run are all members of one cluster of this many.
    fn settle(&mut self, members: usize, patience: Duration) {
        let is_settled = |world: &World| {
            world.running().into_iter().all(|node| {
                world.broker(node).unwrap().cluster().is_ready()
                    && world.image(node).unwrap().members.len() == members
            })
        };
        let deadline = self.world.now + patience;
        while !is_settled(&self.world) {
            assert!(self.world.now < deadline, "no cluster of {members} has formed");
            self.run_for(ms(100));
        }
        self.run_for(ms(10));
        assert_eq!(self.world.nodes.iter().find_map(|node| node.failure.clone()), None);
    }

    fn add_spare(&mut self) {
        let spare = self.world.add_node();
        self.world.nodes[spare].settings = self.world.nodes[0].settings.clone();
        self.world.start(spare);
    }

    fn strike(&mut self) {
        let world = &mut self.world;
        let (node, other) =
            (world.rng.usize(..world.nodes.len()), world.rng.usize(..world.nodes.len()));
        match world.rng.u8(..10) {
            0 => world.kill(node),
            1 => world.cut_power(node),
            // A flush that is still under way at the next cut.
            2 => world.nodes[node].card_stalled_until = world.now + world.jitter(seconds(3)),
            3 => world.blocked.extend([(node, other), (other, node)]),
            4 => _ = world.blocked.insert((node, other)),
            5 => world.blocked.retain(|&(from, to)| from != node && to != node),
            _ => world.start(node),
        }
    }
}

#[test]
fn no_order_of_boots_crashes_and_partitions_founds_two_clusters() {
    let count = std::env::var("PIPIT_SIM_SEEDS").map_or(150, |it| it.parse().unwrap());
    for seed in 0..count {
        println!("seed {seed}");
        let size = 2 + seed as usize % 4;
        let mut cards = Cards::new(seed, size);
        (0..size).for_each(|node| cards.world.start(node));
        // The middle card sees both ends, so each end sees a majority.
        if seed % 3 == 0 {
            cards.world.blocked.extend([(0, size - 1), (size - 1, 0)]);
        }
        let calm = ms(2500) + cards.world.jitter(ms(1000));
        cards.run_for(calm);
        for _ in 0..40 {
            cards.strike();
            let most = if cards.world.rng.u8(..4) == 0 { seconds(3) } else { ms(60) };
            let pause = cards.world.jitter(most);
            cards.run_for(pause);
        }
        cards.world.blocked.clear();
        (0..size).for_each(|node| cards.world.start(node));
        cards.settle(size, seconds(60));
        assert_eq!(cards.founded.len(), 1);
    }
}

#[test]
fn a_card_that_has_pledged_backs_no_other_after_a_power_cut() {
    for seed in 0..10 {
        let mut cards = Cards::new(seed, 3);
        (0..2).for_each(|node| cards.world.start(node));
        let founder = loop {
            cards.run_for(ms(10));
            if let Some(node) = (0..2).find(|&node| cards.world.image(node).is_some()) {
                break node;
            }
        };
        cards.world.cut_power(1 - founder);
        cards.world.blocked.extend((0..3).flat_map(|node| [(founder, node), (node, founder)]));
        (0..3).for_each(|node| cards.world.start(node));
        cards.run_for(seconds(30));
        cards.world.blocked.clear();
        cards.settle(3, seconds(30));
    }
}

#[test]
fn two_of_three_found_the_site_and_one_alone_does_not() {
    let mut cards = Cards::new(1, 3);
    cards.world.start(2);
    cards.run_for(seconds(60));
    assert!(cards.founded.is_empty());
    cards.world.start(0);
    cards.settle(2, seconds(10));
    cards.world.start(1);
    cards.settle(3, seconds(10));
}

#[test]
fn a_spare_waits_for_a_long_absence_and_only_one_takes_the_place() {
    let mut cards = Cards::new(1, 3);
    (0..3).for_each(|node| cards.world.start(node));
    cards.settle(3, seconds(10));
    (0..2).for_each(|_| cards.add_spare());
    let spares_in =
        |cards: &Cards| (3..5).filter(|&node| cards.world.image(node).is_some()).count();
    cards.world.cut_power(0);
    cards.run_for(seconds(15));
    cards.world.start(0);
    cards.run_for(seconds(30));
    assert_eq!(spares_in(&cards), 0);

    cards.world.cut_power(0);
    cards.run_for(seconds(60));
    let image = cards.world.image(1).unwrap();
    assert_eq!(
        (spares_in(&cards), image.members.len(), image.voters(), image.retired.len()),
        (1, 3, 3, 1)
    );
    cards.world.start(0);
    cards.run_for(seconds(10));
    assert!(
        cards.world.nodes[0]
            .failure
            .as_ref()
            .unwrap()
            .contains("its id went to another data folder")
    );
}

#[test]
fn spares_found_nothing_beside_the_site() {
    let mut cards = Cards::new(1, 1);
    cards.world.start(0);
    cards.add_spare();
    cards.run_for(seconds(30));
    assert_eq!(cards.founded.len(), 1);

    let mut cards = Cards::new(1, 3);
    (0..3).for_each(|node| cards.world.start(node));
    cards.settle(3, seconds(10));
    (0..2).for_each(|_| cards.add_spare());
    cards.run_for(seconds(5));
    (0..5).for_each(|node| cards.world.cut_power(node));
    (3..5).for_each(|node| cards.world.start(node));
    cards.run_for(seconds(30));
}

#[test]
fn a_replaced_card_that_recovers_by_itself_overthrows_nothing() {
    let mut cards = Cards::new(1, 2);
    for node in 0..2 {
        cards.world.nodes[node].settings.cluster.recover_after = Some(seconds(5));
        cards.world.start(node);
    }
    cards.settle(2, seconds(10));
    let is_voter = |node| cards.world.broker(node).unwrap().cluster().view().unwrap().0.0 == 1;
    let (voter, replaced) = if is_voter(0) { (0, 1) } else { (1, 0) };
    cards.world.cut_power(replaced);
    cards.add_spare();
    cards.settle(2, seconds(40));
    cards.world.blocked.extend((0..3).flat_map(|node| [(replaced, node), (node, replaced)]));
    cards.world.start(replaced);
    cards.run_for(seconds(15));
    assert!(cards.world.image(replaced).unwrap().mark.incarnation > 0);
    cards.world.blocked.clear();
    cards.run_for(seconds(15));
    assert!(
        cards.world.nodes[replaced]
            .failure
            .as_ref()
            .unwrap()
            .contains("its id went to another data folder")
    );
    assert_eq!(cards.world.image(2).unwrap().mark.incarnation, 0);
    assert!(cards.world.feed(voter, |broker, now| broker.cluster().hears_retired(now)));
}
