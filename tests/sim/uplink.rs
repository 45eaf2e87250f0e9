//! The uplink through long outages, full cards, slow links and refusals. `chaos` gives it random
//! faults too.

use std::time::Duration;

use pipit::store::MaxSize;
use pipit::uplink::{Delivery, Gap, Settings, TopicReport};
use pipit::wire::compression::Compression;
use pipit::wire::kafka::*;
use pipit::wire::records::BatchBuilder;

use crate::card::Card;
use crate::forwarding::{Stored, settings};
use crate::route::{PRODUCE, decode};
use crate::site::Site;
use crate::world::{World, ms, seconds};

const HOUR: Duration = seconds(3600);
const DAY: Duration = seconds(86_400);

/// Slow to tidy up, so that days take few events.
fn quiet_world(seed: u64, size: usize) -> World {
    let mut world = World::new(seed, size);
    for node in &mut world.nodes {
        node.settings.replicas.upkeep_interval = HOUR;
        node.store_settings = Default::default();
        (node.store_settings.segment_bytes, node.store_settings.journal_bytes) =
            (64 << 10, 1 << 20);
        node.store_settings.scrub_bytes_per_second = 1 << 10;
    }
    world
}

fn site_with(
    size: usize,
    settings: &Settings,
    prepare: impl FnOnce(&mut Site, &mut World),
) -> Site {
    let (mut far, mut world) = (Site::of(quiet_world(1, 1)), quiet_world(2, size));
    prepare(&mut far, &mut world);
    world.connect_to(far, settings);
    Site::of(world)
}

fn tidy_often(_: &mut Site, world: &mut World) {
    world.nodes.iter_mut().for_each(|node| node.settings.replicas.upkeep_interval = ms(200));
}

impl Site {
    /// Writes `count` readings of `size` bytes that do not compress, with ten keys.
    /// A size of 0 makes tombstones.
    fn write(&mut self, (name, index): (&'static str, i32), count: usize, size: usize) {
        let mut builder = BatchBuilder::new();
        for _ in 0..count {
            let value: Vec<u8> =
                std::iter::repeat_with(|| self.world.rng.u8(..)).take(size).collect();
            let key = [index as u8, self.world.rng.u8(..10)];
            builder.push(
                self.world.now.as_millis() as i64,
                Some(&key),
                (size > 0).then_some(&value),
            );
        }
        let records = &builder.finish(Compression::None);
        let partition_data = vec![PartitionProduceData { index, records }];
        let topic_data = vec![TopicProduceData { name, partition_data, ..Default::default() }];
        let request =
            ProduceRequest { acks: -1, timeout_ms: 3000, topic_data, ..Default::default() };
        self.wait_for("a write", |site| {
            let reply = site.ask(site.leader((name, index)), PRODUCE, &request);
            let response: ProduceResponse<'_> = decode(&reply, PRODUCE);
            !response.responses[0].partition_responses[0].error_code.is_error()
        });
    }

    fn raise_limit(&mut self, far_topic: &str) {
        let config =
            ConfigChange { name: "max.message.bytes", value: Some("90000"), ..Default::default() };
        let resource = IncrementalAlterConfigsResource {
            resource_type: 2,
            resource_name: far_topic,
            configs: vec![config],
        };
        let far = &mut self.world.wan().far;
        let socket = far.open_socket(0).unwrap();
        far.send(
            socket,
            1,
            &IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false },
        );
    }

    fn state(&mut self, name: &str) -> TopicReport {
        self.world.report().unwrap().topics.into_iter().find(|it| it.name == name).unwrap()
    }

    fn assert_arrived(&mut self, name: &str, sent: Vec<Stored>) {
        let by_key = |mut all: Vec<Stored>| {
            all.sort_by_key(|it| it.key.clone());
            all.into_iter()
                .map(|it| (it.key, it.value, it.timestamp, it.headers))
                .collect::<Vec<_>>()
        };
        let arrived = self.world.arrived(name);
        assert_eq!(arrived.len(), sent.len());
        assert!(by_key(arrived) == by_key(sent));
    }

    fn assert_all_arrived(&mut self, name: &str) {
        self.world.drain(seconds(600));
        self.assert_arrived(name, self.world.committed(name));
    }
}

#[test]
fn thirty_days_offline_with_reboots_and_then_the_backlog_drains_unprompted() {
    let usual = Settings {
        topics: vec!["readings".into()],
        prefix: settings().prefix,
        ..Settings::default()
    };
    let mut site = site_with(1, &Settings { bootstrap: settings().bootstrap, ..usual }, |_, _| {});
    site.create_topic("readings", 2, -1, &[]);
    site.create_topic("local", 1, -1, &[]);
    site.write(("readings", 0), 10, 50);
    site.write(("local", 0), 10, 50);
    site.world.drain(seconds(60));
    site.world.run_for(seconds(60));
    let first = site.world.committed("readings");
    site.world.wan().cut();
    for day in 0..30 {
        for _ in 0..6 {
            site.write(("readings", day % 2), 24, 100);
            site.world.run_for(4 * HOUR);
        }
        if day % 3 == 2 {
            site.world.cut_power(0);
            site.world.nodes[0].wall_offset_ms = -(site.world.now.as_millis() as i64);
            site.world.start(0);
            site.world.run_for(seconds(100));
        }
    }
    let (state, mut sent) = (site.state("readings"), site.world.committed("readings"));
    sent.retain(|it| !first.contains(it));
    assert_eq!((state.backlog, state.dropped, state.failing), (Some(30 * 6 * 24), 0, true));
    assert!(state.last_error.unwrap().contains("does not answer"));
    let oldest = Duration::from_secs(state.oldest_unsent_seconds.unwrap());
    assert!((29 * DAY..=31 * DAY).contains(&oldest), "{oldest:?}");
    assert_eq!(site.world.committed("local"), [], "the usual week still holds for other topics");

    site.world.wan().mend();
    site.world.drain(seconds(120));
    site.assert_arrived("readings", first.into_iter().chain(sent).collect());
    assert_eq!(site.state("readings").records_sent, 4330);

    site.world.run_for(8 * DAY);
    assert_eq!(site.world.committed("readings"), [], "what has been forwarded expires");
}

#[test]
fn an_idle_uplink_sends_nothing_and_writes_nothing() {
    let mut site = site_with(3, &settings(), |_, _| {});
    site.create_topic("readings", 3, -1, &[]);
    site.write(("readings", 1), 5, 50);
    site.world.drain(seconds(30));
    site.world.run_for(seconds(30));
    let traffic = |site: &mut Site| {
        let commits = [0, 1, 2].map(|node| site.world.broker(node).unwrap().logs().commits());
        (site.world.wan().sent_bytes, site.world.wan().dials, commits)
    };
    let before = traffic(&mut site);
    site.world.run_for(seconds(900));
    assert_eq!(traffic(&mut site), before);
    site.write(("readings", 2), 5, 50);
    site.assert_all_arrived("readings");
}

#[test]
fn keys_keep_their_order_in_far_topics_of_other_sizes() {
    let mut site = site_with(1, &settings(), |far, _| {
        far.create_topic("site.fewer", 2, -1, &[]);
        far.create_topic("site.more", 7, -1, &[]);
    });
    for name in ["fewer", "more"] {
        site.create_topic(name, 3, -1, &[]);
        (0..30).for_each(|round| site.write((name, round % 3), 20, 500));
        site.assert_all_arrived(name);
        let mut places: Vec<_> =
            site.world.arrived(name).into_iter().map(|it| (it.key, it.partition)).collect();
        places.sort();
        places.dedup();
        assert_eq!(places.len(), 30, "each key has one partition");
        assert!(places.iter().any(|it| it.1 == if name == "more" { 6 } else { 1 }));
    }
}

#[test]
fn a_full_card_gives_up_forwarded_records_first_and_counts_the_rest() {
    let chosen =
        Settings { exclude: vec!["local".into()], priority: vec!["alarms".into()], ..settings() };
    let mut site = site_with(1, &chosen, |_, world| {
        world.nodes[0].store_settings.max_size = MaxSize::Bytes(16 << 20);
    });
    ["local", "sent", "alarms", "unsent"]
        .into_iter()
        .for_each(|name| site.create_topic(name, 1, -1, &[]));
    (0..20).for_each(|_| site.write(("local", 0), 50, 1000));
    (0..60).for_each(|_| site.write(("sent", 0), 50, 1000));
    site.world.drain(seconds(60));
    site.world.run_for(seconds(2));
    site.world.wan().cut();
    (0..5).for_each(|_| site.write(("alarms", 0), 50, 1000));
    let mut written = 0;
    let start_of_sent = |site: &Site| {
        site.world.broker(0).unwrap().logs().get(site.log_id(0, ("sent", 0))).unwrap().summary.start
    };
    while start_of_sent(&site) == 0 {
        site.write(("unsent", 0), 50, 1000);
        written += 50;
    }
    assert_eq!(site.world.committed("local").len(), 1000, "it is older, and has gone nowhere");
    while site.state("unsent").dropped == 0 {
        site.write(("unsent", 0), 50, 1000);
        written += 50;
    }
    let held = ["sent", "local", "alarms"].map(|name| site.world.committed(name).len());
    assert_eq!(held, [0, 0, 250]);
    site.run_for(seconds(1));
    let (state, kept) = (site.state("unsent"), site.world.committed("unsent"));
    let gap = Gap { partition: 0, first: 0, last: kept[0].offset - 1 };
    assert_eq!(
        (state.dropped + kept.len() as u64, state.backlog),
        (written, Some(kept.len() as u64))
    );
    assert_eq!(state.dropped_offsets, std::slice::from_ref(&gap));
    assert!(crate::logging::count("of unsent-0 were dropped while they waited") > 0);

    site.world.wan().mend();
    site.assert_all_arrived("unsent");
    site.world.cut_power(0);
    site.world.start(0);
    site.run_for(seconds(3));
    let after = site.state("unsent");
    assert_eq!((after.dropped, after.dropped_offsets), (state.dropped, vec![gap]));
}

#[test]
fn a_tombstone_waits_for_the_link() {
    let mut site = site_with(1, &settings(), tidy_often);
    let compacted = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "500"),
        ("delete.retention.ms", "500"),
    ];
    site.world.wan().cut();
    site.create_topic("states", 1, -1, &compacted);
    (0..4).for_each(|_| site.write(("states", 0), 40, 10));
    site.write(("states", 0), 100, 0);
    site.world.run_for(seconds(20));
    let sent = site.world.committed("states");
    assert_eq!(sent.len(), 260);
    site.world.wan().mend();
    site.world.drain(seconds(60));
    site.assert_arrived("states", sent);
    site.world.run_for(seconds(5));
    assert_eq!(site.world.committed("states").len(), 0, "it is compacted once it is forwarded");
}

#[test]
fn alarms_overtake_bulk_and_bulk_still_moves() {
    let urgent = Settings {
        priority: vec!["alarms".into()],
        transaction_timeout: seconds(60),
        ..settings()
    };
    let mut site = site_with(1, &Settings { timeout: seconds(30), ..urgent }, |_, _| {});
    site.create_topic("alarms", 1, -1, &[]);
    site.create_topic("bulk", 2, -1, &[]);
    site.world.wan().cut();
    (0..200).for_each(|round| site.write(("bulk", round % 2), 50, 1000));
    site.world.wan().mend();
    site.world.wan().bytes_per_second = 100_000;
    site.wait_for("bulk to flow", |site| site.state("bulk").records_sent > 2000);
    let before = site.state("bulk").records_sent;
    for count in 1..=5 {
        site.write(("alarms", 0), 1, 20);
        let took = site.wait_for("the alarm", |site| site.world.arrived("alarms").len() == count);
        assert!(took < seconds(5), "{took:?}");
    }
    let bulk = site.state("bulk");
    assert!(bulk.records_sent > before && bulk.backlog > Some(3000), "{bulk:?}");
    site.assert_all_arrived("bulk");
}

#[test]
fn a_cap_is_kept_and_a_record_slower_than_the_transaction_timeout_gets_through() {
    let mut site =
        site_with(1, &Settings { bytes_per_second: Some(20_000), ..settings() }, |_, _| {});
    site.create_topic("bulk", 1, -1, &[]);
    (0..40).for_each(|_| site.write(("bulk", 0), 50, 1000));
    let before = site.world.wan().sent_bytes;
    site.world.run_for(seconds(60));
    // The cap counts packets' headers too.
    let rate = (site.world.wan().sent_bytes - before) / 60 * 1500 / 1448;
    assert!((19_000..=20_500).contains(&rate), "{rate}");
    site.write(("bulk", 0), 1, 500_000);
    site.assert_all_arrived("bulk");
}

#[test]
fn a_refused_record_holds_its_partition_alone_until_the_far_side_takes_it() {
    let mut site = site_with(1, &settings(), |far, _| {
        far.create_topic("site.strict", 2, -1, &[("max.message.bytes", "3000")]);
    });
    site.create_topic("strict", 2, -1, &[]);
    site.create_topic("other", 1, -1, &[]);
    [(30, 100), (1, 5000), (30, 100)]
        .into_iter()
        .for_each(|it| site.write(("strict", 0), it.0, it.1));
    for _ in 0..20 {
        site.write(("strict", 1), 5, 100);
        site.write(("other", 0), 5, 100);
        site.run_for(seconds(1));
    }
    site.assert_arrived("other", site.world.committed("other"));
    let state = site.state("strict");
    assert_eq!(
        (site.world.arrived("strict").len(), state.backlog, state.failing),
        (130, Some(31), true)
    );
    let error = state.last_error.unwrap();
    assert!(
        error.contains("offset 30 of partition 0") && error.contains("MESSAGE_TOO_LARGE"),
        "{error}"
    );

    site.raise_limit("site.strict");
    site.assert_all_arrived("strict");
    assert!(!site.state("strict").failing);
}

#[test]
fn each_record_arrives_or_is_a_dead_letter_however_many_are_refused() {
    let keeping = Settings { dead_letter_topic: Some("refused".into()), ..settings() };
    let mut site = site_with(3, &keeping, |far, _| {
        far.create_topic("site.strict", 3, -1, &[("max.message.bytes", "3000")]);
    });
    site.create_topic("strict", 2, -1, &[]);
    site.world.wan().cut();
    for round in 0..24 {
        site.write(("strict", round % 2), 15, 100);
        site.write(("strict", round % 2), 1 + round as usize % 3, 4000);
    }
    site.world.wan().mend();
    site.world.drain(seconds(200));
    let is_small = |it: &Stored| it.value.as_ref().unwrap().len() < 3000;
    let (small, large): (Vec<_>, Vec<_>) =
        site.world.committed("strict").into_iter().partition(is_small);
    site.assert_arrived("strict", small);
    let header = |it: &Stored, index: usize| {
        String::from_utf8(it.headers[index].1.clone().unwrap()).unwrap()
    };
    let place =
        |it: Stored| (header(&it, 1).parse().unwrap(), header(&it, 2).parse().unwrap(), it.value);
    let mut kept: Vec<(i32, i64, _)> =
        site.world.committed("refused").into_iter().map(place).collect();
    kept.sort();
    assert!(kept.into_iter().eq(large.into_iter().map(|it| (it.partition, it.offset, it.value))));
    assert_eq!(site.state("strict").dead_letters, 48);
}

#[test]
fn without_transactions_repeats_can_be_told_by_their_headers() {
    let mut site =
        site_with(1, &Settings { delivery: Some(Delivery::AtLeastOnce), ..settings() }, |_, _| {});
    site.create_topic("readings", 1, -1, &[]);
    for round in 0..12 {
        site.write(("readings", 0), 10, 50);
        site.world.wan().deaf.extend((round % 3 == 1).then_some(0));
        site.run_for(seconds(6));
        site.world.wan().mend();
    }
    site.world.drain(seconds(60));
    assert_eq!(site.world.report().unwrap().delivery, Some(Delivery::AtLeastOnce));
    let (mut arrived, mut highest) = (site.world.arrived("readings"), -1);
    assert!(arrived.len() > 120, "no answer was lost");
    arrived.retain(|it| {
        assert_eq!([&*it.headers[0].0, &*it.headers[1].0], [b"pipit.source", b"pipit.offset"]);
        let offset: i64 =
            str::from_utf8(it.headers[1].1.as_ref().unwrap()).unwrap().parse().unwrap();
        let is_new = offset > highest;
        highest = highest.max(offset);
        is_new
    });
    assert!(
        arrived.into_iter().map(|it| it.value).eq(site
            .world
            .committed("readings")
            .into_iter()
            .map(|it| it.value))
    );
}

#[test]
fn a_forwarder_that_is_cut_off_from_its_site_is_replaced_and_fenced() {
    let mut site = site_with(
        3,
        &Settings { timeout: seconds(30), transaction_timeout: seconds(60), ..settings() },
        |_, _| {},
    );
    site.create_topic("readings", 3, -1, &[]);
    site.write(("readings", 0), 5, 50);
    site.world.drain(seconds(30));
    let old = site.world.forwarder().unwrap();
    // Its transaction is on the way, and arrives once its successor has sent the same records.
    site.world.wan().mute.insert(old);
    (0..3).for_each(|index| site.write(("readings", index), 5, 50));
    site.run_for(seconds(1));
    site.isolate(&[old]);
    site.wait_for("a successor", |site| {
        site.world.forwarder() != Some(old) && site.world.is_drained()
    });
    site.world.wan().mend();
    site.run_for(seconds(5));
    let ledger = site.world.broker(old).unwrap().uplink_ledger().unwrap();
    let error = ledger.lock().report(site.world.now).error.unwrap();
    assert!(error.contains("another node has taken over"), "{error}");
    site.heal();
    site.run_for(seconds(5));
    site.assert_all_arrived("readings");
}

#[test]
fn a_reflashed_site_and_an_old_image_resume_unaided() {
    let mut site = site_with(1, &settings(), |_, _| {});
    let mut sent = Vec::new();
    // `earlier` records have been written already.
    let mut write = |site: &mut Site, count, earlier: usize| {
        site.write(("readings", 0), count, 50);
        let all = site.world.committed("readings");
        sent.extend_from_slice(&all[all.len() - count - earlier..]);
        site.world.drain(seconds(30));
        site.assert_arrived("readings", sent.clone());
    };
    let swap = |site: &mut Site, card: Card| {
        site.world.cut_power(0);
        site.world.nodes[0].card = card;
        site.world.start(0);
        site.run_for(seconds(2));
    };
    site.create_topic("readings", 1, -1, &[]);
    write(&mut site, 30, 0);
    swap(&mut site, Card::new(1));
    site.create_topic("readings", 1, -1, &[]);
    write(&mut site, 10, 0);
    site.world.run_for(seconds(3));
    let image = site.world.nodes[0].card.image();
    // Each life starts once or more, so their epochs fall in either order.
    for (life, count) in [20, 5, 60, 7, 8, 90, 3].into_iter().enumerate() {
        site.world.wan().cut();
        swap(&mut site, image.image());
        site.write(("readings", 0), 2, 50);
        for _ in 0..life % 3 {
            let card = site.world.nodes[0].card.clone();
            swap(&mut site, card);
        }
        site.world.wan().mend();
        write(&mut site, count, 2);
    }
    assert!(site.world.report().unwrap().notices[0].contains("has been cut back below offset 102"));
}

#[test]
fn a_link_of_two_kilobytes_a_second_gets_there() {
    let patient = Settings { timeout: seconds(30), transaction_timeout: seconds(60), ..settings() };
    let mut site = site_with(1, &patient, |_, _| {});
    site.world.wan().bytes_per_second = 2000;
    site.create_topic("bulk", 1, -1, &[]);
    site.write(("bulk", 0), 300, 1000);
    site.assert_all_arrived("bulk");
}

#[test]
fn many_troubled_topics_and_steady_alarms_starve_nobody() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let urgent = Settings { priority: vec!["alarms".into()], ..settings() };
    let mut site = site_with(1, &urgent, |far, _| {
        for name in names {
            far.create_topic(
                format!("site.{name}").leak(),
                1,
                -1,
                &[("max.message.bytes", "3000")],
            );
        }
    });
    site.world.wan().bytes_per_second = 20_000;
    for name in names {
        site.create_topic(name, 1, -1, &[]);
        site.write((name, 0), 1, 20_000);
    }
    site.create_topic("sound", 1, -1, &[]);
    site.wait_for("the refusals", |site| names.iter().all(|name| site.state(name).failing));
    site.write(("sound", 0), 5, 50);
    let took = site.wait_for("a turn", |site| site.world.arrived("sound").len() == 5);
    assert!(took < seconds(4), "{took:?}");

    site.create_topic("alarms", 1, -1, &[]);
    site.raise_limit("site.j");
    site.wait_for("a trial", |site| {
        site.write(("alarms", 0), 1, 200);
        site.world.arrived("j").len() == 1
    });
}

#[test]
fn a_topic_that_is_deleted_while_the_forwarder_is_down_is_reported() {
    let mut site = site_with(3, &settings(), |_, _| {});
    site.create_topic("readings", 1, -1, &[]);
    site.write(("readings", 0), 5, 50);
    site.world.drain(seconds(30));
    site.run_for(seconds(2));
    let forwarder = site.world.forwarder().unwrap();
    for other in (0..3).filter(|&node| node != forwarder) {
        site.world.kill(other);
        site.world.nodes[other].settings.uplink = Settings::default();
        site.world.start(other);
        site.wait_for("it to rejoin", |site| site.trouble().is_none());
    }
    site.world.cut_power(forwarder);
    site.run_for(seconds(5));
    let request = DeleteTopicsRequest {
        topic_names: vec!["readings"],
        timeout_ms: 5000,
        ..Default::default()
    };
    site.ask(site.controller().unwrap(), 5, &request);
    site.heal();
    site.run_for(seconds(5));
    assert!(site.world.report().unwrap().notices[0].contains("from the offsets [5] on is unsent"));
}
