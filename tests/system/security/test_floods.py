"""No client takes the broker down, or keeps it from serving the others."""

import os
import resource
import struct
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from bench.usage import peak_resident_mib
from rig.batches import batch_of, produce
from rig.pipit import running_node
from rig.sasl import Login, logged_in, plain_token
from rig.secure import ADMIN, LISTENERS
from rig.topics import ask_metadata, create_topic
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system.security.flood import Misuse, compressed, flood, frame, memory_cap, produce_frame

MIB = 1 << 20
MESSAGE_TOO_LARGE = 10


def misuses(open_door, locked_door, tls):
    def fetch(partitions, version=12, **fields):
        return frame("Fetch", version, max_bytes=2**31 - 1, topics=[{"topic": "bulk", "partitions": partitions}], **fields)

    everything = {"partition_max_bytes": 2**31 - 1}
    guess = frame("SaslHandshake", 1, mechanism="PLAIN") + frame("SaslAuthenticate", 1, auth_bytes=plain_token(Login("admin", "a guess")))
    nonce = frame("SaslAuthenticate", 1, auth_bytes=b"n,,n=admin,r=" + b"x" * MIB)
    stalled = {
        "largest fetches": fetch([everything]) * 8,
        "largest fetches in the old format": fetch([everything], version=3) * 8,
        "fetches of one byte": fetch([{"partition_max_bytes": 1}]) * 8,
        "endless polls of many partitions": fetch([{"fetch_offset": 20}] * 5000, min_bytes=1, max_wait_ms=2**31 - 1),
        "searches by time": frame("ListOffsets", 7, topics=[{"name": "bulk", "partitions": [{"timestamp": 0}] * 3}]) * 3,
        "repeated polls of many partitions": fetch([{"fetch_offset": 20}] * 1000, min_bytes=1, max_wait_ms=3000) * 3,
        "large answers": frame("DescribeConfigs", 4, resources=[{"resource_type": 2, "resource_name": "bulk"}] * 150) * 20,
        "half of a large request": struct.pack(">i", 4 * MIB) + bytes(MIB // 4),
        "half of a small request": produce_frame("bulk", batch_of(bytes(60_000)))[:30_000],
    }
    bombs = {f"a bomb in codec {codec}": produce_frame("bulk", compressed(bytes(18 * MIB), codec)) for codec in range(1, 5)}
    return [
        *(Misuse(name, open_door, sends, tls=tls) for name, sends in stalled.items()),
        *(Misuse(name, open_door, sends, awaits_answer=True, tls=tls) for name, sends in bombs.items()),
        Misuse("the longest nonce", open_door, frame("SaslHandshake", 1, mechanism="SCRAM-SHA-256") + nonce, tls=tls),
        Misuse("a wrong password", locked_door, guess, awaits_answer=True, tls=tls),
        Misuse("half of a handshake", locked_door, b"\x16\x03\x01\x3f\xff" + bytes(15_000)),
    ]


def write_and_read_back(settings, values):
    producer = Producer({**settings, "compression.type": "lz4", "linger.ms": 0})
    errors = []
    for value in values:
        producer.produce("readings", value, on_delivery=lambda error, _message: errors.append(error))
        assert producer.flush(PATIENCE_SECONDS) == 0
    assert errors == [None] * len(values)
    with closing(Consumer({**settings, "group.id": "unused", "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition("readings", 0, OFFSET_BEGINNING)])
        assert [message.value() for message in consumer.consume(len(values), PATIENCE_SECONDS)] == values


# Without TLS the flood even shares the honest client's address.
@pytest.mark.parametrize(("has_tls", "sources"), [(False, ["127.0.0.1"]), (True, ["127.0.0.2", "127.0.0.3"])], ids=["plain", "tls"])
def test_an_honest_client_works_through_a_flood_of_1000_connections_in_64_mib(pipit, tmp_path, authority, has_tls, sources):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    settings = {"auth.admin_password": ADMIN.password, **authority.settings}
    listeners = {**LISTENERS, "open-tls": {"tls": "true"}}
    with memory_cap(64 * MIB) as capped, running_node([*capped, *pipit], tmp_path, settings, listeners=listeners) as node:
        create_topic(node.address, "bulk", partitions=1)
        create_topic(node.address, "readings", partitions=1)
        with Connection(node.address) as connection:
            assert {produce(connection, "bulk", batch_of(os.urandom(1_000_000)))[0] for _ in range(20)} == {0}
        doors = (node.listeners["open-tls"], node.listeners["tls"]) if has_tls else (node.address, node.listeners["sasl"])
        honest = {"bootstrap.servers": doors[1], "sasl.mechanism": "PLAIN", "sasl.username": ADMIN.name, "sasl.password": ADMIN.password}
        honest |= {"security.protocol": "sasl_ssl" if has_tls else "sasl_plaintext", "ssl.ca.location": str(authority.ca)}
        kinds = misuses(*doors, authority.context() if has_tls else None)
        with flood(kinds, 1000, sources) as rounds:
            wait_for("the flood", lambda: node.check_running() or (len(rounds) == len(kinds) and rounds.total() > 1000))
            write_and_read_back(honest, [os.urandom(size) for size in [100] * 20 + [20_000, 500_000] + [100] * 20])
            node.check_running()
        assert peak_resident_mib(node.process.pid) < 64
        assert node.stop() == 0
    assert len(node.log.read_text().splitlines()) < 40


def test_batches_of_producers_that_have_gone_count_until_they_are_stored(pipit, tmp_path):
    with memory_cap(64 * MIB) as capped, running_node([*capped, *pipit], tmp_path) as node:
        create_topic(node.address, "bulk", partitions=1)
        sends = produce_frame("bulk", compressed(os.urandom(600_000) + bytes(30 * MIB), 1))
        for _ in range(300):
            with Connection(node.address) as connection:
                connection.socket.sendall(sends)
        with Connection(node.address) as connection:
            assert produce(connection, "bulk", compressed(bytes(2 * MIB), 1)) == (0, 0)
        assert peak_resident_mib(node.process.pid) < 64


def test_a_client_that_dawdles_is_closed_and_one_that_is_only_idle_is_not(pipit, tmp_path, authority):
    settings = {"auth.admin_password": ADMIN.password, **authority.settings, "limits.login_timeout": "2s", "limits.request_timeout": "1s"}
    with running_node(pipit, tmp_path, settings, listeners=LISTENERS) as node, ExitStack() as stack:
        create_topic(node.address, "bulk", partitions=1)
        idle = stack.enter_context(logged_in(node.listeners["sasl"], ADMIN))
        addresses = [node.listeners["sasl"], node.listeners["tls"], node.address, node.address]
        silent, without_hello, midway, deaf = (stack.enter_context(Connection(address)) for address in addresses)
        assert produce(deaf, "bulk", batch_of(bytes(1_000_000)))[0] == 0
        deaf.socket.sendall(frame("Fetch", 12, max_bytes=MIB, topics=[{"topic": "bulk", "partitions": [{}]}]) * 50)
        assert midway.send_and_await_close(frame("Metadata", 7)[:-1]) == b""
        assert silent.send_and_await_close(b"") == b""
        without_hello.send_and_await_close(b"")
        wait_for("the deaf one to be closed", lambda: "does not read its replies" in node.log.read_text())
        assert ask_metadata(idle).brokers
    log = node.log.read_text()
    assert (log.count("limits.login_timeout"), log.count("limits.request_timeout")) == (2, 2)


def test_a_full_address_keeps_only_itself_out_and_a_full_node_makes_way(pipit, tmp_path):
    settings = {"limits.connections_per_address": 4, "kafka.max_connections": 6}
    with running_node(pipit, tmp_path, settings) as node, ExitStack() as stack:

        def is_served(connection):
            try:
                return bool(ask_metadata(connection).brokers)
            except ConnectionError:
                return False

        crowd = []
        for source, served in [("127.0.0.2", [True] * 4 + [False]), ("127.0.0.3", [True] * 2), ("127.0.0.4", [True])]:
            for expected in served:
                crowd.append(stack.enter_context(Connection(node.address, source=source)))
                assert is_served(crowd[-1]) == expected
        assert [is_served(connection) for connection in crowd] == [False, True, True, True, False, True, True, True]


def test_the_limits_on_a_request_follow_their_settings(pipit, tmp_path):
    with running_node(pipit, tmp_path, {"limits.request_elements": 100, "limits.decompressed_size": "2 MiB"}) as node:
        create_topic(node.address, "readings", partitions=1)
        with Connection(node.address) as connection:
            for codec in range(1, 5):
                assert produce(connection, "readings", compressed(bytes(2 * MIB - 100), codec))[0] == 0
                assert produce(connection, "readings", compressed(bytes(2 * MIB), codec))[0] == MESSAGE_TOO_LARGE
            connection.socket.sendall(frame("Metadata", 7, topics=[{"name": "readings"}] * 100))
            assert b"readings" in connection.receive_frame()
            assert connection.send_and_await_close(frame("Metadata", 7, topics=[{"name": "readings"}] * 101)) == b""
    assert "limits.request_elements" in node.log.read_text()
