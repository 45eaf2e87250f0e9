"""Metadata as one particular broker gives it, and making topics."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rig.waiting import wait_for
from rig.wire import CREATE_TOPICS, METADATA, Connection, Reader, array, string


@dataclass(frozen=True)
class Partition:
    error: int
    leader: int
    leader_epoch: int
    replicas: list[int]
    in_sync: set[int]

    @property
    def healthy(self) -> bool:
        return self.error == 0 and self.leader in self.replicas and self.in_sync == set(self.replicas)


@dataclass(frozen=True)
class Metadata:
    brokers: dict[int, str]
    cluster_id: str
    # Where to send admin requests. Kafka names a broker at random, so brokers need not agree.
    controller: int = field(compare=False)
    topics: dict[str, dict[int, Partition]]


def _read_broker(reader: Reader) -> tuple[int, str]:
    node_id, host, port, _rack = reader.integer(4), reader.string(), reader.integer(4), reader.string()
    return node_id, f"{host}:{port}"


def _read_partition(reader: Reader) -> tuple[int, Partition]:
    error, index, leader, epoch = (reader.integer(length) for length in (2, 4, 4, 4))
    replicas, in_sync, _offline = (reader.array(lambda: reader.integer(4)) for _ in range(3))
    return index, Partition(error, leader, epoch, replicas, set(in_sync))


def _read_topic(reader: Reader) -> tuple[str, dict[int, Partition]]:
    _error, name, _internal = reader.integer(2), reader.string(), reader.integer(1)
    return name, dict(reader.array(lambda: _read_partition(reader)))


def ask_metadata(connection: Connection) -> Metadata:
    all_topics_and_create_none = struct.pack(">i?", -1, False)
    reader = connection.call(METADATA, 7, all_topics_and_create_none)
    _throttle = reader.integer(4)
    brokers = dict(reader.array(lambda: _read_broker(reader)))
    return Metadata(brokers, reader.string(), reader.integer(4), dict(reader.array(lambda: _read_topic(reader))))


def metadata(address: str) -> Metadata:
    with Connection(address) as connection:
        return ask_metadata(connection)


def wait_until_healthy(addresses: Sequence[str], topic: str) -> Metadata:
    """Waits until these brokers give the same metadata, in which every replica of the topic is in sync."""

    def agreed() -> Metadata | None:
        first, *others = map(metadata, addresses)
        partitions = first.topics.get(topic)
        healthy = partitions and all(partition.healthy for partition in partitions.values())
        return first if healthy and all(other == first for other in others) else None

    return wait_for(f"all replicas of {topic} to be in sync", agreed)


def create_topic(address: str, topic: str, partitions: int = -1, replicas: int = -1, settings: Mapping[str, object] | None = None) -> None:
    """Makes a topic, by default of the broker's default shape, and waits until every broker knows it."""
    cluster = wait_for("a controller", lambda: known if (known := metadata(address)).controller in known.brokers else None)
    configs = (string(name) + string(str(value)) for name, value in (settings or {}).items())
    new_topic = string(topic) + struct.pack(">ih", partitions, replicas) + array() + array(*configs)
    with Connection(cluster.brokers[cluster.controller]) as connection:
        reader = connection.call(CREATE_TOPICS, 4, array(new_topic) + struct.pack(">i?", 60_000, False))
    _throttle = reader.integer(4)
    [(_name, error, message)] = reader.array(lambda: (reader.string(), reader.integer(2), reader.string()))
    if error:
        raise RuntimeError(f"cannot create {topic}: error {error}: {message}")
    wait_until_healthy(list(cluster.brokers.values()), topic)
