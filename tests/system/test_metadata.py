"""Any broker is a bootstrap server."""

from collections import Counter

from confluent_kafka.admin import AdminClient, NewTopic

from rig.batches import batch_of
from rig.calls import call
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.waiting import wait_for
from rig.wire import Connection
from system import stock
from system.records import generate_records


def test_every_broker_gives_the_same_complete_metadata(cluster):
    addresses = [node.address for node in cluster.nodes]
    shapes = {"one": (1, 1), "two": (4, 2), "three": (9, 3)}
    for address, (name, shape) in zip(addresses, shapes.items(), strict=True):
        create_topic(address, name, *shape)

    agreed = wait_until_healthy(addresses, "three")
    assert agreed.brokers == {node.node_id: node.address for node in cluster.nodes}
    assert agreed.cluster_id
    for name, (partitions, replicas) in shapes.items():
        assert sorted(agreed.topics[name]) == list(range(partitions))
        assert all(each.healthy and len(each.in_sync) == replicas for each in agreed.topics[name].values())
    assert all(metadata(address).controller in agreed.brokers for address in addresses)


def test_a_follower_names_the_leader_in_its_errors(shared_cluster, topic):
    addresses = {node.node_id: node.address for node in shared_cluster.nodes}
    create_topic(addresses[101], topic, partitions=1, replicas=3)
    leader = wait_until_healthy(list(addresses.values()), topic).topics[topic][0].leader
    with Connection(next(address for node_id, address in addresses.items() if node_id != leader)) as follower:
        written = call(follower, "Produce", 12, acks=-1, topic_data=[{"name": topic, "partition_data": [{"records": batch_of(b"")}]}])
        topic_id = call(follower, "Metadata", 12, topics=[{"name": topic}])["topics"][0]["topic_id"]
        read = call(follower, "Fetch", 16, topics=[{"topic_id": topic_id, "partitions": [{}]}])
    for answer, partitions in ((written, "partition_responses"), (read, "partitions")):
        assert answer["responses"][0][partitions][0]["current_leader"]["leader_id"] == leader
        assert [f"{each['host']}:{each['port']}" for each in answer["node_endpoints"]] == [addresses[leader]]


def test_the_survivors_agree_on_new_leaders(cluster, topic):
    victim, *survivors = cluster.nodes
    create_topic(victim.address, topic, partitions=6, replicas=3)
    before = metadata(victim.address).topics[topic]
    victim.kill()

    def agreed_without_victim():
        first, second = (metadata(node.address) for node in survivors)
        return first == second and all(each.in_sync == {102, 103} for each in first.topics[topic].values()) and first

    after = wait_for("the survivors to agree", agreed_without_victim).topics[topic]
    for index, partition in after.items():
        assert partition.leader in (102, 103)
        assert partition.replicas == before[index].replicas
        assert partition.leader == before[index].leader or partition.leader_epoch > before[index].leader_epoch


def test_a_topic_made_by_writing_is_spread_evenly(cluster, topic):
    stock.write(cluster.nodes[1].address, topic, generate_records(10))
    partitions = wait_until_healthy([node.address for node in cluster.nodes], topic).topics[topic].values()
    assert Counter(partition.leader for partition in partitions) == {101: 2, 102: 2, 103: 2}
    assert all(sorted(partition.replicas) == [101, 102, 103] for partition in partitions)


def test_a_lone_broker_makes_two_partitions_of_one_replica(node, topic):
    stock.write(node.address, topic, generate_records(10))
    assert [partition.replicas for partition in metadata(node.address).topics[topic].values()] == [[101], [101]]


def test_an_admin_client_deletes_a_topic_and_makes_it_anew(shared_cluster, topic):
    addresses = [node.address for node in shared_cluster.nodes]
    admin = AdminClient({"bootstrap.servers": addresses[1]})
    assert sorted(broker.id for broker in admin.describe_cluster().result().nodes) == [101, 102, 103]
    create_topic(addresses[0], topic)
    stock.write(addresses[0], topic, generate_records(100))

    admin.delete_topics([topic])[topic].result()
    wait_for("every broker to drop the topic", lambda: all(topic not in metadata(address).topics for address in addresses))
    admin.create_topics([NewTopic(topic, 2, 3)])[topic].result()
    assert len(wait_until_healthy(addresses, topic).topics[topic]) == 2
    assert stock.read(addresses[2], topic) == []
