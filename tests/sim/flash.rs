//! What cards and clocks do to whole nodes: damage, a full volume, days switched off, and wear.

use pipit::store::MaxSize;
use pipit::wire::batch::Batch;
use pipit::wire::compression::Compression;
use pipit::wire::kafka::*;
use pipit::wire::records::{BatchBuilder, records};

use crate::history::Place;
use crate::logging;
use crate::operator::{DAMAGES, FILES};
use crate::route::decode;
use crate::site::{PLACE, Site};
use crate::world::{World, ms, seconds};

const HOUR: u64 = 3600;
const DAY_MS: i64 = 86_400_000;

/// With the store's own defaults.
fn quiet(size: usize, adjust: impl Fn(&mut pipit::store::StoreSettings)) -> Site {
    let mut world = World::new(1, size);
    for node in &mut world.nodes {
        node.store_settings = Default::default();
        node.settings.replicas = Default::default();
        adjust(&mut node.store_settings);
    }
    Site::of(world)
}

/// Gives the error code.
fn produce(site: &mut Site, place: Place, keys: std::ops::Range<u32>, bytes: usize) -> ErrorCode {
    let mut builder = BatchBuilder::new();
    keys.for_each(|key| builder.push(0, Some(&key.to_be_bytes()), Some(&vec![1; bytes])));
    let batch = builder.finish(Compression::None);
    let partition_data = vec![PartitionProduceData { index: place.1, records: &batch }];
    let topic_data = vec![TopicProduceData { name: place.0, partition_data, ..Default::default() }];
    let request = ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data, ..Default::default() };
    let reply = site.ask(site.leader(place), 9, &request);
    decode::<ProduceResponse<'_>>(&reply, 9).responses[0].partition_responses[0].error_code
}

fn summary(site: &Site, node: usize, place: Place) -> &pipit::store::Summary {
    &site.world.broker(node).unwrap().logs().get(site.log_id(node, place)).unwrap().summary
}

/// Each kind of file and each damage in turn, as the seeds go by.
fn damage(site: &mut Site, node: usize, seed: u64) {
    site.damage(node, FILES[seed as usize % 6], DAMAGES[seed as usize / 6 % 4]);
}

#[test]
fn any_damage_to_one_of_several_replicas_heals() {
    for seed in 0..72 {
        println!("seed {seed}");
        let size = if seed < 48 { 3 } else { 2 };
        let mut site = Site::loaded(seed, size);
        (0..size).for_each(|node| site.world.cut_power(node));
        let node = site.world.rng.usize(..size);
        damage(&mut site, node, seed);
        site.finish();
        assert_eq!(logging::count("may be lost"), 0);
    }
}

#[test]
fn a_lone_node_survives_any_damage_and_names_what_it_lost() {
    for seed in 0..72 {
        println!("seed {seed}");
        let mut site = Site::loaded(seed, 1);
        // The closing frame is what shows that the one before it was flushed.
        site.is_loaded = false;
        site.run_for(seconds(7));
        site.world.cut_power(0);
        damage(&mut site, 0, seed);
        site.history.may_lose = matches!(seed % 6, 2 | 3);
        site.finish();
        let lost = &summary(&site, 0, PLACE).lost;
        for offset in site.history.missed(PLACE) {
            assert!(lost.iter().any(|lost| lost.contains(&offset)), "{offset} is not in {lost:?}");
            assert!(logging::count("may be lost") > 0);
        }
    }
}

#[test]
fn a_page_that_the_card_refuses_is_outwaited_and_then_repaired() {
    let mut site = quiet(3, |store| store.scrub_bytes_per_second = 64 << 20);
    site.create_topic(PLACE.0, 1, 3, &[]);
    (0..3).for_each(|_| assert_eq!(produce(&mut site, PLACE, 0..1, 100_000), ErrorCode::NONE));
    let mut card = site.world.nodes[1].card.state();
    let path = card.files().into_iter().find(|path| path.ends_with(".log")).unwrap();
    card.make_unreadable(&path, 150_000);
    drop(card);
    site.run_for(seconds(50));
    assert_eq!((logging::count("cannot read"), logging::count("is damaged")), (1, 0));
    site.wait_for("the repair", |_| logging::count("offsets 1 to 1 were restored") == 1);
    site.finish();
}

#[test]
fn a_hole_waits_for_a_replica_that_is_down() {
    let mut site = quiet(3, |store| store.scrub_bytes_per_second = 64 << 20);
    site.create_topic(PLACE.0, 1, 3, &[]);
    assert_eq!(produce(&mut site, PLACE, 0..1, 100_000), ErrorCode::NONE);
    site.world.kill(2);
    for node in &site.world.nodes[..2] {
        let mut card = node.card.state();
        let path = card.files().into_iter().find(|path| path.ends_with(".log")).unwrap();
        card.rot(&path, |bytes| bytes[5000] ^= 1);
    }
    site.run_for(seconds(600));
    assert_eq!(logging::count("is damaged"), 2);
    site.finish();
    assert_eq!((logging::count("were restored"), logging::count("may be lost")), (2, 0));
}

#[test]
fn a_full_follower_has_its_leader_drop_the_oldest_or_else_leaves_the_in_sync_set() {
    for when_full in ["drop-oldest", "reject"] {
        let mut site = quiet(3, |store| store.segment_bytes = 1 << 20);
        site.create_topic(PLACE.0, 1, 3, &[("when.full", when_full)]);
        let small = (site.leader(PLACE) + 1) % 3;
        site.world.kill(small);
        site.world.nodes[small].store_settings.max_size = MaxSize::Bytes(16 << 20);
        site.finish();
        for _ in 0..100 {
            assert_eq!(produce(&mut site, PLACE, 0..1, 200_000), ErrorCode::NONE);
            assert!(site.world.nodes[small].card.state().used_bytes() < 17 << 20);
        }
        let leader = site.leader(PLACE);
        let outcome =
            (summary(&site, leader, PLACE).start > 0, site.partition(leader, PLACE).in_sync.len());
        assert_eq!(outcome, if when_full == "reject" { (false, 2) } else { (true, 3) });

        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 90 }];
        let topics = vec![DeleteRecordsTopic { name: PLACE.0, partitions }];
        site.ask(leader, 2, &DeleteRecordsRequest { topics, timeout_ms: 30_000 });
        site.finish();
        assert_eq!(site.stored(small, site.log_id(small, PLACE)).unwrap().len(), 10);
    }
}

#[test]
fn nothing_is_dropped_for_a_volume_that_dropping_would_not_free() {
    let mut site = quiet(1, |store| store.segment_bytes = 100_000);
    site.create_topic(PLACE.0, 1, 1, &[]);
    (0..5).for_each(|_| assert_eq!(produce(&mut site, PLACE, 0..1, 200_000), ErrorCode::NONE));
    site.world.nodes[0].card.state().foreign_bytes = 16 << 30;
    site.wait_for("a refusal", |site| {
        produce(site, PLACE, 0..1, 100) == ErrorCode::KAFKA_STORAGE_ERROR
    });
    site.run_for(seconds(600));
    site.heal();
    site.wait_for("writes to resume", |site| produce(site, PLACE, 0..1, 100) == ErrorCode::NONE);
    assert_eq!(summary(&site, 0, PLACE).start, 0);
}

/// Switches a lone node off for a night, and says whether its record has expired after that.
fn expires_overnight(off_ms: i64, is_synchronised: [bool; 2]) -> bool {
    let mut site = quiet(1, |_| {});
    site.create_topic(PLACE.0, 1, 1, &[]);
    site.world.feed(0, |broker, _| broker.date_checked(is_synchronised[0]));
    assert_eq!(produce(&mut site, PLACE, 0..1, 100), ErrorCode::NONE);
    site.world.cut_power(0);
    site.world.nodes[0].wall_offset_ms += off_ms;
    site.heal();
    site.world.feed(0, |broker, _| broker.date_checked(is_synchronised[1]));
    site.run_for(seconds(60));
    summary(&site, 0, PLACE).start == 1
}

#[test]
fn time_switched_off_counts_only_between_two_synchronised_and_plausible_dates() {
    assert!(expires_overnight(8 * DAY_MS, [true, true]));
    assert!(!expires_overnight(6 * DAY_MS, [true, true]));
    assert!(!expires_overnight(8 * DAY_MS, [false, true]));
    assert!(!expires_overnight(8 * DAY_MS, [true, false]));
    assert!(!expires_overnight(3650 * DAY_MS, [true, true]));
    assert!(!expires_overnight(-3650 * DAY_MS, [true, true]));
}

#[test]
fn an_idle_gateway_that_loses_power_every_night_still_expires_its_data() {
    let mut site = quiet(1, |_| {});
    site.create_topic(PLACE.0, 1, 1, &[("retention.ms", &DAY_MS.to_string())]);
    assert_eq!(produce(&mut site, PLACE, 0..1, 100), ErrorCode::NONE);
    let mut evening = || {
        site.world.run_for(seconds(10 * HOUR));
        let start = summary(&site, 0, PLACE).start;
        site.world.cut_power(0);
        site.world.nodes[0].wall_offset_ms = -(site.world.now.as_millis() as i64);
        site.heal();
        start
    };
    assert_eq!([evening(), evening(), evening()], [0, 0, 1]);
}

#[test]
fn an_idle_cluster_flushes_once_an_hour_even_while_records_expire() {
    let mut site = quiet(3, |_| {});
    site.create_topic(PLACE.0, 20, 3, &[("retention.ms", "3600000")]);
    for partition in 0..20 {
        assert_eq!(produce(&mut site, (PLACE.0, partition), 0..1, 100), ErrorCode::NONE);
        site.run_for(seconds(60));
    }
    let flushes = |site: &Site| [0, 1, 2].map(|node| site.world.nodes[node].card.state().flushes);
    for _ in 0..2 {
        let before = flushes(&site);
        site.world.run_for(seconds(HOUR));
        assert!(flushes(&site).iter().zip(before).all(|(after, before)| after - before <= 1));
    }
    assert!((0..3).all(|node| summary(&site, node, (PLACE.0, 19)).start == 1));
}

#[test]
fn small_commits_keep_to_their_allowance_and_large_ones_never_wait() {
    let mut site = quiet(1, |store| store.flushes_per_second = Some(2));
    site.create_topic(PLACE.0, 1, 1, &[]);
    let mut time = |count, bytes| {
        let start = site.world.now;
        (0..count)
            .for_each(|_| assert_eq!(produce(&mut site, PLACE, 0..1, bytes), ErrorCode::NONE));
        site.world.now - start
    };
    assert!(time(8, 100) < seconds(1), "the burst");
    time(30, 100);
    assert!(time(40, 100) >= ms(19_500));
    assert!(time(20, 300_000) < seconds(3));
}

#[test]
fn more_keys_than_one_pass_can_map_are_compacted_in_several() {
    const KEYS: u32 = 150_000;
    let mut site = quiet(1, |_| {});
    site.create_topic(
        PLACE.0,
        1,
        1,
        &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1000")],
    );
    for first in (0..KEYS).step_by(50_000).cycle().take(6) {
        assert_eq!(produce(&mut site, PLACE, first..first + 50_000, 1), ErrorCode::NONE);
    }
    site.run_for(seconds(120));
    let (id, mut offsets) = (site.log_id(0, PLACE), Vec::new());
    let visit = |batch: Batch<'_>| {
        offsets.extend(records(batch, &mut Vec::new()).unwrap().map(|it| it.unwrap().offset))
    };
    let damage = site.world.broker(0).unwrap().logs().get(id).unwrap().verify(
        &site.world.nodes[0].card,
        id,
        visit,
    );
    assert_eq!((damage, offsets.len(), offsets[0]), (vec![], KEYS as usize, KEYS.into()));
}

#[test]
fn a_node_that_lost_both_checkpoints_keeps_its_files_and_joins_again() {
    let mut site = Site::loaded(1, 3);
    site.world.kill(0);
    for path in ["checkpoint.a", "checkpoint.b"] {
        site.world.nodes[0].card.state().lose_file(path);
    }
    site.run_for(seconds(3));
    site.finish();
    let files = site.world.nodes[0].card.state().files();
    assert!(files.iter().any(|path| path.starts_with("set-aside/") && path.ends_with(".log")));
}

#[test]
fn a_segment_that_takes_no_writes_gives_way_to_a_new_one() {
    let mut site = Site::loaded(1, 1);
    let mut card = site.world.nodes[0].card.state();
    card.files()
        .iter()
        .filter(|path| path.starts_with("logs/"))
        .for_each(|path| card.make_unwritable(path));
    drop(card);
    site.run_for(seconds(120));
    assert!(logging::count("cannot write") > 0 && site.wait_for_a_write() < seconds(1));
    site.finish();
}

#[test]
fn a_follower_with_a_slow_card_has_no_more_dropped_than_it_needs() {
    let mut site = quiet(3, |_| {});
    site.create_topic(PLACE.0, 1, 3, &[]);
    let slow = (site.leader(PLACE) + 1) % 3;
    site.world.kill(slow);
    site.world.nodes[slow].store_settings.max_size = MaxSize::Bytes(32 << 20);
    site.world.nodes[slow].flush_time = seconds(2);
    site.finish();
    for _ in 0..200 {
        assert_eq!(produce(&mut site, PLACE, 0..1, 200_000), ErrorCode::NONE);
        let held = summary(&site, site.leader(PLACE), PLACE);
        assert!(held.start == 0 || held.end - held.start > 70, "{} to {}", held.start, held.end);
    }
}

#[test]
fn records_copied_before_the_date_is_known_do_not_age_by_the_time_switched_off() {
    let mut site = quiet(3, |_| {});
    site.create_topic(PLACE.0, 1, 3, &[("retention.ms", "3600000")]);
    let node = site.leader(PLACE);
    site.world.feed(node, |broker, _| broker.date_checked(true));
    site.create_topic("saves-the-date", 1, 3, &[]);
    site.run_for(seconds(10));
    site.world.cut_power(node);
    site.run_for(seconds(2400));
    assert_eq!(produce(&mut site, PLACE, 0..1, 100), ErrorCode::NONE);
    site.run_for(seconds(1500));
    site.finish();
    site.world.feed(node, |broker, _| broker.date_checked(true));
    site.run_for(seconds(120));
    assert_eq!((site.leader(PLACE), summary(&site, node, PLACE).start), (node, 0));
}
