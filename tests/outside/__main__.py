"""The outside suites' command line."""

import argparse
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

from outside import brokers, franz_go, jobs, librdkafka, report, security
from outside.jobs import Batch, Result
from rig.network import Host
from rig.paths import CACHE

SUITES = {"franz-go": franz_go.batches, "librdkafka": librdkafka.batches}
BROKERS = ("pipit", "kafka")
NODES = (1, 3)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run outside", description="Runs the tests of franz-go and librdkafka. Needs root.")
    parser.add_argument("--suite", action="append", choices=SUITES, help="may be repeated; both by default")
    parser.add_argument("--broker", action="append", choices=BROKERS, help="may be repeated; both by default")
    parser.add_argument("--nodes", action="append", type=int, choices=NODES, help="may be repeated; both by default")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the tests in whose names this regular expression is found")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where each test's output is kept; a new folder by default")
    parser.add_argument("--pipit", type=Path, required=True, metavar="BINARY", help="tests/run passes its own build")
    arguments = parser.parse_args()
    try:
        re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    return arguments


def check_setup(pipit: Path) -> None:
    if missing := [
        str(tool) for tool in (pipit, franz_go.PROGRAM, librdkafka.PROGRAM, "java", "make", "openssl") if not shutil.which(tool)
    ]:
        sys.exit(f"error: cannot run {', '.join(missing)}; see tests/install/outside")
    if not any(CACHE.glob("kafka/kafka-tools-*.jar")):
        sys.exit("error: Kafka's jars are missing; run tests/install/kafka")
    if stale := report.undocumented():
        sys.exit(f'error: tests/outside/excused.py names what is not under "Not there yet" in docs/kafka.md: {"; ".join(stale)}')


def run_batch(batch: Batch, broker: str, nodes: int, pipit: Path, logs: Path) -> Iterator[Result]:
    broker_logs = logs / f"brokers-{batch.name}"
    broker_logs.mkdir()
    # Some tests dial made-up hosts, so all happens in a network with loopback only.
    with tempfile.TemporaryDirectory(prefix="outside-data-") as folder, closing(Host()) as host, host.entered():
        scratch = Path(folder)
        tls = security.make_certificates(scratch / "tls") if batch.secure else None
        if broker == "pipit":
            started = brokers.pipits([str(pipit)], nodes, batch.auto_create, tls, scratch, broker_logs)
        else:
            started = brokers.kafkas(nodes, batch.auto_create, tls, scratch, broker_logs)
        with started as servers:
            if batch.secure:
                security.let_everyone_in(servers, needs_acls=broker == "pipit")
            # On two busy cores Kafka is at times too slow for the tests' deadlines. pipit gets one try, so that no race is hidden.
            run = jobs.run if broker == "pipit" else jobs.run_with_second_try
            yield from run(batch, servers, scratch, logs)
            for server in servers:
                if not server.running:
                    yield Result(server.log.stem, "failed", f"it ended with code {server.process.returncode}; see {server.log}")


def run_suite(batches: Sequence[Batch], only: str, broker: str, nodes: int, pipit: Path, logs: Path) -> Iterator[Result]:
    for batch in batches:
        runnable = []
        for job in batch.jobs:
            if not re.search(only, job.name):
                continue
            if feature := report.absent_feature(job.name):
                yield Result(job.name, "absent", feature)
            else:
                runnable.append(job)
        if runnable:
            yield from run_batch(replace(batch, jobs=runnable), broker, nodes, pipit, logs)


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pipit = arguments.pipit.resolve()
    check_setup(pipit)
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="outside-"))).resolve()
    runs = []
    for suite, broker, nodes in product(arguments.suite or SUITES, arguments.broker or BROKERS, arguments.nodes or NODES):
        logs = out / f"{suite}-{broker}-{nodes}"
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        print(f"== {suite} on {nodes} {broker}, into {logs}", flush=True)
        started, results = time.monotonic(), []
        with (logs / "results.txt").open("w", buffering=1) as record:
            for result in run_suite(SUITES[suite](), arguments.only, broker, nodes, pipit, logs):
                results.append(result)
                print(f"{result.outcome:<8}{result.seconds:4.0f} s  {result.name}  {result.why}".rstrip(), file=record)
        runs.append(report.Run(suite, broker, nodes, results, time.monotonic() - started))
    print("", report.table(runs), "", *report.details(runs), f"Each test's output is in {out}", sep="\n", flush=True)
    if problems := list(report.problems(runs)):
        sys.exit("\n".join(f"error: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
