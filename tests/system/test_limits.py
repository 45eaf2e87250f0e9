"""Past a limit on producers or transactions the node forgets or refuses as the manual says, and goes on serving."""

from collections import Counter

from rig.calls import call
from rig.crowds import TOPIC, come_and_write, open_transaction, prepare
from rig.wire import Connection

POLICY_VIOLATION = 44


def test_a_partition_remembers_its_last_1024_producers(node):
    prepare(node.address)
    with Connection(node.address) as connection:
        assert {come_and_write(connection, number) for number in range(1100)} == {0}
        answer = call(connection, "DescribeProducers", 0, topics=[{"name": TOPIC, "partition_indexes": [0]}])
    assert len(answer["topics"][0]["partitions"][0]["active_producers"]) == 1024


def test_each_coordinator_holds_500_open_transactions(node):
    prepare(node.address)
    with Connection(node.address) as connection:
        assert Counter(open_transaction(connection, number) for number in range(1600)) == {0: 1500, POLICY_VIOLATION: 100}
        assert come_and_write(connection, 0) == 0
    assert "limit of 500 open transactions" in node.log.read_text()
