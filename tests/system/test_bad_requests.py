"""Bytes that no sound client sends cost their own connection and nothing else."""

import re
import resource
import struct
from pathlib import Path

import pytest

from rig.batches import batch_of, produce, produce_body
from rig.topics import ask_metadata, create_topic
from rig.wire import METADATA, PRODUCE, Connection, array, request, sized
from system import stock

LARGEST = struct.pack(">i", 2**31 - 1)
CORRUPT_MESSAGE = 2

# The oversized ones send their length alone: a broker that waited for the rest would never close.
MALFORMED = {
    "largest length": LARGEST,
    "length of 200 MiB": struct.pack(">i", 200 << 20),
    "negative length": struct.pack(">i", -2),
    "empty request": sized(b""),
    "half a header": sized(b"\x00\x03\x00"),
    "unknown api": request(9999, 0, b""),
    "unknown version": request(METADATA, 999, b""),
    "no body": request(METADATA, 7, b""),
    "two billion topics": request(METADATA, 7, LARGEST),
    "two billion topics, compact": request(METADATA, 12, b"\x00\xff\xff\xff\xff\x07"),
    "endless varint": request(METADATA, 12, b"\x00" + b"\xff" * 20),
    "string past the end": request(METADATA, 7, array(b"\x7f\xffabc")),
    "records past the end": request(PRODUCE, 7, produce_body("readings", LARGEST + b"abc")),
    "http": b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n",
}


def allow_one_more_gibibyte(pid):
    """Linux lends untouched memory freely; under this limit, reserving what a request declares ends the process."""
    mapped = int(re.search(r"VmSize:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    resource.prlimit(pid, resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_closes_its_connection_alone(node, name):
    allow_one_more_gibibyte(node.process.pid)
    with Connection(node.address) as bystander, Connection(node.address) as sender:
        before = ask_metadata(bystander)
        assert sender.send_and_await_close(MALFORMED[name]) == b""
        assert ask_metadata(bystander) == before
    assert node.stop() == 0


def test_a_kafka_client_on_the_peer_port_is_turned_away(shared_cluster, topic):
    node = shared_cluster.nodes[0]
    with Connection(node.peer_address) as stray:
        stray.send_and_await_close(request(METADATA, 7, array() + b"\x00") * 10)
    stock.write(node.address, topic, [(b"key", b"value")])
    assert stock.read(node.address, topic) == [(b"key", b"value")]


def test_a_batch_with_a_bad_checksum_is_refused_and_not_stored(node, topic):
    create_topic(node.address, topic, partitions=1)
    damaged = batch_of(b"21.5 degrees").replace(b"21.5", b"91.5")
    with Connection(node.address) as connection:
        assert produce(connection, topic, batch_of(b"before")) == (0, 0)
        assert produce(connection, topic, damaged) == (CORRUPT_MESSAGE, -1)
        assert produce(connection, topic, batch_of(b"after")) == (0, 1)
    assert stock.read(node.address, topic) == [(b"", b"before"), (b"", b"after")]
