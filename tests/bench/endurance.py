"""A long mixed load on three nodes, which fails unless memory, descriptors, stored bytes and latency stay level."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import report, usage
from bench.report import Figures
from bench.scratch import clean_up_when_stopped, scratch
from bench.speed import devices
from bench.speed.contenders import pipits
from rig.paths import BUILT_CLIENTS, CACHE
from rig.pipit import Node
from rig.server import running
from rig.topics import create_topic, metadata
from rig.waiting import wait_for

_TOPICS: dict[str, dict[str, object]] = {
    "site-expiring": {"retention.ms": 60_000},
    "site-compacted": {"cleanup.policy": "compact", "segment.ms": 30_000, "min.cleanable.dirty.ratio": 0.1},
}
_PARTITIONS, _SENSORS, _RATE = 6, 50, 10
_PERIODS = 6
# The first period fills the caches, the retention and each partition's list of producers.
_REFERENCE = 1
# How far a later period's median may be above that of the reference.
_GROWTH_MAX = {"resident, MiB": 1.15, "descriptors": 1.15, "segments, MB": 1.25, "p50, ms": 1.5, "p99, ms": 2.0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run endurance", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=60, help="60 by default; a short run may not have settled")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the images of the SD-like devices go; they need root")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    if arguments.minutes < 1.5:
        parser.error("give at least 1.5 minutes")
    return arguments


def _segment_bytes(node: Node) -> int:
    # Files come and go meanwhile, which `du` reports and passes over.
    return int(subprocess.run(["du", "--summarize", "--bytes", node.data_dir / "logs"], capture_output=True, check=False).stdout.split()[0])


def _sample(nodes: Sequence[Node], window: dict[str, float]) -> Figures:
    """Of the node that has most."""
    return {
        "resident, MiB": max(usage.resident_mib(node.process.pid) for node in nodes),
        "descriptors": max(usage.descriptors(node.process.pid) for node in nodes),
        "segments, MB": max(map(_segment_bytes, nodes)) / 1e6,
        "p50, ms": window["p50_ms"],
        "p99, ms": window["p99_ms"],
    }


def _run(nodes: Sequence[Node], minutes: float) -> list[Figures]:
    wait_for("three brokers", lambda: all(len(metadata(node.address).brokers) == len(nodes) for node in nodes))
    for topic, settings in _TOPICS.items():
        create_topic(nodes[0].address, topic, _PARTITIONS, len(nodes), settings)
    flags = {"bootstrap": nodes[0].address, "name": "site", "connections": _SENSORS, "rate": _RATE, "duration": f"{minutes}m"}
    command = [str(BUILT_CLIENTS / "go/load"), *(f"-{name}={value}" for name, value in flags.items()), "mixed"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout
        try:
            samples = [_sample(nodes, last := json.loads(line)) for line in client.stdout]
        except BaseException:
            client.kill()
            raise
    if client.returncode:
        raise RuntimeError("the client failed")
    peak = max(usage.peak_resident_mib(node.process.pid) for node in nodes)
    print(f"{last['records']:,} records were written, and the group read to their end. The peak was {peak:.1f} MiB.\n")
    return samples[:-1]


def main() -> None:
    arguments = parse_arguments()
    clean_up_when_stopped()
    with scratch(arguments.folder) as folder, devices.volumes(devices.CARD, folder, 3) as volumes:
        nodes = pipits([str(arguments.pipit.resolve())], "10", folder, volumes.paths)
        with running(nodes), volumes.at_card_speed():
            samples = _run(nodes, arguments.minutes)
    periods = {}
    for number in range(_PERIODS):
        part = samples[len(samples) * number // _PERIODS : len(samples) * (number + 1) // _PERIODS]
        medians = {figure: statistics.median(sample[figure] for sample in part) for figure in _GROWTH_MAX}
        periods[f"to minute {arguments.minutes * (number + 1) / _PERIODS:.3g}"] = medians
    print(report.table(periods, ratios=False))
    reference, *later = list(periods.values())[_REFERENCE:]
    if grown := [figure for figure, most in _GROWTH_MAX.items() if any(period[figure] > reference[figure] * most for period in later)]:
        sys.exit(f"these are not level: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
