"""The uplink benchmark's parts, and its command line."""

import argparse
import itertools
import json
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Producer

from bench import report
from bench.report import Figures
from bench.uplink.forwarders import fill, mirror_maker, offsets_in, uplink
from bench.uplink.link import Link, linked_hosts
from bench.usage import cpu_seconds, peak_resident_mib, resident_mib
from rig import apache_kafka
from rig.apache_kafka import ApacheKafka
from rig.network import Host
from rig.paths import CACHE
from rig.pipit import Binary, running_node
from rig.server import Server
from rig.topics import create_topic
from rig.uplink import wait_for_uplink, wait_until_sent
from rig.waiting import PATIENCE_SECONDS
from system.records import Record, generate_lines, read_lines

TOPIC = "readings"
FORWARDERS = {"pipit": uplink, "MirrorMaker 2": mirror_maker}
LINK_BITS_PER_SECOND, ROUND_TRIP_SECONDS = 10e6, 0.2
BULK_RECORD_BYTES = 1024


@dataclass
class Bench:
    binary: Binary
    folder: Path
    lines: list[bytes]
    scale: float

    def readings(self) -> Iterator[Record]:
        """Each line's time and value as JSON, for ever."""
        for lap in itertools.count():
            for time_text, _, value in (line.decode().strip().partition(",") for line in self.lines):
                if value[-1:].isdigit():
                    reading = {"sensor": f"machine-{lap}", "timestamp": time_text, "value": float(value)}
                    yield b"machine-%d" % lap, json.dumps(reading, separators=(",", ":")).encode()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def copy(self, folder: Path) -> Path:
        """A gateway remembers what it has forwarded, and would not send it again to the next Kafka."""
        return shutil.copytree(folder, self.new_folder(), dirs_exist_ok=True)

    def fill_with_noise(self, total_bytes: float) -> tuple[Path, int]:
        noise, folder = random.Random(1), self.new_folder()
        records = ((b"%d" % number, noise.randbytes(BULK_RECORD_BYTES)) for number in range(int(total_bytes / BULK_RECORD_BYTES)))
        return folder, fill(self.binary, folder, TOPIC, records)

    @contextmanager
    def kafka(self, host: Host | None = None, settings: dict[str, str] | None = None) -> Iterator[ApacheKafka]:
        kafka = ApacheKafka(self.new_folder(), settings, host=host)
        with kafka.killed_at_exit():
            kafka.start()
            yield kafka

    @contextmanager
    def long_link(self, settings: dict[str, str] | None = None) -> Iterator[tuple[ApacheKafka, Host, Link]]:
        """This thread is on the site's host meanwhile."""
        with (
            linked_hosts(LINK_BITS_PER_SECOND, ROUND_TRIP_SECONDS) as (site, central, link),
            self.kafka(central, settings) as kafka,
            site.entered(),
        ):
            yield kafka, central, link


def time_until(server: Server, holds: Callable[[], bool]) -> float:
    deadline = time.monotonic() + 10 * PATIENCE_SECONDS
    while not holds():
        server.check_running()
        if time.monotonic() > deadline:
            raise TimeoutError(f"{server.log.stem} does not get on")
        time.sleep(0.1)
    return time.monotonic()


def backlog(bench: Bench) -> dict[str, Figures]:
    """1 GB of readings as JSON, to a Kafka on loopback. The time counts from the forwarder's start."""
    folder, sizes = bench.new_folder(), itertools.accumulate(len(value) for _key, value in bench.readings())
    wanted = (
        record for record, _size in zip(bench.readings(), itertools.takewhile(lambda size: size < 1e9 * bench.scale, sizes), strict=False)
    )
    count, results = fill(bench.binary, folder, TOPIC, wanted), {}
    with running_node(bench.binary, folder) as alone:
        time.sleep(2)
        idle_mib = resident_mib(alone.process.pid)
    for name, forward in FORWARDERS.items():
        with bench.kafka() as kafka:
            started = time.monotonic()
            with forward(bench.binary, folder, kafka.address, "site") as server:
                seconds = time_until(server, lambda: offsets_in(kafka.address, f"site.{TOPIC}") >= count) - started
                results[name] = {
                    "MB/s": 1e3 * bench.scale / seconds,
                    "records/s": count / seconds,
                    "CPU, s": cpu_seconds(server.process.pid),
                    "extra memory at peak, MiB": peak_resident_mib(server.process.pid) - (idle_mib if forward is uplink else 0),
                }
    return results


def long_link(bench: Bench) -> dict[str, Figures]:
    """100 MB of random 1 KiB records, over 10 Mbit/s with 200 ms of round trip. The time counts from the first 200 kB on the link."""
    (folder, count), results = bench.fill_with_noise(100e6 * bench.scale), {}
    cases = {**FORWARDERS, **{f"{name}, tuned Kafka": forward for name, forward in FORWARDERS.items()}}
    for name, forward in cases.items():
        settings = {} if name in FORWARDERS else {"socket.receive.buffer.bytes": "-1"}
        with (
            bench.long_link(settings) as (kafka, central, link),
            forward(bench.binary, bench.copy(folder), kafka.address, "site") as server,
        ):
            started, before = time_until(server, lambda: link.up.carried_bytes > 200_000), link.up.carried_bytes
            with central.entered():
                seconds = time_until(server, lambda: offsets_in(kafka.address, f"site.{TOPIC}") >= count) - started
            results[name] = {
                "link filled, %": 100 * (link.up.carried_bytes - before) / seconds / link.bytes_per_second,
                "by values alone, %": 100 * count * BULK_RECORD_BYTES / seconds / link.bytes_per_second,
                "resident at peak, MiB": peak_resident_mib(server.process.pid),
            }
    return results


def cap(bench: Bench) -> dict[str, Figures]:
    """A minute of a backlog over the same link, counted as IP packets from the site."""
    (folder, _count), results = bench.fill_with_noise(60e6), {}
    with bench.long_link() as (kafka, _central, link):
        for rate in (10_000, 100_000, 500_000):
            start = link.up.carried_bytes
            with uplink(bench.binary, bench.copy(folder), kafka.address, f"at-{rate}", {"max_rate": rate}) as node:
                started = time_until(node, lambda: link.up.carried_bytes > start + 3 * rate + 20_000)  # noqa: B023
                before = link.up.carried_bytes
                time.sleep(60 * bench.scale)
                measured = (link.up.carried_bytes - before) / (time.monotonic() - started)
            results[f"{rate // 1000} kB/s"] = {"sent, kB/s": measured / 1000, "off the cap, %": round(100 * measured / rate - 100, 1)}
    return results


def one_by_one(bench: Bench) -> dict[str, Figures]:
    """Readings, each in a request of its own, over the same link. IP packets in both directions count, from an open session on."""
    results = {}
    cases = [("100 a second", 100, 10), ("10 a second", 10, 10), ("1 a second", 1, 10), ("1 a second, interval 2 min", 1, 120)]
    with bench.long_link() as (kafka, _central, link):
        for number, (name, per_second, interval) in enumerate(cases):
            with uplink(bench.binary, bench.new_folder(), kafka.address, f"site{number}", {"interval": f"{interval}s"}) as node:
                create_topic(node.address, TOPIC)
                wait_for_uplink("a session", node, lambda now: now["delivery"])
                producer, readings = Producer({"bootstrap.servers": node.address, "linger.ms": 0, "log_level": 0}), bench.readings()
                count, json_bytes, before, started = int(max(60, interval - 2) * per_second), 0, 0, 0.0
                # The first has the far topic made.
                for sent, (key, value) in enumerate(itertools.islice(readings, count + 1)):
                    producer.produce(TOPIC, key=key, value=value)
                    producer.flush()
                    if sent == 0:
                        wait_until_sent(node, TOPIC, 1)
                        time.sleep(1)
                        before, started = link.up.carried_bytes + link.down.carried_bytes, time.monotonic()
                    else:
                        json_bytes += len(value)
                        time.sleep(max(0, started + sent / per_second - time.monotonic()))
                wait_until_sent(node, TOPIC, count + 1)
                time.sleep(1)
                wire_bytes = link.up.carried_bytes + link.down.carried_bytes - before
            results[name] = {"JSON, bytes each": json_bytes / count, "on the wire": wire_bytes / count, "ratio": wire_bytes / json_bytes}
    return results


PARTS = {"backlog": backlog, "long-link": long_link, "cap": cap, "one-by-one": one_by_one}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run bench-uplink", description="Forwards to Apache Kafka, beside MirrorMaker 2.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--lines", type=Path, help="a file of lines TIME,VALUE, in place of generated readings")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the backlogs")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    lines = read_lines(arguments.lines) if arguments.lines else generate_lines(20_000)
    print(f"- {report.describe_machine(CACHE)}\n- Apache Kafka {apache_kafka.version()}")
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
            results = PARTS[name](Bench([str(arguments.pipit.resolve())], Path(folder), lines, arguments.scale))
        print(f"\n{name}: {PARTS[name].__doc__}\n\n{report.table(results, ratios=results.keys() == FORWARDERS.keys())}", flush=True)


if __name__ == "__main__":
    main()
