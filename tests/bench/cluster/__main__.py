"""The cluster benchmark's command line."""

import argparse
from pathlib import Path

from bench import report
from bench.cluster import failover, scale
from bench.report import Figures
from bench.scratch import clean_up_when_stopped, scratch
from rig import apache_kafka
from rig.paths import CACHE

PARTS = ("failover", "hundred", "partitions")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run bench-cluster", description="Measures failover and large clusters. Needs root.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pipit-only", action="store_true", help="leave Kafka out")
    parser.add_argument("--rounds", type=int, default=5, help="how often failover tries each fault")
    parser.add_argument("--stall-seconds", type=float, default=10, help="how long each card stalls in failover")
    parser.add_argument("--no-stock-silence", action="store_true", help="leave out the minute that librdkafka waits on a silent leader")
    parser.add_argument("--brokers", type=int, help="in place of 100 for hundred, and of 16 for partitions")
    parser.add_argument("--partitions", type=int, default=20_000, help="how many the part of that name makes")
    parser.add_argument("--idle-seconds", type=float, default=60, help="how long idle brokers are watched")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the data goes")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if arguments.rounds < 1 or arguments.partitions < 4 or (arguments.brokers is not None and arguments.brokers < 3):
        parser.error("give at least 1 round, 3 brokers and 4 partitions")
    return arguments


def show(title: str, results: dict[str, Figures]) -> None:
    print(f"\n{title}\n\n{report.table(results, ratios=False)}", flush=True)


def main() -> None:
    arguments = parse_arguments()
    clean_up_when_stopped()
    parts, pipit = arguments.parts or PARTS, [str(arguments.pipit.resolve())]
    print(f"- {report.describe_machine(arguments.folder)}")
    print("- every broker on this machine, on loopback, at its default settings; acks=all, three replicas", flush=True)

    if "failover" in parts:
        rounds, stock_silence = arguments.rounds, not arguments.no_stock_silence
        with scratch(arguments.folder) as folder, failover.three_pipits(pipit, folder) as three:
            results = {"pipit": failover.measure(three, rounds, stock_silence)}
        if not arguments.pipit_only:
            with scratch(arguments.folder) as folder, failover.three_kafkas(folder) as three:
                results[f"Kafka {apache_kafka.version()}"] = failover.measure(three, rounds, stock_silence)
        show(f"One broker of three fails: the time until every partition takes a write again; rounds: {rounds}", results)
        with scratch(arguments.folder) as folder:
            show(f"One card of three stalls for {arguments.stall_seconds:g} s", failover.stalls(pipit, folder, arguments.stall_seconds))
    if "hundred" in parts:
        brokers = arguments.brokers or 100
        with scratch(arguments.folder) as folder:
            show(f"{brokers} brokers", {"pipit": scale.hundred(pipit, folder, brokers, arguments.idle_seconds)})
    if "partitions" in parts:
        brokers = arguments.brokers or 16
        with scratch(arguments.folder) as folder:
            figures = scale.partitions(pipit, folder, brokers, arguments.partitions, arguments.idle_seconds)
        show(f"{brokers} brokers with {arguments.partitions:,} partitions", {"pipit": figures})


if __name__ == "__main__":
    main()
