"""Honest clients that want more room than there is wait for it, and none is closed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rig.batches import batch_of, produce
from rig.pipit import running_node
from rig.topics import create_topic
from rig.wire import Connection
from system.security.flood import frame, produce_frame

LEAST_MEMORY = {"limits.memory": "32 MiB"}


def sensors(stack, address, count, tls=None):
    return [stack.enter_context(Connection(address, tls, f"127.0.1.{number + 1}")) for number in range(count)]


def test_consumers_that_are_all_woken_by_one_batch(pipit, tmp_path):
    with running_node(pipit, tmp_path, LEAST_MEMORY) as node, ExitStack() as stack:
        create_topic(node.address, "bulk", partitions=1)
        writer, *crowd = (stack.enter_context(Connection(node.address)) for _ in range(300))
        for each in crowd:
            each.socket.sendall(frame("Fetch", 12, min_bytes=1, max_wait_ms=60_000, topics=[{"topic": "bulk", "partitions": [{}]}]))
        assert produce(writer, "bulk", batch_of(bytes(50_000)))[0] == 0
        assert all(len(each.receive_frame()) > 50_000 for each in crowd)


def test_producers_over_tls_that_all_send_at_once(pipit, tmp_path, authority):
    settings, listeners = {**LEAST_MEMORY, **authority.settings}, {"tls": {"tls": "true"}}
    with running_node(pipit, tmp_path, settings, listeners=listeners) as node, ExitStack() as stack:
        create_topic(node.address, "readings", partitions=1)
        crowd = sensors(stack, node.listeners["tls"], 100, authority.context())
        with ThreadPoolExecutor(len(crowd)) as threads:
            answers = threads.map(lambda each: [produce(each, "readings", batch_of(bytes(5000))) for _ in range(3)], crowd)
            assert sorted(answer for three in answers for answer in three) == [(0, offset) for offset in range(300)]


def test_producers_that_send_on_while_the_card_stalls(pipit, tmp_path, card):
    with running_node(pipit, tmp_path, LEAST_MEMORY, volume=card.path) as node, ExitStack() as stack:
        create_topic(node.address, "readings", partitions=1)
        crowd = sensors(stack, node.address, 50)
        reading = produce_frame("readings", batch_of(bytes(50)))
        stall = stack.enter_context(ThreadPoolExecutor(1)).submit(card.stall, 3)
        for each in crowd:
            each.socket.sendall(reading * 300)
        stall.result()
        for each in crowd:
            for _ in range(300):
                each.receive_frame()
        assert produce(crowd[0], "readings", batch_of(b"last")) == (0, 50 * 300)
