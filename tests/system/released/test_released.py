"""Each archive is a lone node's folder after `kill -9`. None is ever changed or removed."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from rig.pipit import Node, run
from system import stock
from system.released import contents

ARCHIVES = ["format-1.tar.gz"]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_released_folder_opens_whole_and_goes_on(pipit, tmp_path, archive):
    subprocess.run(["tar", "--extract", "--file", Path(__file__).with_name(archive), "--directory", tmp_path], check=True)
    # The time since it was written may count.
    node = Node(pipit, tmp_path, settings={"groups.offsets_retention": "3650 days"}, listeners={"users": {"allow_anonymous": "false"}})
    assert node.inspect()["problems"] == []
    readings = contents.SETTLED + contents.LARGE + contents.JOURNALED
    with node.killed_at_exit():
        node.start()
        assert stock.read(node.address, "readings") == readings
        assert stock.read(node.address, "orders") == [contents.COMMITTED]
        assert stock.read(node.address, "state") == [(b"valve", contents.STATE)]
        with closing(Consumer({"bootstrap.servers": node.address, "group.id": contents.GROUP})) as consumer:
            assert consumer.committed([TopicPartition("readings", 0)])[0].offset == contents.GROUP_OFFSET
        for topic, settings in contents.TOPICS.items():
            described = json.loads(run(pipit, "topic", "describe", topic, "--json", "-b", node.address))
            own = {it["name"]: it["value"] for it in described["settings"] if not it["default"]}
            assert own == {name: str(value) for name, value in settings.items()}

        login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256"}
        login |= {"sasl.username": contents.USER, "sasl.password": contents.PASSWORD, "group.id": "unused"}
        with closing(Consumer({"bootstrap.servers": node.listeners["users"], **login})) as consumer:
            assert list(consumer.list_topics(timeout=60).topics) == ["readings"]

        stock.write(node.address, "readings", [(b"new", b"build")])
        assert node.stop() == 0
        node.start()
        assert stock.read(node.address, "readings") == [*readings, (b"new", b"build")]
