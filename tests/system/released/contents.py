"""What each folder here holds. `python -m system.released.contents PIPIT ARCHIVE` writes one, for a release with new formats."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

from rig.pipit import Node, run, running_node
from rig.topics import create_topic
from system import stock

TOPICS: dict[str, dict[str, object]] = {
    "readings": {"retention.ms": -1, "segment.bytes": 1 << 20},
    "orders": {"retention.ms": -1},
    "state": {"cleanup.policy": "compact"},
}
# In a segment, written in place, and in the journal alone.
SETTLED = [(b"sensor-%d" % (number % 7), b"%d" % number) for number in range(300)]
LARGE = [(b"large-%d" % number, bytes([number]) * 600_000) for number in range(3)]
JOURNALED = [(b"late", b"%d" % number) for number in range(20)]
COMMITTED, ABORTED = (b"order", b"committed"), (b"order", b"aborted")
STATE = b"on"
GROUP, GROUP_OFFSET, TRANSACTIONAL_ID = "export", 120, "till"
USER, PASSWORD = "press", "a password for tests"


def _write_transactions(node: Node) -> None:
    producer = Producer({"bootstrap.servers": node.address, "transactional.id": TRANSACTIONAL_ID})
    producer.init_transactions()
    for (key, value), end in ((ABORTED, producer.abort_transaction), (COMMITTED, producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce("orders", value, key)
        producer.flush()
        end()


def write(node: Node) -> None:
    for topic, settings in TOPICS.items():
        create_topic(node.address, topic, 1, settings=settings)
    run(node.binary, "user", "add", USER, "-b", node.address, stdin=PASSWORD.encode())
    run(node.binary, "acl", "allow", "--user", USER, "read", "--topic", "readings", "-b", node.address)
    stock.write(node.address, "readings", SETTLED)
    stock.write(node.address, "state", [(b"valve", STATE)])
    _write_transactions(node)
    node.stop()
    node.start()
    stock.write(node.address, "readings", LARGE)
    stock.write(node.address, "readings", JOURNALED)
    with closing(Consumer({"bootstrap.servers": node.address, "group.id": GROUP})) as consumer:
        consumer.commit(offsets=[TopicPartition("readings", 0, GROUP_OFFSET)], asynchronous=False)
    node.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, running_node([str(Path(sys.argv[1]).resolve())], Path(folder)) as node:
        write(node)
        subprocess.run(
            ["tar", "--create", "--gzip", "--numeric-owner", "--file", sys.argv[2], "-C", folder, node.data_dir.name], check=True
        )


if __name__ == "__main__":
    main()
