"""A setting that is changed takes effect on a running cluster."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from rig.batches import batch_of, produce, stored_codecs
from rig.calls import receive, send
from rig.partitions import RefusedError, append, start_offset
from rig.pipit import running_cluster, running_node
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system import stock
from system.records import generate_records

MESSAGE_TOO_LARGE, NOT_ENOUGH_REPLICAS = 10, 19


@pytest.fixture
def node(pipit, tmp_path):
    with running_node(pipit, tmp_path, {"storage.upkeep_interval": "200ms"}) as started:
        yield started


def alter(address, topic, settings):
    changes = [ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET) for name, value in settings.items()]
    admin = AdminClient({"bootstrap.servers": address})
    [answer] = admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=changes)]).values()
    answer.result(PATIENCE_SECONDS)


def refusal(address, topic, value=b"reading"):
    try:
        with Connection(address) as connection:
            append(connection, topic, batch_of(value))
    except RefusedError as error:
        return error.code
    return None


@pytest.mark.parametrize("codec", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
def test_batches_are_stored_in_the_topics_codec(shared_cluster, topic, codec):
    address, records = shared_cluster.nodes[0].address, generate_records(300)
    create_topic(address, topic, partitions=1, settings={"compression.type": codec})
    for turn, sent in enumerate(["none", "gzip", "zstd"]):
        writer = stock.Writer(address, topic, {"compression.type": sent})
        writer.send(records[100 * turn : 100 * (turn + 1)])
        writer.flush()
    assert stored_codecs(address, topic) == {codec.replace("uncompressed", "none")}
    assert stock.read(address, topic) == records


def test_requests_that_wait_their_turn_to_be_recoded_are_all_answered(node, topic):
    create_topic(node.address, topic, partitions=1, settings={"compression.type": "gzip"})
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: refusal(node.address, topic, bytes(500_000)), range(32))) == {None}


def test_producers_that_never_pause_take_turns_to_be_recoded(node, topic):
    create_topic(node.address, topic, partitions=1, settings={"compression.type": "gzip"})
    request = {"acks": 1, "topic_data": [{"name": topic, "partition_data": [{"records": batch_of(bytes(1000))}]}]}
    with Connection(node.address) as one, Connection(node.address) as other:
        assert [produce(each, topic, batch_of(b"first"))[0] for each in (one, other)] == [0, 0]
        # So that it finds all the requests waiting.
        node.process.send_signal(signal.SIGSTOP)
        for connection in (one, other) * 30:
            send(connection, "Produce", 9, request)
        node.process.send_signal(signal.SIGCONT)
        answers = [[receive(each, "Produce", 9)["responses"][0]["partition_responses"][0] for _ in range(30)] for each in (one, other)]
    ones, others = ([answer["base_offset"] for answer in each] for each in answers)
    assert sorted(ones + others) == list(range(2, 62))
    assert max(ones[10], others[10]) < min(ones[20], others[20])


def test_smaller_segments_and_a_size_limit_drop_old_records(node, topic):
    create_topic(node.address, topic, partitions=1)
    with Connection(node.address) as connection:
        append(connection, topic, batch_of(bytes(20_000)))
        alter(node.address, topic, {"segment.bytes": 32_768, "retention.bytes": 100_000})
        for _ in range(29):
            append(connection, topic, batch_of(bytes(20_000)))
        wait_for("the oldest to go", lambda: start_offset(connection, topic) >= 20)
    assert len(stock.read(node.address, topic)) >= 5


def test_a_changed_setting_outlasts_a_crash(node, topic):
    create_topic(node.address, topic, partitions=1)
    assert refusal(node.address, topic, bytes(500)) is None
    alter(node.address, topic, {"max.message.bytes": 200})
    node.kill()
    node.start()
    wait_for("the limit", lambda: refusal(node.address, topic, bytes(500)) == MESSAGE_TOO_LARGE)


def test_log_append_time_replaces_a_sensors_date(node, topic):
    create_topic(node.address, topic, partitions=1)
    alter(node.address, topic, {"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    with Connection(node.address) as connection:
        append(connection, topic, batch_of(b"reading", 1000))
    consumer = Consumer({"bootstrap.servers": node.address, "group.id": "unused", "check.crcs": True})
    consumer.assign([TopicPartition(topic, 0, 0)])
    kind, stamp = consumer.poll(PATIENCE_SECONDS).timestamp()
    consumer.close()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before - 1 <= stamp <= time.time() * 1000


def test_the_minimum_in_sync_can_be_raised_and_lowered_while_a_replica_is_away(pipit, topic, tmp_path):
    with running_cluster([pipit] * 3, tmp_path) as cluster:
        address = cluster.nodes[0].address
        create_topic(address, topic, partitions=1, replicas=3)
        assert cluster.nodes[2].stop() == 0

        def answer():
            known = metadata(address)
            return refusal(known.brokers.get(known.topics[topic][0].leader, address), topic)

        wait_for("a write to two replicas", lambda: answer() is None)
        alter(address, topic, {"min.insync.replicas": 3})
        wait_for("a refusal", lambda: answer() == NOT_ENOUGH_REPLICAS)
        alter(address, topic, {"min.insync.replicas": 2})
        wait_for("writes to resume", lambda: answer() is None)


def test_a_stale_replica_leads_only_once_unclean_elections_are_allowed(pipit, topic, tmp_path):
    with running_cluster([pipit] * 3, tmp_path) as cluster:
        create_topic(cluster.nodes[0].address, topic, partitions=1, replicas=2)
        by_id = {node.node_id: node for node in cluster.nodes}
        fresh, stale = (by_id.pop(node_id) for node_id in metadata(cluster.nodes[0].address).topics[topic][0].replicas)
        [third] = by_id.values()

        def partition():
            return metadata(third.address).topics[topic][0]

        stock.write(third.address, topic, [(b"door", b"on both")])
        assert stale.stop() == 0
        wait_for("one replica in sync", lambda: partition().in_sync == {fresh.node_id})
        stock.write(third.address, topic, [(b"door", b"on one")])
        fresh.kill()
        stale.start()
        wait_for("the partition to be offline", lambda: partition().leader == -1 and fresh.node_id not in metadata(third.address).brokers)

        alter(third.address, topic, {"unclean.leader.election.enable": "true"})
        wait_for("the stale replica to lead", lambda: partition().leader == stale.node_id)
        stock.write(third.address, topic, [(b"door", b"afterwards")])
        assert stock.read(third.address, topic) == [(b"door", b"on both"), (b"door", b"afterwards")]
