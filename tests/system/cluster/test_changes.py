"""Changing a live cluster. Throughout each change an idempotent producer runs, and no write may fail, be lost or be repeated."""

import json
import random
from collections import Counter
from contextlib import closing

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from rig.site import change, kill_together, start_together, status, wait_for_status
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.cluster.traffic import GROUP, checked_traffic

OFFSETS = "__consumer_offsets"


def replica_sets(site, topic):
    return [set(each.replicas) for each in wait_until_healthy(site.addresses, topic).topics[topic].values()]


def committed(address, topic, group):
    with closing(Consumer({"bootstrap.servers": address, "group.id": group})) as consumer:
        partitions = [TopicPartition(topic, index) for index in metadata(address).topics[topic]]
        return {each.partition: each.offset for each in consumer.committed(partitions, PATIENCE_SECONDS)}


def test_a_lone_node_grows_to_three_under_load(site, topic):
    [founder] = site.grow(1)
    create_topic(founder.address, topic)
    create_topic(founder.address, "stays-single", partitions=1, replicas=1)
    # The clients are given these addresses too, since the founder may die before they next ask it for news.
    joiners = [site.make() for _ in range(2)]
    site.nodes += joiners
    with checked_traffic(site, topic, consumers=1) as traffic:
        # This group never commits again, so its offsets reach the new nodes only by being copied.
        with closing(Consumer({"bootstrap.servers": founder.address, "group.id": "dormant"})) as dormant:
            dormant.commit(offsets=[TopicPartition(topic, 0, 1), TopicPartition(topic, 1, 1)], asynchronous=False)
        for joiner in joiners:
            joiner.start()
            traffic.wait_for_progress()

        def widened():
            topics = metadata(founder.address).topics
            return all(len(each.in_sync) == 3 for name in (topic, OFFSETS) for each in topics[name].values())

        wait_for("three replicas of the topic and of the offsets", widened)
        assert replica_sets(site, "stays-single") == [{101}]
        site.settle()
        founder.kill()

    ends = {partition: offset + 1 for (partition, offset), _record in stock.read_log(site.nodes[1].address, topic)}
    assert committed(site.nodes[1].address, topic, GROUP) == ends
    assert committed(site.nodes[1].address, topic, "dormant") == {0: 1, 1: 1}


def test_a_rolling_restart_fails_no_produce_and_leaders_return_to_balance(site, topic):
    create_topic(site.grow(3)[0].address, topic)
    with checked_traffic(site, topic, consumers=2) as traffic:
        for node in site.nodes:
            assert node.stop() == 0
            traffic.wait_for_progress()
            node.start()
            site.settle()

        def balanced():
            return Counter(each.leader for each in metadata(node.address).topics[topic].values()) == {101: 2, 102: 2, 103: 2}

        wait_for("leaders to return to balance", balanced)


def test_a_new_broker_gets_its_share_by_rebalancing(site, topic):
    create_topic(site.grow(3)[0].address, topic, partitions=8, replicas=3)
    with checked_traffic(site, topic):
        [new] = site.grow(1)
        change(new, "rebalance")
        assert status(new).moving == []
        held = replica_sets(site, topic)
    assert [len(each) for each in held] == [3] * 8
    assert Counter(node_id for each in held for node_id in each) == dict.fromkeys((101, 102, 103, 104), 6)


def test_a_live_broker_is_removed_although_it_is_the_controller(site, topic):
    create_topic(site.grow(4)[0].address, topic, partitions=4, replicas=3)
    create_topic(site.nodes[0].address, "single", partitions=4, replicas=1)
    controller = site.settle().controller
    leaver = next(node for node in site.nodes if node.node_id == controller)
    with checked_traffic(site, topic), checked_traffic(site, "single"):
        site.nodes.remove(leaver)
        change(site.nodes[0], "remove", controller)
        assert leaver.process.wait(PATIENCE_SECONDS) > 0
        remaining = set(site.settle().members)
    assert replica_sets(site, topic) == [remaining] * 4
    assert set().union(*replica_sets(site, "single")) <= remaining
    assert "error:" in leaver.log.read_text()
    assert leaver.inspect()["problems"] == []


def test_removing_brokers_lowers_a_factor_that_no_longer_fits(site, topic):
    keeper, live, dead = site.grow(3)
    create_topic(keeper.address, topic, partitions=3, replicas=3)
    with checked_traffic(site, topic) as traffic:
        dead.kill()
        wait_for_status("the dead node to be missed", keeper, lambda now: now.controller and not now.members[dead.node_id].live)
        for leaver in (dead, live):
            site.nodes.remove(leaver)
            change(keeper, "remove", leaver.node_id)
            remaining = set(site.settle().members)
            assert replica_sets(site, topic) == [remaining] * 3
            traffic.wait_for_progress()
        assert live.process.wait(PATIENCE_SECONDS) > 0

    # The dead one learns of its removal when it returns, and keeps what it holds.
    held = dead.inspect()["partitions"]
    dead.spawn()
    assert dead.process.wait(PATIENCE_SECONDS) > 0
    assert [each["records"] for each in dead.inspect()["partitions"]] == [each["records"] for each in held]
    assert list(status(keeper).members) == [keeper.node_id]


def test_the_replication_factor_goes_up_and_down(site, topic):
    node = site.grow(3)[0]
    create_topic(node.address, topic, partitions=3, replicas=1)
    with checked_traffic(site, topic) as traffic:
        for factor in (3, 2, 1):
            printed = change(node, "replicas", topic, factor, "--json")
            assert json.JSONDecoder().raw_decode(printed)
            assert status(node).moving == []
            assert [len(each) for each in replica_sets(site, topic)] == [factor] * 3
            traffic.wait_for_progress()


def test_partitions_are_added(site, topic):
    create_topic(site.grow(3)[0].address, topic, partitions=2, replicas=3)
    with checked_traffic(site, topic, consumers=1):
        admin = AdminClient({"bootstrap.servers": site.bootstrap})
        admin.create_partitions([NewPartitions(topic, 5)])[topic].result()
        wait_for("five partitions", lambda: replica_sets(site, topic) == [{101, 102, 103}] * 5)


def test_copying_is_throttled_keeps_the_old_copies_and_resumes_after_a_crash(site, topic):
    # At this rate the copy would outlast the rig's patience.
    slow = "cluster.copy_rate=64 KiB"
    site.settings.update([slow.split("=")])
    node = site.grow(3)[0]
    create_topic(node.address, topic, partitions=1, replicas=2)
    create_topic(node.address, "live", partitions=3, replicas=3)
    records = [(b"camera", random.randbytes(4096)) for _ in range(4096)]
    stock.write(node.address, topic, records)
    [before] = replica_sets(site, topic)

    with checked_traffic(site, "live") as traffic:
        change(node, "replicas", topic, 3, "--no-wait")
        wait_for_status("the copy to begin", node, lambda now: now.moving)
        records.append((b"camera", b"written during the copy"))
        stock.write(node.address, topic, records[-1:])
        traffic.wait_for_progress()
        assert status(node).moving == [f"{topic}-0"]
        assert metadata(node.address).topics[topic][0].in_sync == before

        kill_together(site.nodes)
        for each in site.nodes:
            each.command[each.command.index(slow)] = "cluster.copy_rate=unlimited"
        start_together(site.nodes)
        site.settle()
    assert replica_sets(site, topic) == [{101, 102, 103}]
    assert stock.read(node.address, topic) == records
    kill_together(site.nodes)
    copies = [next(held for held in each.inspect()["partitions"] if held["topic"] == topic) for each in site.nodes]
    assert {(copy["records"], copy["checksum"]) for copy in copies} == {(len(records), copies[0]["checksum"])}
