"""A folder for one broker's logs and data, whose logs are shown if its benchmark fails."""

import ctypes
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.server import tail

_PR_SET_PDEATHSIG = 1
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def clean_up_when_stopped() -> None:
    """Also when the terminal goes, or the script that started this. Otherwise brokers and gigabytes would stay."""
    for number in _STOPS:
        # nohup has asked for its signal to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _stop(number: int, _frame: object) -> None:
    # A second signal would cut the cleaning short, and the script's end sends one.
    for each in _STOPS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(f"stopped by {signal.Signals(number).name}")


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
        try:
            yield Path(folder).resolve()
        except Exception:
            for log in Path(folder).glob("*.log"):
                print(tail(log), file=sys.stderr)
            raise
