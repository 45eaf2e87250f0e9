"""A service that is not started yet, and what `boards/build` has made."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.pipit import Binary
from rig.service import Service, service_under


@pytest.fixture
def service(pipit: Binary, tmp_path: Path) -> Iterator[Service]:
    with service_under(pipit, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def dist(binaries: Path) -> Path:
    return binaries / "dist"
