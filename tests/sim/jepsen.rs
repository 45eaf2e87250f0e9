//! The faults that Jepsen found in other logs, each named for where it was found.

use pipit::wire::ids::NodeId;
use pipit::wire::manage::Order;

use crate::clients::Consumer;
use crate::logging;
use crate::operator::{DAMAGES, FILES};
use crate::site::{PLACE, Site};
use crate::world::{ms, seconds};

const SEEDS: std::ops::Range<u64> = 0..8;

#[test]
fn kafka_a_stale_replica_does_not_lead_after_the_in_sync_set_shrank() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        let leader = site.leader(PLACE);
        let (stale, other) = ((leader + 1) % 3, (leader + 2) % 3);
        site.isolate(&[stale]);
        site.wait_for("the set to shrink", |site| site.partition(other, PLACE).in_sync.len() == 2);
        site.wait_for_a_write();
        // Whoever leads now is cut off, is written to, and dies.
        let leader = site.leader(PLACE);
        site.isolate(&[leader]);
        site.run_for(seconds(1));
        site.world.cut_power(leader);
        site.world.blocked.clear();
        site.wait_for_a_write();
        site.finish();
    }
}

#[test]
fn redpanda_a_retry_after_a_lost_ack_and_a_new_leader_is_stored_once() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        for _ in 0..4 {
            // It goes on sending records, but hears of no flush and so acknowledges none.
            let leader = site.leader(PLACE);
            site.world.blocked.extend((0..3).map(|other| (other, leader)));
            site.run_for(ms(400));
            site.world.kill(leader);
            site.wait_for_a_write();
            site.heal();
            site.wait_for("the site to heal", |site| site.trouble().is_none());
        }
        site.finish();
    }
}

#[test]
fn redpanda_nothing_is_lost_while_partitions_move_and_nodes_go_amid_crashes() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 5);
        let orders: [fn(&mut Site); 4] = [
            |site| site.reassign(0, PLACE, Some(vec![4, 3, 1])),
            |site| site.order(0, Order::Remove(NodeId(3))),
            |site| site.reassign(0, PLACE, Some(vec![2, 0, 4])),
            |site| site.order(0, Order::Remove(NodeId(4))),
        ];
        for order in orders {
            let before = site.agreed_image().cloned();
            order(&mut site);
            site.wait_for("the change to begin", |site| site.agreed_image() != before.as_ref());
            for _ in 0..3 {
                let (node, pause) = (site.world.rng.usize(..5), site.world.jitter(ms(300)));
                site.world.cut_power(node);
                site.run_for(pause);
                site.heal();
            }
            site.wait_for("the change", |site| site.trouble().is_none());
        }
        site.finish();
        assert_eq!(site.agreed_image().unwrap().members.len(), 3);
    }
}

#[test]
fn bufstream_everything_is_read_after_a_restart_with_no_new_write() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, [1, 3][seed as usize % 2]);
        site.is_loaded = false;
        site.run_for(ms(300));
        (0..site.world.nodes.len()).for_each(|node| site.world.cut_power(node));
        site.heal();
        site.add_client(Consumer::new(PLACE, true, true));
        site.wait_for("everything to be read", |site| site.unfinished().is_none());
        site.history.check(|_| false);
    }
}

#[test]
fn bufstream_tiny_fetch_limits_hide_nothing_from_lagging_consumers() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        (0..4).for_each(|_| site.add_client(Consumer::new(PLACE, false, false)));
        site.run_for(seconds(30));
        site.finish();
    }
}

#[test]
fn nats_a_joint_power_cut_loses_nothing_acknowledged() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        site.world.nodes.iter_mut().for_each(|node| node.flush_time = ms(150));
        for _ in 0..5 {
            site.wait_for_a_write();
            (0..3).for_each(|node| site.world.cut_power(node));
            site.heal();
        }
        site.finish();
    }
}

#[test]
fn nats_a_damaged_minority_that_is_pushed_to_lead_loses_nothing() {
    for (seed, (kind, damage)) in
        (0..).zip(FILES.into_iter().flat_map(|kind| DAMAGES.map(|it| (kind, it))))
    {
        let mut site = Site::loaded(seed, 3);
        let victim = site.leader(PLACE);
        (0..3).for_each(|node| site.world.cut_power(node));
        site.damage(victim, kind, damage);
        // It is back first, and is the preferred leader.
        site.world.start(victim);
        site.run_for(seconds(2));
        site.heal();
        site.wait_for("the victim to lead", |site| {
            site.trouble().is_none() && site.leader(PLACE) == victim
        });
        site.finish();
        assert_eq!(logging::count("may be lost"), 0);
    }
}

#[test]
fn tigerbeetle_writes_are_as_quick_with_a_node_down() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        site.world.cut_power(seed as usize % 3);
        site.run_for(seconds(6));
        let slowest = (0..100).map(|_| site.wait_for_a_write()).max();
        assert!(slowest < Some(ms(500)), "{slowest:?}");
        site.finish();
    }
}

#[test]
fn tigerbeetle_a_blank_card_under_an_old_id_inherits_no_promise() {
    for seed in SEEDS {
        let mut site = Site::loaded(seed, 3);
        let victim = site.leader(PLACE);
        let (witness, stale) = ((victim + 1) % 3, (victim + 2) % 3);
        site.isolate(&[stale]);
        site.wait_for("the set to shrink", |site| {
            site.partition(witness, PLACE).in_sync.len() == 2
        });
        site.wait_for_a_write();
        // The blank card and the stale node would make a majority that knows nothing of that write.
        site.world.cut_power(witness);
        site.swap_card(victim);
        site.world.blocked.clear();
        site.world.start(victim);
        site.run_for(seconds(10));
        assert_eq!(site.controller(), None);
        site.finish();
    }
}

#[test]
fn tigerbeetle_an_old_image_under_its_id_inherits_no_promise() {
    for (seed, size) in (0..12).zip([3, 2].into_iter().cycle()) {
        let (mut site, node) = (Site::loaded(seed, size), seed as usize / 2 % size);
        let image = site.world.nodes[node].card.image();
        site.run_for(seconds(5));
        site.world.cut_power(node);
        site.world.nodes[node].card = image;
        site.finish();
        assert!(logging::count("older than the cluster remembers") > 0);
    }
}
