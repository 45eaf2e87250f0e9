"""One partition past 4 GiB on the ARMv6 build, whose usize ends there. `--partition-mib` moves the mark."""

import random
import struct

import pytest

from rig.batches import batch_of
from rig.partitions import append, fetch, start_offset
from rig.paths import ROOT
from rig.pipit import running_node
from rig.topics import create_topic
from rig.waiting import wait_for
from rig.wire import Connection

pytestmark = pytest.mark.big

MIB = 1 << 20
NOISE = random.Random(1).randbytes(MIB - 200)
MARGIN = 24  # batches on either side of the mark that ARMv6 writes: more than a segment


def batch_at(offset):
    return batch_of(struct.pack(">q", offset) + NOISE)


def write(node, topic, offsets):
    with Connection(node.address) as connection:
        for offset in offsets:
            assert append(connection, topic, batch_at(offset)) == offset


def misread(node, topic, offsets):
    def is_right(offset):
        stored, sent = fetch(connection, topic, offset), batch_at(offset)
        return stored[:8] == struct.pack(">q", offset) and stored[16 : len(sent)] == sent[16:]

    with Connection(node.address) as connection:
        return [offset for offset in offsets if not is_right(offset)]


def test_armv6_appends_reads_and_recovers_past_the_mark(binaries, pytestconfig, topic, tmp_path):
    mark = pytestconfig.getoption("partition_mib")
    host, armv6 = [str(binaries / "release")], [str(ROOT / ".cargo/run-on"), "arm1176", str(binaries / "armv6")]
    end = mark + MARGIN
    with running_node(host, tmp_path, {"storage.upkeep_interval": "200ms"}) as node:
        # A limit that 32 bits would wrap, and a total that they would: either mistake shows in where the log starts.
        create_topic(node.address, topic, partitions=1, settings={"retention.bytes": (end + 1) * MIB})
        write(node, topic, range(mark - MARGIN))
        assert node.stop() == 0

        node.switch_to(armv6)
        node.start()
        write(node, topic, range(mark - MARGIN, end))
        node.kill()
        node.start()
        assert misread(node, topic, [0, mark // 2 - 1, mark // 2, mark // 2 + 1, *range(mark - 2, end)]) == []

        write(node, topic, range(end, end + MARGIN))
        with Connection(node.address) as connection:
            start = wait_for("retention to drop the first segment", lambda: start_offset(connection, topic))
        assert start <= MARGIN
        assert node.stop() == 0

        node.switch_to(host)
        [partition] = [each for each in node.inspect()["partitions"] if each["topic"] == topic]
        assert (partition["end_offset"], partition["records"]) == (end + MARGIN, end + MARGIN - start)
