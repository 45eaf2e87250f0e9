"""Many connections that each misuse a broker in one way, and come again when they are closed."""

import asyncio
import os
import ssl
import struct
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cramjam
from crc32c import crc32c

from rig.batches import batch_of, produce_body
from rig.messages import Codec, api_key
from rig.wire import PRODUCE, request, sized

_HEADER_BYTES = 61
_CHECKED_FROM = 21
_COMPRESSORS: dict[int, Callable[[bytes], cramjam.Buffer]] = {
    1: cramjam.gzip.compress,
    2: cramjam.snappy.compress_raw,
    3: cramjam.lz4.compress,
    4: cramjam.zstd.compress,
}


@dataclass(frozen=True)
class Misuse:
    name: str
    address: str
    sends: bytes
    # Otherwise it never reads, and stays until the broker closes it.
    awaits_answer: bool = False
    tls: ssl.SSLContext | None = None


def frame(api: str, version: int, **fields: object) -> bytes:
    codec = Codec(f"{api}Request", version)
    return request(api_key(api), version, bytes(codec.flexible) + codec.encode(fields))


def compressed(value: bytes, codec: int) -> bytes:
    plain = batch_of(value)
    covered = struct.pack(">h", codec) + plain[_CHECKED_FROM + 2 : _HEADER_BYTES] + bytes(_COMPRESSORS[codec](plain[_HEADER_BYTES:]))
    return plain[:8] + sized(plain[12:17] + struct.pack(">I", crc32c(covered)) + covered)


def produce_frame(topic: str, batch: bytes) -> bytes:
    return request(PRODUCE, 7, produce_body(topic, sized(batch)))


async def _misuse(misuse: Misuse, source: str, rounds: Counter[str]) -> None:
    host, port = misuse.address.rsplit(":", 1)
    while True:
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(host, int(port), ssl=misuse.tls, local_addr=(source, 0), limit=1024)
            try:
                for start in range(0, len(misuse.sends), 1 << 16):
                    writer.write(misuse.sends[start : start + (1 << 16)])
                    await writer.drain()
                rounds[misuse.name] += 1
                await (reader.read(1) if misuse.awaits_answer else writer.wait_closed())
                await asyncio.sleep(0.3)
            finally:
                writer.transport.abort()
        await asyncio.sleep(0.2)


@contextmanager
def flood(misuses: Sequence[Misuse], connections: int, sources: Sequence[str]) -> Iterator[Counter[str]]:
    """Counts, for each misuse, how often it has been sent in full."""
    rounds: Counter[str] = Counter()
    is_over = threading.Event()

    async def run() -> None:
        each = (_misuse(misuses[at % len(misuses)], sources[at % len(sources)], rounds) for at in range(connections))
        tasks = [asyncio.create_task(one) for one in each]
        await asyncio.to_thread(is_over.wait)
        for task in tasks:
            task.cancel()

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield rounds
    finally:
        is_over.set()
        thread.join()


@contextmanager
def memory_cap(cap_bytes: int) -> Iterator[list[str]]:
    """What to put before a command, to run it in a control group of its own. The kernel kills it past the cap."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:
        parent, limit = Path(f"/sys/fs/cgroup/memory{groups['memory']}"), "memory.limit_in_bytes"
    else:
        # Version 2 allows no limits below a group that has processes.
        parent, limit = Path("/sys/fs/cgroup"), "memory.max"
    (group := parent / f"pipit-test-{os.getpid()}").mkdir()
    try:
        (group / limit).write_text(str(cap_bytes))
        yield ["sh", "-c", f'echo $$ >"{group}/cgroup.procs" && exec "$@"', "-"]
    finally:
        group.rmdir()
