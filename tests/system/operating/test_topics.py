"""`pipit topic`."""

import re

from rig.shell import Shell
from rig.topics import metadata, wait_until_healthy
from rig.waiting import wait_for


def settled(cluster, topic):
    return wait_until_healthy([node.address for node in cluster.nodes], topic).topics[topic]


def own_settings(shell, topic):
    return {it["name"]: it["value"] for it in shell.json(f"topic describe {topic}")["settings"] if not it["default"]}


def test_create_says_what_was_chosen_and_what_it_costs(shell, shared_cluster, topic):
    asked = f"topic create {topic} --set retention.ms=30d --set retention.bytes=10MB"
    advice = shell.json(f"{asked} --dry-run")
    assert topic not in metadata(shared_cluster.nodes[0].address).topics
    assert advice.pop("room_bytes_per_day") > 0
    figures = {"partitions": 6, "replicas": 3, "records_survive": 2, "writes_survive": 1, "retention_ms": 30 * 86_400_000}
    assert advice == {"topic": topic, **figures, "most_bytes": 180_000_000, "warnings": []}
    said = shell.ok(asked)
    for words in (
        "6 partitions, with 3 replicas",
        "loss of 2 nodes; writes go on with 1 down",
        "3 GB in all, for 30 days, up to about 180 MB",
    ):
        assert words in said
    assert [len(it.replicas) for it in settled(shared_cluster, topic).values()] == [3] * 6
    assert own_settings(shell, topic) == {"retention.ms": "2592000000", "retention.bytes": "10000000"}
    assert "exists already" in shell.refused(asked)
    shell.ok(f"{asked} --if-not-exists")


def test_a_single_replica_is_asked_about_only_in_a_cluster(pipit, shell, node, topic):
    assert "--yes" in shell.refused(f"topic create {topic} --replicas 1", code=2)
    code, shown = shell.at_a_terminal(f"topic create {topic} --replicas 1", "n\n")
    assert (code, "warning: with a single replica" in shown) == (1, True)
    assert shell.at_a_terminal(f"topic create {topic} --replicas 1", "y\n")[0] == 0
    assert "not the loss of their card" in Shell(pipit, bootstrap=node.address).ok(f"topic create {topic}")


def test_list_and_describe_agree_with_what_was_sent(shell, shared_cluster, topic):
    shell.ok(f"topic create {topic} --partitions 2")
    layout = settled(shared_cluster, topic)
    shell.ok(f"produce {topic} --partition 1", stdin=("x" * 999 + "\n") * 100)
    details = shell.json(f"topic describe {topic}")
    assert [(it["leader"], it["replicas"], it["end_offset"]) for it in details["partitions"]] == [
        (layout[index].leader, layout[index].replicas, end) for index, end in enumerate((0, 100))
    ]
    assert 100_000 < details["summary"]["bytes"] < 106_000
    assert details["summary"] in shell.json("topic list")
    heading, *rows = shell.ok("topic list").splitlines()
    [row] = [row for row in rows if row.startswith(topic)]
    assert (row[heading.index("REPLICAS") :].split()[0], row[heading.index("STATE") :]) == ("3", "in sync")


def test_changes_are_explained_first_and_need_consent(shell, shared_cluster, topic):
    shell.ok(f"topic create {topic} --partitions 1 --replicas 1 --yes")
    shell.ok(f"produce {topic}", stdin=("x" * 999 + "\n") * 1000)
    change = f"topic alter {topic} --partitions 3 --replicas 3 --set retention.ms=1h"
    asked = shell.run(change)
    assert (asked.returncode, "Keys will move" in asked.stdout, "may be deleted" in asked.stdout) == (2, True, True)
    assert re.search(r"copies 2\.[01] MB", asked.stdout)
    assert "retention.bytes" in shell.refused(f"{change} --set retention.bytes=much --yes")
    assert ([len(it.replicas) for it in settled(shared_cluster, topic).values()], own_settings(shell, topic)) == ([1], {})

    shell.ok(f"{change} --yes")
    assert [len(it.replicas) for it in settled(shared_cluster, topic).values()] == [3, 3, 3]
    shell.ok(f"topic alter {topic} --set retention.ms=2h")
    wait_for("the setting", lambda: own_settings(shell, topic) == {"retention.ms": "7200000"})
    for setting in ("retention.ms= 1000", "retention.ms=-0", "retention.bytes=1MB", "cleanup.policy=compact"):
        shell.refused(f"topic alter {topic} --set", setting, code=2)
    assert "all groups" in shell.refused("topic delete __consumer_offsets --yes")
    shell.ok(f"topic alter {topic} --unset retention.ms --yes")
    wait_for("the default", lambda: own_settings(shell, topic) == {})
    assert "cannot be taken away" in shell.refused(f"topic alter {topic} --partitions 2")

    assert "1000 offsets (1.0 MB) for good" in shell.refused(f"topic delete {topic}", code=2)
    shell.ok(f"topic delete {topic} --yes")
    wait_for("the topic to go", lambda: topic not in shell.ok("topic list"))
