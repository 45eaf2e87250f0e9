"""What the runs came to, and which of it counts against pipit."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from outside.excused import ABSENT, KAFKA_TOO
from outside.jobs import Outcome, Result
from rig.paths import ROOT


@dataclass(frozen=True)
class Run:
    suite: str
    broker: str
    nodes: int
    results: Sequence[Result]
    seconds: float

    def __str__(self) -> str:
        return f"{self.suite} on {self.nodes} {self.broker}"


def undocumented() -> list[str]:
    """The excuses that docs/kafka.md does not give. So a feature's tests run as soon as its line goes."""
    section = (ROOT / "docs/kafka.md").read_text().partition("\n## Not there yet\n")[2].partition("\n## ")[0]
    return [words for words in ABSENT if words.lower() not in " ".join(section.lower().split())]


def absent_feature(name: str) -> str | None:
    return next((words for words, pattern in ABSENT.items() if re.search(pattern, name)), None)


def _kafka_too(run: Run, result: Result) -> str | None:
    return next((why for pattern, nodes, why in KAFKA_TOO if run.nodes in nodes and re.search(pattern, result.name)), None)


def table(runs: Sequence[Run]) -> str:
    rows: list[Sequence[object]] = [("suite", "broker", "nodes", *get_args(Outcome), "seconds")]
    for run in runs:
        counts = Counter(result.outcome for result in run.results)
        rows.append((run.suite, run.broker, run.nodes, *(counts[outcome] for outcome in get_args(Outcome)), round(run.seconds)))
    return "\n".join(f"{suite:<11}{broker:<6}{''.join(f'{cell:>9}' for cell in cells)}" for suite, broker, *cells in rows)


def details(runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        for result in sorted(run.results, key=lambda each: each.name):
            excuse = _kafka_too(run, result)
            if result.outcome in ("failed", "skipped"):
                yield f"{run}: {result.name} {result.outcome}: {f'excused: {excuse}' if excuse else result.why[:200]}"
            elif result.outcome == "passed" and excuse and run.broker == "kafka":
                yield f"{run}: {result.name} passed, though it is excused: {excuse}"


def problems(runs: Sequence[Run]) -> Iterator[str]:
    """A skip needs an excuse too: both suites skip what a broker does not advertise."""
    if not any(result.outcome in ("passed", "failed") for run in runs for result in run.results):
        yield "no test ran"
    for run in runs:
        for result in run.results:
            if run.broker == "pipit" and result.outcome in ("failed", "skipped") and not _kafka_too(run, result):
                yield f"{run}: {result.name} {result.outcome}"
