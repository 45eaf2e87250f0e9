"""Groups of librdkafka consumers that move no more partitions than they must, and outlive their coordinator."""

from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from rig.calls import call
from rig.pipit import running_node
from rig.topics import create_topic
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection

PROTOCOLS = {
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky", "heartbeat.interval.ms": 100},
    "kip-848": {"group.protocol": "consumer"},
}


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_static_members_keep_their_partitions(site, protocol):
    site.settings["groups.heartbeat_interval"] = "100ms"
    site.grow(3)
    create_topic(site.addresses[0], "line-1", partitions=4)
    members, taken_away = {}, []

    def join(name):
        settings = {"group.id": "readers", "group.instance.id": name, "topic.metadata.refresh.interval.ms": 200}
        members[name] = Consumer({"bootstrap.servers": site.bootstrap, **settings, **protocol})

        def note(_consumer, partitions):
            taken_away.extend(name for _ in partitions)

        members[name].subscribe(["^line-.*"], on_revoke=note, on_lost=note)

    def shares(count):
        def is_dealt():
            for member in members.values():
                member.poll(0.02)
            return all(len(member.assignment()) == count for member in members.values())

        wait_for(f"{count} partitions each", is_dealt, interval_seconds=0)
        return {name: {(each.topic, each.partition) for each in member.assignment()} for name, member in members.items()}

    def commits(member):
        try:
            member.poll(0.02)
            return member.commit(
                offsets=[TopicPartition(each.topic, each.partition, 0) for each in member.assignment()], asynchronous=False
            )
        except KafkaException:
            return None

    with ExitStack() as cleanup:
        cleanup.callback(lambda: [member.close() for member in members.values()])
        join("a")
        shares(4)
        join("b")
        shares(2)
        assert taken_away == ["a", "a"]
        create_topic(site.addresses[0], "line-2", partitions=2)
        before = shares(3)

        members.pop("b").close()
        join("b")
        assert shares(3) == before
        taken_away[:] = [name for name in taken_away if name == "a"]

        with Connection(site.addresses[0]) as connection:
            coordinator = call(connection, "FindCoordinator", 3, key="readers")["node_id"]
        next(node for node in site.nodes if node.node_id == coordinator).kill()
        for member in members.values():
            wait_for("a commit at the new coordinator", lambda member=member: commits(member))
        assert (shares(3), taken_away) == (before, ["a", "a"])


def test_offsets_expire(pipit, tmp_path, topic):
    settings = {"groups.offsets_retention": "3s", "storage.upkeep_interval": "50ms"}
    with running_node(pipit, tmp_path, settings) as node, closing(Consumer({"bootstrap.servers": node.address, "group.id": "old"})) as old:
        create_topic(node.address, topic, partitions=1)
        old.commit(offsets=[TopicPartition(topic, 0, 7)], asynchronous=False)
        wait_for("the offset to expire", lambda: old.committed([TopicPartition(topic, 0)], PATIENCE_SECONDS)[0].offset < 0)
        assert 'group "old" has outlasted groups.offsets_retention' in node.log.read_text()
