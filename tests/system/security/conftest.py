"""Brokers with the listeners of rig/secure.py."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.pipit import Binary, Node
from rig.secure import Authority, empty_secure_site, running_secure_node
from rig.site import Site


@pytest.fixture
def secure_node(pipit: Binary, tmp_path: Path, authority: Authority) -> Iterator[Node]:
    with running_secure_node(pipit, tmp_path, authority) as node:
        yield node


@pytest.fixture
def secure_site(pipit: Binary, tmp_path: Path, authority: Authority) -> Iterator[Site]:
    with empty_secure_site(pipit, tmp_path, authority) as site:
        yield site
