"""What pipit sets out to reach, and whether a run's medians do."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench import report
from bench.speed.contenders import KAFKA, KAFKA_FLUSHING, LIMITED, NATS, NATS_FLUSHING, PIPIT
from bench.speed.devices import CARD, DISK, READ, WRITE
from bench.speed.results import Table, figures_of, median

DEVICE = "the device alone"


@dataclass(frozen=True)
class Target:
    device: str
    figure: str
    # The column that pipit's figure is divided by, if any, and its figure if that is another.
    against: str | None
    bound: float
    is_floor: bool = True
    their_figure: str | None = None

    def value(self, table: Table, column: str) -> float | None:
        ours = median(table, column, self.figure)
        theirs = median(table, self.against, self.their_figure or self.figure) if self.against else 1
        return ours / theirs if ours is not None and theirs else None


def _targets(tables: dict[str, Table]) -> Iterator[Target]:
    yield Target(DISK, "sensors, records per CPU s", KAFKA, 4)
    yield from (Target(CARD, "sensors, records/s", peer, 10) for peer in (KAFKA_FLUSHING, NATS_FLUSHING))
    for bulk in ("bulk", "bulk with 3 replicas"):
        yield Target(DISK, f"{bulk}, MB per CPU s", KAFKA, 1.5)
        yield Target(CARD, f"{bulk}, MB/s", DEVICE, 0.85, their_figure=WRITE)
    yield from (Target(device, "backlog, MB/s", KAFKA, 1) for device in (DISK, CARD))
    yield Target(CARD, "backlog, MB/s", DEVICE, 0.85, their_figure=READ)
    yield from (Target(device, "backlog, live p99 / before", None, 2, is_floor=False) for device in (DISK, CARD))
    yield from (Target(device, "produce to consume, p99 ms", KAFKA_FLUSHING, 0.5, is_floor=False) for device in (DISK, CARD))
    yield Target(DISK, "idle, MiB", None, 6, is_floor=False)
    yield Target(DISK, "idle, % of a core", None, 0.1, is_floor=False)
    for against, bound in ((None, 32), (NATS, 1), (KAFKA, 0.05)):
        peaks = (
            Target(device, figure, against, bound, is_floor=False)
            for device in (DISK, CARD)
            for figure in figures_of(tables.get(device, {}))
            if figure.endswith("peak MiB")
        )
        yield from sorted(peaks, key=lambda peak: peak.value(tables[peak.device], PIPIT) or 0)[-1:]


def markdown(tables: dict[str, Table]) -> str:
    """For memory it shows the load at which pipit does worst."""
    rows = [["", "Device", "Target", PIPIT, "", LIMITED]]
    for target in _targets(tables):
        table = tables.get(target.device, {})
        if (value := target.value(table, PIPIT)) is not None:
            is_met = value >= target.bound if target.is_floor else value <= target.bound
            limited = target.value(table, LIMITED)
            rows.append(
                [
                    target.figure + (f", as a multiple of {target.against}" if target.against else ""),
                    target.device,
                    f"{'≥' if target.is_floor else '≤'} {target.bound:g}",
                    report.number(value),
                    "met" if is_met else "**missed**",
                    "" if limited is None else report.number(limited),
                ]
            )
    return report.markdown(rows)
