"""Writing, reading, searching and trimming a partition."""

import struct
import time

import pytest

from rig.batches import batch_of
from system.differential.pair import UNKNOWN_ID

THEN = 1_400_000_000_000


def produce(both, case, topic, records, index=0, acks=-1):
    name, topic_id = topic
    data = [{"name": name, "topic_id": topic_id, "partition_data": [{"index": index, "records": records}]}]
    return both.ask(case, acks=acks, timeout_ms=60_000, topic_data=data)


@pytest.mark.api("Produce")
def test_produce(both):
    topic, batch = both.topic(settings={"max.message.bytes": "200"}), batch_of(b"reading")
    produce(both, "all", topic, batch)
    produce(both, "leader only", topic, batch, acks=1)
    produce(both, "empty value", topic, batch_of(b""))
    produce(both, "no timestamp", topic, batch_of(b"reading", -1))
    largest = next(batch for size in range(200) if len(batch := batch_of(bytes(size))) == 200)
    produce(both, "at the limit", topic, largest)
    produce(both, "too large", topic, batch_of(bytes(len(largest) - 69)))
    produce(both, "bad acks", topic, batch, acks=2)
    produce(both, "unknown partition", topic, batch, index=1)
    produce(both, "negative partition", topic, batch, index=-1)
    produce(both, "unknown topic", ("absent", UNKNOWN_ID), batch)
    produce(both, "bad checksum", topic, batch[:-2] + b"?\0")
    produce(both, "two batches", both.topic(), batch + batch)
    produce(both, "half a batch", topic, batch[:-5])
    produce(both, "no batch", topic, b"")
    produce(both, "base offset", topic, struct.pack(">q", 5) + batch[8:])
    produce(both, "no key", both.topic(settings={"cleanup.policy": "compact"}), batch)
    produce(both, "recoded", both.topic(settings={"compression.type": "gzip"}), batch)
    both.ask("no topics", acks=-1, topic_data=[])


@pytest.mark.api("Produce")
def test_produce_with_sequences(both):
    topic = both.topic()
    for case, sequence in [("first", 0), ("next", 1), ("retry", 0), ("gap", 5), ("after the gap", 2)]:
        produce(both, case, topic, batch_of(b"reading", producer_id=77, sequence=sequence))
    produce(both, "forgotten producer", topic, batch_of(b"reading", producer_id=78, sequence=40))


@pytest.mark.api("Produce")
def test_produce_with_timestamp_rules(both):
    now, hour = int(time.time() * 1000), 3_600_000
    limited = both.topic(settings={"message.timestamp.before.max.ms": str(hour), "message.timestamp.after.max.ms": str(hour)})
    for case, timestamp in [("in time", now), ("too old", now - 2 * hour), ("too new", now + 2 * hour), ("no timestamp", -1)]:
        produce(both, case, limited, batch_of(b"reading", timestamp))
    produce(both, "far ahead", both.topic(), batch_of(b"reading", now + 1000 * hour))


def fetch(both, case, topic, offset=0, partition=None, **request):
    name, topic_id = topic
    asked = {"partition": 0, "fetch_offset": offset, "partition_max_bytes": 1 << 20, **(partition or {})}
    return both.ask(case, topics=[{"topic": name, "topic_id": topic_id, "partitions": [asked]}], **request)


@pytest.mark.api("Fetch")
def test_fetch(both):
    topic = both.topic()
    fetch(both, "empty", topic)
    both.write(topic[0], *(batch_of(b"reading %d" % number) for number in range(3)))
    for case, offset in [("start", 0), ("middle", 1), ("end", 3), ("past the end", 4), ("negative", -1)]:
        fetch(both, case, topic, offset)
    fetch(both, "read committed", topic, isolation_level=1)
    fetch(both, "wait", topic, 3, min_bytes=1, max_wait_ms=20)
    fetch(both, "one byte of the partition", topic, partition={"partition_max_bytes": 1})
    fetch(both, "one byte in all", topic, max_bytes=1)
    fetch(both, "unknown partition", topic, partition={"partition": 1})
    fetch(both, "unknown topic", ("absent", UNKNOWN_ID))
    fetch(both, "this epoch", topic, partition={"current_leader_epoch": 0})
    fetch(both, "later epoch", topic, partition={"current_leader_epoch": 1})
    both.ask("no topics")
    both.also("trim", "DeleteRecords", 2, topics=[{"name": topic[0], "partitions": [{"offset": 2}]}], timeout_ms=60_000)
    fetch(both, "trimmed", topic, 1)
    fetch(both, "after the trim", topic, 2)


@pytest.mark.api("Fetch", since=7)
def test_fetch_in_a_session(both):
    name, topic_id = topic = both.topic()
    session = fetch(both, "open", topic, session_epoch=0)["session_id"]
    both.ask("nothing new", session_id=session, session_epoch=1)
    both.write(name, batch_of(b"reading"))
    both.ask("news", session_id=session, session_epoch=2)
    forgotten = [{"topic": name, "topic_id": topic_id, "partitions": [0]}]
    both.ask("wrong epoch", session_id=session, session_epoch=9, forgotten_topics_data=forgotten)
    fetch(both, "close", topic, session_id=session, session_epoch=-1)
    both.ask("closed", session_id=session, session_epoch=3)


@pytest.mark.api("ListOffsets")
def test_list_offsets(both):
    def ask(case, name, *partitions, **request):
        both.ask(case, replica_id=-1, topics=[{"name": name, "partitions": list(partitions)}], timeout_ms=60_000, **request)

    name, _ = both.topic()
    for timestamp in (*range(-6, 1),):
        ask(f"empty {timestamp}", name, {"timestamp": timestamp})
    both.write(name, *(batch_of(b"reading", THEN + later) for later in (0, 30, 10)))
    for timestamp in (*range(-7, 1), THEN, THEN + 1, THEN + 30, THEN + 31):
        ask(f"at {timestamp}", name, {"timestamp": timestamp})
    ask("read committed", name, {"timestamp": -1}, isolation_level=1)
    ask("later epoch", name, {"timestamp": -1, "current_leader_epoch": 1})
    ask("twice", name, {"timestamp": -1}, {"timestamp": -2})
    ask("unknown partition", name, {"partition_index": 1, "timestamp": -1})
    ask("unknown topic", "absent", {"timestamp": -1})
    ask("no partitions", name)


@pytest.mark.api("OffsetForLeaderEpoch")
def test_offset_for_leader_epoch(both):
    def ask(case, name, **partition):
        both.ask(case, replica_id=-1, topics=[{"topic": name, "partitions": [partition]}])

    name, _ = both.topic()
    ask("empty", name)
    both.write(name, batch_of(b"reading"))
    for epoch in (-1, 0, 1):
        ask(f"epoch {epoch}", name, leader_epoch=epoch)
    ask("later epoch", name, current_leader_epoch=1)
    ask("unknown partition", name, partition=1)
    ask("unknown topic", "absent")


@pytest.mark.api("DeleteRecords")
def test_delete_records(both):
    def ask(case, name, **partition):
        both.ask(case, topics=[{"name": name, "partitions": [partition]}], timeout_ms=60_000)

    name, _ = both.topic()
    ask("empty", name, offset=-1)
    both.write(name, *[batch_of(b"reading")] * 3)
    for case, offset in [("one", 1), ("already gone", 0), ("past the end", 4), ("negative", -2), ("all", -1)]:
        ask(case, name, offset=offset)
    ask("unknown partition", name, partition_index=1)
    ask("unknown topic", "absent")
    ask("compacted", both.topic(settings={"cleanup.policy": "compact"})[0])


@pytest.mark.api("InitProducerId")
def test_init_producer_id(both):
    # Kafka needs a block of ids first, and its first id is 0.
    both.wait_until("InitProducerId", 4, lambda it: it["producer_id"] > 0, transactional_id=None)
    first = both.ask("new", transactional_id=None)
    both.ask("again", transactional_id=None, producer_id=first["producer_id"], producer_epoch=0)
    both.ask("id without an epoch", transactional_id=None, producer_id=first["producer_id"])
    both.ask("empty transactional id", transactional_id="")
