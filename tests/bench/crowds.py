"""Memory and service of one node while producers and groups come by the ten thousand, and never return."""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.usage import resident_mib
from rig.crowds import abandon_group, come_and_write, open_transaction, prepare, start_transactional
from rig.pipit import running_node
from rig.wire import Connection

CONNECTIONS = 16
Visit = Callable[[Connection, int], int]
# Each runs twice, so that what is bounded shows as a second half that costs nothing.
CROWDS: list[tuple[str, Visit, int]] = [
    ("idempotent producers", come_and_write, 100_000),
    ("transactional ids", start_transactional, 100_000),
    ("abandoned groups", abandon_group, 20_000),
    ("abandoned transactions", open_transaction, 4_000),
]


def error_codes(address: str, visit: Visit, numbers: range) -> Counter[int]:
    def share(own: Iterable[int]) -> Counter[int]:
        with Connection(address) as connection:
            return Counter(visit(connection, number) for number in own)

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return sum(pool.map(share, (numbers[first::CONNECTIONS] for first in range(CONNECTIONS))), Counter())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipit", required=True)
    binary = [parser.parse_args().pipit]
    with tempfile.TemporaryDirectory() as folder, running_node(binary, Path(folder)) as node:
        prepare(node.address)
        print("| After | Refused, by error code | Resident, MiB |\n| --- | --- | ---: |")
        print(f"| the start | | {resident_mib(node.process.pid):.1f} |")
        for name, visit, count in CROWDS:
            for numbers in (range(count // 2), range(count // 2, count)):
                refused = {code: times for code, times in error_codes(node.address, visit, numbers).items() if code}
                print(f"| {numbers.stop:,} {name} | {refused or ''} | {resident_mib(node.process.pid):.1f} |", flush=True)
        node.kill()
        node.start()
        with Connection(node.address) as connection:
            prepare(node.address)
            errors = [visit(connection, 0) for visit in (come_and_write, start_transactional, abandon_group)]
        print(f"| `kill -9`, and one more of the first three | {[*filter(None, errors)] or ''} | {resident_mib(node.process.pid):.1f} |")
    return any(errors)


if __name__ == "__main__":
    sys.exit(main())
