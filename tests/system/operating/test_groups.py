"""`pipit group`."""

import json

import pytest
from confluent_kafka import Producer

from rig.waiting import wait_for
from system.operating.conftest import member_of


def test_lag_reset_and_delete(shell, topic):
    shell.ok(f"topic create {topic} --partitions 2")
    records = [json.dumps({"value": str(hour), "timestamp": 1_700_000_000_000 + hour * 3_600_000}) for hour in range(10)]
    shell.ok(f"produce {topic} --json --partition 1", stdin="\n".join(records))

    def lag():
        return shell.json(f"group describe {topic}")["lag"]

    assert "give --topic" in shell.refused(f"group reset {topic} --to start")
    shell.ok(f"group reset {topic} --topic {topic} --to 4 --yes")
    assert [(it["position"], it["end_offset"], it["lag"]) for it in shell.json(f"group describe {topic}")["partitions"]] == [
        (0, 0, 0),
        (4, 10, 6),
    ]
    assert [row.split() for row in shell.ok("group list").splitlines() if topic in row] == [[topic, "Empty", "0", "6"]]
    asked = shell.run(f"group reset {topic} --to end")
    assert (asked.returncode, "skips 6" in asked.stdout, lag()) == (2, True, 6)
    # The third record's time, and a little.
    assert "reads 1 again" in shell.ok(f"group reset {topic} --to 2023-11-15T01:14+01:00 --yes")
    assert shell.ok(f"consume {topic} --group {topic}").split() == list("3456789")
    assert lag() == 0
    shell.refused(f"group delete {topic}", code=2)
    shell.ok(f"group delete {topic} --yes")
    assert "pipit group list" in shell.refused(f"group describe {topic}")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_running_group_is_shown_and_left_alone(shell, shared_cluster, topic, protocol):
    shell.ok(f"topic create {topic} --partitions 2")
    with member_of(topic, shared_cluster.nodes[0].address, topic, "till-3", protocol):
        wait_for("its readers", lambda: shell.ok(f"group describe {topic}").count("till-3 at 127.0.0.1") == 2)
        for change in (f"reset {topic} --to start --topic {topic}", f"delete {topic}"):
            assert '"till-3" at 127.0.0.1; stop its consumers first' in shell.refused(f"group {change} --yes")


def test_records_behind_an_open_transaction_count_and_so_do_unread_partitions(shell, shared_cluster, topic):
    shell.ok(f"topic create {topic} --partitions 2")
    shell.ok(f"group reset {topic} --topic {topic} --partition 0 --to start --yes")
    producer = Producer({"bootstrap.servers": shared_cluster.nodes[0].address, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"open", partition=0)
    producer.flush()
    for partition in (0, 1):
        shell.ok(f"produce {topic} --partition {partition}", stdin="later\n" * 5)
    assert [(it["end_offset"], it["lag"]) for it in shell.json(f"group describe {topic}")["partitions"]] == [(6, 6), (5, None)]
    assert "11 offsets" in shell.refused(f"topic delete {topic}", code=2)
    assert shell.ok(f"consume {topic} --partition 0") == ""
    producer.abort_transaction()
