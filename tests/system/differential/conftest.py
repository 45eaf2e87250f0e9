"""A lone Apache Kafka and a lone pipit, set alike, and a run of each test for each version of its API."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from rig.apache_kafka import WITH_ACLS, ApacheKafka, sasl_settings
from rig.messages import described_versions
from rig.pipit import Binary, running_node
from rig.server import Server
from system.differential.manual import documented_versions
from system.differential.pair import NODE, Pair
from system.differential.side import Side
from system.differential.user import PLAIN_LOGINS

_ALIKE = {"num.partitions": "2", "offsets.topic.num.partitions": "3", "group.initial.rebalance.delay.ms": "0"}
# The records' timestamps are years old, and Kafka would delete them for it.
_NO_EXPIRY = {"log.retention.check.interval.ms": "86400000", "log.initial.task.delay.ms": "86400000"}
_ALIKE |= {"transaction.state.log.num.partitions": "3"}
# Kafka would otherwise deal a group's partitions in the background, at most once a second.
_ALIKE |= {"group.consumer.assignment.interval.ms": "0", "group.consumer.assignor.offload.enable": "false"}
# pipit changes a group's protocol only while it is empty.
_ALIKE |= {"group.consumer.migration.policy": "disabled"}
_NO_LINGERING = {"controller.quorum.append.linger.ms": "0", "group.coordinator.append.linger.ms": "0"}
_LOGINS = WITH_ACLS | sasl_settings("sasl", PLAIN_LOGINS) | {"connection.failed.authentication.delay.ms": "0"}
_LOGINS |= {"connections.max.reauth.ms": "3600000"}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if mark := metafunc.definition.get_closest_marker("api"):
        [api] = mark.args
        versions = [version for version in documented_versions()[api] if version in described_versions(api)]
        versions = versions[-1:] if mark.kwargs.get("newest") else versions
        metafunc.parametrize(("api", "version"), [(api, version) for version in versions if version >= mark.kwargs.get("since", 0)])


@pytest.fixture(scope="package")
def brokers(pipit: Binary, tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Server, Server]]:
    folder = tmp_path_factory.mktemp("differential")
    kafka = ApacheKafka(folder, _ALIKE | _NO_EXPIRY | _NO_LINGERING | _LOGINS, node_id=NODE, listeners={"sasl": "SASL_PLAINTEXT"})
    settings = {"groups.initial_rebalance_delay": "0s", "groups.leave_delay": "0s", "auth.reauthenticate_after": "1h"}
    with kafka.killed_at_exit(), running_node(pipit, folder, settings, listeners={"sasl": {"allow_anonymous": "false"}}) as node:
        kafka.start()
        yield kafka, node


@pytest.fixture
def both(brokers: tuple[Server, Server], api: str, version: int) -> Iterator[Pair]:
    with ExitStack() as closing:
        yield Pair(Side(brokers[0], closing), Side(brokers[1], closing), api, version)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    yield
    if isinstance(both := item.funcargs.get("both"), Pair):
        assert both.compared
        if both.unexplained:
            pytest.fail("Kafka != pipit\n" + re.sub(r"-[0-9a-f]{8}\b", "", "\n".join(both.unexplained)), pytrace=False)
