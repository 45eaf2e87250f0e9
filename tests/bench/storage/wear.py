"""Bytes and flushes that reach a loop device under ext4."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from confluent_kafka import Consumer, TopicPartition

from bench.report import Figures
from rig.batches import batch_of
from rig.partitions import RefusedError, append, append_to_each, fetch, new_producer_id
from rig.topics import create_topic
from rig.volumes import Ext4
from rig.waiting import wait_for
from rig.wire import Connection
from system import stock
from system.records import generate_records

SMALL_PARTITIONS, SMALL_BYTES, SENSORS = 500, 200, 50
BULK_PARTITIONS, BULK_BYTES = 6, 256 << 10
# pipit makes a checkpoint for each 4 MiB. A window of whole periods holds as many of them wherever it starts.
CHECKPOINT_SECONDS = (4 << 20) / (SMALL_PARTITIONS * SMALL_BYTES)
# Past the closing work that follows the last write.
_SETTLE_SECONDS = 12


@dataclass
class Count:
    written_bytes: int = 0
    flushes: int = 0
    seconds: float = 0


@contextmanager
def _counting(volume: Ext4) -> Iterator[Count]:
    """Bytes left in the page cache count as well, but not the flush that this takes to get them out."""
    count = Count()
    volume.sync()
    before, started = volume.wear(), time.monotonic()
    yield count
    count.flushes, count.seconds = volume.wear().flushes - before.flushes, time.monotonic() - started
    volume.sync()
    count.written_bytes = volume.wear().written_bytes - before.written_bytes


def _create_and_wait(address: str, topic: str, partitions: int) -> None:
    """Kafka names a partition's leader long before it has made the partition's files."""
    create_topic(address, topic, partitions)

    def all_served() -> bool:
        try:
            return not any(fetch(connection, topic, 0, partition) for partition in range(partitions))
        except RefusedError:
            return False

    with Connection(address) as connection:
        wait_for(f"every partition of {topic}", all_served, interval_seconds=0.5)


def _value_for(batch_bytes: int) -> bytes:
    overhead = len(batch_of(bytes(batch_bytes))) - batch_bytes
    return random.randbytes(batch_bytes - overhead)


def idle(address: str, volume: Ext4, seconds: float) -> Figures:
    """Two members of a group have read everything, keep fetching, and commit the same offsets every second."""
    records = generate_records(600)
    create_topic(address, "idle", partitions=6)
    stock.write(address, "idle", records)
    settings = {"bootstrap.servers": address, "group.id": "idle", "auto.offset.reset": "earliest", "enable.auto.commit": "false"}
    with ExitStack() as stack:
        members = [stack.enter_context(closing(Consumer(settings))) for _ in range(2)]
        ends = {partition: offset + 1 for (partition, offset), _record in stock.read_log(address, "idle")}
        for member in members:
            member.subscribe(["idle"])

        def sharing() -> bool:
            for member in members:
                member.consume(len(records), 0.05)
            return all(len(member.assignment()) == 3 for member in members)

        def commit_for(seconds: float) -> int:
            for _ in range(round(seconds)):
                for member in members:
                    offsets = [TopicPartition("idle", each.partition, ends[each.partition]) for each in member.assignment()]
                    member.commit(offsets=offsets, asynchronous=False)
                    member.consume(len(records), 0)
                time.sleep(1)
            return round(seconds) * len(members)

        wait_for("both consumers to hold partitions", sharing)
        commit_for(_SETTLE_SECONDS)
        with _counting(volume) as count:
            commits = commit_for(seconds)
    return {"seconds": count.seconds, "offset commits": commits, "flushes": count.flushes, "KiB written": count.written_bytes / 1024}


def _per_batch_byte(count: Count, batch_bytes: int) -> Figures:
    return {
        "seconds": count.seconds,
        "MB of batches": batch_bytes / 1e6,
        "device bytes for each batch byte": count.written_bytes / batch_bytes,
        "flushes a second": count.flushes / count.seconds,
    }


def bulk(address: str, volume: Ext4, batches: int) -> Figures:
    """One append at a time, so that no two share a flush."""
    _create_and_wait(address, "bulk", BULK_PARTITIONS)
    value = _value_for(BULK_BYTES)
    with Connection(address) as connection:
        producer = _producer_id(connection)
        with _counting(volume) as count:
            for number in range(batches):
                sequence, partition = divmod(number, BULK_PARTITIONS)
                append(connection, "bulk", batch_of(value, _now_ms(), producer, sequence), partition)
    return _per_batch_byte(count, batches * BULK_BYTES)


def _now_ms() -> int:
    """Kafka would expire a record from another year."""
    return time.time_ns() // 1_000_000


def _producer_id(connection: Connection) -> int:
    def ask() -> list[int] | None:
        try:
            return [new_producer_id(connection)]
        except RefusedError:  # Kafka has none to give at first
            return None

    return wait_for("a producer id", ask)[0]


def small(address: str, volume: Ext4, warm_up_seconds: float, seconds: float) -> Figures:
    """Idempotent sensors, spread evenly over the second, each with partitions of its own."""
    _create_and_wait(address, "small", SMALL_PARTITIONS)
    value = _value_for(SMALL_BYTES)
    sent = [0] * SENSORS
    started = time.monotonic() + 1
    ends = started + warm_up_seconds + seconds

    def sensor(number: int) -> None:
        partitions = range(number, SMALL_PARTITIONS, SENSORS)
        with Connection(address) as connection:
            producer = _producer_id(connection)
            while max(due := started + number / SENSORS + sent[number], time.monotonic()) < ends:
                time.sleep(max(due - time.monotonic(), 0))
                append_to_each(connection, "small", dict.fromkeys(partitions, batch_of(value, _now_ms(), producer, sent[number])))
                sent[number] += 1

    with ThreadPoolExecutor(SENSORS) as pool:
        sensors = [pool.submit(sensor, number) for number in range(SENSORS)]
        time.sleep(1 + warm_up_seconds)
        with _counting(volume) as count:
            before = sum(sent)
            for each in sensors:
                each.result()
    return _per_batch_byte(count, (sum(sent) - before) * SMALL_PARTITIONS // SENSORS * SMALL_BYTES)
