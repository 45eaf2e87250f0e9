"""What tests/clients/java/Aggregate.java is given, and what it must make of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

from system.records import Record, keyed

_WEEK_SECONDS = 7 * 24 * 3600
_READING = re.compile(r"([^,]+),([-\d]{10} [:\d]{8}),(-?\d+(?:\.\d+)?)\s*")


class Summary(NamedTuple):
    readings: int
    total: Fraction
    lowest: Fraction
    highest: Fraction


# For each sensor and week, the summary after each of its readings.
Results = dict[str, list[Summary]]


def by_gateway(lines: Iterable[bytes]) -> list[Record]:
    """Keys the lines by gateway, so that grouping by sensor moves them. A sensor has one gateway, which keeps its readings in order."""
    return [(b"gateway-" + sensor[-1:], sensor + b"," + line) for sensor, line in keyed(lines)]


def expected_results(records: Iterable[Record]) -> Results:
    """Passes over what is no reading, such as a header. Readings with the same time all count."""
    values: dict[str, list[Fraction]] = defaultdict(list)
    results = defaultdict(list)
    for _gateway, text in records:
        if reading := _READING.fullmatch(text.decode()):
            sensor, time, value = reading.groups()
            seconds = int(datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp())
            key = f"{sensor},{seconds - seconds % _WEEK_SECONDS}"
            so_far = values[key]
            so_far.append(Fraction(value))
            results[key].append(Summary(len(so_far), sum(so_far, Fraction()), min(so_far), max(so_far)))
    return dict(results)


def parse_results(records: Iterable[Record]) -> Results:
    results = defaultdict(list)
    for key, value in records:
        count, *numbers = value.decode().split(",")
        results[key.decode()].append(Summary(int(count), *map(Fraction, numbers)))
    return dict(results)
