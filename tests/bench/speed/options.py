"""The benchmark's flags. Whatever can be refused is, before anything is measured."""

import argparse
import os
import shutil
from contextlib import suppress
from pathlib import Path

from bench.speed.contenders import LIMITED, PIPIT, all_contenders
from bench.speed.devices import CARD, DISK
from bench.speed.loads import LOADS
from rig.paths import BUILT_CLIENTS, CACHE

LEVELS = "levels"
PARTS = [*LOADS, LEVELS]
# What is held at once, at scale 1. Kafka's warm-up writes more than pipit's.
_HELD_GB_ALONE, _HELD_GB_WITH_PEERS = 12, 20
# For what no scale shrinks, and so that a pipit in service on the same card does not find it full and drop records.
_SPARE_GB = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run bench", description="Runs pipit, Apache Kafka and NATS in turn, under the same loads.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pipit-only", action="store_true", help="leave the peers out; this needs neither root nor Java")
    parser.add_argument("--only", action="append", metavar="NAME", help="run only the broker of this column; may be repeated")
    parser.add_argument("--device", action="append", choices=(DISK, CARD), help=f"both by default, and {DISK} with --pipit-only")
    parser.add_argument("--runs", type=int, default=3, help="how often each load is measured")
    parser.add_argument("--seconds", type=float, default=5, help="the length of a run")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the bytes that are written, and the room that they need")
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
    with suppress(OSError):
        arguments.out.mkdir(parents=True, exist_ok=True)
    for folder in (arguments.folder, arguments.out):
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            parser.error(f"{folder} is not a folder that you may write to")
    arguments.only = arguments.only or ([PIPIT, LIMITED] if arguments.pipit_only else names)
    peers = [name for name in arguments.only if name not in (PIPIT, LIMITED)]
    if peers and arguments.pipit_only:
        parser.error(f"--pipit-only leaves {peers[0]} out, and --only asks for it")
    if LEVELS in arguments.parts and PIPIT not in arguments.only:
        parser.error(f"{LEVELS} measures {PIPIT}, which --only leaves out")
    arguments.parts = arguments.parts or (PARTS if PIPIT in arguments.only else list(LOADS))
    needed_gb = (_HELD_GB_WITH_PEERS if peers else _HELD_GB_ALONE) * arguments.scale + _SPARE_GB
    if (free_gb := shutil.disk_usage(arguments.folder).free / 1e9) < needed_gb:
        parser.error(
            f"{arguments.folder} has {free_gb:,.1f} GB free and this needs {needed_gb:,.1f}; lower --scale, or give another --folder"
        )
    arguments.device = list(dict.fromkeys(arguments.device or ([DISK] if arguments.pipit_only else [DISK, CARD])))
    if CARD in arguments.device and os.geteuid():
        parser.error(f"the SD-like device needs root; leave it out with --device {DISK}")
    return arguments
