"""A change that is impossible, past a limit or not confirmed gives its reason, and changes nothing."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewPartitions

from rig.site import cluster_command, status, wait_for_status
from rig.topics import create_topic, metadata
from system import stock
from system.records import assert_once_and_in_order, generate_records


def layout(node):
    replicas = {name: [each.replicas for each in partitions.values()] for name, partitions in metadata(node.address).topics.items()}
    now = status(node)
    return replicas, {node_id: member.leaving for node_id, member in now.members.items()}, now.moving


def refusal(node, *arguments):
    before = layout(node)
    result = cluster_command(node, *arguments, "--yes")
    assert result.returncode == 1, result.stdout + result.stderr
    assert layout(node) == before
    return result.stderr


def refused_partitions(node, topic, count):
    admin = AdminClient({"bootstrap.servers": node.address})
    with pytest.raises(KafkaException) as raised:
        admin.create_partitions([NewPartitions(topic, count)])[topic].result()
    return raised.value.args[0]


def test_without_yes_a_command_only_prints_its_plan(site, topic):
    node = site.grow(2)[0]
    create_topic(node.address, topic, partitions=6, replicas=1)
    site.grow(1)
    create_topic(node.address, "with-the-default")
    before = layout(node)
    for arguments in (["rebalance"], ["remove", 102], ["replicas", topic, 2], ["replicas", "with-the-default", 3]):
        plan = cluster_command(node, *arguments)
        assert (plan.returncode, bool(plan.stdout)) == (2, True), plan.stderr
        assert layout(node) == before


def test_more_replicas_than_brokers(site, topic):
    node = site.grow(2)[0]
    create_topic(node.address, topic)
    assert "brokers" in refusal(node, "replicas", topic, 3)
    with pytest.raises(RuntimeError, match="3 replicas need 3 brokers, and the cluster has 2"):
        create_topic(node.address, "wide", replicas=3)


def test_things_that_are_not_there(site, topic):
    [node] = site.grow(1)
    assert "777" in refusal(node, "remove", 777)
    assert topic in refusal(node, "replicas", topic, 1)


def test_removing_a_dead_node_that_has_the_only_copy(site, topic):
    node, _, holder = site.grow(3)
    create_topic(node.address, topic, partitions=3, replicas=1)
    records = generate_records(100)
    stock.write(node.address, topic, records)
    holder.kill()
    assert len(wait_for_status("a partition to go offline", node, lambda now: now.controller and now.offline).offline) == 1
    assert "only" in refusal(node, "remove", holder.node_id)
    holder.start()
    site.settle()
    assert_once_and_in_order(stock.read(node.address, topic), records)


def test_removing_the_last_broker(site):
    [node] = site.grow(1)
    assert refusal(node, "remove", node.node_id)
    site.add(settings={"node.witness": "true"})
    site.settle()
    assert refusal(node, "remove", node.node_id)


def test_removing_the_only_broker_that_runs(site):
    node, other = site.grow(2)
    other.kill()
    wait_for_status("it to be fenced", node, lambda now: not now.members[other.node_id].live)
    assert "is down" in refusal(node, "remove", node.node_id)


def test_a_removal_that_waits_for_a_dead_node_can_be_called_off(site, topic):
    node, leaver, dead, _ = site.grow(4)
    create_topic(node.address, topic, partitions=8)
    before = layout(node)
    dead.kill()
    wait_for_status("it to be fenced", node, lambda now: now.controller and not now.members[dead.node_id].live)
    assert "not being removed" in refusal(node, "remove", leaver.node_id, "--cancel")
    assert cluster_command(node, "remove", leaver.node_id, "--yes", "--no-wait").returncode == 0
    wait_for_status("moves that wait", node, lambda now: now.moving)
    assert cluster_command(node, "remove", leaver.node_id, "--cancel", "--yes", "--no-wait").returncode == 0
    dead.start()
    site.settle()
    assert layout(node)[1:] == before[1:]
    assert any(leaver.node_id in replicas for replicas in layout(node)[0][topic])


def test_recover_while_a_controller_is_in_reach(site):
    for node in site.grow(3):
        assert "controller" in refusal(node, "recover")


def test_fewer_partitions(node, topic):
    create_topic(node.address, topic, partitions=3)
    assert refused_partitions(node, topic, 2).code() == KafkaError.INVALID_PARTITIONS


def test_the_default_limits_are_named(node):
    with pytest.raises(RuntimeError, match=r"limit of 20,?000 \(limits.max_partitions\).*second cluster"):
        create_topic(node.address, "huge", partitions=20_001)
    with pytest.raises(RuntimeError, match=r"broker 101 .*limit of 4,?000 \(limits.max_replicas_per_broker\)"):
        create_topic(node.address, "large", partitions=4001)
    assert metadata(node.address).topics == {}

    create_topic(node.address, "roomy", partitions=2000)
    assert "limits.warn_replicas_per_broker" not in node.log.read_text()
    create_topic(node.address, "one-more", partitions=1)
    assert "limits.warn_replicas_per_broker" in node.log.read_text()


def test_the_limits_hold_for_a_topic_that_grows(site, topic):
    site.settings |= {"limits.max_replicas_per_broker": 4, "limits.max_partitions": 10}
    node = site.grow(2)[0]
    create_topic(node.address, topic, partitions=6, replicas=1)
    assert "limits.max_partitions" in refused_partitions(node, topic, 11).str()
    assert "limits.max_replicas_per_broker" in refused_partitions(node, topic, 9).str()
    assert "limits.max_replicas_per_broker" in refusal(node, "replicas", topic, 2)
    assert len(metadata(node.address).topics[topic]) == 6
