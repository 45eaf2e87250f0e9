"""A folder for one broker's logs and data, whose logs are shown if its benchmark fails."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.server import tail


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
        try:
            yield Path(folder).resolve()
        except Exception:
            for log in Path(folder).glob("*.log"):
                print(tail(log), file=sys.stderr)
            raise
