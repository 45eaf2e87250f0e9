"""Apache Kafka's own tools change and describe a cluster. Each call starts a JVM, so there are few."""

import json
import re
import subprocess

from rig.paths import KAFKA_CLASSPATH
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system.cluster.traffic import checked_traffic


def tool(name, node, *arguments):
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", KAFKA_CLASSPATH, f"org.apache.kafka.tools.{name}"]
    command = [*java, "--bootstrap-server", node.address, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_topics_reassign_and_leader_election(site, topic, tmp_path):
    node = site.grow(3)[0]
    create_topic(node.address, topic, partitions=1, replicas=2)

    def partitions():
        return wait_until_healthy(site.addresses, topic).topics[topic]

    with checked_traffic(site, topic):
        tool("TopicCommand", node, "--alter", "--topic", topic, "--partitions", 2)
        wait_for("the second partition", lambda: len(partitions()) == 2)

        # One partition moves off its leader. The other keeps its replicas, and prefers another leader.
        first, second = partitions()[0].replicas, partitions()[1].replicas
        wanted = {0: [*{101, 102, 103} - set(first), first[1]], 1: second[::-1]}
        plan = tmp_path / "plan.json"
        moves = [{"topic": topic, "partition": index, "replicas": replicas} for index, replicas in wanted.items()]
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))
        reassign = "reassign.ReassignPartitionsCommand"
        assert "Successfully started" in tool(reassign, node, "--execute", "--reassignment-json-file", plan)
        wait_for("the moves", lambda: {index: each.replicas for index, each in partitions().items()} == wanted)
        assert "No partition reassignments found" in tool(reassign, node, "--list")

        printed = tool("LeaderElectionCommand", node, "--election-type", "preferred", "--topic", topic, "--partition", 1)
        assert re.search("Successfully completed|already elected", printed)
        wait_for("the preferred leader", lambda: partitions()[1].leader == wanted[1][0])


def test_metadata_quorum(site):
    site.grow(4)
    now = site.settle()
    asked = next(node for node in site.nodes if node.node_id != now.controller)
    fields = dict(re.findall(r"^(\w+): +(.*)$", tool("MetadataQuorumCommand", asked, "describe", "--status"), re.MULTILINE))
    assert fields["ClusterId"] == now.cluster_id == metadata(asked.address).cluster_id
    assert int(fields["LeaderId"]) == now.controller
    assert int(fields["HighWatermark"]) > 0
    for name, votes in (("CurrentVoters", True), ("CurrentObservers", False)):
        listed = {int(node_id) for node_id in re.findall(r'"id": (\d+)', fields[name])}
        assert listed == {node_id for node_id, member in now.members.items() if member.voter == votes}
