"""Past a limit on producers or transactions the node forgets or refuses as the manual says, and goes on serving."""

from collections import Counter

from rig.batches import batch_of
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


def test_the_list_of_aborted_transactions_counts_towards_the_size_of_a_fetch(node):
    prepare(node.address)
    with Connection(node.address) as connection:
        ends = []
        for number in range(200):
            me = call(connection, "InitProducerId", 0, transactional_id=str(number), transaction_timeout_ms=900_000)
            data = [{"name": TOPIC, "partition_data": [{"records": batch_of(b"", 0, me["producer_id"], 0, transaction=0)}]}]
            call(connection, "Produce", 12, transactional_id=str(number), acks=1, topic_data=data)
            ends.append({"transactional_id": str(number), "producer_id": me["producer_id"]})
        assert {call(connection, "EndTxn", 5, **end)["error_code"] for end in ends} == {0}
        topics = [{"topic": TOPIC, "partitions": [{"fetch_offset": 199, "partition_max_bytes": 70}] * 100}]
        [answer] = call(connection, "Fetch", 12, isolation_level=1, max_bytes=10_000, topics=topics)["responses"]
    assert sum(len(each["aborted_transactions"]) for each in answer["partitions"]) == 3 * 200


def test_each_coordinator_holds_500_open_transactions(node):
    prepare(node.address)
    with Connection(node.address) as connection:
        assert Counter(open_transaction(connection, number) for number in range(1600)) == {0: 1500, POLICY_VIOLATION: 100}
        assert come_and_write(connection, 0) == 0
    assert "limit of 500 open transactions" in node.log.read_text()
