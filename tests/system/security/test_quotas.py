"""Byte rates. The times here are what the broker says, or the least that it must take."""

import select
import time

from rig.access import set_quotas
from rig.batches import batch_of
from rig.calls import call, receive, send
from rig.sasl import logged_in
from rig.secure import ADMIN
from rig.topics import create_topic
from rig.wire import Connection


def writing(size):
    return {"acks": -1, "timeout_ms": 60_000, "topic_data": [{"name": "readings", "partition_data": [{"records": batch_of(bytes(size))}]}]}


def test_a_producer_past_its_quota_waits_on_every_connection_until_the_quota_changes(secure_node):
    create_topic(secure_node.address, "readings", partitions=1)
    set_quotas(secure_node.address, {"user": ADMIN.name}, producer_byte_rate=100)
    door = secure_node.listeners["sasl"]
    with logged_in(door, ADMIN) as first, logged_in(door, ADMIN) as second, Connection(secure_node.address) as other:
        assert 900_000 < call(first, "Produce", 9, **writing(100_000))["throttle_time_ms"] < 1_002_000
        send(second, "Produce", 9, writing(1))
        assert call(other, "Produce", 9, **writing(100_000))["throttle_time_ms"] == 0
        assert not select.select([second.socket], [], [], 0.2)[0]
        set_quotas(secure_node.address, {"user": ADMIN.name}, producer_byte_rate=1_000_000)
        answer = receive(second, "Produce", 9)
    assert (answer["throttle_time_ms"], answer["responses"][0]["partition_responses"][0]["base_offset"]) == (0, 2)


def test_a_consumer_that_ignores_its_throttle_time_gets_no_more_than_its_rate(node):
    create_topic(node.address, "readings", partitions=1)
    set_quotas(node.address, {"client-id": None}, consumer_byte_rate=100_000)
    with Connection(node.address) as connection:
        for _ in range(4):
            call(connection, "Produce", 9, **writing(90_000))
        started, throttles = time.monotonic(), []
        for offset in range(4):
            topics = [{"topic": "readings", "partitions": [{"fetch_offset": offset, "partition_max_bytes": 1 << 20}]}]
            answer = call(connection, "Fetch", 12, max_bytes=1 << 20, topics=topics)
            assert 90_000 < len(answer["responses"][0]["partitions"][0]["records"]) <= 100_000
            throttles.append(answer["throttle_time_ms"])
    # Three fetches, less the burst of a second, come before the last.
    assert time.monotonic() - started > 1.7
    assert (throttles[0], max(throttles) > 0) == (0, True)


def test_connections_that_share_a_quota_take_turns(node):
    create_topic(node.address, "readings", partitions=1)
    set_quotas(node.address, {"client-id": None}, producer_byte_rate=100_000)
    with Connection(node.address) as first, Connection(node.address) as second:
        call(first, "Produce", 9, **writing(200_000))
        for connection in [first, second] * 3:
            send(connection, "Produce", 9, writing(10_000))
        offsets = [receive(second, "Produce", 9)["responses"][0]["partition_responses"][0]["base_offset"] for _ in range(3)]
    assert offsets in ([1, 3, 5], [2, 4, 6])
