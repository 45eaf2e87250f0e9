"""kill -9 under load. The page cache outlives it, so lost and torn writes are the simulator's to test."""

from rig.topics import create_topic
from system.main_job import stop_and_compare_replicas
from system.records import assert_once_and_in_order, generate_records
from system.stock import Writer, read_log

ROUNDS = 3
RECORDS_PER_ROUND = 20_000


def write_through_crashes(address, topic, crash_and_restart):
    records = generate_records(ROUNDS * RECORDS_PER_ROUND)
    create_topic(address, topic)
    writer = Writer(address, topic)
    for start in range(0, len(records), RECORDS_PER_ROUND):
        writer.send(records[start : start + RECORDS_PER_ROUND])
        writer.wait_for_acknowledged(start + RECORDS_PER_ROUND // 10)
        crash_and_restart()
    writer.flush()

    log = read_log(address, topic)
    moved_or_lost = sorted(set(writer.acknowledged) - set(log))
    assert moved_or_lost[:10] == []
    assert_once_and_in_order([record for _place, record in log], records)
    return len(records)


def test_killing_all_three_loses_and_repeats_nothing(cluster, topic):
    def crash_and_restart():
        cluster.kill()
        cluster.restart()

    written = write_through_crashes(cluster.nodes[1].address, topic, crash_and_restart)
    stop_and_compare_replicas(cluster, topic, written)


def test_killing_a_lone_broker_loses_and_repeats_nothing(node, topic):
    def crash_and_restart():
        node.kill()
        node.start()

    write_through_crashes(node.address, topic, crash_and_restart)
