"""Swapped cards, and sites of two."""

import json

from rig.topics import create_topic
from system.cluster.traffic import checked_traffic
from system.fleet.conftest import OPEN

OF_TWO = OPEN + 'cluster.recover_after = "5s"\n'


def test_each_card_in_turn_is_swapped_under_load(shop):
    site = shop(3, OPEN + 'cluster.replace_after = "5s"\n[topic.readings]\n')
    site.switch_on()
    cluster = site.settle()
    with checked_traffic(site, "readings", consumers=1) as traffic:
        for node in site.nodes:
            node.swap_card()
            node.wait_until_ready()
            assert site.settle() == cluster
            traffic.wait_for_progress()
    report = site.nodes[0].shell.json("status")
    assert [it["id"] for it in report["nodes"]] == [1, 2, 3]
    assert {len(it["in_sync"]) for topic in report["topics"] for it in topic["partitions"]} == {3}


def test_either_of_two_gateways_carries_on_alone(shop):
    site = shop(2, OF_TWO)
    site.switch_on()
    site.settle()
    create_topic(site.nodes[0].address, "readings")
    with checked_traffic(site, "readings", consumers=1) as traffic:
        for votes in (True, True, False):
            node = next(it for it in site.nodes if ((now := it.shell.json("status"))["node"] == now["quorum"]["controller"]) == votes)
            node.kill()
            traffic.wait_for_progress()
            node.start()
            site.settle()


def test_after_a_cut_cable_every_record_is_in_the_log_or_set_aside(network, shop):
    site = shop(2, OF_TWO + "[topic.readings]\npartitions = 1\n")
    site.switch_on()
    site.settle()
    shell, sent = site.nodes[0].shell, ["before"]
    shell.ok("produce readings", stdin="before\n")
    network.split(*([node.host] for node in site.nodes))
    for side, node in enumerate(site.nodes):
        node.wait_for_status("it to carry on", lambda it: it["quorum"]["controller"] == it["node"] and not it["partitions"]["offline"])
        # Some go through the journal, and some straight to a segment.
        for count in (3, 4000, 3):
            lines = [f"{side} {len(sent) + number} {'x' * 100}" for number in range(count)]
            node.shell.ok("produce readings", stdin="\n".join(lines))
            sent += lines
    network.heal()
    site.settle()
    kept = shell.ok("consume readings").splitlines()
    aside = [json.loads(line)["value"] for line in shell.ok("consume readings --set-aside --json").splitlines()]
    assert (sorted(kept + aside), len(aside)) == (sorted(sent), 4006)
    site.nodes[0].wait_for_status("the report", lambda now: any("--set-aside" in it["next_step"] for it in now["problems"]))
