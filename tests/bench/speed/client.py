"""Runs tests/clients/go/load against some brokers."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench import usage
from rig.server import Server
from rig.topics import metadata, wait_until_healthy
from rig.waiting import wait_for


@dataclass(frozen=True)
class Result:
    records: int
    bytes: int
    seconds: float
    cpu_seconds: float
    p50_ms: float
    p99_ms: float
    longest_ms: float
    digest: int
    # Of the largest node.
    peak_mib: float


@dataclass
class Stream:
    """Topics, or a stream of NATS, and the digest of what has been written there."""

    name: str
    partitions: int
    record_bytes: int
    digest: int = 0

    def note(self, digest: int) -> None:
        self.digest = (self.digest + digest) % 2**32


@dataclass
class Latencies:
    """In nanoseconds."""

    quiet: list[int] = field(default_factory=list)
    disturbed: list[int] = field(default_factory=list)


class Client:
    def __init__(self, program: Path, nodes: Sequence[Server], is_nats: bool) -> None:
        self.nodes = nodes
        self._is_nats = is_nats
        pids = ",".join(str(node.process.pid) for node in nodes)
        self._command = [str(program), f"-nats={is_nats}", f"-bootstrap={nodes[0].address}", f"-pids={pids}"]
        self._made = 0

    def create(self, partitions: int, record_bytes: int, **flags: object) -> Stream:
        """With a replica on every node."""
        self._made += 1
        stream, addresses = Stream(f"load{self._made}", partitions, record_bytes), [node.address for node in self.nodes]
        if not self._is_nats:
            wait_for("every broker", lambda: all(len(metadata(address).brokers) == len(addresses) for address in addresses))
        self._run("create", stream, replicas=len(addresses), **flags)
        if not self._is_nats:
            wait_until_healthy(addresses, f"{stream.name}-0")
        return stream

    def write(self, load: str, stream: Stream, **flags: object) -> Result:
        result = self._run(load, stream, **flags)
        stream.note(result.digest)
        return result

    @contextmanager
    def live(self, stream: Stream, latencies: Latencies, **flags: object) -> Iterator[None]:
        """A producer in a process of its own, which is first timed alone, and then during the block."""
        with subprocess.Popen(self._command_for("live", stream, **flags), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as producer:
            assert producer.stdout
            latencies.quiet += json.loads(producer.stdout.readline())
            yield
            disturbed, result = map(json.loads, producer.communicate()[0].splitlines())
        latencies.disturbed += disturbed
        stream.note(result["digest"])

    def read(self, stream: Stream) -> Result:
        """Fails unless the stream holds just what was written."""
        result = self._run("read", stream)
        if result.digest != stream.digest:
            raise RuntimeError(f"the {result.records} records of {stream.name} are not those that were acknowledged")
        return result

    def _command_for(self, load: str, stream: Stream, **flags: object) -> list[str]:
        flags = {"name": stream.name, "partitions": stream.partitions, "size": stream.record_bytes, **flags}
        return [*self._command, *(f"-{name}={value}" for name, value in flags.items()), load]

    def _run(self, load: str, stream: Stream, **flags: object) -> Result:
        for node in self.nodes:
            usage.forget_peak(node.process.pid)
        measured = json.loads(subprocess.run(self._command_for(load, stream, **flags), stdout=subprocess.PIPE, check=True).stdout)
        return Result(**measured, peak_mib=max(usage.peak_resident_mib(node.process.pid) for node in self.nodes))
