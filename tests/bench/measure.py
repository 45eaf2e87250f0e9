"""Takes one broker through the loads."""

import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench import usage
from rig.paths import BUILT_CLIENTS
from rig.server import Server
from rig.topics import create_topic, metadata
from rig.waiting import wait_for

# A figure's name, with its unit, and its value.
Figures = dict[str, float]

_SETTLE_SECONDS = 5
_RESTARTS = 3
# The JVM compiles as it runs, so each load first runs unmeasured at this share of its size, on every broker alike.
_WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Load:
    name: str
    records: int
    record_bytes: int  # 0: one line of the payload file
    partitions: int
    connections: int
    lines: Path | None

    def describe(self) -> str:
        size = f"{self.record_bytes} bytes" if self.record_bytes else "one line"
        return f"{self.name}: {self.records:,} records of {size}, {self.partitions} partitions, {self.connections} producer(s)"


def loads(scale: float, lines: Path | None) -> list[Load]:
    def scaled(records: int) -> int:
        return max(round(records * scale), 1000)

    return [
        Load("sensors", scaled(100_000), 0 if lines else 100, partitions=200, connections=64, lines=lines),
        Load("bulk", scaled(1_000_000), 1024, partitions=6, connections=1, lines=lines),
    ]


def _start_ms(broker: Server) -> float:
    """From exec to the first metadata answer that names a broker."""

    def answers() -> bool:
        broker.check_running()
        try:
            return bool(metadata(broker.address).brokers)
        except ConnectionError:
            return False

    started = time.perf_counter()
    broker.spawn()
    wait_for("a metadata answer", answers, interval_seconds=0.001)
    elapsed = time.perf_counter() - started
    broker.wait_until_ready()
    return elapsed * 1000


def _run_client(broker: Server, mode: str, load: Load, topic: str, records: int) -> dict[str, float]:
    flags = {"bootstrap": broker.address, "topic": topic, "partitions": load.partitions, "records": records}
    flags |= {"size": load.record_bytes, "connections": load.connections, "lines": load.lines or ""}
    command = [str(BUILT_CLIENTS / "go/load"), *(f"-{name}={value}" for name, value in flags.items()), mode]
    # Otherwise this load would pay for what the last one left unwritten.
    os.sync()
    cpu_before = usage.cpu_seconds(broker.process.pid)
    result: dict[str, float] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result | {"cpu": usage.cpu_seconds(broker.process.pid) - cpu_before}


def _write_and_read(broker: Server, load: Load, topic: str, records: int) -> Figures:
    create_topic(broker.address, topic, load.partitions, replicas=1)
    written = _run_client(broker, load.name, load, topic, records)
    read = _run_client(broker, "read", load, topic, records)
    if (read["records"], read["bytes"]) != (records, written["bytes"]):
        raise RuntimeError(f"{topic}: wrote {written}, but read back {read}")

    figures = {}
    for name, result in ((load.name, written), (f"{load.name} read back", read)):
        figures[f"{name}, records/s"] = result["records"] / result["seconds"]
        figures[f"{name}, MB/s"] = result["bytes"] / result["seconds"] / 1e6
        figures |= {f"{name}, {rank} latency, ms": result[f"{rank}_ms"] for rank in ("p50", "p99") if f"{rank}_ms" in result}
        figures[f"{name}, broker CPU, s"] = result["cpu"]
    return figures


def measure(broker: Server, all_loads: list[Load]) -> Figures:
    figures = {"first start to metadata, ms": _start_ms(broker)}
    time.sleep(_SETTLE_SECONDS)
    figures["resident when idle, MiB"] = usage.resident_mib(broker.process.pid)

    for load in all_loads:
        _write_and_read(broker, load, f"{load.name}-warm-up", round(load.records * _WARM_UP_SHARE))
        figures |= _write_and_read(broker, load, load.name, load.records)
    figures["resident at peak, MiB"] = usage.peak_resident_mib(broker.process.pid)
    time.sleep(_SETTLE_SECONDS)
    figures["resident when idle after the loads, MiB"] = usage.resident_mib(broker.process.pid)

    restarts = []
    for _ in range(_RESTARTS):
        broker.stop()
        restarts.append(_start_ms(broker))
    figures[f"restart to metadata, median of {_RESTARTS}, ms"] = statistics.median(restarts)
    return figures
