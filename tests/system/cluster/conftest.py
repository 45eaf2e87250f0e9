"""Sites that have no nodes yet, on loopback or on a network of their own."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.network import Network, private_network
from rig.pipit import Binary
from rig.site import Site, empty_site


@pytest.fixture
def site(pipit: Binary, tmp_path: Path) -> Iterator[Site]:
    with empty_site(pipit, tmp_path) as empty:
        empty.settings["groups.initial_rebalance_delay"] = "0s"
        yield empty


@pytest.fixture
def network() -> Iterator[Network]:
    with private_network() as made:
        yield made


@pytest.fixture
def wired_site(pipit: Binary, tmp_path: Path, network: Network) -> Iterator[Site]:
    with empty_site(pipit, tmp_path, network) as empty:
        yield empty
