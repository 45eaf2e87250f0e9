"""The cluster, its quorum, and where partitions live."""

import pytest

from rig.batches import batch_of
from system.differential.pair import NODE


@pytest.mark.api("ApiVersions")
def test_api_versions(both):
    both.ask("plain", client_software_name="rig", client_software_version="1.0")
    both.ask("bad name", client_software_name="a b", client_software_version="1.0")


@pytest.mark.api("DescribeCluster")
def test_describe_cluster(both):
    both.ask("plain")
    both.ask("everything", include_cluster_authorized_operations=True, include_fenced_brokers=True)
    both.ask("controllers", endpoint_type=2)
    both.ask("unknown kind", endpoint_type=9)


@pytest.mark.api("DescribeQuorum")
def test_describe_quorum(both):
    for case, name, index in [
        ("plain", "__cluster_metadata", 0),
        ("other partition", "__cluster_metadata", 1),
        ("other topic", "absent", 0),
    ]:
        both.ask(case, topics=[{"topic_name": name, "partitions": [{"partition_index": index}]}])


@pytest.mark.api("DescribeLogDirs")
def test_describe_log_dirs(both):
    name, _ = both.topic(partitions=2)
    both.write(name, batch_of(b"reading"))
    both.ask("some", topics=[{"topic": name, "partitions": [0, 1, 2]}, {"topic": "absent", "partitions": [0]}])
    both.ask("no partitions", topics=[{"topic": name, "partitions": []}])
    both.ask("nothing", topics=[])


@pytest.mark.api("ElectLeaders")
def test_elect_leaders(both):
    name, _ = both.topic()
    for kind in (0, 1):
        asked = [{"topic": name, "partitions": [0, 1]}, {"topic": "absent", "partitions": [0]}]
        both.ask(f"kind {kind}", election_type=kind, topic_partitions=asked)
    both.ask("nothing", topic_partitions=[])


@pytest.mark.api("AlterPartitionReassignments")
def test_alter_partition_reassignments(both):
    name, _ = both.topic()
    for case, replicas in {"same": [NODE], "cancel": None, "none": [], "twice": [NODE, NODE], "unknown broker": [7]}.items():
        both.ask(case, topics=[{"name": name, "partitions": [{"replicas": replicas}]}])
    both.ask("unknown partition", topics=[{"name": name, "partitions": [{"partition_index": 1, "replicas": [NODE]}]}])
    both.ask("unknown topic", topics=[{"name": "absent", "partitions": [{"replicas": [NODE]}]}])
    both.ask("same factor", allow_replication_factor_change=False, topics=[{"name": name, "partitions": [{"replicas": [NODE]}]}])


@pytest.mark.api("ListPartitionReassignments")
def test_list_partition_reassignments(both):
    name, _ = both.topic()
    both.ask("all", topics=None)
    both.ask("some", topics=[{"name": name, "partition_indexes": [0, 1]}, {"name": "absent", "partition_indexes": [0]}])
