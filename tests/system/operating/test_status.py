"""`pipit status`, /status.json and /healthz as a site falls ill."""

import json

from rig.pipit import Node, new_secret, running_node
from rig.ports import reserve_port
from rig.shell import Shell
from rig.waiting import wait_for
from rig.web import get, http_address, metrics, site_status, with_http


def kinds(report):
    return {it["kind"] for it in report["problems"] if it["level"] != "note"}


def health(node):
    try:
        return get(http_address(node), "/healthz")
    except ConnectionRefusedError:
        return None


def test_the_exit_code_judges_the_site_and_healthz_the_node(pipit, site):
    first, second, third = site.nodes
    shell = Shell(pipit, bootstrap=second.address)
    shell.ok("topic create readings")
    assert shell.ok("status --wait 1m").startswith("HEALTHY: all 3 nodes are up")
    assert shell.at_a_terminal("status")[1].startswith("\x1b[1;32mHEALTHY")
    assert "\x1b" not in shell.at_a_terminal("status", NO_COLOR="1")[1]

    third.kill()
    wait_for("the loss", lambda: kinds(site_status(second)) == {"node-down", "under-replicated"})
    result = shell.run("status")
    assert (result.returncode, result.stdout.splitlines()[0]) == (4, "DEGRADED: node 103 is down")
    assert f"--node-id 103 --join {second.peer_address}" in result.stdout

    first.kill()
    wait_for("the quorum's end", lambda: "no-quorum" in kinds(site_status(second)))
    result = shell.run("status --json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"], [it["state"] for it in report["nodes"]]) == (5, "failing", ["down", "up", "down"])
    assert all(it["next_step"] and "blank" not in it["next_step"] for it in report["problems"])
    assert "no controller" in shell.refused("topic alter readings --set retention.ms=30d")
    assert get(http_address(second), "/healthz").status == 200
    second.kill()
    second.spawn()
    wait_for("a good boot without peers", lambda: (it := health(second)) and it.status == 200)

    first.spawn()
    third.spawn()
    shell.ok("status --wait 2m")


def test_a_node_that_cannot_join_is_not_healthy(pipit, tmp_path):
    node = Node(pipit, tmp_path, secret=new_secret(pipit), join=f"127.0.0.1:{reserve_port()}", settings=with_http())
    with node.killed_at_exit():
        node.spawn()
        response = wait_for("an answer", lambda: health(node))
    assert (response.status, response.text) == (
        503,
        "this node has not joined its cluster: no member answers; check cluster.join and the network\n",
    )


def test_dropped_records_and_a_dead_uplink_are_reported(pipit, tmp_path):
    nobody = f"127.0.0.1:{reserve_port()}"
    settings = {"storage.max_size": "64 MiB", "uplink.bootstrap": nobody, "uplink.topics": ".*", "uplink.interval": "100ms", **with_http()}
    with running_node(pipit, tmp_path, settings) as node:
        shell = Shell(pipit, bootstrap=node.address)
        shell.ok("produce bulk", stdin=("x" * 99_999 + "\n") * 800)
        report = wait_for(
            "the uplink's error", lambda: it if "uplink-down" in kinds(it := site_status(node)) and it["uplink"]["dropped"] else None
        )
        assert {("dropped", "degraded"), ("uplink-dropped", "note")} <= {(it["kind"], it["level"]) for it in report["problems"]}

        def adds_up():
            first, now = shell.json("topic describe bulk")["partitions"][0]["first_offset"], metrics(node)
            found = [now[name] for name in ("node_dropped_offsets_total", "uplink_dropped_offsets", "uplink_backlog_offsets")]
            return first > 0 and found == [first, first, 800 - first]

        wait_for("the figures to add up", adds_up)
        assert "*   the uplink is held up" in shell.run("status").stdout
