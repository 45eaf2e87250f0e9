"""`pipit uplink status`, and waiting on it."""

import json
from collections.abc import Callable
from typing import Any

from rig.pipit import Node, run
from rig.waiting import wait_for

Report = dict[str, Any]


def uplink_status(node: Node) -> Report:
    """With its topics by name."""
    node.check_running()
    report: Report = json.loads(run(node.binary, "uplink", "status", "--json", "-b", node.address))
    return report | {"topics": {topic["name"]: topic for topic in report["topics"]}}


def wait_for_uplink(what: str, node: Node, holds: Callable[[Report], object]) -> Report:
    try:
        return wait_for(what, lambda: report if holds(report := uplink_status(node)) else None, interval_seconds=0.1)
    except TimeoutError as error:
        error.add_note(f"node {node.node_id} says {uplink_status(node)}")
        raise


def wait_for_topic(what: str, node: Node, topic: str, holds: Callable[[Report], object]) -> Report:
    report = wait_for_uplink(what, node, lambda now: topic in now["topics"] and holds(now["topics"][topic]))
    found: Report = report["topics"][topic]
    return found


def wait_until_sent(node: Node, topic: str, count: int) -> Report:
    return wait_for_topic(f"{count} records of {topic} to be sent", node, topic, lambda now: now["records_sent"] >= count)
