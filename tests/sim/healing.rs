//! A cluster that looks after itself: stalls, failing cards, voters, clones and recovery.

use pipit::wire::compression::Compression;
use pipit::wire::ids::NodeId;
use pipit::wire::kafka::*;
use pipit::wire::manage::Order;
use pipit::wire::records::{BatchBuilder, Producer};

use crate::route::decode;
use crate::site::{PLACE, Site};
use crate::world::{World, ms, seconds};
use crate::{clients, logging};

fn voters(site: &Site) -> Vec<usize> {
    let members = site.agreed_image().into_iter().flat_map(|image| &image.members);
    members.filter(|(_, member)| member.is_voter).map(|(node, _)| node.0 as usize).collect()
}

#[test]
fn a_card_that_stalls_for_ten_seconds_starts_no_election_storm() {
    for seed in 0..12 {
        let mut site = Site::loaded(seed, 3);
        let before = (logging::count("is the controller"), site.partition(0, PLACE).leader_epoch);
        site.world.nodes[seed as usize % 3].card_stalled_until = site.world.now + seconds(10);
        site.run_for(seconds(30));
        // A controller with a change to make hands over once, and each node says so.
        assert!(logging::count("is the controller") <= before.0 + 3);
        assert_eq!(site.partition(0, PLACE).leader_epoch, before.1);
        site.finish();
    }
}

#[test]
fn a_node_whose_card_fails_gives_up_its_partitions_and_takes_them_back() {
    for seed in 0..6 {
        let mut site = Site::loaded(seed, 3);
        let node = if seed % 2 == 0 { site.leader(PLACE) } else { site.controller().unwrap() };
        site.world.nodes[node].card.state().is_read_only = true;
        assert!(site.wait_for_a_write() < seconds(10));
        site.wait_for("it to be fenced", |site| {
            site.agreed_image().is_some_and(|it| !it.is_live(NodeId(node as i32)))
        });
        site.finish();
    }
}

#[test]
fn a_fenced_leader_that_returns_is_not_sure_of_its_old_metadata() {
    for seed in 0..8 {
        let mut site = Site::loaded(seed, 2 + seed as usize % 2);
        let controller = site.controller().unwrap();
        let node = (controller + 1) % site.world.nodes.len();
        site.isolate(&[node]);
        site.wait_for("it to be fenced", |site| {
            site.world.image(controller).is_some_and(|it| !it.is_live(NodeId(node as i32)))
        });
        site.run_for(seconds(5));
        let stale = site.world.image(node).cloned();
        site.heal();
        site.world.network_delay = ms(50);
        site.wait_for("it to be sure", |site| {
            site.world.feed(node, |broker, now| broker.cluster().is_surely_current(now))
        });
        assert!(site.world.image(node) != stale.as_ref());
        site.finish();
    }
}

#[test]
fn a_node_that_is_cut_off_is_unsure_before_it_is_fenced() {
    for seed in 0..24 {
        let mut site = Site::loaded(seed, 3);
        let node = seed as usize % 3;
        if seed % 2 == 0 {
            site.world.nodes[node].card_stalled_until = site.world.now + seconds(3);
            site.order((node + 1) % 3, Order::Replicas { topic: PLACE.0.into(), count: 2 });
            site.run_for(ms(200));
        }
        site.isolate(&[node]);
        let end = site.world.now + seconds(5);
        site.wait_for("the end of the cut", |site| {
            let is_fenced = !site.world.image((node + 1) % 3).unwrap().is_live(NodeId(node as i32));
            let is_sure = site.world.feed(node, |it, now| it.cluster().is_surely_current(now));
            assert!(!(is_fenced && is_sure));
            site.world.now >= end
        });
        site.finish();
    }
}

#[test]
fn a_slow_follower_leaves_the_in_sync_set_and_returns() {
    let mut site = Site::loaded(1, 4);
    let (leader, controller) = (site.leader(PLACE), site.controller().unwrap());
    let mut replicas = site.partition(leader, PLACE).replicas.iter().map(|node| node.0 as usize);
    let slow = replicas.find(|node| ![leader, controller].contains(node)).unwrap();
    site.world.nodes[slow].card_stalled_until = site.world.now + seconds(40);
    assert!(site.wait_for_a_write() < seconds(14));
    assert_eq!(site.partition(leader, PLACE).in_sync.len(), 2);
    site.finish();
}

#[test]
fn a_voter_that_stays_away_is_replaced() {
    let mut site = Site::loaded(1, 4);
    let first = voters(&site)[0];
    site.world.cut_power(first);
    site.wait_for("another voter", |site| {
        voters(site).len() == 3 && !voters(site).contains(&first)
    });
    // With the old voters this would be the end of the quorum.
    let second = voters(&site)[0];
    site.world.cut_power(second);
    site.wait_for("a controller", |site| {
        site.agreed_image().is_some_and(|it| !it.is_live(NodeId(second as i32)))
    });
    site.finish();
}

#[test]
fn a_clone_stops_and_leaves_the_running_node_alone_even_if_that_is_the_only_voter() {
    let cases = [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2), (6, 5)].into_iter();
    for ((size, original), age) in cases.flat_map(|case| [(case, 0), (case, 3)]) {
        let mut site = Site::loaded(1, size);
        site.wait_for("the voters", |site| site.trouble().is_none());
        let (card, settings) =
            (site.world.nodes[original].card.image(), site.world.nodes[original].settings.clone());
        site.run_for(seconds(age));
        let (members, clone) =
            (site.agreed_image().unwrap().members.clone(), site.world.add_node());
        (site.world.nodes[clone].card, site.world.nodes[clone].settings) = (card, settings);
        // Clients know the gateways by address, and nobody has told them of this one.
        site.world.nodes[clone].is_hidden = true;
        site.world.start(clone);
        site.wait_for("the clone to stop", |site| site.world.nodes[clone].failure.is_some());
        assert!(site.world.nodes.pop().unwrap().failure.unwrap().contains("is a clone"));
        assert_eq!(site.agreed_image().unwrap().members, members);
        site.finish();
    }
}

#[test]
fn the_survivors_of_five_keep_every_record_after_recover_and_the_rest_rejoin() {
    for seed in 0..8 {
        let mut site = Site::loaded(seed, 5);
        let holders = site.partition(0, PLACE).replicas.clone();
        let bystander = (0..5).find(|&node| !holders.contains(&NodeId(node as i32))).unwrap();
        let holder = holders[seed as usize % 3].0 as usize;
        (0..5)
            .filter(|node| ![bystander, holder].contains(node))
            .for_each(|node| site.world.cut_power(node));
        site.run_for(seconds(8));
        site.order([holder, bystander][seed as usize % 2], Order::Recover);
        site.wait_for_a_write();
        site.finish();
    }
}

#[test]
fn a_replica_that_is_behind_leads_only_on_request() {
    let mut world = World::new(1, 3);
    world.nodes[2].settings.cluster.is_witness = true;
    let mut site = Site::of(world);
    site.create_topic(PLACE.0, 1, -1, &[]);
    site.load(PLACE.0, 1);
    let leader = site.leader(PLACE);
    site.world.kill(1 - leader);
    site.run_for(seconds(6));
    site.world.kill(leader);
    site.world.start(1 - leader);
    site.run_for(seconds(30));
    assert_eq!(site.partition(2, PLACE).leader, None);

    site.dismiss_clients();
    let mut elect = |election_type| {
        let topic_partitions = Some(vec![TopicPartitions { topic: PLACE.0, partitions: vec![0] }]);
        let reply = site.ask(
            2,
            2,
            &ElectLeadersRequest { election_type, topic_partitions, ..Default::default() },
        );
        decode::<ElectLeadersResponse<'_>>(&reply, 2).replica_election_results[0].partition_result
            [0]
        .error_code
    };
    let expected = [
        ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
        ErrorCode::NONE,
        ErrorCode::ELECTION_NOT_NEEDED,
    ];
    assert_eq!([0, 1, 1].map(&mut elect), expected);
}

#[test]
fn of_two_nodes_the_one_that_kept_its_last_write_leads_although_it_boots_later() {
    for seed in 0..8 {
        let mut site = Site::loaded(seed, 2);
        site.is_loaded = false;
        site.run_for(seconds(1));
        (0..2).for_each(|node| site.world.cut_power(node));
        site.lose_last_frame(0);
        site.world.start(0);
        site.run_for(seconds(2));
        site.finish();
    }
}

#[test]
fn a_move_does_not_end_while_that_would_leave_one_copy() {
    let mut site = Site::new(1, 7);
    site.create_topic(PLACE.0, 1, 3, &[]);
    site.load(PLACE.0, 1);
    let (controller, voters) = (site.controller().unwrap(), voters(&site));
    let others = (0..7).filter(|node| *node != controller);
    let mut nodes: Vec<i32> = others.map(|node| node as i32).collect();
    nodes.sort_by_key(|&node| voters.contains(&(node as usize)));
    let [b, c, a, d] = nodes[..4] else { unreachable!() };
    site.reassign(controller, PLACE, Some(vec![a, b, c]));
    site.run_for(seconds(2));
    for node in [b, c] {
        site.world.kill(node as usize);
        site.run_for(seconds(3));
    }
    site.reassign(controller, PLACE, Some(vec![b, c, d]));
    site.wait_for_a_write();
    site.run_for(seconds(5));
    assert_eq!(site.partition(controller, PLACE).in_sync, [NodeId(a), NodeId(d)]);
    site.finish();
    assert_eq!(site.partition(controller, PLACE).replicas, [b, c, d].map(NodeId));
}

#[test]
fn a_node_that_has_just_started_does_not_contradict_the_one_that_stood_in_for_it() {
    let mut site = Site::loaded(1, 3);
    let leader = site.leader(PLACE);
    [leader, (leader + 1) % 3].into_iter().for_each(|node| site.world.kill(node));
    site.run_for(seconds(8));
    let mut named_by = |node| {
        site.world.start(node);
        let topics = Some(vec![MetadataRequestTopic { name: Some(PLACE.0), ..Default::default() }]);
        let reply = site.ask(node, 12, &MetadataRequest { topics, ..Default::default() });
        let named = decode::<MetadataResponse<'_>>(&reply, 12).topics[0].partitions[0].leader_id;
        (named as usize, site.world.broker(node).unwrap().cluster().controller_node().is_some())
    };
    let survivor = (leader + 2) % 3;
    assert_eq!(named_by(survivor), (survivor, false));
    assert!(named_by(leader).1, "it answered before it had met the controller");
}

#[test]
fn a_batch_behind_one_that_was_turned_away_is_turned_away_too_and_not_called_out_of_order() {
    let mut site = Site::new(1, 1);
    site.create_topic(PLACE.0, 1, 1, &[]);
    let send = |site: &mut Site, base_sequence| {
        let mut builder = BatchBuilder::new();
        builder.set_producer(Producer { id: 7, epoch: 0, base_sequence });
        builder.push(0, None, None);
        let records = &builder.finish(Compression::None);
        let partition_data = vec![PartitionProduceData { index: 0, records }];
        let topic_data =
            vec![TopicProduceData { name: PLACE.0, partition_data, ..Default::default() }];
        let reply = site.ask(
            0,
            9,
            &ProduceRequest { acks: -1, timeout_ms: 3000, topic_data, ..Default::default() },
        );
        decode::<ProduceResponse<'_>>(&reply, 9).responses[0].partition_responses[0].error_code
    };
    site.run_for(seconds(2));
    site.world.nodes[0].card.state().foreign_bytes = 16 << 30;
    assert_eq!(send(&mut site, 0), ErrorCode::NONE);
    assert_eq!(send(&mut site, 5), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    site.run_for(seconds(2));
    assert_eq!(send(&mut site, 1), ErrorCode::KAFKA_STORAGE_ERROR);
    site.heal();
    site.run_for(seconds(2));
    let expected = [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::NONE, ErrorCode::NONE];
    assert_eq!([2, 1, 2].map(|sequence| send(&mut site, sequence)), expected);
}

#[test]
fn a_client_that_keeps_asking_the_wrong_node_hears_once_that_there_is_no_leader() {
    let mut site = Site::loaded(1, 3);
    let leader = site.leader(PLACE);
    let socket = site.world.open_socket((leader + 1) % 3).unwrap();
    let mut named_after_asking = |times| {
        for _ in 0..times {
            let partitions = vec![FetchPartition::default()];
            let topics = vec![FetchTopic { topic: PLACE.0, partitions, ..Default::default() }];
            site.ask_on(socket, 12, &FetchRequest { topics, ..Default::default() });
            site.run_for(seconds(1));
        }
        let topics = Some(vec![MetadataRequestTopic { name: Some(PLACE.0), ..Default::default() }]);
        let reply = site.ask_on(socket, 12, &MetadataRequest { topics, ..Default::default() });
        decode::<MetadataResponse<'_>>(&reply, 12).topics[0].partitions[0].leader_id
    };
    assert_eq!([1, 2, 0].map(&mut named_after_asking), [leader as i32, -1, leader as i32]);
}

#[test]
fn recover_is_refused_by_a_node_that_knows_less_than_another_survivor() {
    let mut site = Site::new(1, 5);
    site.world.kill(4);
    site.wait_for("it to be fenced", |site| {
        site.agreed_image().is_some_and(|it| !it.is_live(NodeId(4)))
    });
    site.create_topic(PLACE.0, 1, 4, &[]);
    site.load(PLACE.0, 1);
    site.run_for(seconds(3));
    (0..3).for_each(|node| site.world.cut_power(node));
    site.world.start(4);
    site.run_for(seconds(6));
    let refusal = site.order_and_wait(4, Order::Recover).unwrap();
    assert!(refusal.contains("against node 3"), "{refusal}");
    assert_eq!(site.order_and_wait(3, Order::Recover), None);
    site.wait_for_a_write();
    site.finish();
}

#[test]
fn a_node_that_was_removed_after_recover_does_not_come_back() {
    let mut site = Site::loaded(1, 3);
    (0..2).for_each(|node| site.world.cut_power(node));
    site.run_for(seconds(6));
    assert_eq!(site.order_and_wait(2, Order::Recover), None);
    site.wait_for_a_write();
    site.order(2, Order::Remove(NodeId(0)));
    site.wait_for("the removal", |site| site.world.image(2).unwrap().members.len() == 2);
    site.world.start(0);
    site.wait_for("it to stop", |site| site.world.nodes[0].failure.is_some());
    assert!(site.world.nodes[0].failure.as_ref().unwrap().contains("was removed"));

    // Nor does it take the place of a card that has its id now.
    let removed = site.world.nodes[0].card.image();
    site.swap_card(0);
    site.world.start(0);
    site.wait_for("the new card", |site| site.world.image(2).unwrap().is_live(NodeId(0)));
    site.world.cut_power(0);
    site.run_for(seconds(3));
    let new = std::mem::replace(&mut site.world.nodes[0].card, removed);
    site.world.start(0);
    site.wait_for("it to stop", |site| site.world.nodes[0].failure.is_some());
    (site.world.nodes[0].card, site.world.nodes[0].failure) = (new, None);
    site.finish();
}

#[test]
fn a_blank_card_that_is_elected_by_force_yields_to_a_replica_with_records() {
    let mut site = Site::new(1, 5);
    site.create_topic(PLACE.0, 1, 3, &[("min.insync.replicas", "1")]);
    site.load(PLACE.0, 1);
    site.run_for(seconds(2));
    let replicas = site.partition(0, PLACE).replicas.clone();
    let [blank, behind, last] = [0, 1, 2].map(|rank| replicas[rank].0 as usize);
    site.dismiss_clients();
    for node in [blank, behind] {
        site.world.kill(node);
        site.run_for(seconds(6));
    }
    site.world.kill(last);
    site.world.start(behind);
    site.run_for(seconds(6));
    site.swap_card(blank);
    site.world.start(blank);
    site.run_for(seconds(10));
    assert_eq!(site.partition(behind, PLACE).leader, None);
    let topic_partitions = Some(vec![TopicPartitions { topic: PLACE.0, partitions: vec![0] }]);
    let request = ElectLeadersRequest { election_type: 1, topic_partitions, ..Default::default() };
    site.ask(behind, 2, &request);
    site.run_for(seconds(5));
    site.add_client(clients::Producer::new(100, PLACE, true));
    site.finish();
}

#[test]
fn voters_that_are_all_removed_pass_the_vote_to_the_node_that_stays() {
    let mut site = Site::loaded(1, 4);
    let leaving = voters(&site);
    let staying = (0..4).find(|node| !leaving.contains(node)).unwrap();
    for node in leaving {
        site.order(staying, Order::Remove(NodeId(node as i32)));
    }
    site.finish();
    assert_eq!(voters(&site), [staying]);
}

#[test]
fn abandoning_a_node_spares_a_partition_that_is_whole_on_another_that_is_down() {
    let mut site = Site::new(1, 5);
    site.create_topic(PLACE.0, 1, 2, &[]);
    site.load(PLACE.0, 1);
    site.run_for(seconds(2));
    let replicas = site.partition(0, PLACE).replicas.clone();
    let asked = (0..5).find(|&node| !replicas.contains(&NodeId(node as i32))).unwrap();
    for node in &replicas {
        site.world.kill(node.0 as usize);
        site.run_for(seconds(6));
    }
    assert_eq!(site.order_and_wait(asked, Order::Abandon(replicas[0])), None);
    site.unwanted.insert(replicas[0].0 as usize);
    site.run_for(seconds(5));
    assert_eq!(site.partition(asked, PLACE).leader, None);
    site.finish();
}
