"""The results as Markdown."""

import os
import platform
import subprocess
from pathlib import Path

# A figure's name, with its unit, and its value.
Figures = dict[str, float]


def describe_machine(folder: Path) -> str:
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in cpu_info if line.startswith("model name")), platform.machine())
    findmnt = ["findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", str(folder)]
    file_system = subprocess.run(findmnt, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    return f"{model}, {len(os.sched_getaffinity(0))} cores shared with the client, Linux {platform.release()}, {file_system}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(results: dict[str, Figures], ratios: bool = True) -> str:
    """A column for each broker, then, with `ratios`, the first broker's figure divided by each other's."""
    first, *others = results
    compared = others if ratios else []
    rows = [["", *results, *(f"{first} / {other}" for other in compared)]]
    for name, ours in results[first].items():
        theirs = [results[other][name] for other in compared]
        rows.append(
            [
                name,
                *(number(figures[name]) for figures in results.values()),
                *(number(ours / value) if value else "-" for value in theirs),
            ]
        )
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """The first row is the head. The first column is to the left, and the others are to the right."""
    widths = [max(2, *map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])], *rows[1:]]
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
