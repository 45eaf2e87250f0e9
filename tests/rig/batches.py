"""Record batches as bytes: to send one that is damaged, and to see how a client's were stored."""

import struct
from typing import Any

from crc32c import crc32c

from rig.partitions import fetch
from rig.topics import metadata
from rig.wire import PRODUCE, Connection, Reader, array, sized, string

TRANSACTIONAL = 0x10
_HEADER = struct.Struct(">qiibIhiqqqhii")
_FIELDS = "offset length leader_epoch magic checksum attributes last_delta base_timestamp max_timestamp producer_id epoch sequence count"
_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_ATTRIBUTES_LOW_BYTE = 10  # counted from the end of the length field


def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), b""
    while rest > 0x7F:
        rest, encoded = rest >> 7, encoded + bytes([rest & 0x7F | 0x80])
    return encoded + bytes([rest])


def batch_of(
    value: bytes, timestamp_ms: int = 1_400_000_000_000, producer_id: int = -1, sequence: int = -1, transaction: int | None = None
) -> bytes:
    """A batch of one record with no key. With `transaction` it belongs to one in that epoch."""
    record = bytes(3) + _varint(-1) + _varint(len(value)) + value + bytes(1)
    attributes, epoch = (0, min(producer_id, 0)) if transaction is None else (TRANSACTIONAL, transaction)
    covered = (
        struct.pack(">hiqqqhii", attributes, 0, timestamp_ms, timestamp_ms, producer_id, epoch, sequence, 1) + _varint(len(record)) + record
    )
    return struct.pack(">q", 0) + sized(struct.pack(">ibI", -1, 2, crc32c(covered)) + covered)


def headers(records: bytes) -> list[dict[str, Any]]:
    """The fields of each batch but its checksum, and its records as they are. Nothing for an older format."""
    found = []
    while len(records) >= _HEADER.size and records[16] == 2:
        fields = dict(zip(_FIELDS.split(), _HEADER.unpack_from(records), strict=True))
        size = 12 + fields["length"]
        found.append(fields | {"checksum": None, "payload": records[_HEADER.size : size]})
        records = records[size:]
    return found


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
    with Connection(cluster.brokers[cluster.topics[topic][0].leader]) as connection:
        stored = fetch(connection, topic, 0)
    batches, remaining = Reader(stored), len(stored)
    codecs = set()
    while remaining:
        _base_offset, batch = batches.integer(8), batches.take(batches.integer(4))
        codecs.add(_CODECS[batch[_ATTRIBUTES_LOW_BYTE] & 7])
        remaining -= 12 + len(batch)
    return codecs
