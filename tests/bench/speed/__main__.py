"""The benchmark's command line."""

import argparse
import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import report
from bench.report import Figures
from bench.scratch import scratch
from bench.speed import chart, devices, loads, results, targets
from bench.speed.client import Client
from bench.speed.contenders import LIMITED, PIPIT, Contender, all_contenders
from bench.speed.devices import CARD, DISK
from bench.speed.loads import Trial
from bench.speed.results import Table
from rig import apache_kafka, nats
from rig.paths import BUILT_CLIENTS, CACHE
from rig.server import running

Load = Callable[[Trial], Iterator[Figures]]

# Each with its number of nodes. Those that measure latency come first, before others leave the broker work to finish.
LOADS: dict[str, tuple[int, Load]] = {
    "idle": (1, loads.idle),
    "backlog": (1, loads.backlog),
    "bulk": (1, loads.bulk),
    "sensors": (1, loads.sensors),
    "relay": (3, loads.relay),
    "replicated": (3, loads.bulk),
}
LEVELS = "levels"
PARTS = [*LOADS, LEVELS]
_SIZE_BYTES = {DISK: 1e9, CARD: 2e8}
# A write takes the card over 4 ms, which the reader cannot have.
_LIVE_RATE = {DISK: 200, CARD: 10}
_TITLES = {DISK: "On the plain disk", CARD: "On the SD-like device", LEVELS: "pipit alone, on the plain disk"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run bench", description="Runs pipit, Apache Kafka and NATS in turn, under the same loads.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pipit-only", action="store_true", help="leave the peers out; this needs neither root nor Java")
    parser.add_argument("--only", action="append", metavar="NAME", help="run only the broker of this column; may be repeated")
    parser.add_argument("--device", action="append", choices=(DISK, CARD), help=f"both by default, and {DISK} with --pipit-only")
    parser.add_argument("--runs", type=int, default=3, help="how often each load is measured")
    parser.add_argument("--seconds", type=float, default=5, help="the length of a run")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the bytes that are written; 1 needs 20 GB")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the brokers keep their data; it is the plain disk")
    parser.add_argument("--out", type=Path, default=CACHE / "bench", help="the folder for figures.md, chart.svg and runs.json")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; by default tests/run builds the static one")
    parser.add_argument("--client", type=Path, default=BUILT_CLIENTS / "go/load", help="tests/clients/go/load, if it was built elsewhere")
    arguments = parser.parse_args()
    names = [contender.name for contender in all_contenders([])]
    for given, known in ((arguments.parts, PARTS), (arguments.only or [], names)):
        if unknown := set(given) - set(known):
            parser.error(f"there is no {unknown.pop()!r}; choose from {', '.join(map(repr, known))}")
    if min(arguments.runs, arguments.seconds, arguments.scale) <= 0:
        parser.error("--runs, --seconds and --scale must be above 0")
    for program in (arguments.pipit, arguments.client):
        if not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program")
    if not (arguments.folder.is_dir() and os.access(arguments.folder, os.W_OK)):
        parser.error(f"{arguments.folder} is not a folder that you may write to")
    arguments.parts = arguments.parts or PARTS
    arguments.only = arguments.only or ([PIPIT, LIMITED] if arguments.pipit_only else names)
    arguments.device = list(dict.fromkeys(arguments.device or ([DISK] if arguments.pipit_only else [DISK, CARD])))
    if CARD in arguments.device and os.geteuid():
        parser.error(f"the SD-like device needs root; leave it out with --device {DISK}")
    return arguments


@contextmanager
def trial(arguments: argparse.Namespace, contender: Contender, device: str, node_count: int) -> Iterator[Trial]:
    print(f"measuring {contender.name} on {device}, with {node_count} node(s)", file=sys.stderr)
    with scratch(arguments.folder) as folder, devices.volumes(device, folder, node_count) as volumes:
        nodes = contender.make(folder, volumes.paths)
        with running(nodes):
            # Meanwhile NATS, which has said that it is ready, makes the routes that were refused at first.
            devices.wait_for_calm(folder)
            client = Client(arguments.client.resolve(), nodes, contender.is_nats)
            size_bytes = int(_SIZE_BYTES[device] * arguments.scale)
            yield Trial(client, volumes, arguments.runs, arguments.seconds, size_bytes, _LIVE_RATE[device])


def compare(arguments: argparse.Namespace, contenders: list[Contender], device: str, table: Table) -> None:
    for contender in contenders:
        for node_count in (1, 3):
            # Idling does not depend on the device.
            parts = [
                part for part in LOADS if part in arguments.parts and LOADS[part][0] == node_count and (part, device) != ("idle", CARD)
            ]
            if parts:
                with trial(arguments, contender, device, node_count) as ready:
                    for part in parts:
                        results.add(table, contender.name, LOADS[part][1](ready))
    with scratch(arguments.folder) as folder, devices.volumes(device, folder, 1) as volume:
        size_bytes = int(_SIZE_BYTES[device] * arguments.scale / 2)
        results.add(table, targets.DEVICE, (devices.measure(volume, size_bytes) for _ in range(arguments.runs)))


def levels(scale: float) -> dict[str, Load]:
    return {
        **{f"{count:,} partitions": partial(loads.sensors, partitions=count) for count in (10, 500, 4000)},
        **{f"{count:,} connections": partial(loads.sensors, connections=count) for count in (10, 1000)},
        **{f"{count * scale:g} GB held": partial(loads.hold, size_bytes=int(count * scale * 1e9)) for count in (1, 10)},
    }


def describe(arguments: argparse.Namespace, tables: dict[str, Table]) -> str:
    peers = [f"Apache Kafka {apache_kafka.version()}"] * any(name.startswith("Kafka") for name in arguments.only)
    peers += [f"NATS {nats.version()}"] * any(name.startswith("NATS") for name in arguments.only)
    lines = [
        f"- {report.describe_machine(arguments.folder)}",
        f"- peers: {', '.join(peers) or 'none'}",
        f"- medians of {arguments.runs} runs of at most {arguments.seconds:g} s at scale {arguments.scale:g}, ± half their range",
        "- in flight: a sensor has 1 request; in bulk franz-go holds 10,000 records, in requests of 1 MB a partition, and nats.go 500",
        f"\nTargets\n\n{targets.markdown(tables)}",
    ]
    for name, table in tables.items():
        brokers = {column: samples for column, samples in table.items() if column != targets.DEVICE}
        lines.append(f"\n{_TITLES[name]}\n\n{results.markdown(brokers)}")
    if alone := {name: table[targets.DEVICE] for name, table in tables.items() if targets.DEVICE in table}:
        lines.append(f"\nThe devices alone\n\n{results.markdown(alone)}")
    return "\n".join(lines) + "\n"


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    contenders = [each for each in all_contenders([str(arguments.pipit.resolve())]) if each.name in arguments.only]
    arguments.out.mkdir(parents=True, exist_ok=True)
    tables: dict[str, Table] = {}
    try:
        for device in arguments.device if set(arguments.parts) - {LEVELS} else []:
            # Beside a card's default, unless this machine's own disk may be one.
            wanted = [each for each in contenders if each.name != LIMITED or device == CARD or CARD not in arguments.device]
            compare(arguments, wanted, device, tables.setdefault(device, {}))
        for level, load in levels(arguments.scale).items() if LEVELS in arguments.parts and PIPIT in arguments.only else []:
            with trial(arguments, contenders[0], DISK, 1) as ready:
                results.add(tables.setdefault(LEVELS, {}), level, load(ready))
    finally:
        # What was measured before a failure is worth keeping.
        figures = describe(arguments, tables)
        for name, text in {"figures.md": figures, "chart.svg": chart.svg(tables), "runs.json": json.dumps(tables, indent=1)}.items():
            (arguments.out / name).write_text(text)
        print(f"{figures}\nThese are in {arguments.out}, with a chart.")


if __name__ == "__main__":
    main()
