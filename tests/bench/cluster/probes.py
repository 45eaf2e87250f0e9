"""Looks at a cluster that work the same on pipit and on Apache Kafka."""

import contextlib
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from confluent_kafka import KafkaError, Message, Producer

from rig.batches import batch_of
from rig.partitions import RefusedError, append_to_each
from rig.topics import Metadata, metadata
from rig.waiting import wait_for
from rig.wire import Connection

_DESCRIBE_QUORUM = 55
_METADATA_TOPIC = b"__cluster_metadata"
_BATCH = batch_of(bytes(100))

Name = tuple[str, int]  # topic and partition


@dataclass(frozen=True)
class Quorum:
    controller: int
    # It rises with each election, whoever wins.
    epoch: int


def quorum(address: str) -> Quorum:
    def ask() -> Quorum | None:
        # Version 0 is flexible: lengths are one too high, and the header and each structure end with their number of tags.
        body = bytes([0, 2, len(_METADATA_TOPIC) + 1]) + _METADATA_TOPIC + struct.pack(">bibbb", 2, 0, 0, 0, 0)
        with Connection(address) as connection:
            reader = connection.call(_DESCRIBE_QUORUM, 0, body)
        _tags, error = reader.take(1), reader.integer(2)
        if error:
            return None
        _topics, _name, _partitions, _index = reader.take(1), reader.take(reader.integer(1) - 1), reader.take(1), reader.integer(4)
        error, controller, epoch = reader.integer(2), reader.integer(4), reader.integer(4)
        return None if error else Quorum(controller, epoch)

    return wait_for("a controller", ask)


def leaders(cluster: Metadata) -> dict[Name, int]:
    return {(topic, index): each.leader for topic, partitions in cluster.topics.items() for index, each in partitions.items()}


def write_to_each(address: str, partitions: Collection[Name], avoiding: int | None = None) -> None:
    """Returns once each has acknowledged an acks=all write, through a leader other than `avoiding`.

    It asks for leaders all the time and never backs off, so the wait is the cluster's alone.
    """
    pending = set(partitions)

    def written() -> bool:
        cluster = metadata(address)
        requests = defaultdict(list)
        for (topic, index), leader in leaders(cluster).items():
            if (topic, index) in pending and leader in cluster.brokers and leader != avoiding:
                requests[leader, topic].append(index)
        for (leader, topic), indexes in requests.items():
            with contextlib.suppress(RefusedError), Connection(cluster.brokers[leader]) as connection:
                append_to_each(connection, topic, dict.fromkeys(indexes, _BATCH))
                pending.difference_update((topic, index) for index in indexes)
        return not pending

    wait_for("a write to each partition", written, interval_seconds=0.01)


class Sensor:
    """An idempotent librdkafka producer, otherwise at its defaults, that sends 100 records a second to the partitions in turn."""

    def __init__(self, bootstrap: str, topic: str, partitions: int) -> None:
        self.failed = 0
        self.longest_wait_ms = 0.0
        self._sent = 0
        self._answering: set[int | None] = set()
        self._producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": "true", "log_level": "2"})
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(topic, partitions), daemon=True)
        self._thread.start()
        # Connecting is not what is measured.
        wait_for("the first acknowledgements", lambda: len(self._answering) == partitions)
        self.longest_wait_ms = 0.0

    def keep_sending(self, records: int) -> None:
        goal = self._sent + records
        wait_for(f"{records} more records to be sent", lambda: self._sent >= goal)

    def flush(self) -> None:
        """Call it after `close`. A record is answered or failed within the client's own limit of five minutes."""
        self._producer.flush()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()

    def _send(self, topic: str, partitions: int) -> None:
        while not self._ended.wait(0.01):
            self._producer.produce(topic, bytes(100), partition=self._sent % partitions, on_delivery=self._note)
            self._sent += 1
            self._producer.poll(0)

    def _note(self, error: KafkaError | None, message: Message) -> None:
        self.failed += error is not None
        self._answering.add(message.partition())
        self.longest_wait_ms = max(self.longest_wait_ms, 1000 * (message.latency() or 0))


def milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)
