"""The job that pipit exists for: keyed lines go into three brokers, one of which dies, and come out once each and in order."""

from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import Consumer

from rig.pipit import Cluster
from rig.topics import create_topic, wait_until_healthy
from rig.waiting import wait_for
from system.records import Record, assert_once_and_in_order, keyed
from system.stock import Writer, record_of

TOPIC = "readings"


class GroupOfTwo:
    """Polls both members from one thread, so that `received` is in the order in which the group got its records."""

    def __init__(self, bootstrap: str) -> None:
        settings = {"bootstrap.servers": bootstrap, "group.id": "dashboard", "auto.offset.reset": "earliest", "check.crcs": "true"}
        self.received: list[Record] = []
        self._members = [Consumer(settings), Consumer(settings)]
        for member in self._members:
            member.subscribe([TOPIC])

    def wait_until_sharing(self, partitions: int) -> None:
        def sharing() -> bool:
            self._poll()
            first, second = ({assigned.partition for assigned in member.assignment()} for member in self._members)
            return bool(first and second) and sorted([*first, *second]) == list(range(partitions))

        wait_for("both consumers to hold partitions", sharing, interval_seconds=0)

    def wait_for_records(self, count: int) -> None:
        def arrived() -> bool:
            self._poll()
            return len(self.received) >= count

        wait_for(f"the group to read {count} records", arrived, interval_seconds=0)

    def close(self) -> None:
        for member in self._members:
            member.close()

    def _poll(self) -> None:
        # One at a time: librdkafka's batch call can drop records that it has gathered when a rebalance interrupts it.
        for member in self._members:
            while (message := member.poll(0.05)) is not None:
                self.received.append(record_of(message))


def stop_and_compare_replicas(cluster: Cluster, topic: str, records: int) -> None:
    wait_until_healthy([node.address for node in cluster.nodes], topic)
    assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
    replicas = []
    for node in cluster.nodes:
        report = node.inspect()
        assert report["problems"] == []
        held = (partition for partition in report["partitions"] if partition["topic"] == topic and partition["end_offset"])
        replicas.append({each["partition"]: (each["records"], each["end_offset"], each["checksum"]) for each in held})
    assert replicas[0] == replicas[1] == replicas[2]
    assert sum(count for count, _end, _checksum in replicas[0].values()) == records


def run_main_job(cluster: Cluster, lines: Sequence[bytes]) -> None:
    """Leaves the cluster stopped."""
    records = keyed(lines)
    half, three_quarters = (len(records) + 1) // 2, (3 * len(records) + 3) // 4
    addresses = [node.address for node in cluster.nodes]
    # The hardest one to lose: the founder, a leader of partitions, and the only address that the producer was given.
    victim = cluster.nodes[0]

    create_topic(victim.address, TOPIC, replicas=3)
    partitions = wait_until_healthy(addresses, TOPIC).topics[TOPIC]
    assert victim.node_id in {partition.leader for partition in partitions.values()}

    writer = Writer(victim.address, TOPIC)
    writer.send(records[:half])
    writer.wait_for_acknowledged((half + 1) // 2)
    victim.kill()
    writer.send(records[half:three_quarters])
    writer.flush()

    victim.start()
    wait_until_healthy(addresses, TOPIC)
    with closing(GroupOfTwo(cluster.nodes[2].address)) as group:
        # The last quarter waits for this, so that both consumers are sure to have work.
        group.wait_until_sharing(len(partitions))
        writer.send(records[three_quarters:])
        writer.flush()
        del writer
        group.wait_for_records(len(records))

    assert_once_and_in_order(group.received, records)
    stop_and_compare_replicas(cluster, TOPIC, len(records))
