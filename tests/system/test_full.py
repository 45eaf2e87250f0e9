"""A volume that another program fills, and a broker that reaches storage.max_size."""

import random
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from rig import volumes
from rig.batches import batch_of
from rig.partitions import KAFKA_STORAGE_ERROR, REQUEST_TIMED_OUT, RefusedError, append, start_offset
from rig.pipit import running_node
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system import stock
from system.records import generate_records

VOLUME_BYTES = 256 << 20
MAX_BYTES = 32 << 20
SETTINGS = {"storage.segment_size": "1 MiB", "storage.upkeep_interval": "200ms"}
BULK = 200_000


class Filler:
    """Writes to a topic of one partition, and remembers what was acknowledged."""

    def __init__(self, node, topic, settings=None):
        create_topic(node.address, topic, partitions=1, settings=settings)
        self.address, self.topic = node.address, topic
        self.acknowledged = {}

    def write(self, size=BULK):
        """Returns the error code."""
        value = random.randbytes(size)
        with Connection(self.address) as connection:
            try:
                self.acknowledged[append(connection, self.topic, batch_of(value), timeout_ms=2000)] = value
            except RefusedError as refusal:
                if refusal.code not in (KAFKA_STORAGE_ERROR, REQUEST_TIMED_OUT):
                    raise
                return refusal.code
        return 0

    def write_with_retries(self, total_bytes):
        for _ in range(total_bytes // BULK):
            wait_for("a write to be accepted", lambda: self.write() == 0)

    def write_until_refused(self, size=BULK):
        assert any(self.write(size) == KAFKA_STORAGE_ERROR for _ in range(2 * MAX_BYTES // size))

    def start(self):
        with Connection(self.address) as connection:
            return start_offset(connection, self.topic)

    def lost(self):
        """The acknowledged offsets that are not served as they were written."""
        return sorted(offset for offset, _value in self.acknowledged.items() - stock.read_values(self.address, self.topic).items())

    def check_only_oldest_dropped(self):
        assert 0 < self.start() <= max(self.acknowledged)
        lost = self.lost()
        assert lost == sorted(self.acknowledged)[: len(lost)]
        assert lost[-1] < self.start()


def delete_topic(node, topic):
    admin = AdminClient({"bootstrap.servers": node.address})
    admin.delete_topics([topic])[topic].result(PATIENCE_SECONDS)
    wait_for(f"{topic} to go", lambda: topic not in metadata(node.address).topics)


def commit_and_read_back(node, topic, offset):
    with closing(Consumer({"bootstrap.servers": node.address, "group.id": "dashboard", "enable.auto.commit": "false"})) as consumer:
        [answer] = consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
        assert answer.error is None
        return consumer.committed([TopicPartition(topic, 0)], PATIENCE_SECONDS)[0].offset


def used_bytes(node):
    return int(subprocess.run(["du", "--summarize", "--block-size=1", node.data_dir], capture_output=True).stdout.split()[0])


@pytest.fixture(params=["ext4", "tmpfs"])
def volume(request, tmp_path):
    if request.param == "tmpfs":
        with volumes.tmpfs(tmp_path, VOLUME_BYTES) as path:
            yield path
    else:
        with volumes.new_image(tmp_path, VOLUME_BYTES) as image, volumes.plain_disk(image) as disk:
            yield disk.path


@pytest.mark.parametrize(("size", "ending"), [(20_000, "kill"), (BULK, "stop")], ids=["small", "bulk"])
def test_on_a_full_volume_it_restarts_reads_commits_and_deletes_and_later_resumes(pipit, volume, size, ending, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS | {"storage.when_full": "reject"}, volume) as node:
        kept, doomed = Filler(node, "kept"), Filler(node, "doomed")
        kept.write_with_retries(2 << 20)
        doomed.write_with_retries(1 << 20)

        volumes.fill(volume / "other")
        kept.write_until_refused(size)
        getattr(node, ending)()
        node.start()
        assert kept.lost() == []
        assert commit_and_read_back(node, "kept", 3) == 3
        delete_topic(node, "doomed")

        kept.write_until_refused(size)
        (volume / "other").unlink()
        kept.write_with_retries(4 << 20)
        node.kill()
        node.start()
        assert kept.lost() == []


def test_on_a_full_volume_it_drops_the_oldest_and_goes_on(pipit, volume, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS, volume) as node:
        readings = Filler(node, "readings")
        readings.write_with_retries(MAX_BYTES)
        volumes.fill(volume / "other")
        readings.write_with_retries(MAX_BYTES)
        readings.check_only_oldest_dropped()


def test_at_max_size_only_topics_that_allow_it_are_dropped(pipit, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS | {"storage.max_size": MAX_BYTES}) as node:
        # These two are the oldest, and so would be the first to go.
        rejecting = Filler(node, "rejecting", {"when.full": "reject"})
        rejecting.write_with_retries(3 << 20)
        create_topic(node.address, "compacted", partitions=1, settings={"cleanup.policy": "compact"})
        states = [(b"%d" % row, value * 100) for row, (_key, value) in enumerate(generate_records(1000))]
        stock.write(node.address, "compacted", states)

        readings = Filler(node, "readings")
        readings.write_with_retries(2 * MAX_BYTES)
        wait_for("the folder to be within its limit", lambda: used_bytes(node) <= MAX_BYTES)
        readings.check_only_oldest_dropped()
        assert rejecting.lost() == []
        assert stock.read(node.address, "compacted") == states


def test_at_max_size_it_rejects_until_a_topic_is_deleted(pipit, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS | {"storage.max_size": MAX_BYTES, "storage.when_full": "reject"}) as node:
        kept, doomed = Filler(node, "kept"), Filler(node, "doomed")
        doomed.write_with_retries(4 << 20)
        kept.write_until_refused()
        # The limit may be passed by the write that reaches it.
        assert MAX_BYTES // 2 < used_bytes(node) <= MAX_BYTES + (1 << 20)
        assert (kept.lost(), doomed.lost()) == ([], [])
        assert commit_and_read_back(node, "kept", 3) == 3

        delete_topic(node, "doomed")
        kept.write_with_retries(1 << 20)
        assert kept.lost() == []
