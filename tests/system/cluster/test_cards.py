"""A blank card, a clone, an old image, and a card from another site."""

import shutil

import pytest

from rig.pipit import Node, new_secret
from rig.site import cluster_command, kill_together, status, wait_for_status
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.cluster.traffic import checked_traffic
from system.records import generate_records


def assert_equal_replicas(site, topic):
    site.settle()
    kill_together(site.nodes)
    reports = [node.inspect()["partitions"] for node in site.nodes]
    held = [{each["partition"]: (each["records"], each["checksum"]) for each in report if each["topic"] == topic} for report in reports]
    assert held[0]
    assert held == [held[0]] * len(held)


def image_of(site, node, image):
    assert node.stop() == 0
    shutil.copytree(node.data_dir, image)
    node.start()
    site.settle()


def test_a_blank_card_replaces_a_dead_one(site, topic, tmp_path):
    dead, *others = site.grow(3)
    create_topic(dead.address, topic)
    with checked_traffic(site, topic) as traffic:
        dead.kill()
        site.nodes.remove(dead)
        traffic.wait_for_progress()
        (tmp_path / "blank").mkdir()
        blank = site.add(dead.node_id, volume=tmp_path / "blank")
        site.settle()
        assert metadata(others[0].address).brokers[dead.node_id] == blank.address
        # Only a full member, with a vote and with every record, carries the cluster through this.
        others[0].kill()
        traffic.wait_for_progress()
        others[0].start()
    assert_equal_replicas(site, topic)


def test_a_clone_is_noticed_and_does_no_harm(site, topic, tmp_path):
    original = site.grow(3)[2]
    create_topic(original.address, topic)
    clone = site.make(original.node_id, volume=tmp_path / "clone")
    clone.log = tmp_path / "clone.log"
    with checked_traffic(site, topic) as traffic:
        image_of(site, original, clone.data_dir)
        traffic.wait_for_progress()
        clone.spawn()
        assert clone.process.wait(PATIENCE_SECONDS) > 0
        assert "clone" in clone.log.read_text().replace(str(clone.data_dir), "")
        site.settle()
        assert all(metadata(address).brokers[original.node_id] == original.address for address in site.addresses)
    assert_equal_replicas(site, topic)


def test_an_old_image_is_noticed_and_catches_up(site, topic, tmp_path):
    node = site.grow(3)[0]
    create_topic(node.address, topic)
    with checked_traffic(site, topic) as traffic:
        image_of(site, node, tmp_path / "image")
        traffic.wait_for_progress()
        create_topic(node.address, "made-after-the-image")
        node.kill()
        shutil.rmtree(node.data_dir)
        (tmp_path / "image").rename(node.data_dir)
        node.spawn()
        wait_for("the old image to be noticed", lambda: "older than the cluster remembers" in node.log.read_text())
        node.wait_until_ready()
        wait_for_status("the node to join again", site.nodes[1], lambda now: now.settled)
        wait_for("the later topic", lambda: "made-after-the-image" in metadata(node.address).topics)
    assert_equal_replicas(site, topic)


@pytest.mark.parametrize("origin", ["a lone broker", "another cluster"])
def test_joining_with_another_clusters_data_is_refused_and_wipes_nothing(pipit, site, topic, tmp_path, origin):
    stranger = Node(pipit, tmp_path, node_id=201, secret=new_secret(pipit) if origin == "another cluster" else None)
    records = generate_records(100)
    with stranger.killed_at_exit():
        stranger.start()
        create_topic(stranger.address, topic, partitions=1)
        stock.write(stranger.address, topic, records)
        assert stranger.stop() == 0

        [member] = site.grow(1)
        joiner = site.make(stranger.node_id)
        joiner.spawn()
        wait_for("the refusal", lambda: "another cluster" in joiner.log.read_text())
        assert list(status(member).members) == [member.node_id]
        assert topic not in metadata(member.address).topics
        joiner.kill()

        stranger.start()
        assert stock.read(stranger.address, topic, at_least=len(records)) == records


def test_a_node_that_ran_alone_and_holds_nothing_can_join(pipit, site, tmp_path):
    [member] = site.grow(1)
    joiner = site.make(202)
    lone = Node(pipit, tmp_path, node_id=1)
    with lone.killed_at_exit():
        lone.start()
        assert lone.stop() == 0
    lone.data_dir.rename(joiner.data_dir)
    joiner.start()
    assert list(status(member).members) == [member.node_id, 202]


def test_a_partition_whose_only_copy_is_gone_is_given_up_without_harm_to_the_rest(site, topic, tmp_path):
    node, _, holder = site.grow(3)
    create_topic(node.address, topic, partitions=3, replicas=1)
    stock.write(node.address, topic, generate_records(100))
    [lost] = [index for index, each in metadata(node.address).topics[topic].items() if each.replicas == [holder.node_id]]
    kept = sorted(entry for entry in stock.read_log(node.address, topic) if entry[0][0] != lost)
    holder.kill()
    site.nodes.remove(holder)
    wait_for_status("a partition to go offline", node, lambda now: now.controller and now.offline)
    plan = cluster_command(node, "remove", holder.node_id, "--abandon", "--yes")
    assert (plan.returncode, f"{topic}-{lost}" in plan.stdout) == (0, True), plan.stderr
    site.settle()
    assert sorted(stock.read_log(node.address, topic)) == kept
    stock.write(node.address, topic, generate_records(100))
