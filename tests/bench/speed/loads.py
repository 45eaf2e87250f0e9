"""The loads. Each warms the broker up, yields the figures of every run, and checks that what was written can be read."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from bench import usage
from bench.report import Figures
from bench.speed.client import Client, Latencies, Result, Stream
from bench.speed.devices import Volumes

SENSORS, SENSOR_PARTITIONS, SENSOR_BYTES = 200, 500, 100
BULK_PARTITIONS, BULK_BYTES = 6, 1024
RELAY_RATE = 1000
_SETTLE_SECONDS = 5
# In runs' lengths. Three JVMs on two cores compile for well over a minute.
_WARM_UPS = (0.4, 1, 1, 2, 2, 2)
_LONG_WARM_UPS = (1, *[2] * 15)
_COMPILING_SHARE_MAX = 0.05


@dataclass(frozen=True)
class Trial:
    client: Client
    volumes: Volumes
    runs: int
    seconds: float
    # What one run of bulk writes at most, and the backlog holds.
    size_bytes: int
    # Of the live producer beside the backlog's reader.
    live_rate: int

    def until_warm(self, load: str, lengths: Iterable[float] = _WARM_UPS) -> Iterator[float]:
        """The lengths of unmeasured runs: one short one, and more for as long as a JVM is busy compiling."""
        pids = [node.process.pid for node in self.client.nodes]
        for length in lengths:
            compiling, working = (sum(map(clock, pids)) for clock in (usage.compiling_seconds, usage.cpu_seconds))
            yield length
            share = (sum(map(usage.compiling_seconds, pids)) - compiling) / (sum(map(usage.cpu_seconds, pids)) - working)
            if share < _COMPILING_SHARE_MAX:
                return
        print(f"  the warm-up of {load} ended with {share:.0%} of the CPU time going to the compiler", file=sys.stderr)

    def warm_up(self, load: str, stream: Stream, length: float, **flags: object) -> None:
        self.client.write(load, stream, duration=f"{self.seconds * length}s", **flags)

    def run(self, load: str, stream: Stream, **flags: object) -> Result:
        with self.volumes.at_card_speed():
            return self.client.write(load, stream, duration=f"{self.seconds}s", **flags)


def _throughput(name: str, result: Result) -> Figures:
    megabytes = result.bytes / 1e6
    return {
        f"{name}, MB/s": megabytes / result.seconds,
        f"{name}, MB per CPU s": megabytes / result.cpu_seconds,
        f"{name}, peak MiB": result.peak_mib,
    }


def idle(trial: Trial) -> Iterator[Figures]:
    pid = trial.client.nodes[0].process.pid
    time.sleep(_SETTLE_SECONDS)
    for _ in range(trial.runs):
        before = usage.cpu_seconds(pid)
        time.sleep(trial.seconds)
        yield {"idle, MiB": usage.resident_mib(pid), "idle, % of a core": (usage.cpu_seconds(pid) - before) / trial.seconds * 100}


def sensors(trial: Trial, connections: int = SENSORS, partitions: int = SENSOR_PARTITIONS) -> Iterator[Figures]:
    stream = trial.client.create(partitions, SENSOR_BYTES)
    for length in trial.until_warm("sensors", _LONG_WARM_UPS):
        trial.warm_up("sensors", stream, length, connections=connections)
    for _ in range(trial.runs):
        result = trial.run("sensors", stream, connections=connections)
        yield {
            "sensors, records/s": result.records / result.seconds,
            "sensors, records per CPU s": result.records / result.cpu_seconds,
            "sensors, p99 ms": result.p99_ms,
            # A stall delays only the requests in flight, which may be too few for the p99.
            "sensors, longest ms": result.longest_ms,
            "sensors, peak MiB": result.peak_mib,
        }
    trial.client.read(stream)


def bulk(trial: Trial) -> Iterator[Figures]:
    replicas = len(trial.client.nodes)
    # The replicas may share a disk.
    size_bytes = trial.size_bytes // (2 if replicas > 1 or trial.volumes.cards else 1)
    stream = trial.client.create(BULK_PARTITIONS, BULK_BYTES)
    for length in trial.until_warm("bulk"):
        trial.warm_up("bulk", stream, length, bytes=int(size_bytes * length))
    for _ in range(trial.runs):
        yield _throughput("bulk" if replicas == 1 else f"bulk with {replicas} replicas", trial.run("bulk", stream, bytes=size_bytes))
    trial.client.read(stream)


def backlog(trial: Trial) -> Iterator[Figures]:
    stream, live = trial.client.create(BULK_PARTITIONS, BULK_BYTES, unflushed=True), trial.client.create(1, SENSOR_BYTES)
    trial.client.write("bulk", stream, duration="10m", bytes=trial.size_bytes)
    for length in trial.until_warm("backlog"):
        with trial.client.live(live, Latencies(), rate=2000, duration=f"{trial.seconds * length / 2}s"):
            trial.client.read(stream)
    latencies, quiet_seconds = Latencies(), trial.seconds * (2 if trial.volumes.cards else 0.5)
    for _ in range(trial.runs):
        trial.volumes.empty_cache()
        with trial.volumes.at_card_speed(), trial.client.live(live, latencies, rate=trial.live_rate, duration=f"{quiet_seconds}s"):
            result = trial.client.read(stream)
        yield _throughput("backlog", result)
    trial.client.read(live)
    # Of all runs together, since one has too few writes on a card.
    quiet, disturbed = (sorted(each)[math.ceil(len(each) * 0.99) - 1] / 1e6 for each in (latencies.quiet, latencies.disturbed))
    yield {"backlog, live p99 before, ms": quiet, "backlog, live p99, ms": disturbed, "backlog, live p99 / before": disturbed / quiet}


def relay(trial: Trial) -> Iterator[Figures]:
    for length in trial.until_warm("relay", _LONG_WARM_UPS):
        trial.warm_up("relay", trial.client.create(BULK_PARTITIONS, SENSOR_BYTES), length, rate=RELAY_RATE)
    for _ in range(trial.runs):
        result = trial.run("relay", stream := trial.client.create(BULK_PARTITIONS, SENSOR_BYTES), rate=RELAY_RATE)
        trial.client.read(stream)
        name = "produce to consume"
        yield {f"{name}, p50 ms": result.p50_ms, f"{name}, p99 ms": result.p99_ms, f"{name}, peak MiB": result.peak_mib}


def hold(trial: Trial, size_bytes: int) -> Iterator[Figures]:
    """Bulk writes, reads and sensors on a node that holds that much, nearly all of it in the partitions that take the bulk."""
    stream = trial.client.create(BULK_PARTITIONS, BULK_BYTES)
    trial.client.write("bulk", stream, duration="1h", bytes=size_bytes)
    for _ in range(trial.runs):
        yield _throughput("bulk", trial.run("bulk", stream, bytes=trial.size_bytes // 4))
    trial.volumes.empty_cache()
    yield _throughput("backlog", trial.client.read(stream))
    yield from sensors(trial)


Load = Callable[[Trial], Iterator[Figures]]

# Each with its number of nodes. Those that measure latency come first, before others leave the broker work to finish.
LOADS: dict[str, tuple[int, Load]] = {
    "idle": (1, idle),
    "backlog": (1, backlog),
    "bulk": (1, bulk),
    "sensors": (1, sensors),
    "relay": (3, relay),
    "replicated": (3, bulk),
}
