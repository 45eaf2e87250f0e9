"""What the brokers store on, and how fast it is by itself."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.report import Figures
from rig.card import Card, sd_card
from rig.volumes import new_image

DISK, CARD = "disk", "sd"
FLUSH, WRITE, READ = "flush of 4 KiB, ms", "sequential write, MB/s", "sequential read, MB/s"
_IMAGE_BYTES = 16 << 30
_BLOCK_BYTES = 1 << 20
_STALL_SECONDS = 0.02
_CALM_TRIES = 12


@dataclass(frozen=True)
class Volumes:
    """One for each node."""

    paths: Sequence[Path]
    cards: Sequence[Card]

    def sync(self) -> None:
        """Otherwise a load would pay for what the last one left unwritten."""
        subprocess.run(["sync", "--file-system", *self.paths], check=True)

    @contextmanager
    def at_card_speed(self) -> Iterator[None]:
        """Between the measured runs a card is as fast as the machine."""
        self.sync()
        for card in self.cards:
            card.slow_down()
        yield
        for card in self.cards:
            card.full_speed()

    def empty_cache(self) -> None:
        self.sync()
        for path in self.paths:
            for file in path.rglob("*"):
                _forget(file)


def _forget(file: Path) -> None:
    try:
        descriptor = os.open(file, os.O_RDONLY)
    except FileNotFoundError:
        return
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)


@contextmanager
def volumes(device: str, folder: Path, count: int) -> Iterator[Volumes]:
    homes = [folder / f"node-{number}" for number in range(count)]
    for home in homes:
        home.mkdir()
    with ExitStack() as stack:
        cards = [stack.enter_context(sd_card(stack.enter_context(new_image(home, _IMAGE_BYTES)))) for home in homes if device == CARD]
        yield Volumes([card.path for card in cards] or homes, cards)


def wait_for_calm(folder: Path, seconds: float) -> None:
    """A disk stalls for a while after gigabytes were written or deleted, which is not the next broker's doing."""
    subprocess.run(["sync", "--file-system", folder], check=True)
    started = stalled = time.monotonic()
    with (folder / "probe").open("wb", buffering=0) as probe:
        while (before := time.monotonic()) < min(stalled + seconds, started + seconds * _CALM_TRIES):
            os.pwrite(probe.fileno(), bytes(4096), 0)
            os.fdatasync(probe.fileno())
            if time.monotonic() > before + _STALL_SECONDS:
                stalled = time.monotonic()
            time.sleep(_STALL_SECONDS)


def measure(volume: Volumes, size_bytes: int) -> Figures:
    """Plain writes with one flush at the end, plain reads from a cold cache, and a small write in place with its flush."""
    file, block = volume.paths[0] / "plain", os.urandom(_BLOCK_BYTES)
    blocks = max(size_bytes // _BLOCK_BYTES, 1)
    megabytes = blocks * _BLOCK_BYTES / 1e6
    with volume.at_card_speed(), file.open("w+b", buffering=0) as plain:
        started = time.perf_counter()
        for _ in range(blocks):
            plain.write(block)
        os.fdatasync(plain.fileno())
        figures = {WRITE: megabytes / (time.perf_counter() - started)}

        _forget(file)
        plain.seek(0)
        started, buffer = time.perf_counter(), bytearray(_BLOCK_BYTES)
        while plain.readinto(buffer):
            pass
        figures[READ] = megabytes / (time.perf_counter() - started)

        _forget(file)
        flushes = []
        for page in range(101):
            started = time.perf_counter()
            os.pwrite(plain.fileno(), block[:4096], page * 4096)
            os.fdatasync(plain.fileno())
            flushes.append(time.perf_counter() - started)
    file.unlink()
    return figures | {FLUSH: statistics.median(flushes) * 1000}
