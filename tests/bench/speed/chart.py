"""The main figures as bars, in SVG."""

import statistics
from collections.abc import Iterator

from bench import report
from bench.speed.contenders import KAFKA, KAFKA_FLUSHING, LIMITED, NATS, NATS_FLUSHING, PIPIT
from bench.speed.devices import CARD, DISK
from bench.speed.results import Table

_PANELS = [
    (DISK, "sensors, records per CPU s"),
    (CARD, "sensors, records/s"),
    (DISK, "bulk, MB per CPU s"),
    (CARD, "bulk, MB/s"),
    (DISK, "bulk with 3 replicas, MB per CPU s"),
    (CARD, "bulk with 3 replicas, MB/s"),
    (DISK, "backlog, MB/s"),
    (CARD, "backlog, MB/s"),
    (DISK, "produce to consume, p99 ms"),
    (CARD, "produce to consume, p99 ms"),
    (DISK, "sensors, peak MiB"),
    (DISK, "idle, MiB"),
]
_COLOURS = {PIPIT: "#0072b2", LIMITED: "#56b4e9", KAFKA: "#bbb", KAFKA_FLUSHING: "#666", NATS: "#f0c987", NATS_FLUSHING: "#d58a00"}
_WIDTH, _HEIGHT, _ROW, _LABEL, _BAR = 450, 150, 18, 130, 240


def _panel(device: str, figure: str, runs: dict[str, list[float]]) -> Iterator[str]:
    better = "less" if figure.endswith(("ms", "MiB")) else "more"
    yield f'<text x="10" y="22" font-weight="bold">{device}: {figure} ({better} is better)</text>'
    scale = _BAR / max(map(max, runs.values()))
    for row, (name, values) in enumerate(runs.items()):
        top, middle = 32 + row * _ROW, statistics.median(values)
        least, most = _LABEL + min(values) * scale, _LABEL + max(values) * scale
        yield f'<text x="{_LABEL - 6}" y="{top + 11}" text-anchor="end">{name}</text>'
        yield f'<rect x="{_LABEL}" y="{top}" width="{max(middle * scale, 1):.1f}" height="14" fill="{_COLOURS[name]}"/>'
        yield f'<path d="M{least:.1f} {top + 7}H{most:.1f}" stroke="black"/>'
        yield f'<text x="{most + 6:.1f}" y="{top + 11}">{report.number(middle)}</text>'


def svg(tables: dict[str, Table]) -> str:
    """A bar is the median, and its line runs from the least run to the greatest."""
    panels: list[str] = []
    for device, figure in _PANELS:
        if runs := {name: samples[figure] for name, samples in tables.get(device, {}).items() if figure in samples}:
            row, column = divmod(len(panels), 2)
            panels.append(f'<g transform="translate({column * _WIDTH} {row * _HEIGHT})">{"".join(_panel(device, figure, runs))}</g>')
    size = f'width="{2 * _WIDTH}" height="{(len(panels) + 1) // 2 * _HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *panels, "</svg>\n"])
