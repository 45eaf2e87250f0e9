"""MirrorMaker 2 carries a topic's records and settings, and a group's place in it, from one cluster to another."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.ecosystem.jvm import CONNECT_CLASSPATH, Jvm, write_properties
from system.ecosystem.worker import QUICK_START
from system.records import assert_once_and_in_order, keyed

pytestmark = pytest.mark.ecosystem

TOPIC, COPY, GROUP = "readings", "site.readings", "dashboard"
PARTITIONS = range(3)


def mirror_maker(folder, source, target):
    own_topics = ("checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage")
    periodic = ("refresh.topics", "refresh.groups", "sync.topic.configs", "emit.checkpoints", "sync.group.offsets")
    properties = {
        "clusters": "site,office",
        "site.bootstrap.servers": source,
        "office.bootstrap.servers": target,
        "site->office.enabled": "true",
        "sync.group.offsets.enabled": "true",
        # By default a translated offset may be up to 100 records early.
        "offset.lag.max": 0,
        "offset.flush.interval.ms": 200,
        "replication.factor": 1,
        **{f"{topic}.replication.factor": 1 for topic in own_topics},
        **{f"{job}.interval.seconds": 1 for job in periodic},
        **{prefix + key: value for prefix in ("", "site.", "office.") for key, value in QUICK_START.items()},
    }
    return Jvm(
        folder, CONNECT_CLASSPATH, "org.apache.kafka.connect.mirror.MirrorMaker", write_properties(folder / "mirror.properties", properties)
    )


def answer(futures):
    [future] = futures.values()
    return future.result(PATIENCE_SECONDS)


def settings_of(admin, topic):
    return {name: entry.value for name, entry in answer(admin.describe_configs([ConfigResource("topic", topic)])).items()}


def offsets_of_group(admin):
    found = answer(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)]))
    return {each.partition: each.offset for each in found.topic_partitions}


def ends(address, topic):
    return {partition: offset + 1 for (partition, offset), _record in stock.read_log(address, topic)}


def consume_in_group(address, topic, count):
    records = []
    with closing(Consumer({"bootstrap.servers": address, "group.id": GROUP, "auto.offset.reset": "earliest"})) as consumer:
        consumer.subscribe([topic])

        def enough():
            records.extend(map(stock.record_of, consumer.consume(10_000, 0.05)))
            return len(records) >= count

        wait_for(f"{count} records of {topic}", enough, interval_seconds=0)
    return records


def test_records_settings_and_group_offsets_are_mirrored(two_clusters, lines, tmp_path):
    source, target = two_clusters
    at_source, at_target = (AdminClient({"bootstrap.servers": address}) for address in two_clusters)
    records = keyed(lines)
    read, unread = records[: len(records) // 2], records[len(records) // 2 :]
    settings = {"retention.ms": "2592000000", "max.message.bytes": "2000000"}
    create_topic(source, TOPIC, partitions=len(PARTITIONS), replicas=1, settings=settings)

    # Deleted records make the two clusters' offsets differ, so that they need translating.
    stock.write(source, TOPIC, records[:500])
    for partition, end in ends(source, TOPIC).items():
        answer(at_source.delete_records([TopicPartition(TOPIC, partition, end)]))
    stock.write(source, TOPIC, read)
    consume_in_group(source, TOPIC, len(read))

    mirror = mirror_maker(tmp_path, source, target)
    with mirror.killed_at_exit():
        mirror.spawn()
        mirror.wait_for("the topic's copy", lambda: COPY in metadata(target).topics)
        assert_once_and_in_order(stock.read(target, COPY, at_least=len(read)), read)
        assert set(metadata(target).topics[COPY]) == set(PARTITIONS)
        assert settings.items() <= settings_of(at_target, COPY).items()

        translated = ends(target, COPY)
        assert all(translated[partition] < offsets_of_group(at_source)[partition] for partition in PARTITIONS)
        mirror.wait_for("the group's translated offsets", lambda: offsets_of_group(at_target) == translated)

        change = ConfigEntry("retention.bytes", "500000000", incremental_operation=AlterConfigOpType.SET)
        answer(at_source.incremental_alter_configs([ConfigResource("topic", TOPIC, incremental_configs=[change])]))
        mirror.wait_for("the changed setting", lambda: settings_of(at_target, COPY)[change.name] == change.value)

        stock.write(source, TOPIC, unread)
        assert_once_and_in_order(stock.read(target, COPY, at_least=len(records)), records)

    # The group moves to the other cluster, and goes on where it was.
    assert_once_and_in_order(consume_in_group(target, COPY, len(unread)), unread)
