"""Fresh brokers on loopback, at their defaults except for how topics are made. With a folder of certificates they are secure."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from outside import security
from rig.apache_kafka import WITH_ACLS, ApacheKafka
from rig.pipit import Binary, running_node
from rig.ports import reserve_port
from rig.server import Server
from rig.site import empty_site
from rig.topics import metadata
from rig.waiting import wait_for

# What librdkafka's tests expect of a topic that is made by asking for it.
_PARTITIONS = 4
_IN_MEMORY = "/dev/shm"
# A small heap, and no optimising compiler, which would take the cores from the tests.
_LIGHT_JVM = {"-Xmx1G": "-Xmx512m", "-Xms1G": "-Xms128m", "-server": "-XX:TieredStopAtLevel=1"}


@contextmanager
def pipits(binary: Binary, count: int, auto_create: bool, tls: Path | None, data: Path, logs: Path) -> Iterator[Sequence[Server]]:
    settings = {"topics.default_partitions": _PARTITIONS, "topics.auto_create": str(auto_create).lower()}
    settings |= security.pipit_settings(tls) if tls else {}
    listeners = security.PIPIT_LISTENERS if tls else {}
    if count == 1:
        with running_node(binary, logs, settings, data, listeners) as node:
            yield [node]
    else:
        with empty_site(binary, logs) as site:
            site.listeners = listeners
            for _ in range(count):
                site.add(settings=settings, volume=data)
            site.settle()
            yield site.nodes


@contextmanager
def kafkas(count: int, auto_create: bool, tls: Path | None, scratch: Path, logs: Path) -> Iterator[Sequence[Server]]:
    settings = {
        "num.partitions": str(_PARTITIONS),
        "default.replication.factor": str(count),
        "auto.create.topics.enable": str(auto_create).lower(),
        # Making 50 of each holds up the first tests' own topics for too long.
        "offsets.topic.num.partitions": "6",
        "transaction.state.log.num.partitions": "6",
        **(security.kafka_settings(tls) if tls else WITH_ACLS),
    }
    listeners = security.KAFKA_LISTENERS if tls else {}
    voters = {node_id: f"127.0.0.1:{reserve_port()}" for node_id in range(1, count + 1)}
    with ExitStack() as cleanup:
        # On a disk Kafka makes partitions so slowly that tests give up waiting for their topics.
        roomy = shutil.disk_usage(_IN_MEMORY).free > 4 << 30
        data = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="outside-", dir=_IN_MEMORY if roomy else scratch)))
        nodes = []
        for node_id in voters:
            (own := data / f"kafka-{node_id}").mkdir()
            nodes.append(node := ApacheKafka(own, settings, node_id=node_id, voters=voters if count > 1 else None, listeners=listeners))
            node.command = [_LIGHT_JVM.get(word, word) for word in node.command]
            node.log = logs / f"kafka-{node_id}.log"
            cleanup.enter_context(node.killed_at_exit())
        for node in nodes:
            node.spawn()
        for node in nodes:
            node.wait_until_ready()
        wait_for("each Kafka to know the others", lambda: all(len(metadata(node.address).brokers) == count for node in nodes))
        yield nodes
