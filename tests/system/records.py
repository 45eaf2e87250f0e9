"""The records that tests send, and what it means to get them back."""

import random
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

Record = tuple[bytes, bytes]

# Enough keys that each of six partitions gets some under every client's hash.
_SENSORS = 48


def generate_lines(count: int) -> list[bytes]:
    """A machine's temperature every five minutes, the same on every run."""
    noise = random.Random(1)
    start = datetime(2024, 1, 1)
    return [f"{start + timedelta(minutes=5 * row)},{noise.gauss(80, 5):.8f}".encode() for row in range(count)]


def read_lines(file: Path) -> list[bytes]:
    return file.read_bytes().removesuffix(b"\n").split(b"\n")


def keyed(lines: Iterable[bytes]) -> list[Record]:
    """Deals the lines out to sensors in turn, which gives keys to any file."""
    return [(b"sensor-%d" % (row % _SENSORS), line) for row, line in enumerate(lines)]


def generate_records(count: int) -> list[Record]:
    return keyed(generate_lines(count))


def to_text(records: Iterable[Record]) -> bytes:
    return b"".join(b"%s\t%s\n" % record for record in records)


def from_text(text: bytes) -> list[Record]:
    return [(key, value) for key, _, value in (line.partition(b"\t") for line in text.split(b"\n")[:-1])]


def assert_once_and_in_order(received: Sequence[Record], sent: Sequence[Record]) -> None:
    """Kafka promises order within a key only, and a stable sort by key keeps exactly that."""
    received_count, sent_count = len(received), len(sent)
    assert received_count == sent_count
    for got, expected in zip(sorted(received, key=lambda record: record[0]), sorted(sent, key=lambda record: record[0]), strict=True):
        assert got == expected
