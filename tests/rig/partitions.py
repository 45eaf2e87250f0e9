"""Requests to a partition's leader, one at a time and never retried, so that a test sees each answer."""

import struct
from collections.abc import Mapping

from rig.wire import FETCH, INIT_PRODUCER_ID, LIST_OFFSETS, PRODUCE, Connection, Reader, array, sized, string

REQUEST_TIMED_OUT = 7
KAFKA_STORAGE_ERROR = 56


class RefusedError(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(f"the broker answered with error {code}")
        self.code = code


def _check(reader: Reader) -> None:
    if code := reader.integer(2):
        raise RefusedError(code)


def _enter_only_topic(reader: Reader) -> None:
    _topics, _name = reader.integer(4), reader.string()


def _enter_only_partition(reader: Reader) -> None:
    _enter_only_topic(reader)
    _partitions, _index = reader.integer(4), reader.integer(4)
    _check(reader)


def append_to_each(connection: Connection, topic: str, batches: Mapping[int, bytes], timeout_ms: int = 60_000) -> dict[int, int]:
    """Sends a batch to each partition with acks=all, and returns their base offsets."""
    partitions = (struct.pack(">i", partition) + sized(batch) for partition, batch in batches.items())
    reader = connection.call(PRODUCE, 7, struct.pack(">hhi", -1, -1, timeout_ms) + array(string(topic) + array(*partitions)))

    def answer() -> tuple[int, int]:
        partition = reader.integer(4)
        _check(reader)
        offset, _append_time, _start = (reader.integer(8) for _ in range(3))
        return partition, offset

    _enter_only_topic(reader)
    return dict(reader.array(answer))


def append(connection: Connection, topic: str, batch: bytes, partition: int = 0, timeout_ms: int = 60_000) -> int:
    return append_to_each(connection, topic, {partition: batch}, timeout_ms)[partition]


def fetch(connection: Connection, topic: str, offset: int, partition: int = 0, max_bytes: int = 1 << 20) -> bytes:
    """Batches as they are stored, from the one that holds `offset`."""
    wanted = struct.pack(">iiqqi", partition, -1, offset, -1, max_bytes)
    body = struct.pack(">iiiibii", -1, 0, 0, max_bytes, 0, 0, -1) + array(string(topic) + array(wanted)) + array()
    reader = connection.call(FETCH, 10, body)
    _throttle, _error, _session = reader.integer(4), reader.integer(2), reader.integer(4)
    _enter_only_partition(reader)
    _watermarks, _aborted = reader.take(24), reader.array(lambda: reader.take(16))
    return reader.take(reader.integer(4))


def start_offset(connection: Connection, topic: str, partition: int = 0) -> int:
    earliest = struct.pack(">iq", partition, -2)
    reader = connection.call(LIST_OFFSETS, 1, struct.pack(">i", -1) + array(string(topic) + array(earliest)))
    _enter_only_partition(reader)
    _timestamp = reader.integer(8)
    return reader.integer(8)


def new_producer_id(connection: Connection) -> int:
    reader = connection.call(INIT_PRODUCER_ID, 0, struct.pack(">hi", -1, 60_000))
    _throttle = reader.integer(4)
    _check(reader)
    return reader.integer(8)
