"""Retention by time and by size, and DeleteRecords, as a stock client sees them on a cluster of three."""

import random

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from rig.pipit import running_cluster
from rig.topics import create_topic, wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.records import generate_records

SEGMENT_BYTES = 128 << 10


@pytest.fixture
def cluster(pipit, tmp_path):
    with running_cluster([pipit] * 3, tmp_path, settings={"storage.upkeep_interval": "200ms"}) as started:
        yield started


@pytest.fixture
def address(cluster):
    return cluster.nodes[0].address


@pytest.fixture
def admin(address):
    return AdminClient({"bootstrap.servers": address})


def start_of(admin, topic):
    [answer] = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest()}).values()
    return answer.result(PATIENCE_SECONDS).offset


def delete_records(admin, topic, offset):
    [answer] = admin.delete_records([TopicPartition(topic, 0, offset)]).values()
    return answer.result(PATIENCE_SECONDS).low_watermark


def large_records(count):
    return [(b"sensor", random.randbytes(1000)) for _ in range(count)]


def wait_until_no_file_holds(cluster, value):
    def gone():
        try:
            return not any(value in file.read_bytes() for node in cluster.nodes for file in node.data_dir.glob("logs/*/*.log"))
        except FileNotFoundError:
            return False

    wait_for("every replica to give the space back", gone, interval_seconds=0.2)


def test_records_expire_by_time_and_their_offsets_are_not_used_again(cluster, address, admin):
    records = generate_records(500)
    create_topic(address, "brief", partitions=1, settings={"retention.ms": 1000})
    create_topic(address, "lasting", partitions=1, settings={"retention.ms": 3_600_000})
    stock.write(address, "lasting", records)
    stock.write(address, "brief", records)

    wait_for("everything to expire", lambda: start_of(admin, "brief") == len(records))
    assert stock.read(address, "brief") == []
    assert stock.read(address, "lasting") == records

    cluster.kill()
    cluster.restart()
    writer = stock.Writer(address, "brief")
    writer.send(records[:1])
    writer.flush()
    assert writer.acknowledged == [((0, len(records)), records[0])]


def test_retention_by_size_keeps_the_newest(cluster, address, admin, topic):
    records = large_records(6000)
    create_topic(address, topic, partitions=1, settings={"retention.bytes": 1_000_000, "segment.bytes": SEGMENT_BYTES})
    stock.write(address, topic, records)

    wait_for("the oldest to go", lambda: start_of(admin, topic) >= len(records) - 1500)
    wait_until_no_file_holds(cluster, records[0][1])
    kept = stock.read(address, topic)
    # As in Kafka, a segment goes only if the rest still make up retention.bytes. A record takes less than 1,100.
    assert len(kept) >= 1_000_000 // 1100
    assert kept == records[-len(kept) :]


def test_deleted_records_stay_deleted_on_every_replica(cluster, address, admin, topic):
    records = large_records(6000)
    create_topic(address, topic, partitions=1, settings={"segment.bytes": SEGMENT_BYTES})
    stock.write(address, topic, records)

    with pytest.raises(KafkaException) as refusal:
        delete_records(admin, topic, len(records) + 1)
    assert refusal.value.args[0].code() == KafkaError.OFFSET_OUT_OF_RANGE
    assert delete_records(admin, topic, 5007) == 5007
    assert delete_records(admin, topic, 10) == 5007
    assert stock.read(address, topic) == records[5007:]
    wait_until_no_file_holds(cluster, records[0][1])

    cluster.kill()
    for node in cluster.nodes:
        assert [each["start_offset"] for each in node.inspect()["partitions"] if each["topic"] == topic] == [5007]
    cluster.restart()
    wait_until_healthy([node.address for node in cluster.nodes], topic)
    assert stock.read(address, topic) == records[5007:]
