"""How long the status takes with 4,000 partitions on each of three nodes, and what a producer notices of it."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import report
from bench.usage import peak_resident_mib, resident_mib
from rig.batches import batch_of
from rig.partitions import append
from rig.paths import CACHE
from rig.shell import Shell
from rig.site import empty_site
from rig.topics import create_topic, metadata
from rig.web import get, http_address, with_http
from rig.wire import Connection

TOPICS, PARTITIONS, GROUPS = 40, 100, 20
# In a process of its own, so that it shares no interpreter with the producer.
SCRAPER = "import sys, time, rig.web\nwhile True:\n rig.web.get(*sys.argv[1:3])\n time.sleep(float(sys.argv[3]))"


def milliseconds(action: Callable[[], object], count: int, pause_seconds: float) -> list[float]:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(pause_seconds)
    return times


def row(title: str, times: list[float]) -> str:
    p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
    return f"| {title} | {statistics.median(times):.2f} | {p99:.2f} | {max(times):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipit", required=True)
    binary = [parser.parse_args().pipit]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, empty_site(binary, Path(folder)) as site:
        nodes = [site.add(settings=with_http()) for _ in range(3)]
        site.settle()
        shell = Shell(binary, bootstrap=site.bootstrap)
        for number in range(TOPICS):
            create_topic(nodes[0].address, f"line-{number}", PARTITIONS)
            shell.ok(f"produce line-{number} --key-separator ,", stdin="".join(f"{key},21.5\n" for key in range(1000)))
        for number in range(GROUPS):
            shell.ok(f"group reset group-{number} --topic line-{number} --to start --yes")
        site.settle()
        node = nodes[metadata(nodes[0].address).topics["line-0"][0].leader - 101]
        address, batch, before_mib = http_address(node), batch_of(bytes(100)), resident_mib(node.process.pid)
        print(f"- {report.describe_machine(CACHE)}\n\n| Time in ms | Median | p99 | Most |\n|---|--:|--:|--:|")
        print(row("A scrape", milliseconds(lambda: get(address, "/metrics"), 100, 0.1)))
        print(row("A page view", milliseconds(lambda: [get(address, path) for path in ("/", "/status.json")], 100, 0.1)))
        cases = {"alone": None, "with a page view every second": 1, "with views as fast as they are served": 0}
        times: dict[str, list[float]] = {name: [] for name in cases}
        with Connection(node.address) as connection:
            for _round in range(5):
                for name, pause in cases.items():
                    scraper = (
                        None if pause is None else subprocess.Popen([sys.executable, "-c", SCRAPER, address, "/status.json", str(pause)])
                    )
                    time.sleep(1)
                    times[name] += milliseconds(lambda: append(connection, "line-0", batch), 600, 0.005)
                    if scraper:
                        scraper.kill()
                        scraper.wait()
        print("\n".join(row(f"A write with acks=all, {name}", measured) for name, measured in times.items()))
        print(f"\nResident: {before_mib:.1f} MiB before, and {peak_resident_mib(node.process.pid):.1f} MiB at the peak.")


if __name__ == "__main__":
    main()
