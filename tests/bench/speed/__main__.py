"""Runs each broker under each load, and writes the figures."""

import argparse
import json
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from bench import report
from bench.scratch import clean_up_when_stopped, scratch
from bench.speed import chart, devices, loads, results, targets
from bench.speed.client import Client
from bench.speed.contenders import Contender, all_contenders, crowded_pipit
from bench.speed.devices import CARD, DISK
from bench.speed.loads import LOADS, Load, Trial
from bench.speed.options import LEVELS, parse_arguments
from bench.speed.results import Table
from rig import apache_kafka, nats
from rig.server import running

_SIZE_BYTES = {DISK: 1e9, CARD: 2e8}
# A write takes the card over 4 ms, which the reader cannot have.
_LIVE_RATE = {DISK: 200, CARD: 10}
# NATS says that it is ready before it has made the routes that were refused at first.
_NATS_ROUTING_SECONDS = 5
_TITLES = {DISK: "On the plain disk", CARD: "On the SD-like device", LEVELS: "pipit alone, on the plain disk"}


@contextmanager
def trial(arguments: argparse.Namespace, contender: Contender, device: str, node_count: int) -> Iterator[Trial]:
    print(f"measuring {contender.name} on {device}, with {node_count} node(s)", file=sys.stderr)
    with scratch(arguments.folder) as folder, devices.volumes(device, folder, node_count) as volumes:
        nodes = contender.make(folder, volumes.paths)
        with running(nodes):
            devices.wait_for_calm(folder, max(arguments.seconds, _NATS_ROUTING_SECONDS if contender.is_nats else 0))
            client = Client(arguments.client.resolve(), nodes, contender.is_nats)
            size_bytes = int(_SIZE_BYTES[device] * arguments.scale)
            yield Trial(client, volumes, arguments.runs, arguments.seconds, size_bytes, _LIVE_RATE[device])


def compare(arguments: argparse.Namespace, contenders: list[Contender], device: str, tables: dict[str, Table]) -> None:
    table = tables.setdefault(device, {})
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
                # Even a run that is killed keeps what it has measured.
                save(arguments, tables)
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
    versions = {"Kafka": apache_kafka.version, "NATS": nats.version}
    peers = [f"{peer} {version()}" for peer, version in versions.items() if any(name.startswith(peer) for name in arguments.only)]
    lines = [
        f"- {report.describe_machine(arguments.folder)}",
        f"- peers: {', '.join(peers) or 'none'}",
        f"- medians of {arguments.runs} runs with --seconds {arguments.seconds:g} at scale {arguments.scale:g}, ± half their range",
        "- in flight: a sensor has 1 request; in bulk franz-go holds 50,000 records, in batches of 1 MB, and nats.go 4,000",
        f"\nTargets\n\n{targets.markdown(tables)}",
    ]
    for name, table in tables.items():
        brokers = {column: samples for column, samples in table.items() if column != targets.DEVICE}
        lines.append(f"\n{_TITLES[name]}\n\n{results.markdown(brokers)}")
    if alone := {name: table[targets.DEVICE] for name, table in tables.items() if targets.DEVICE in table}:
        lines.append(f"\nThe devices alone\n\n{results.markdown(alone)}")
    return "\n".join(lines) + "\n"


def save(arguments: argparse.Namespace, tables: dict[str, Table]) -> None:
    files = {"figures.md": describe(arguments, tables), "chart.svg": chart.svg(tables), "runs.json": json.dumps(tables, indent=1)}
    for name, text in files.items():
        draft = arguments.out / f"{name}.new"
        draft.write_text(text)
        draft.replace(arguments.out / name)


def main() -> None:
    arguments = parse_arguments()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    binary = [str(arguments.pipit.resolve())]
    contenders = [each for each in all_contenders(binary) if each.name in arguments.only]
    tables: dict[str, Table] = {}
    try:
        for device in arguments.device if set(arguments.parts) - {LEVELS} else []:
            compare(arguments, contenders, device, tables)
        for level, load in levels(arguments.scale).items() if LEVELS in arguments.parts else []:
            with trial(arguments, crowded_pipit(binary), DISK, 1) as ready:
                results.add(tables.setdefault(LEVELS, {}), level, load(ready))
            save(arguments, tables)
    finally:
        # What was measured before a failure is worth keeping.
        if any(samples for table in tables.values() for samples in table.values()):
            save(arguments, tables)
            print(f"{describe(arguments, tables)}\nThese are in {arguments.out}, with a chart.")


if __name__ == "__main__":
    clean_up_when_stopped()
    main()
