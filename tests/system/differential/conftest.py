"""A lone Apache Kafka and a lone pipit, set alike, and a run of each test for each version of its API."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from rig.apache_kafka import ApacheKafka
from rig.messages import described_versions
from rig.pipit import Binary, running_node
from system.differential.manual import documented_versions
from system.differential.pair import NODE, Pair
from system.differential.side import Side

_ALIKE = {"num.partitions": "2", "offsets.topic.num.partitions": "3", "group.initial.rebalance.delay.ms": "0"}
# The records' timestamps are years old, and Kafka would delete them for it.
_NO_EXPIRY = {"log.retention.check.interval.ms": "86400000", "log.initial.task.delay.ms": "86400000"}
_ALIKE |= {"transaction.state.log.num.partitions": "3"}
# Kafka would otherwise deal a group's partitions in the background, at most once a second.
_ALIKE |= {"group.consumer.assignment.interval.ms": "0", "group.consumer.assignor.offload.enable": "false"}
# pipit changes a group's protocol only while it is empty.
_ALIKE |= {"group.consumer.migration.policy": "disabled"}
_NO_LINGERING = {"controller.quorum.append.linger.ms": "0", "group.coordinator.append.linger.ms": "0"}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if mark := metafunc.definition.get_closest_marker("api"):
        [api] = mark.args
        versions = [version for version in documented_versions()[api] if version in described_versions(api)]
        metafunc.parametrize(("api", "version"), [(api, version) for version in versions if version >= mark.kwargs.get("since", 0)])


@pytest.fixture(scope="package")
def addresses(pipit: Binary, tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, str]]:
    folder = tmp_path_factory.mktemp("differential")
    kafka = ApacheKafka(folder, _ALIKE | _NO_EXPIRY | _NO_LINGERING, node_id=NODE)
    with kafka.killed_at_exit(), running_node(pipit, folder, {"groups.initial_rebalance_delay": "0s", "groups.leave_delay": "0s"}) as node:
        kafka.start()
        yield kafka.address, node.address


@pytest.fixture
def both(addresses: tuple[str, str], api: str, version: int) -> Iterator[Pair]:
    with ExitStack() as closing:
        yield Pair(Side(addresses[0], closing), Side(addresses[1], closing), api, version)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    yield
    if isinstance(both := item.funcargs.get("both"), Pair):
        assert both.compared
        if both.unexplained:
            pytest.fail("Kafka != pipit\n" + re.sub(r"-[0-9a-f]{8}\b", "", "\n".join(both.unexplained)), pytrace=False)
