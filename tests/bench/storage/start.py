"""Start time and memory after a crash, with a cold cache, as the data held grows."""

import random
import shutil
import time
from pathlib import Path

from bench import usage
from bench.report import Figures
from rig.batches import batch_of
from rig.card import Card, sd_card
from rig.partitions import RefusedError, append, append_to_each, fetch
from rig.pipit import Node
from rig.topics import create_topic
from rig.volumes import Ext4, new_image, plain_disk
from rig.waiting import wait_for
from rig.wire import Connection

DESCRIPTORS = 1024
_TOPIC = "held"
_FILL_BYTES = 250_000
_SMALL = batch_of(bytes(130))
# With 4,000 partitions this leaves the journal nearly as long as it gets.
_JOURNAL_ROUNDS = 4
# Long enough for the scrub to have begun.
_LINGER_SECONDS = 8


def _write_round(node: Node, partitions: int, batch: bytes) -> None:
    step = min((4 << 20) // len(batch), 500)
    with Connection(node.address) as connection:
        for first in range(0, partitions, step):
            append_to_each(connection, _TOPIC, dict.fromkeys(range(first, min(first + step, partitions)), batch))


def _crash_and_start(node: Node, volume: Ext4, partitions: int) -> Figures:
    node.start()
    for _ in range(_JOURNAL_ROUNDS):
        _write_round(node, partitions, _SMALL)
    if isinstance(volume, Card):
        volume.cut_power()
        node.kill()
        volume.power_on()
        volume.slow_down()
    else:
        node.kill()
        volume.unmount()
        volume.mount()

    def serves() -> bool:
        node.check_running()
        try:
            with Connection(node.address) as connection:
                return bool(fetch(connection, _TOPIC, 0, partitions - 1, max_bytes=1))
        except (ConnectionError, RefusedError):
            return False

    started = time.perf_counter()
    node.spawn()
    wait_for("the oldest record", serves, interval_seconds=0.005)
    figures = {"start to first read, ms": (time.perf_counter() - started) * 1000}
    with Connection(node.address) as connection:
        append(connection, _TOPIC, _SMALL)
    figures["start to first write, ms"] = (time.perf_counter() - started) * 1000

    pid = node.process.pid
    figures["resident when serving, MiB"] = usage.resident_mib(pid)
    time.sleep(_LINGER_SECONDS)
    figures[f"resident {_LINGER_SECONDS} s later, MiB"] = usage.resident_mib(pid)
    figures["resident at peak, MiB"] = usage.peak_resident_mib(pid)
    figures["open descriptors"] = usage.descriptors(pid)
    if isinstance(volume, Card):
        volume.full_speed()
    node.stop()
    return figures


def measure(pipit: Path, folder: Path, partitions: int, sizes_bytes: list[int]) -> dict[str, Figures]:
    """One image grows through the sizes. It is filled as a plain disk, which is quicker, and started both ways."""
    # The binary is on the volume, so that it is cold as well.
    binary = folder / "volume/pipit"
    node = Node(["prlimit", f"--nofile={DESCRIPTORS}", str(binary)], folder, volume=binary.parent)
    batch = batch_of(random.randbytes(_FILL_BYTES))
    results = {}
    rounds = 0
    with new_image(folder, 2 * max(sizes_bytes) + (2 << 30)) as image:
        for size in sizes_bytes:
            with plain_disk(image) as disk, node.killed_at_exit():
                shutil.copy(pipit, binary)
                node.start()
                if not rounds:
                    create_topic(node.address, _TOPIC, partitions)
                while rounds * partitions * _FILL_BYTES < size:
                    _write_round(node, partitions, batch)
                    rounds += 1
                node.stop()
                held = f"{rounds * partitions * _FILL_BYTES / 1e9:.3g} GB"
                results[f"{held}, disk"] = _crash_and_start(node, disk, partitions)
            with sd_card(image) as card, node.killed_at_exit():
                results[f"{held}, SD-like"] = _crash_and_start(node, card, partitions)
    return results
