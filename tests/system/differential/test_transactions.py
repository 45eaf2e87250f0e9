"""Transactions, as their producers, their readers and operators see them."""

import pytest

from rig.batches import batch_of
from system.differential.test_groups import commit, stable
from system.differential.writer import Writer


@pytest.mark.api("InitProducerId")
def test_init_a_transactional_producer(both):
    writer = Writer(both)

    def ask(case, **request):
        return both.ask(case, **{"transactional_id": writer.id, "transaction_timeout_ms": 600_000, **request})

    for timeout_ms in (0, -1, 900_001, 900_000):
        ask(f"timeout {timeout_ms}", transaction_timeout_ms=timeout_ms)
    writer.epoch = ask("restart")["producer_epoch"]
    if both.version >= 3:
        ask("old epoch", **writer.me(producer_epoch=0))
        ask("other producer", **writer.me(producer_id=1 << 40))
        ask("unknown id", **writer.me(transactional_id=both.transactional_id()))
        ask("next epoch", **writer.me())
        writer.epoch = ask("next epoch again", **writer.me())["producer_epoch"]
    writer.write(both.topic())
    ask("over an open transaction")
    writer.wait_until_complete()
    writer.describe("aborted")
    ask("after the abort")
    writer.describe("empty")


@pytest.mark.api("AddPartitionsToTxn")
def test_add_partitions(both):
    writer, (name, _) = Writer(both), both.topic(partitions=2)

    def ask(case, who, *topics, verify_only=False):
        who = {**who, "topics": [{"name": topic, "partitions": partitions} for topic, partitions in topics]}
        both.ask(case, transactions=[{**who, "verify_only": verify_only}], **{f"v3_and_below_{key}": value for key, value in who.items()})
        writer.describe(case)

    for case, who in writer.strangers().items():
        ask(case, who, (name, [0]))
    ask("unknown topic", writer.me(), (name, [0]), ("absent", [0]))
    ask("unknown partition", writer.me(), (name, [0, 2]))
    ask("plain", writer.me(), (name, [0]))
    ask("again", writer.me(), (name, [0]))
    if both.version >= 4:
        ask("verify", writer.me(), (name, [0, 1]), verify_only=True)


@pytest.mark.api("AddOffsetsToTxn")
def test_add_offsets(both):
    writer, group = Writer(both), both.group()
    for case, who in {**writer.strangers(), "plain": writer.me(), "again": writer.me()}.items():
        both.ask(case, **who, group_id=group)
        writer.describe(case)


@pytest.mark.api("EndTxn")
def test_end_transaction(both):
    topic = both.topic()
    for committed in (True, False):
        writer = Writer(both)
        both.ask("commit of nothing", **writer.me(committed=True))
        writer.add(topic[0])
        for case, who in writer.strangers().items():
            both.ask(case, **who, committed=committed)
        before = writer.me()
        writer.ended(both.ask("plain", **before, committed=committed))
        writer.describe("ended")
        both.ask("again", **before, committed=committed)
        both.ask("the other way", **before, committed=not committed)
        both.ask("commit after it", **writer.me(committed=True))
        writer.ended(both.ask("abort after it", **writer.me(committed=False)))
        writer.add(topic[0])
        if both.version >= 5:
            both.ask("late", **before, committed=committed)
        writer.describe("next")
    both.ask("abort of nothing", **Writer(both).me(committed=False))


@pytest.mark.api("Produce", since=3)
def test_produce_in_a_transaction(both):
    writer, topic = Writer(both), both.topic()
    for case, who in {**writer.strangers(), "no id": writer.me(transactional_id=None)}.items():
        both.ask(f"transaction, {case}", **writer.produce_request(topic, **who))
    both.ask("transaction, not added", **writer.produce_request(both.topic()))
    writer.add(topic[0])
    for case, sequence in {"first": 0, "next": 1, "retry": 0, "gap": 5}.items():
        both.ask(f"transaction, {case}", **writer.produce_request(topic, sequence))
    outside = [{"records": lambda side: batch_of(b"reading", producer_id=side.resolve(writer.producer_id), sequence=2)}]
    both.ask("transaction, outside it", acks=-1, topic_data=[{"name": topic[0], "topic_id": topic[1], "partition_data": outside}])
    writer.end(True, version=5 if both.version >= 12 else 4)
    both.ask("transaction, late", **writer.produce_request(topic, 2, producer_epoch=0))
    both.ask("transaction, not from 0", **writer.produce_request(both.topic(), 3))


def with_each_outcome(both):
    """Offsets 0 and 4 are committed, 1 and 3 aborted, and 6 is open. The others are markers."""
    # Markers are years newer than the records, and Kafka would begin a segment for that.
    topic, first, second = both.topic(settings={"segment.ms": str(1 << 60)}), Writer(both), Writer(both)
    first.write(topic)
    second.write(topic)
    first.end(True)
    second.write(topic, 1)
    first.write(topic)
    second.end(False)
    second.write(topic)
    first.end(True)
    return topic, first, second


@pytest.mark.api("Fetch", since=4)
def test_fetch_transactions(both):
    (name, topic_id), _, still_open = with_each_outcome(both)

    def ask(case):
        for level in (0, 1):
            for offset in (0, 5, 6, 8):
                partitions = [{"fetch_offset": offset, "partition_max_bytes": 1 << 20}]
                topics = [{"topic": name, "topic_id": topic_id, "partitions": partitions}]
                both.ask(f"transactions {case}, level {level} at {offset}", isolation_level=level, topics=topics)

    ask("open")
    still_open.end(False)
    ask("ended")


@pytest.mark.api("ListOffsets", since=2)
def test_list_offsets_of_transactions(both):
    (name, _), _, _ = with_each_outcome(both)
    for level in (0, 1):
        topics = [{"name": name, "partitions": [{"timestamp": -1}]}]
        both.ask(f"level {level}", replica_id=-1, isolation_level=level, topics=topics)


@pytest.mark.api("TxnOffsetCommit")
def test_commit_offsets_in_a_transaction(both):
    writer, group, (name, _) = Writer(both), both.group(), both.topic()

    def ask(case, group_id=group, topic=name, who=None, member=None, **partition):
        topics = [{"name": topic, "partitions": [{"committed_offset": 7, **partition}]}]
        both.ask(case, **(who or writer.me()), group_id=group_id, topics=topics, **(member or {}))

    def fetch(case):
        for topics in ([{"name": name, "partition_indexes": [0]}], None):
            for require_stable in (False, True):
                both.also(case, "OffsetFetch", 7, group_id=group, topics=topics, require_stable=require_stable)

    for case, who in writer.strangers().items():
        ask(case, who=who)
    ask("not added")
    for committed in (False, True):
        both.also("add", "AddOffsetsToTxn", 4, **writer.me(group_id=group))
        ask("plain", committed_leader_epoch=0, committed_metadata="note")
        fetch("open")
        writer.end(committed)
        fetch("ended")

    both.also("add", "AddOffsetsToTxn", 4, **writer.me(group_id=group))
    ask("unknown topic", topic="absent")
    ask("unknown partition", partition_index=1)
    ask("too long", committed_metadata="x" * 4097)
    ask("overtaken", committed_offset=8)
    commit(both, group, name, offset=9)
    writer.end(True)
    fetch("overtaken")

    me = stable(both)
    both.also("add", "AddOffsetsToTxn", 4, **writer.me(group_id=me["group_id"]))
    for case, (member_id, generation) in {
        "member": (me["member_id"], me["generation_id"]),
        "old generation": (me["member_id"], 0),
        "unknown member": ("stranger", me["generation_id"]),
        "no member": ("", -1),
    }.items():
        ask(case, me["group_id"], member={"member_id": member_id, "generation_id_or_member_epoch": generation})


@pytest.mark.api("WriteTxnMarkers")
def test_write_markers(both):
    (name, _), _, writer = with_each_outcome(both)

    def ask(case, topic=name, index=0, **changes):
        marker = {"producer_id": writer.producer_id, "producer_epoch": writer.epoch, "coordinator_epoch": 5, **changes}
        both.ask(case, markers=[{**marker, "topics": [{"name": topic, "partition_indexes": [index]}]}])
        both.also(case, "ListOffsets", 7, replica_id=-1, isolation_level=1, topics=[{"name": name, "partitions": [{"timestamp": -1}]}])

    ask("old epoch", producer_epoch=0)
    ask("unknown topic", topic="absent")
    ask("unknown partition", index=1)
    ask("plain")
    ask("old coordinator", coordinator_epoch=4)


@pytest.mark.api("DescribeProducers")
def test_describe_producers(both):
    (name, _), _, _ = with_each_outcome(both)
    both.ask("plain", topics=[{"name": name, "partition_indexes": [0, 1]}, {"name": "absent", "partition_indexes": [0]}])
    both.ask("no producers", topics=[{"name": both.topic()[0], "partition_indexes": [0]}])
    both.ask("nothing", topics=[])


@pytest.mark.api("DescribeTransactions")
def test_describe_transactions(both):
    _, ended, still_open = with_each_outcome(both)
    both.ask("plain", transactional_ids=[ended.id, still_open.id, Writer(both).id, both.transactional_id(), ""])
    both.ask("twice", transactional_ids=[ended.id] * 2)
    both.ask("nothing", transactional_ids=[])


@pytest.mark.api("ListTransactions")
def test_list_transactions(both):
    _, ended, still_open = with_each_outcome(both)
    # Earlier tests have left transactions of their own.
    ours = {"producer_id_filters": [each.producer_id for each in (ended, still_open, Writer(both))]}
    both.ask("producers", **ours)
    both.ask("states", **ours, state_filters=["Ongoing", "Dead", "empty", "other"])
    both.ask("long ones", **ours, duration_filter=3_600_000)
    for case, pattern in {"pattern": ended.id[:-1] + ".", "part of the id": "writer", "empty pattern": "", "bad pattern": "("}.items():
        both.ask(case, **ours, transactional_id_pattern=pattern)
