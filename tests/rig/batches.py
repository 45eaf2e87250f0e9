"""Record batches as bytes: to send one that is damaged, and to see how a client's were stored."""

import struct

from crc32c import crc32c

from rig.topics import metadata
from rig.wire import FETCH, PRODUCE, Connection, Reader, array, sized, string

_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_ATTRIBUTES_LOW_BYTE = 10  # counted from the end of the length field


def _short_varint(number: int) -> bytes:
    if not -64 <= number < 64:
        raise ValueError(f"{number} needs more than one byte")
    return bytes([(number << 1) ^ (number >> 63)])


def batch_of(value: bytes) -> bytes:
    """A batch of one short record, with no key and no producer id."""
    record = bytes(3) + _short_varint(-1) + _short_varint(len(value)) + value + bytes(1)
    timestamp_ms = 1_400_000_000_000
    covered = struct.pack(">hiqqqhii", 0, 0, timestamp_ms, timestamp_ms, -1, -1, -1, 1) + _short_varint(len(record)) + record
    return struct.pack(">q", 0) + sized(struct.pack(">ibI", -1, 2, crc32c(covered)) + covered)


def produce_body(topic: str, records_field: bytes) -> bytes:
    """A version 7 Produce request to partition 0, with acks=all."""
    return struct.pack(">hhi", -1, -1, 60_000) + array(string(topic) + array(struct.pack(">i", 0) + records_field))


def produce(connection: Connection, topic: str, batch: bytes) -> tuple[int, int]:
    """Returns the error code and the base offset."""
    reader = connection.call(PRODUCE, 7, produce_body(topic, sized(batch)))
    _topics, _name, _partitions, _index = reader.integer(4), reader.string(), reader.integer(4), reader.integer(4)
    return reader.integer(2), reader.integer(8)


def stored_codecs(address: str, topic: str) -> set[str]:
    """The codecs of the batches in the first mebibyte of partition 0."""
    cluster = metadata(address)
    partition = struct.pack(">iiqqi", 0, -1, 0, -1, 1 << 20)
    body = struct.pack(">iiiibii", -1, 0, 0, 1 << 20, 0, 0, -1) + array(string(topic) + array(partition)) + array()
    with Connection(cluster.brokers[cluster.topics[topic][0].leader]) as connection:
        reader = connection.call(FETCH, 10, body)
    _throttle, _error, _session = reader.integer(4), reader.integer(2), reader.integer(4)
    _topics, _name, _partitions, _index = reader.integer(4), reader.string(), reader.integer(4), reader.integer(4)
    if error := reader.integer(2):
        raise RuntimeError(f"cannot fetch from {topic}: error {error}")
    _watermarks, _aborted = reader.take(24), reader.array(lambda: reader.take(16))
    remaining = reader.integer(4)
    batches = Reader(reader.take(remaining))
    codecs = set()
    while remaining:
        _base_offset, batch = batches.integer(8), batches.take(batches.integer(4))
        codecs.add(_CODECS[batch[_ATTRIBUTES_LOW_BYTE] & 7])
        remaining -= 12 + len(batch)
    return codecs
