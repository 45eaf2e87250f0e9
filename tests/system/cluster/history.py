"""What one idempotent producer and one group saw, and what is wrong with that, given the log as it ended up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from system.stock import Place

Entry = tuple[Place, bytes]


@dataclass
class History:
    # In the order of sending. No two are equal.
    sent: list[bytes] = field(default_factory=list)
    # The offset is negative where librdkafka inferred the success of a batch from the answer to a later one.
    acknowledged: list[Entry] = field(default_factory=list)
    # The producer retries for ever, so only an answer that forbids a retry leads here.
    failed: list[tuple[bytes, str]] = field(default_factory=list)
    # What a consumer polled between two rebalances. Across them, records may come again. None if no group was reading.
    assignments: list[list[Entry]] | None = None
    # Waits that were given up although no fault was left.
    stalls: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Problem:
    kind: str
    detail: str


def check(history: History, log: Sequence[Entry]) -> list[Problem]:
    """`log` is in the order in which each partition was read."""
    return [*_check_log(history, log), *_check_writes(history, log), *_check_offsets(history, log), *_check_polls(history, log)]


def describe(problems: Sequence[Problem]) -> str:
    """The first few of each kind."""
    lines = []
    for kind, count in Counter(problem.kind for problem in problems).items():
        lines += [f"{kind}: {count}", *[f"  {problem.detail}" for problem in problems if problem.kind == kind][:5]]
    return "\n".join(lines)


def _at(place: Place) -> str:
    return f"offset {place[1]} of partition {place[0]}"


def _by_partition(entries: Sequence[Entry]) -> dict[int, list[Entry]]:
    partitions = defaultdict(list)
    for entry in entries:
        partitions[entry[0][0]].append(entry)
    return partitions


def _check_log(history: History, log: Sequence[Entry]) -> Iterator[Problem]:
    rank = {value: index for index, value in enumerate(history.sent)}
    first_at: dict[bytes, Entry] = {}
    for place, value in log:
        if value not in rank:
            yield Problem("never sent", f"{value!r} is at {_at(place)}")
        elif value in first_at:
            yield Problem("duplicate", f"{value!r} is at {_at(first_at[value][0])} and at {_at(place)}")
        else:
            first_at[value] = (place, value)
    for entries in _by_partition(list(first_at.values())).values():
        for (_place, earlier), (place, later) in pairwise(entries):
            if rank[later] < rank[earlier]:
                yield Problem("reordered write", f"{later!r} at {_at(place)} follows {earlier!r}")


def _check_writes(history: History, log: Sequence[Entry]) -> Iterator[Problem]:
    entries, values = set(log), {value for _place, value in log}
    for place, value in history.acknowledged:
        if value not in values or (place[1] >= 0 and (place, value) not in entries):
            yield Problem("lost write", f"{value!r} was acknowledged at {_at(place)}, and is not there")
    for value, error in history.failed:
        yield Problem("failed write", f"{value!r}, {'which is' if value in values else 'not'} in the log: {error}")
    answered = {value for _place, value in history.acknowledged} | {value for value, _error in history.failed}
    yield from (Problem("no progress", stall) for stall in history.stalls)
    yield from (Problem("no progress", f"{value!r} was never answered") for value in history.sent if value not in answered)


def _check_offsets(history: History, log: Sequence[Entry]) -> Iterator[Problem]:
    seen = defaultdict(set)
    for place, value in chain(log, history.acknowledged, *history.assignments or []):
        seen[place].add(value)
    for place, values in seen.items():
        if place[1] >= 0 and len(values) > 1:
            yield Problem("two values at one offset", f"{_at(place)} held {sorted(values)}")


def _check_polls(history: History, log: Sequence[Entry]) -> Iterator[Problem]:
    if history.assignments is None:
        return
    partitions = _by_partition(log)
    # Offsets may have gaps, so it is the log that says which comes next.
    following = {place: after for entries in partitions.values() for (place, _), (after, _) in pairwise(entries)}
    for assignment in history.assignments:
        for entries in _by_partition(assignment).values():
            for (before, _), (place, _) in pairwise(entries):
                if place <= before:
                    yield Problem("reordered poll", f"{_at(place)} came after offset {before[1]}")
                elif following.get(before, place) < place:
                    yield Problem("skipped poll", f"{_at(place)} came straight after offset {before[1]}")

    polled, places = {place for place, _value in chain(*history.assignments)}, {place for place, _value in log}
    yield from (Problem("lost write", f"{_at(place)} was polled, and is not in the log") for place in sorted(polled - places))
    furthest = dict(sorted(polled))
    for partition, offset in sorted(places - polled):
        kind = "skipped poll" if offset < furthest.get(partition, -1) else "no progress"
        yield Problem(kind, f"the group never polled {_at((partition, offset))}")
