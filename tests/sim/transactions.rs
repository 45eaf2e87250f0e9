//! Transactions and groups in situations that random faults seldom or never reach.

use pipit::wire::batch::{Batch, HEADER_BYTES};
use pipit::wire::kafka::*;
use pipit::wire::records::Marker;

use crate::ledger::{FIRST, Outcome, PLACES};
use crate::logging;
use crate::operator::Damage;
use crate::route::decode;
use crate::site::Site;
use crate::transactors::{CommittedReader, Transactor};
use crate::world::{ms, seconds};

const NAME: &str = "writer-0";

/// With one well-behaved producer, which aborts one transaction in `abort_odds`.
fn site_with_a_writer(size: usize, is_modern: bool, abort_odds: u8) -> Site {
    let mut site = Site::new(1, size);
    site.create_ledger();
    let mut writer = Transactor::new(0, is_modern);
    (writer.abort_odds, writer.misbehaves) = (abort_odds, false);
    site.add_client(writer);
    site
}

fn described_by(site: &mut Site, node: usize) -> (String, i64, i16) {
    let reply = site.ask(node, 0, &DescribeTransactionsRequest { transactional_ids: vec![NAME] });
    let found = &decode::<DescribeTransactionsResponse<'_>>(&reply, 0).transaction_states[0];
    (found.transaction_state.into(), found.producer_id, found.producer_epoch)
}

fn summary(site: &Site, node: usize) -> &pipit::store::Summary {
    &site.world.broker(node).unwrap().logs().get(site.log_id(node, FIRST)).unwrap().summary
}

fn stop_in_a_transaction(site: &mut Site) {
    site.wait_for("an open transaction", |site| {
        site.history.ledger.count(Outcome::Committed) > 0
            && summary(site, 0).transactions.open().next().is_some()
    });
    site.dismiss_clients();
}

#[test]
fn the_random_clients_commit_abort_and_meet_fencing() {
    let mut site = Site::new(0, 3);
    site.create_topic("default", 2, -1, &[]);
    site.load_coordinators();
    site.run_for(seconds(300));
    site.finish();
    for outcome in [Outcome::Committed, Outcome::Aborted, Outcome::Unknown] {
        assert!(site.history.ledger.count(outcome) > 0, "{outcome:?}");
    }
    assert!(logging::count("outlasted its timeout") > 0);
    assert_eq!(logging::count("which its coordinator will not end"), 0);
    assert!(site.history.groups.values().all(|it| it.commits > 0 && it.fenced_commits > 0));
}

#[test]
fn kafka_a_late_end_on_an_old_connection_does_not_end_the_next_transaction() {
    let mut site = site_with_a_writer(1, false, 100);
    let old = site.world.open_socket(0).unwrap();
    stop_in_a_transaction(&mut site);
    let (state, producer_id, producer_epoch) = described_by(&mut site, 0);
    assert_eq!(state, "Ongoing");
    let late =
        EndTxnRequest { transactional_id: NAME, producer_id, producer_epoch, committed: true };
    site.world.send(old, 3, &late);
    site.wait_for("the connection to be closed", |site| site.world.sockets[&old].is_closed);
    assert_eq!(described_by(&mut site, 0).0, "Ongoing");

    let reply = site.ask(0, 3, &late);
    assert_eq!(decode::<EndTxnResponse>(&reply, 3).error_code, ErrorCode::NONE);
}

#[test]
fn an_open_transaction_outlives_a_power_cut_and_then_times_out() {
    let mut site = site_with_a_writer(1, true, 100);
    stop_in_a_transaction(&mut site);
    site.run_for(ms(500));
    site.world.cut_power(0);
    site.heal();
    site.run_for(seconds(2));
    assert_eq!(described_by(&mut site, 0).0, "Ongoing");
    assert!(summary(&site, 0).stable() < summary(&site, 0).watermark);
    site.run_for(seconds(5));
    assert_eq!(described_by(&mut site, 0).0, "CompleteAbort");
    assert_eq!(summary(&site, 0).stable(), summary(&site, 0).end);
}

#[test]
fn a_transaction_that_its_coordinator_has_forgotten_is_aborted() {
    let mut site = site_with_a_writer(1, true, 100);
    stop_in_a_transaction(&mut site);
    site.ask(
        0,
        5,
        &DeleteTopicsRequest { topic_names: vec![TRANSACTIONS_TOPIC], ..Default::default() },
    );
    site.ask(0, 3, &FindCoordinatorRequest { key: NAME, key_type: 1, ..Default::default() });
    site.run_for(seconds(30));
    assert!(summary(&site, 0).stable() < summary(&site, 0).watermark);
    site.run_for(seconds(100));
    assert_eq!(summary(&site, 0).stable(), summary(&site, 0).end);
    site.finish();
}

#[test]
fn many_aborts_are_erased_and_forgotten_and_no_repair_brings_them_back() {
    let mut site = site_with_a_writer(3, true, 2);
    let remembered = |site: &Site, node| summary(site, node).transactions.aborted_from(0).len();
    site.world.write_odds = 1;
    let damaged = site.leader(FIRST);
    // The others have yet to erase theirs when they are asked for patches.
    for node in (0..3).filter(|&node| node != damaged) {
        site.world.nodes[node].settings.replicas.upkeep_interval = seconds(3600);
        site.world.kill(node);
    }
    site.heal();
    while site.history.ledger.count(Outcome::Aborted) < 1100 {
        site.run_for(seconds(10));
    }
    site.wait_for("the erasure", |site| remembered(site, damaged) <= 1024);
    assert!(remembered(&site, (damaged + 1) % 3) > 1024);

    for _ in 0..20 {
        site.damage(damaged, ".log", Damage::Zeroed);
    }
    site.wait_for("that node to lead", |site| {
        site.trouble().is_none() && site.leader(FIRST) == damaged
    });
    site.add_client(CommittedReader::new(FIRST));
    site.finish();
    assert!(logging::count("restored from another replica") > 0);
}

#[test]
fn a_deposed_coordinator_neither_confirms_nor_refuses_a_commit() {
    let mut site = site_with_a_writer(3, false, 100);
    site.wait_for("a commit", |site| site.history.ledger.count(Outcome::Committed) > 0);
    site.world.write_odds = u32::MAX;
    site.run_for(seconds(5));
    site.dismiss_clients();
    let deposed = site.leader((TRANSACTIONS_TOPIC, pipit::group::partition_for(NAME, 3)));
    let (state, producer_id, producer_epoch) = described_by(&mut site, deposed);
    assert_eq!(state, "CompleteCommit");
    site.isolate(&[deposed]);
    site.run_for(seconds(5));
    for committed in [false, true] {
        let end = EndTxnRequest { transactional_id: NAME, producer_id, producer_epoch, committed };
        let reply = site.ask(deposed, 3, &end);
        assert_eq!(decode::<EndTxnResponse>(&reply, 3).error_code, ErrorCode::NOT_COORDINATOR);
    }
}

/// Flips a bit in the markers of a stopped node that `is_meant`.
fn spoil_markers(site: &mut Site, node: usize, is_meant: impl Fn(Marker) -> bool) {
    let mut card = site.world.nodes[node].card.state();
    for path in card.files().into_iter().filter(|path| path.ends_with(".log")) {
        card.rot(&path, |bytes| {
            for at in 0..bytes.len() {
                let batch = Batch::first(&bytes[at..]).ok().filter(|it| it.checksum_holds());
                if batch.and_then(Marker::of).is_some_and(&is_meant) {
                    bytes[at + HEADER_BYTES] ^= 1;
                }
            }
        });
    }
}

#[test]
fn readers_and_groups_go_by_the_outcome_of_a_transaction_whose_marker_is_lost() {
    for loses_commits in [false, true] {
        let mut site = site_with_a_writer(1, true, 2);
        site.run_for(seconds(5));
        site.finish();
        site.dismiss_clients();
        // Until a checkpoint has moved everything into the segments.
        site.run_for(seconds(700));
        site.world.cut_power(0);
        spoil_markers(&mut site, 0, |marker| marker.commits == loses_commits);
        site.heal();
        if loses_commits {
            let mut successor = Transactor::new(0, true);
            (site.is_loaded, successor.misbehaves) = (false, false);
            site.add_client(successor);
            site.wait_for("the group's offset", |site| site.unfinished().is_none());
        } else {
            site.add_client(CommittedReader::new(FIRST));
            site.is_loaded = false;
            site.wait_for("the reader", |site| site.unfinished().is_none());
            site.history.ledger.check();

            // A copy has only the log to go by.
            site.dismiss_clients();
            let new = site.add_gateway();
            site.wait_for("the new node", |site| site.trouble().is_none());
            site.reassign(0, FIRST, Some(vec![new as i32]));
            site.wait_for("the move", |site| site.trouble().is_none() && site.leader(FIRST) == new);
            site.add_client(CommittedReader::new(FIRST));
            site.wait_for("the reader", |site| site.unfinished().is_none());
            site.history.ledger.check();
        }
        assert!(logging::count("may be lost") > 0);
    }
}

#[test]
fn a_replica_that_missed_an_abort_does_not_hand_its_records_back() {
    let mut site = Site::new(1, 3);
    site.create_ledger();
    let mut writer = Transactor::new(0, true);
    (writer.abort_odds, writer.misbehaves) = (1, false);
    site.add_client(writer);
    let (place, leader) = (PLACES[2], site.leader(PLACES[2]));
    let (behind, other) = ((leader + 1) % 3, (leader + 2) % 3);
    let log = site.log_id(leader, place);
    let transactions = |site: &Site, node| {
        site.world.broker(node).unwrap().logs().get(log).unwrap().summary.transactions.clone()
    };
    site.wait_for("an open transaction", |site| transactions(site, behind).open().count() > 0);
    site.dismiss_clients();
    site.run_for(ms(200));
    assert!(transactions(&site, behind).open().count() > 0);
    site.world.kill(behind);
    site.wait_for("the erasure", |site| transactions(site, leader) == Default::default());

    site.world.kill(other);
    (0..20).for_each(|_| site.damage(leader, ".log", Damage::Zeroed));
    site.add_client(CommittedReader::new(place));
    site.world.start(behind);
    site.run_for(seconds(20));
    site.finish();
}
