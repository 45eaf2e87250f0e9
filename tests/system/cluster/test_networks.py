"""The rig's network, the soak on it, and gateways that are on two networks."""

import socket

from rig.network import SUBNETS
from rig.topics import create_topic, metadata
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
