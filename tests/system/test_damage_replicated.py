"""One broker of three has a damaged file. It leads one partition and follows two, and all three are hit."""

import pytest
from confluent_kafka import ElectionType
from confluent_kafka.admin import AdminClient

from rig.pipit import running_cluster
from rig.topics import wait_until_healthy
from rig.waiting import PATIENCE_SECONDS, wait_for
from system.damage import DAMAGES, KINDS, SETTINGS, TOPIC, History
from system.main_job import stop_and_compare_replicas
from system.stock import read_log


@pytest.fixture
def cluster(pipit, tmp_path):
    with running_cluster([pipit] * 3, tmp_path, settings=SETTINGS) as started:
        yield started


@pytest.fixture
def history(cluster):
    history = History(cluster.nodes)
    history.fill_segments()
    return history


def leaders(cluster):
    return [partition.leader for partition in wait_until_healthy([node.address for node in cluster.nodes], TOPIC).topics[TOPIC].values()]


@pytest.fixture
def victim(cluster, history):
    # Together, so that leadership is not handed from one to the next.
    for node in cluster.nodes:
        node.process.terminate()
    assert [node.process.wait() for node in cluster.nodes] == [0, 0, 0]
    cluster.restart()
    history.fill_journal()
    admin = AdminClient({"bootstrap.servers": cluster.nodes[0].address})
    admin.elect_leaders(ElectionType.PREFERRED).result(PATIENCE_SECONDS)
    wait_for("each broker to lead one partition", lambda: len(set(leaders(cluster))) == len(cluster.nodes))
    return cluster.nodes[0]


def check_healing(cluster, victim, history):
    served = {place: value for place, (_key, value) in read_log(victim.address, TOPIC)}
    missing_or_wrong = sorted(place for place, _value in served.items() ^ history.values.items())
    assert missing_or_wrong == []

    def healed():
        report = victim.inspect_copy() or {"partitions": []}
        return sum(each["records"] for each in report["partitions"] if each["topic"] == TOPIC) == len(history.values)

    wait_for("the damaged broker to hold every record again", healed, interval_seconds=0.5)
    history.write(1, 300)
    stop_and_compare_replicas(cluster, TOPIC, len(history.values))
    assert [each for node in cluster.nodes for each in node.inspect()["partitions"] if each["lost"]] == []


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("kind", KINDS)
def test_damage_found_after_all_three_crash_heals(cluster, history, victim, kind, how):
    cluster.kill()
    history.damage(victim, kind, how)
    cluster.restart()
    check_healing(cluster, victim, history)


def test_damage_under_a_running_broker_heals(cluster, history, victim):
    assert history.damage(victim, "log", "flipped")
    check_healing(cluster, victim, history)
