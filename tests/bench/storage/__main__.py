"""The storage benchmark's command line."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from bench import report
from bench.report import Figures
from bench.scratch import clean_up_when_stopped, scratch
from bench.storage import start, wear
from rig import apache_kafka
from rig.apache_kafka import ApacheKafka
from rig.paths import CACHE
from rig.pipit import running_cluster, running_node
from rig.volumes import Ext4, new_image, plain_disk

PARTS = ("idle", "small", "bulk", "start")
KAFKA = "Kafka flushing"

# Given a folder for logs and a volume for data, it runs and yields its address.
Broker = Callable[[Path, Path], AbstractContextManager[str]]
Load = Callable[[str, Ext4], Figures]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run bench-storage", description="Measures wear, and the start after a crash. Needs root.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pipit-only", action="store_true", help="leave Kafka out")
    parser.add_argument("--idle-seconds", type=float, default=120, help="how long to stay idle; 3600 for the whole hour")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of small and bulk, and the partitions of start")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the disk images go; start needs 11 GB")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    return arguments


@contextmanager
def lone(pipit: Path, flushes_per_second: str, folder: Path, volume: Path) -> Iterator[str]:
    with running_node([str(pipit)], folder, {"storage.flushes_per_second": flushes_per_second}, volume) as node:
        yield node.address


@contextmanager
def three(pipit: Path, folder: Path, volume: Path) -> Iterator[str]:
    with running_cluster([[str(pipit)]] * 3, folder, volume=volume) as cluster:
        yield cluster.nodes[0].address


@contextmanager
def kafka(folder: Path, volume: Path) -> Iterator[str]:
    server = ApacheKafka(folder, {"log.flush.interval.messages": "1", "log.dirs": str(volume / "kafka")})
    with server.killed_at_exit():
        server.start()
        yield server.address


def count_wear(parent: Path, broker: Broker, load: Load) -> Figures:
    with scratch(parent) as folder, new_image(folder, 16 << 30) as image, plain_disk(image) as disk, broker(folder, disk.path) as address:
        return load(address, disk)


def plan_wear(arguments: argparse.Namespace, pipit: Path) -> dict[str, dict[str, tuple[Broker, Load]]]:
    """The columns of each part."""
    on_a_card = partial(lone, pipit, "10")
    idle = partial(wear.idle, seconds=arguments.idle_seconds)
    bulk = partial(wear.bulk, batches=max(round(2000 * arguments.scale), 1))
    period = wear.CHECKPOINT_SECONDS * arguments.scale
    # The warm-up makes the files, grows the journal and spends the burst of flushes. Kafka has no such period to wait out.
    small = partial(wear.small, warm_up_seconds=1.1 * period, seconds=3 * period)
    small_for_kafka = partial(wear.small, warm_up_seconds=period / 4, seconds=period)
    return {
        "idle": {"pipit": (on_a_card, idle), "pipit, sum of three": (partial(three, pipit), idle), KAFKA: (kafka, idle)},
        "small": {"pipit": (on_a_card, small), KAFKA: (kafka, small_for_kafka)},
        "bulk": {"pipit": (on_a_card, bulk), KAFKA: (kafka, bulk)},
    }


def main() -> None:
    arguments = parse_arguments()
    parts, pipit = arguments.parts or PARTS, arguments.pipit.resolve()
    partitions = max(round(4000 * arguments.scale), 1)
    titles = {
        "idle": "Idle, with two consumers that commit unchanged offsets every second",
        "small": f"{wear.SMALL_PARTITIONS} partitions, each taking a batch of {wear.SMALL_BYTES} bytes a second",
        "bulk": f"Appends of {wear.BULK_BYTES >> 10} KiB, one at a time, to {wear.BULK_PARTITIONS} partitions",
        "start": f"Start after a crash: {partitions:,} partitions, a cold cache, {start.DESCRIPTORS:,} descriptors",
    }
    print(f"- {report.describe_machine(arguments.folder)}")
    print("- ext4 on a loop device; acks=all, idempotent; for wear, pipit has flushes_per_second = 10")
    if not arguments.pipit_only:
        print(f"- Apache Kafka {apache_kafka.version()} with flush.messages=1")

    def show(part: str, results: dict[str, Figures]) -> None:
        print(f"\n{titles[part]}\n\n{report.table(results, ratios=False)}", flush=True)

    plan = plan_wear(arguments, pipit)
    # Each column has a device of its own. The paced loads mostly wait, so they run side by side.
    for together in (("idle", "small"), ("bulk",)):
        with ThreadPoolExecutor(8) as pool:
            running = {
                part: {
                    name: pool.submit(count_wear, arguments.folder, *column)
                    for name, column in plan[part].items()
                    if name != KAFKA or not arguments.pipit_only
                }
                for part in together
                if part in parts
            }
            for part, columns in running.items():
                show(part, {name: column.result() for name, column in columns.items()})
    if "start" in parts:
        with scratch(arguments.folder) as folder:
            show("start", start.measure(pipit, folder, partitions, [partitions * 250_000, partitions * 2_500_000]))


if __name__ == "__main__":
    clean_up_when_stopped()
    main()
