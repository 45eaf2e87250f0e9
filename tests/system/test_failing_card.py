"""A card that fails its writes or flushes, or turns read-only: whatever is acknowledged must be there after a power cut."""

import random

import pytest

from rig.batches import batch_of
from rig.partitions import KAFKA_STORAGE_ERROR, REQUEST_TIMED_OUT, RefusedError, append
from rig.pipit import running_node
from rig.topics import create_topic
from rig.waiting import wait_for
from rig.wire import Connection
from system.stock import read_values

TOPIC = "readings"
FAULTS = {
    "writes": lambda card: card.fail(writes=True),
    "flushes": lambda card: card.fail(flushes=True),
    "read-only": lambda card: card.turn_read_only(),
}


@pytest.fixture
def node(pipit, card, tmp_path):
    with running_node(pipit, tmp_path, volume=card.path) as started:
        create_topic(started.address, TOPIC, partitions=1)
        yield started


def write(node, size, count, timeout_ms=60_000):
    """Returns the values that were acknowledged, by offset."""
    acknowledged = {}
    with Connection(node.address) as connection:
        for value in (random.randbytes(size) for _ in range(count)):
            try:
                acknowledged[append(connection, TOPIC, batch_of(value), timeout_ms=timeout_ms)] = value
            except RefusedError as refusal:
                if refusal.code not in (KAFKA_STORAGE_ERROR, REQUEST_TIMED_OUT):
                    raise
    return acknowledged


def lost(node, acknowledged):
    return sorted(offset for offset, _value in acknowledged.items() - read_values(node.address, TOPIC).items())


@pytest.mark.parametrize("size", [200, 200_000], ids=["small", "bulk"])
@pytest.mark.parametrize("fault", FAULTS)
def test_nothing_is_acknowledged_falsely(node, card, fault, size):
    acknowledged = write(node, size, 5)
    assert len(acknowledged) == 5
    # The first consumer makes the topic for offsets. The sync then leaves ext4 with nothing of its own to write for a few seconds.
    assert lost(node, acknowledged) == []
    card.sync()

    FAULTS[fault](card)
    assert list(write(node, size, 3, timeout_ms=500)) == []
    assert lost(node, acknowledged) == []

    def resumed_or_cannot():
        acknowledged.update(write(node, size, 1, timeout_ms=500))
        return len(acknowledged) > 5 or not card.writable()

    # If the fault hit ext4's own journal, the volume stays read-only until it is mounted again.
    card.fail()
    wait_for("writes to resume", resumed_or_cannot)
    print(f"resumed without a restart: {len(acknowledged) > 5}")

    node.check_running()
    card.cut_power()
    node.kill()
    card.power_on()
    node.start()
    assert lost(node, acknowledged) == []
    [offset] = write(node, size, 1)
    assert offset > max(acknowledged)


def test_a_broker_starts_and_serves_reads_on_a_read_only_volume(node, card):
    acknowledged = write(node, 200_000, 3) | write(node, 200, 3)
    assert len(acknowledged) == 6
    node.kill()
    card.unmount()
    card.mount("ro")
    node.start()
    assert lost(node, acknowledged) == []
    assert list(write(node, 200, 1, timeout_ms=500)) == []
