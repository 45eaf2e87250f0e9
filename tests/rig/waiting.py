"""Waiting for a condition rather than for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only there to end a test that would hang: far above what an emulated broker on a busy machine needs.
PATIENCE_SECONDS = 120.0


def wait_for(what: str, probe: Callable[[], T | None], interval_seconds: float = 0.05) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(interval_seconds)
    return result
