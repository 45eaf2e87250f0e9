"""The rig's network, the soak on it, and gateways that are on two networks."""

import socket
from itertools import product

from confluent_kafka import Producer

from rig.network import SUBNETS
from rig.topics import create_topic, metadata
from rig.waiting import wait_for
from system import stock
from system.cluster.soak import soak
from system.records import assert_once_and_in_order, generate_records


def test_the_rig_loses_packets_one_way_until_it_heals(network):
    def bound(host):
        with host.entered():
            end = socket.socket(type=socket.SOCK_DGRAM)
        end.bind((host.address, 0))
        return end

    near, far = network.add_host(), network.add_host()
    with bound(near) as sender, bound(far) as receiver:
        sender.sendto(b"before", receiver.getsockname())
        assert receiver.recv(16) == b"before"
        network.drop([near], [far])
        sender.sendto(b"lost", receiver.getsockname())
        receiver.sendto(b"back", sender.getsockname())
        assert sender.recv(16) == b"back"
        network.heal()
        sender.sendto(b"after", receiver.getsockname())
        assert receiver.recv(16) == b"after"


def test_a_moment_of_the_soak(pipit, tmp_path):
    assert soak(pipit, tmp_path, seconds=4, nodes=3, seed=1) == []


def test_each_client_is_given_addresses_on_its_own_network(wired_site, network, topic):
    gateways = [wired_site.add(host=network.add_host(*SUBNETS)) for _ in range(3)]
    create_topic(gateways[0].address, topic)
    records = generate_records(400)
    for subnet, share in zip(SUBNETS, (records[:200], records[200:]), strict=True):
        reachable = {node.node_id: f"{wired_site.hosts[node].addresses[subnet]}:{node.address.split(':')[1]}" for node in gateways}
        with network.add_host(subnet).entered():
            assert [metadata(address).brokers for address in reachable.values()] == [reachable] * 3
            stock.write(reachable[102], topic, share)
            received = stock.read(reachable[103], topic)
    assert_once_and_in_order(received, records)


def test_clients_that_hear_two_leaders_during_a_split_all_find_the_right_one(wired_site, network, topic):
    stand_in, *others = wired_site.grow(3)
    create_topic(stand_in.address, topic)
    partitions = metadata(stand_in.address).topics[topic]
    # Asking all the time makes it likely that both answers come at once.
    eager = {"bootstrap.servers": wired_site.bootstrap, "topic.metadata.refresh.interval.ms": 1, "metadata.max.age.ms": 900_000}
    producers = [Producer({**eager, "enable.sparse.connections": False, "log_level": 2}) for _ in range(4)]

    def write_everywhere():
        for producer, partition in product(producers, partitions):
            producer.produce(topic, b"21.5", partition=partition)

    for _ in range(2):
        write_everywhere()
        network.split([wired_site.hosts[stand_in]], [wired_site.hosts[node] for node in others])
        wait_for("it to stand in", lambda: {each.leader for each in metadata(stand_in.address).topics[topic].values()} == {101})
        write_everywhere()
        network.heal()
        wired_site.settle()
        write_everywhere()
        assert [producer.flush(30) for producer in producers] == [0] * len(producers)
