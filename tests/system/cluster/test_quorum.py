"""Witnesses, life without a quorum, and `pipit cluster recover`."""

import shutil
from contextlib import suppress

import pytest

from rig.pipit import run
from rig.site import change, cluster_command, kill_together, start_together, status, wait_for_status
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.waiting import wait_for
from system import stock
from system.clients import CLIENTS
from system.cluster.traffic import checked_traffic
from system.records import assert_once_and_in_order, generate_records


def wait_until_alone(node):
    wait_for_status("the controller to be missed", node, lambda now: now.controller is None)


def write(address, topic, records):
    """Returns the records with the places at which they were acknowledged."""
    writer = stock.Writer(address, topic)
    writer.send(records)
    writer.flush()
    return writer.acknowledged


def test_two_nodes_and_a_witness_stay_writable_through_the_loss_of_any_one(site, topic):
    first, second = site.grow(2)
    witness = site.add(settings={"node.witness": "true"})
    site.settle()
    create_topic(first.address, topic)
    with checked_traffic(site, topic) as traffic:
        for victim in site.nodes:
            victim.kill()
            traffic.wait_for_progress()
            victim.start()
            members = site.settle().members

    assert {node_id: (each.voter, each.witness) for node_id, each in members.items()} == {
        101: (True, False),
        102: (True, False),
        103: (True, True),
    }
    assert members[witness.node_id].replicas == 0
    agreed = wait_until_healthy([first.address, second.address], topic)
    assert agreed.brokers == {101: first.address, 102: second.address}
    assert all(each.in_sync == {101, 102} for each in agreed.topics[topic].values())
    with pytest.raises(RuntimeError, match="3 replicas need 3 brokers"):
        create_topic(first.address, "wide", replicas=3)


def test_the_survivor_of_three_serves_at_once_and_takes_writes_after_recover(site, topic):
    *destroyed, survivor = site.grow(3)
    create_topic(survivor.address, topic, replicas=3)
    records = generate_records(900)
    # A follower hears of a watermark with the next records at the latest.
    surely_known = write(survivor.address, topic, records[:300])
    acknowledged = surely_known + write(survivor.address, topic, records[300:600])
    kill_together(destroyed)
    for node in destroyed:
        shutil.rmtree(node.data_dir)
    assert set(surely_known) <= set(stock.read_log(survivor.address, topic)) <= set(acknowledged)

    wait_until_alone(survivor)
    wait_for_status("the others to show as down", survivor, lambda now: sum(each.live for each in now.members.values()) == 1)
    plan = cluster_command(survivor, "recover")
    assert plan.returncode == 2, plan.stderr
    assert "may be lost" in plan.stdout
    assert "may run on" in plan.stdout
    assert status(survivor).controller is None

    change(survivor, "recover")
    wait_for_status("the survivor to lead", survivor, lambda now: now.controller == survivor.node_id and not now.offline)
    assert sorted(stock.read_log(survivor.address, topic)) == sorted(acknowledged)
    stock.write(survivor.address, topic, records[600:])
    create_topic(survivor.address, "made-afterwards")
    survivor.kill()
    survivor.start()
    assert_once_and_in_order(stock.read(survivor.address, topic, at_least=900), records)


@pytest.mark.parametrize("returning", ["still running", "rebooted"])
def test_old_members_set_diverging_records_aside_and_rejoin(wired_site, network, topic, returning):
    site = wired_site
    *old, survivor = site.grow(3)
    create_topic(survivor.address, topic, partitions=3, replicas=3)
    records = generate_records(600)
    kept = write(survivor.address, topic, records[:300])
    island = site.hosts[survivor]
    network.split([island], [network.clients, *(site.hosts[node] for node in old)])

    def run_on():
        return all(each.in_sync == {101, 102} for node in old for each in metadata(node.address).topics[topic].values())

    wait_for("the other two to carry on", run_on)
    stock.write(old[0].address, topic, [(key, b"diverging " + value) for key, value in records[:100]])
    wait_until_alone(survivor)
    change(survivor, "recover")
    with island.entered():
        kept += write(survivor.address, topic, records[300:])

    if returning == "rebooted":
        kill_together(old)
    network.heal()
    if returning == "rebooted":
        start_together(old)
    # The survivor's view first: until they meet it, the old members have a settled cluster of their own.
    wait_for_status("the old members to rejoin", survivor, lambda now: now.settled and len(now.members) == 3)
    site.settle()
    assert all(each.in_sync == {101, 102, 103} for each in wait_until_healthy(site.addresses, topic).topics[topic].values())
    for node in old:
        assert "set aside" in node.log.read_text()
        files = map(str, (node.data_dir / "set-aside").glob("*/*.log"))
        aside = [line.split(b"\t")[4] for line in run(site.binary, "inspect", *files).splitlines()]
        assert sorted(aside) == sorted(b"diverging " + value for _key, value in records[:100])

    survivor.kill()
    wait_for("the old members to take over", run_on)
    assert sorted(stock.read_log(old[0].address, topic)) == sorted(kept)


def test_a_gateway_cut_off_and_rebooted_takes_writes_to_its_own_partitions(wired_site, network):
    site = wired_site
    *peers, gateway = site.grow(3)
    for name in ("one", "two", "three"):
        create_topic(gateway.address, name, partitions=1, replicas=1)
    before = metadata(gateway.address)
    [topic] = [name for name, partitions in before.topics.items() if partitions[0].replicas == [gateway.node_id]]
    records = generate_records(200)
    stock.write(gateway.address, topic, records[:100])

    network.split([site.hosts[gateway], network.clients], [site.hosts[node] for node in peers])
    gateway.kill()
    gateway.spawn()

    # It calls itself ready only once it has met a controller.
    def answer():
        gateway.check_running()
        with suppress(ConnectionRefusedError):
            return metadata(gateway.address)

    after = wait_for("the gateway to answer", answer)
    assert (after.cluster_id, sorted(after.topics)) == (before.cluster_id, sorted(before.topics))
    assert after.topics[topic][0].leader == gateway.node_id
    java = next(client for client in CLIENTS if client.name == "java")
    java.produce(gateway.address, topic, records[100:])
    assert stock.read(gateway.address, topic) == records

    network.heal()
    site.settle()
    assert stock.read(peers[0].address, topic) == records
