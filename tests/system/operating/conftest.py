"""Sites with HTTP, and a shell on the cluster that the tests share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from confluent_kafka import Consumer

from rig.pipit import Binary, Cluster
from rig.shell import Shell
from rig.site import Site, empty_site
from rig.waiting import wait_for
from rig.web import with_http

HOSTILE = "<img src=x onerror=\"document.title='owned'\"> 'a\\b' \x1b[2J\n\u202e</td>"


@pytest.fixture
def shell(pipit: Binary, shared_cluster: Cluster) -> Shell:
    return Shell(pipit, bootstrap=shared_cluster.nodes[1].address)


@pytest.fixture
def site(pipit: Binary, tmp_path: Path) -> Iterator[Site]:
    with empty_site(pipit, tmp_path) as made:
        made.settings["groups.initial_rebalance_delay"] = "0s"
        for _ in range(3):
            made.add(settings=with_http())
        made.settle()
        yield made


@contextmanager
def member_of(group: str, address: str, topic: str, client_id: str = "reader", protocol: str = "classic") -> Iterator[Consumer]:
    """A stock consumer that has been given partitions, and commits nothing by itself."""
    settings = {"group.id": group, "client.id": client_id, "group.protocol": protocol, "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": address, "auto.offset.reset": "earliest", **settings})
    try:
        consumer.subscribe([topic])
        wait_for("partitions", lambda: (consumer.poll(0.05), consumer.assignment())[1])
        yield consumer
    finally:
        consumer.close()
