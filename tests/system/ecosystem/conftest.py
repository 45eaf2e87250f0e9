"""The brokers that Kafka's own programs run against."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.pipit import Binary, Node
from rig.site import Site, empty_site, start_together

_SETTINGS = {"groups.initial_rebalance_delay": "0s"}


@pytest.fixture
def site(pipit: Binary, tmp_path: Path) -> Iterator[Site]:
    with empty_site(pipit, tmp_path) as three:
        three.settings.update(_SETTINGS)
        three.grow(3)
        yield three


@pytest.fixture
def two_clusters(pipit: Binary, tmp_path: Path) -> Iterator[tuple[str, str]]:
    """The addresses of two brokers that each stand alone."""
    first, second = (Node(pipit, tmp_path, node_id, settings=_SETTINGS) for node_id in (101, 201))
    with first.killed_at_exit(), second.killed_at_exit():
        start_together([first, second])
        yield first.address, second.address
        first.check_running()
        second.check_running()
