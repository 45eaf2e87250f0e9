"""Large batches, which go around the page cache until someone reads them."""

import os
import random

from rig.batches import batch_of, headers
from rig.partitions import append, fetch
from rig.pipit import running_node
from rig.topics import create_topic
from rig.wire import Connection


def cached_bytes(node):
    """Asking does not wait for the card, but may start a read, so it goes from the end."""
    [segment] = node.data_dir.glob("logs/*/*.log")
    with segment.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        cached = 0
        for position in range(segment.stat().st_size - 4096, 0, -4096):
            try:
                cached += os.preadv(file.fileno(), [bytearray(4096)], position, os.RWF_NOWAIT)
            except BlockingIOError:
                break
    return cached


def test_bulk_is_cached_only_for_a_reader_and_outlives_the_power(pipit, tmp_path, card):
    # With a small one in between, the next starts within a page.
    values = [random.Random(number).randbytes(size) for number, size in enumerate([900_000, 300_000, 100, 500_000, 1_000_000, 700_000])]
    with running_node(pipit, tmp_path, volume=card.path) as node:
        create_topic(node.address, "bulk", 1)
        card.slow_down()
        with Connection(node.address) as connection:
            for value in values[:-1]:
                append(connection, "bulk", batch_of(value))
            assert cached_bytes(node) == 0
            assert fetch(connection, "bulk", 0)
            append(connection, "bulk", batch_of(values[-1]))
            assert cached_bytes(node) >= len(values[-1])
        card.cut_power()
        node.kill()
        card.power_on()
        node.start()
        with Connection(node.address) as connection:
            for offset, value in enumerate(values):
                batch = fetch(connection, "bulk", offset, max_bytes=1)
                assert len(headers(batch)) == 1
                assert value in batch
