"""Compacted topics, with tombstones and every codec, read by each stock client."""

import pytest
from confluent_kafka import Producer

from rig.pipit import run, running_cluster, running_node
from rig.topics import create_topic, wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.clients import CLIENTS, CODECS, TELEGRAF
from system.records import generate_lines

SETTINGS = {"storage.upkeep_interval": "200ms", "groups.initial_rebalance_delay": "0ms"}
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": 64 << 10, "max.compaction.lag.ms": 300, "delete.retention.ms": 300}


@pytest.fixture
def node(pipit, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS) as started:
        yield started


def send(address, topic, records, codec="none"):
    """A value of None is a tombstone."""
    errors = []
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "compression.type": codec, "batch.num.messages": 100})
    producer.list_topics(topic, PATIENCE_SECONDS)
    for key, value in records:
        producer.produce(topic, key=key, value=value, on_delivery=lambda error, _message: errors.append(error))
    producer.flush(PATIENCE_SECONDS)
    assert errors == [None] * len(records)


def write_history(address, topic, codecs=CODECS):
    """Leaves holes at the start, inside batches, across whole segments and at the end. Returns the survivors, as `read_log` would."""
    lines = iter(generate_lines(10_000))
    history = []
    for codec in ("none", *codecs):
        part = [(b"sensor-%d" % (row % 20), next(lines)) for row in range(2000)]
        for row in range(1830, 2000, 10):
            part[row] = (b"%s-%d" % (codec.encode(), row), part[row][1])
        send(address, topic, part, codec)
        history += part
    tombstones = [(b"sensor-%d" % number, None) for number in range(10)]
    send(address, topic, tombstones)
    newest = {key: (offset, value) for offset, (key, value) in enumerate(history + tombstones)}
    return sorted(((0, offset), (key, value)) for key, (offset, value) in newest.items() if value is not None)


def wait_until_log_is(address, topic, expected):
    wait_for("compaction", lambda: len(stock.read_log(address, topic)) <= len(expected), interval_seconds=0.2)
    assert stock.read_log(address, topic) == expected


@pytest.mark.parametrize("client", [*CLIENTS, TELEGRAF], ids=lambda client: client.name)
def test_a_stock_consumer_reads_a_compacted_topic_to_its_end(client, node, topic):
    create_topic(node.address, topic, partitions=1, settings=COMPACTED)
    survivors = write_history(node.address, topic, client.codecs)
    wait_until_log_is(node.address, topic, survivors)
    assert client.consume(node.address, topic, group=topic, count=len(survivors)) == [record for _place, record in survivors]

    # The group now stands before the hole that the tombstones left.
    send(node.address, topic, [(b"last", b"word")])
    assert client.consume(node.address, topic, group=topic, count=1) == [(b"last", b"word")]


def test_what_survives_of_a_compressed_batch_outlasts_a_crash(node, topic):
    create_topic(node.address, topic, partitions=1, settings=COMPACTED)
    survivors = write_history(node.address, topic)
    wait_until_log_is(node.address, topic, survivors)
    node.kill()
    node.start()
    wait_until_log_is(node.address, topic, survivors)
    assert node.stop() == 0
    assert node.inspect()["problems"] == []


def test_a_tombstone_stays_for_delete_retention_and_a_fresh_record_for_the_minimum_lag(node):
    records = [(b"door", b"open"), (b"lamp", b"on"), (b"door", None)]
    create_topic(node.address, "lagging", partitions=1, settings={"cleanup.policy": "compact", "min.compaction.lag.ms": 3_600_000})
    create_topic(node.address, "prompt", partitions=1, settings=COMPACTED | {"delete.retention.ms": 3_600_000})
    create_topic(node.address, "later", partitions=1, settings=COMPACTED)
    for topic in ("lagging", "prompt", "later"):
        send(node.address, topic, records)

    wait_until_log_is(node.address, "later", [((0, 1), (b"lamp", b"on"))])
    wait_until_log_is(node.address, "prompt", [((0, 1), (b"lamp", b"on")), ((0, 2), (b"door", b""))])
    assert len(stock.read(node.address, "lagging")) == len(records)


def test_compact_and_delete_also_expires_the_newest_value(node, topic):
    create_topic(node.address, topic, partitions=1, settings=COMPACTED | {"cleanup.policy": "compact,delete", "retention.ms": 1000})
    send(node.address, topic, [(b"door", b"open"), (b"door", b"shut")])
    wait_until_log_is(node.address, topic, [])


def test_a_replica_that_missed_it_all_catches_up_and_serves_the_same(pipit, topic, tmp_path):
    with running_cluster([pipit] * 3, tmp_path, settings=SETTINGS) as cluster:
        addresses = [node.address for node in cluster.nodes]
        create_topic(addresses[0], topic, partitions=1, replicas=3, settings=COMPACTED)
        absent = cluster.nodes[2]
        assert absent.stop() == 0
        survivors = write_history(addresses[0], topic)
        # Tombstones wait for every replica, or the absent one could keep the values that they delete.
        tombstones = [((0, 2000 * (len(CODECS) + 1) + number), (b"sensor-%d" % number, b"")) for number in range(10)]
        wait_until_log_is(addresses[0], topic, survivors + tombstones)
        absent.start()
        wait_until_healthy(addresses, topic)

        def held(node):
            return [each["records"] for each in (node.inspect_copy() or {}).get("partitions", []) if each["topic"] == topic]

        wait_for("every replica to compact", lambda: all(held(node) == [len(survivors)] for node in cluster.nodes), interval_seconds=0.5)
        assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
        first, *others = (run(pipit, "inspect", str(node.data_dir), "--records", topic) for node in cluster.nodes)
        assert all(value in first for _place, (_key, value) in survivors)
        assert others == [first, first]
