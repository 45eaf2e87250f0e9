"""The two forwarders, each ready to send one topic of a gateway to a far Kafka."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer

from rig.calls import call
from rig.pipit import Binary, Node, running_node
from rig.server import Server
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS
from rig.wire import Connection
from system.ecosystem.jvm import CONNECT_CLASSPATH, write_properties
from system.ecosystem.worker import QUICK_START
from system.records import Record

PARTITIONS = 6


def fill(binary: Binary, folder: Path, topic: str, records: Iterable[Record]) -> int:
    """Leaves a stopped gateway's data folder that holds these records, and gives their number."""
    with running_node(binary, folder) as node:
        create_topic(node.address, topic, PARTITIONS)
        producer, count = Producer({"bootstrap.servers": node.address, "enable.idempotence": "true", "log_level": 0}), 0
        for key, value in records:
            while len(producer) > 50_000:
                producer.poll(0.01)
            producer.produce(topic, key=key, value=value)
            count += 1
        assert producer.flush(PATIENCE_SECONDS) == 0
        assert offsets_in(node.address, topic) == count
        node.stop()
    return count


def offsets_in(address: str, topic: str) -> int:
    """As far as a `read_committed` consumer can read. Transactions' markers count."""
    partitions = [{"partition_index": index, "timestamp": -1} for index in metadata(address).topics.get(topic, [])]
    with Connection(address) as connection:
        answer = call(connection, "ListOffsets", 5, replica_id=-1, isolation_level=1, topics=[{"name": topic, "partitions": partitions}])
    return sum(max(partition["offset"], 0) for each in answer["topics"] for partition in each["partitions"])


@contextmanager
def uplink(binary: Binary, folder: Path, far: str, prefix: str, settings: Mapping[str, object] | None = None) -> Iterator[Node]:
    chosen = {"bootstrap": far, "topics": ".*", "prefix": f"{prefix}.", **(settings or {})}
    with running_node(binary, folder, {f"uplink.{key}": value for key, value in chosen.items()}) as node:
        yield node


@contextmanager
def mirror_maker(binary: Binary, folder: Path, far: str, prefix: str) -> Iterator[Server]:
    """At least once, with the heap of connect-mirror-maker.sh, gzip, and the large batches that a long link needs."""
    own_topics = ("checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage")
    with running_node(binary, folder) as source:
        properties = {
            "clusters": f"{prefix},central",
            f"{prefix}.bootstrap.servers": source.address,
            "central.bootstrap.servers": far,
            f"{prefix}->central.enabled": "true",
            "emit.heartbeats.enabled": "false",
            "emit.checkpoints.enabled": "false",
            "replication.factor": 1,
            "central.producer.compression.type": "gzip",
            "central.producer.batch.size": 512 << 10,
            "central.producer.linger.ms": 100,
            "central.producer.send.buffer.bytes": -1,
            "central.producer.max.in.flight.requests.per.connection": 5,
            "central.producer.enable.idempotence": "true",
            **{f"{topic}.replication.factor": 1 for topic in own_topics},
            **{side + key: value for side in ("", f"{prefix}.", "central.") for key, value in QUICK_START.items()},
        }
        file = write_properties(folder / "mirror.properties", properties)
        command = ["java", "-Xms256M", "-Xmx2G", "-cp", CONNECT_CLASSPATH, "org.apache.kafka.connect.mirror.MirrorMaker", str(file)]
        server = Server("", command, os.environ, folder / "mirror-maker.log", ready="")
        with server.killed_at_exit():
            server.spawn()
            yield server
