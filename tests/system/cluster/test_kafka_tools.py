"""Apache Kafka's own tools change and describe a cluster. Each call starts a JVM, so there are few."""

import json
import random
import re
import subprocess

from confluent_kafka import Producer

from rig.paths import KAFKA_CLASSPATH
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.cluster.traffic import checked_traffic
from system.records import generate_records


def tool(name, node, *arguments, exit_code=0):
    return tool_at(name, node.address, *arguments, exit_code=exit_code)


def tool_at(name, address, *arguments, exit_code=0):
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", KAFKA_CLASSPATH, f"org.apache.kafka.tools.{name}"]
    command = [*java, "--bootstrap-server", address, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == exit_code, result.stdout + result.stderr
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
        assert tool(reassign, node, "--verify", "--reassignment-json-file", plan).count("is completed") == 2

        printed = tool("LeaderElectionCommand", node, "--election-type", "preferred", "--topic", topic, "--partition", 1)
        assert re.search("Successfully completed|already elected", printed)
        wait_for("the preferred leader", lambda: partitions()[1].leader == wanted[1][0])


def test_a_move_is_generated_and_called_off(site, topic, tmp_path):
    # At this rate the copy would outlast the test.
    site.settings["cluster.copy_rate"] = "64 KiB"
    node = site.grow(3)[0]
    create_topic(node.address, topic, partitions=1, replicas=1)
    stock.write(node.address, topic, [(b"camera", random.randbytes(4096)) for _ in range(4096)])
    before = metadata(node.address).topics[topic][0].replicas
    target = min({101, 102, 103} - set(before))

    reassign = "reassign.ReassignPartitionsCommand"
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "topics": [{"topic": topic}]}))
    printed = tool(reassign, node, "--generate", "--topics-to-move-json-file", plan, "--broker-list", target)
    plan.write_text(printed.strip().splitlines()[-1])
    tool(reassign, node, "--execute", "--reassignment-json-file", plan)
    assert f"adding: {target}" in tool(reassign, node, "--list")
    assert "Successfully cancelled" in tool(reassign, node, "--cancel", "--reassignment-json-file", plan)
    wait_for("the old replicas", lambda: metadata(node.address).topics[topic][0].replicas == before)
    assert "cluster.copy_rate" in tool(reassign, node, "--execute", "--throttle", 100000, "--reassignment-json-file", plan, exit_code=1)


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


def test_configs_and_describing_a_topic(shared_cluster, topic):
    node = shared_cluster.nodes[0]
    create_topic(node.address, topic, partitions=2, replicas=3, settings={"retention.bytes": 5000})

    def configs(*arguments):
        return tool("ConfigCommand", node, *arguments)

    configs("--alter", "--topic", topic, "--add-config", "retention.ms=60000", "--delete-config", "retention.bytes")
    assert re.findall(r"^  (\S+) ", configs("--describe", "--topic", topic), re.MULTILINE) == ["retention.ms=60000"]
    assert f"node.id={node.node_id} " in configs("--describe", "--broker", node.node_id, "--all")
    described = tool("TopicCommand", node, "--describe", "--topic", topic)
    assert re.search(r"PartitionCount: 2\s+ReplicationFactor: 3\s+Configs: retention.ms=60000$", described, re.MULTILINE)


def test_offsets_groups_records_and_log_dirs(shared_cluster, topic, tmp_path):
    node = shared_cluster.nodes[0]
    create_topic(node.address, topic, partitions=1, replicas=3)
    stock.write(node.address, topic, generate_records(100))
    reader = ["--topic", topic, "--group", topic, "--command-property", "group.protocol=consumer"]
    assert len(tool("consumer.ConsoleConsumer", node, *reader, "--from-beginning", "--max-messages", 100).splitlines()) == 100

    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 40}]}))
    assert "low_watermark: 40" in tool("DeleteRecordsCommand", node, "--offset-json-file", plan)
    assert tool("GetOffsetShell", node, "--topic", topic, "--time", "earliest").split() == [f"{topic}:0:40"]

    groups = "consumer.group.ConsumerGroupCommand"
    tool(groups, node, "--group", topic, "--topic", topic, "--reset-offsets", "--to-offset", 70, "--execute")
    assert re.search(rf"{topic} +{topic} +0 +70 +100 +30 ", tool(groups, node, "--describe", "--group", topic))
    assert "was successful" in tool(groups, node, "--delete", "--group", topic)

    brokers = json.loads(tool("LogDirsCommand", node, "--describe", "--topic-list", topic).splitlines()[-1])["brokers"]
    assert [[each["size"] > 0 for each in broker["logDirs"][0]["partitions"]] for broker in brokers] == [[True]] * 3


def test_transactions(shared_cluster, topic):
    node = shared_cluster.nodes[0]
    create_topic(node.address, topic, partitions=1, replicas=3)
    producer = Producer({"bootstrap.servers": node.address, "transactional.id": topic, "transaction.timeout.ms": 600_000})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"open")
    producer.flush()
    stock.write(node.address, topic, [(b"key", b"behind it")])
    assert stock.read(node.address, topic) == []

    def transactions(*arguments):
        return tool("TransactionsCommand", node, *arguments)

    place = ["--topic", topic, "--partition", 0]
    assert re.search(rf"{topic}\s+10\d\s+\d+\s+Ongoing", transactions("list"))
    assert re.search(rf"Ongoing\s+600000\s.*\s{topic}-0", transactions("describe", "--transactional-id", topic))
    assert sorted(line.split()[-1] for line in transactions("describe-producers", *place).splitlines()[1:]) == ["0", "None"]
    assert transactions("find-hanging", *place).splitlines()[1:] == []
    transactions("abort", *place, "--start-offset", 0)
    assert stock.read(node.address, topic) == [(b"key", b"behind it")]
    transactions("forceTerminateTransaction", "--transactionalId", topic)
    assert "Empty" in transactions("describe", "--transactional-id", topic)
