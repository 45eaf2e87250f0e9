"""The benchmark's command line."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import report
from bench.measure import Figures, Load, loads, measure
from rig import apache_kafka
from rig.apache_kafka import ApacheKafka
from rig.paths import CACHE
from rig.pipit import Node
from rig.server import Server, tail


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run bench", description="Runs pipit, then Apache Kafka, under the same loads.")
    parser.add_argument("lines", nargs="?", type=Path, help="a file of lines to send, in place of random bytes")
    parser.add_argument("--pipit-only", action="store_true", help="leave Kafka out")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of records")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the brokers keep their data; it needs 1.5 GB")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    if arguments.lines and not arguments.lines.is_file():
        parser.error(f"{arguments.lines} is not a file")
    return arguments


def run_one(make: Callable[[Path], Server], parent: Path, all_loads: list[Load]) -> Figures:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
        broker = make(Path(folder).resolve())
        try:
            return measure(broker, all_loads)
        except Exception:
            print(tail(broker.log), file=sys.stderr)
            raise
        finally:
            broker.kill()


def main() -> None:
    arguments = parse_arguments()
    all_loads = loads(arguments.scale, arguments.lines)
    brokers: dict[str, Callable[[Path], Server]] = {"pipit": lambda folder: Node([str(arguments.pipit.resolve())], folder)}
    if not arguments.pipit_only:
        # By default Kafka acknowledges before it flushes. Only the second of these promises what pipit does.
        brokers["Kafka"] = ApacheKafka
        brokers["Kafka flushing"] = lambda folder: ApacheKafka(folder, {"log.flush.interval.messages": "1"})

    results = {}
    for name, make in brokers.items():
        print(f"measuring {name}", file=sys.stderr)
        results[name] = run_one(make, arguments.folder, all_loads)

    print(f"- {report.describe_machine(arguments.folder)}")
    print(f"- one broker; franz-go with acks=all, idempotent, uncompressed; payload: {arguments.lines or 'random bytes'}")
    if not arguments.pipit_only:
        print(f"- Apache Kafka {apache_kafka.version()} at its defaults, and flushing with flush.messages=1")
    for load in all_loads:
        print(f"- {load.describe()}")
    print(f"\n{report.table(results)}")


if __name__ == "__main__":
    main()
