"""Every run's figures, and their medians as tables."""

import statistics
from collections.abc import Iterable

from bench import report
from bench.report import Figures

# A figure's value in each run.
Samples = dict[str, list[float]]
# By column, which is a contender or a level.
Table = dict[str, Samples]


def add(table: Table, column: str, runs: Iterable[Figures]) -> None:
    for figures in runs:
        for name, value in figures.items():
            table.setdefault(column, {}).setdefault(name, []).append(value)


def median(table: Table, column: str, figure: str) -> float | None:
    values = table.get(column, {}).get(figure)
    return statistics.median(values) if values else None


def figures_of(table: Table) -> list[str]:
    return list(dict.fromkeys(figure for samples in table.values() for figure in samples))


def _cell(values: list[float] | None) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    return report.number(middle) + (f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 and middle else "")


def markdown(table: Table) -> str:
    rows = ([figure, *(_cell(samples.get(figure)) for samples in table.values())] for figure in figures_of(table))
    return report.markdown([["", *table], *rows])
