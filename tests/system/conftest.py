"""Options, brokers as fixtures, and their logs in the report of a failure."""

import uuid
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("system.main_job", "system.records")

from rig.card import Card, sd_card  # noqa: E402
from rig.pipit import Binary, Cluster, Node, running_cluster, running_node  # noqa: E402
from rig.secure import Authority  # noqa: E402
from rig.server import tail  # noqa: E402
from rig.volumes import new_image  # noqa: E402
from system.records import generate_lines, read_lines  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--binaries", type=Path, required=True, help="the folder of builds that tests/run made")
    parser.addoption("--lines", type=Path, help="a file of lines for the main job, in place of generated readings")
    parser.addoption("--cuts", type=int, default=5, help="how often the power-cut test cuts the power")
    parser.addoption("--partition-mib", type=int, default=4096, help="the size that the big partition grows past")


@pytest.fixture(scope="session")
def binaries(pytestconfig: pytest.Config) -> Path:
    return Path(pytestconfig.getoption("binaries")).resolve()


@pytest.fixture(scope="session")
def pipit(binaries: Path) -> Binary:
    return [str(binaries / "pipit")]


@pytest.fixture(scope="session")
def lines_file(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Path:
    if given := pytestconfig.getoption("lines"):
        return Path(given).resolve()
    generated = tmp_path_factory.mktemp("input") / "readings.csv"
    generated.write_bytes(b"".join(line + b"\n" for line in generate_lines(20_000)))
    return generated


@pytest.fixture(scope="session")
def lines(lines_file: Path) -> list[bytes]:
    return read_lines(lines_file)


@pytest.fixture
def node(pipit: Binary, tmp_path: Path) -> Iterator[Node]:
    with running_node(pipit, tmp_path) as started:
        yield started


@pytest.fixture
def cluster(pipit: Binary, tmp_path: Path) -> Iterator[Cluster]:
    with running_cluster([pipit] * 3, tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def long_lived_cluster(pipit: Binary, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with running_cluster([pipit] * 3, tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def shared_cluster(long_lived_cluster: Cluster) -> Iterator[Cluster]:
    """For tests that stop no broker. Clients would hide a crashed one by failing over, so it is looked for here."""
    for member in long_lived_cluster.nodes:
        member.check_running()
    yield long_lived_cluster
    for member in long_lived_cluster.nodes:
        member.check_running()


@pytest.fixture
def authority(pipit: Binary, tmp_path: Path) -> Authority:
    return Authority(pipit, tmp_path / "tls")


@pytest.fixture
def card(tmp_path: Path) -> Iterator[Card]:
    with new_image(tmp_path, 8 << 30) as image, sd_card(image) as mounted:
        yield mounted


@pytest.fixture
def topic() -> str:
    """A name that no other test uses, as a topic or as a group."""
    return f"readings-{uuid.uuid4().hex[:8]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        fixtures = item.funcargs or {}
        folders = [fixtures.get("tmp_path"), getattr(fixtures.get("long_lived_cluster"), "folder", None)]
        for log in sorted(log for folder in folders if isinstance(folder, Path) for log in folder.glob("*.log")):
            report.sections.append((str(log), tail(log)))
    return report
