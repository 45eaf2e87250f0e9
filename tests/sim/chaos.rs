//! Random clusters under random faults. `PIPIT_SIM_SEEDS` sets how many seeds run, from
//! `PIPIT_SIM_FIRST` on.

use std::sync::atomic::{AtomicU64, Ordering};

use pipit::cluster::WhenFull;
use pipit::wire::ids::NodeId;
use pipit::wire::manage::Order;

use crate::forwarding;
use crate::history::Place;
use crate::operator::{DAMAGES, Damage, FILES};
use crate::site::Site;
use crate::world::{World, ms, seconds};

const DEFAULT_SEEDS: u64 = 300;
const NODES_MAX: usize = 7;
const PLACES: [Place; 4] = [("default", 0), ("default", 1), ("chosen", 0), ("compacted", 0)];

/// `copies` is the fewest replicas that a partition may be left with.
fn change(site: &mut Site, copies: usize) {
    let (size, mut rng) = (site.world.nodes.len(), site.world.rng.fork());
    let (node, other, count) =
        (rng.usize(..size), rng.usize(..size), rng.usize(copies..=size.min(5).max(copies)));
    let (place, mut ids) = (PLACES[rng.usize(..4)], (0..size as i32).collect::<Vec<_>>());
    rng.shuffle(&mut ids);
    let change = rng.u8(..7);
    log::debug!(
        "change {change} through node {node} (node {other}, {place:?}, {count} of {ids:?})"
    );
    match change {
        0 if size < NODES_MAX => _ = site.add_gateway(),
        1 if size - site.unwanted.len() > copies => {
            site.order(node, Order::Remove(NodeId(other as i32)))
        }
        2 => site.order(node, Order::Rebalance),
        3 => site.order(node, Order::Replicas { topic: place.0.into(), count: count as u16 }),
        4 => site.reassign(node, place, None),
        _ => site.reassign(node, place, Some(ids[..count].to_vec())),
    }
}

/// Takes away something that one node had flushed.
fn destroy(site: &mut Site) {
    let mut rng = site.world.rng.fork();
    let (node, kind, damage) =
        (rng.usize(..site.world.nodes.len()), FILES[rng.usize(..6)], DAMAGES[rng.usize(..4)]);
    if rng.u8(..4) == 0 {
        return site.swap_card(node);
    }
    if kind != ".log" {
        site.world.cut_power(node);
    }
    // A flip in the last frame passes for a torn write. It is healed only if a peer is in reach
    // soon after the start, which these faults do not promise.
    if (kind, damage) != ("journal", Damage::Flipped) {
        site.damage(node, kind, damage);
    }
}

fn inflict(site: &mut Site) {
    let world = &mut site.world;
    let (size, node) = (world.nodes.len(), world.rng.usize(..world.nodes.len()));
    let (other, long) = (world.rng.usize(..size), world.now + world.jitter(seconds(12)));
    let fault = world.rng.u8(..23);
    log::debug!("fault {fault} on node {node} (and {other})");
    match fault {
        0 => world.kill(node),
        1 => world.cut_power(node),
        2 => world.stop(node),
        3 => world.nodes[node].card.state().steps_left = Some(world.rng.u32(1..40)),
        4 => (0..size).for_each(|node| world.cut_power(node)),
        5 => (0..size)
            .for_each(|node| world.nodes[node].card.state().steps_left = Some(world.rng.u32(1..8))),
        6 => _ = world.blocked.insert((node, other)),
        7 => world.blocked.extend((0..size).flat_map(|other| [(node, other), (other, node)])),
        8 => world.blocked.extend((0..size).map(|other| (other, node))),
        9 => world.blocked.clear(),
        10 => world.network_delay = ms([1, 5, 50, 400][world.rng.usize(..4)]),
        11 => world.nodes[node].card_stalled_until = long,
        12 => world.nodes[node].paused_until = long.min(world.now + seconds(6)),
        13 => world.nodes[node].card.state().fails_one_in = Some(world.rng.u32(2..30)),
        14 => world.nodes[node].wall_offset_ms = world.rng.i64(0..4_000_000_000_000),
        15 => {
            world.cut_power(node);
            world.start(node);
        }
        16 | 17 => (0..size).for_each(|node| world.start(node)),
        18 => world.start(node),
        19 => world.nodes[node].card.state().foreign_bytes = 16 << 30,
        _ => site.heal(),
    }
}

fn run(seed: u64) -> u64 {
    let mut rng = fastrand::Rng::with_seed(seed);
    let size = [1, 2, 3, 3, 3, 3, 4, 5, 6, 7][rng.usize(..10)];
    let mut world = World::new(rng.u64(..), size);
    // A full card must not be the excuse for a missing record.
    for node in &mut world.nodes {
        node.settings.replicas.when_full = WhenFull::Reject;
    }
    let has_uplink = seed % 5 == 4;
    if has_uplink {
        world.connect_to(Site::new(rng.u64(..), [1, 3][rng.usize(..2)]), &forwarding::settings());
    }
    let mut site = Site::of(world);
    site.create_topic("default", 2, -1, &[]);
    site.load("default", 2);
    // Where every record is always on two cards, one card may be destroyed.
    let copies = if size >= 3 && rng.bool() { 3 } else { 1 };
    let (mut may_destroy, is_changed) = (copies == 3, rng.bool());
    let factor = rng.usize(copies..=size.min(5)) as i16;
    let minimum = rng.usize(copies.min(2)..=3).to_string();
    site.create_topic("chosen", 1, factor, &[("min.insync.replicas", &minimum)]);
    site.load("chosen", 1);
    site.create_topic(
        "compacted",
        1,
        -1,
        &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1500")],
    );
    site.load("compacted", 1);
    if rng.bool() {
        site.load_coordinators();
    }
    site.run_for(seconds(1));
    for _ in 0..rng.u8(8..24) {
        if has_uplink && rng.bool() {
            site.upset_uplink();
        } else if may_destroy && rng.bool() && site.trouble().is_none() {
            may_destroy = false;
            destroy(&mut site);
        } else if is_changed && rng.u8(..3) == 0 {
            change(&mut site, copies);
        } else {
            inflict(&mut site);
        }
        // Closing frames, idle partitions and quiet checkpoints need lulls. Faults need traffic.
        let pause = site.world.jitter([ms(100), seconds(2), seconds(5)][rng.usize(..3)]);
        let busy = pause.min(ms(300));
        site.run_for(busy / 2);
        site.world.write_odds = [4, 20, 100, 5000][rng.usize(..4)];
        site.run_for(pause - busy);
        site.world.write_odds = 4;
        site.run_for(busy / 2);
    }
    site.world.write_odds = 16;
    site.finish();
    if has_uplink {
        site.check_forwarding();
    }
    site.world.digest()
}

#[test]
fn no_seed_loses_duplicates_or_stalls() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first = setting("PIPIT_SIM_FIRST", 0);
    let (next, end) = (AtomicU64::new(first), first + setting("PIPIT_SIM_SEEDS", DEFAULT_SEEDS));
    let work = || {
        let seeds = std::iter::from_fn(|| {
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&seed| seed < end)
        });
        seeds
            .filter(|&seed| {
                std::panic::catch_unwind(|| run(seed))
                    .inspect_err(|_| eprintln!("that was seed {seed}"))
                    .is_err()
            })
            .take(3)
            .collect::<Vec<_>>()
    };
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..std::thread::available_parallelism().unwrap().get())
            .map(|_| scope.spawn(work))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(
        failed, [0; 0],
        "to replay a seed: PIPIT_SIM_FIRST=SEED PIPIT_SIM_SEEDS=1 PIPIT_SIM_LOG=1"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || (0..6).map(run).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert_ne!(first[0], first[1]);
}
