"""Seeing a transaction from outside, by the gap between the two ends of a partition."""

import struct
from contextlib import suppress

from rig.partitions import RefusedError
from rig.topics import metadata
from rig.wire import LIST_OFFSETS, Connection, array, string

_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1


def _end_offset(connection: Connection, topic: str, partition: int, isolation: int) -> int:
    latest = array(string(topic) + array(struct.pack(">iq", partition, -1)))
    reader = connection.call(LIST_OFFSETS, 2, struct.pack(">ib", -1, isolation) + latest)
    _throttle, _topics, _name = reader.integer(4), reader.integer(4), reader.string()
    _partitions, _index, error, _timestamp, offset = (reader.integer(length) for length in (4, 4, 2, 8, 8))
    if error:
        raise RefusedError(error)
    return offset


def has_open_transaction(address: str, topic: str) -> bool:
    """Every broker must be running."""
    cluster = metadata(address)
    for index, partition in cluster.topics[topic].items():
        if leader := cluster.brokers.get(partition.leader):
            # A partition that is changing leader may refuse.
            with Connection(leader) as connection, suppress(RefusedError):
                if _end_offset(connection, topic, index, _READ_UNCOMMITTED) > _end_offset(connection, topic, index, _READ_COMMITTED):
                    return True
    return False
