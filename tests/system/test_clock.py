"""Wrong wall clocks and wrong record timestamps expire nothing early, pin nothing, refuse no record and drop no client."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer

from rig.batches import batch_of
from rig.clock import YEAR_SECONDS, WallClock
from rig.partitions import append, start_offset
from rig.pipit import Cluster, Node
from rig.topics import create_topic
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system import stock
from system.main_job import stop_and_compare_replicas
from system.records import generate_records

SETTINGS = {"storage.upkeep_interval": "100ms", "groups.initial_rebalance_delay": "0ms"}
TIMESTAMPS_MS = [int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 1000 for year in (1970, 2013, 2100)]


@pytest.fixture
def node(pipit, tmp_path):
    unstarted = Node(pipit, tmp_path, settings=SETTINGS)
    yield unstarted
    unstarted.kill()


@pytest.fixture
def clock(node):
    return WallClock(node)


def create_topics(node):
    # Small segments, so that what is kept is not kept merely for being in the segment that takes appends.
    create_topic(node.address, "lasting", partitions=1, settings={"retention.ms": 3_600_000, "segment.ms": 100})
    create_topic(node.address, "brief", partitions=1, settings={"retention.ms": 300})


def write_and_see_only_the_brief_expire(connection):
    """The brief records go last, so their going shows that retention has had its look at the lasting ones."""
    for topic in ("lasting", "brief"):
        for timestamp_ms in TIMESTAMPS_MS:
            last = append(connection, topic, batch_of(b"reading", timestamp_ms))
    wait_for("the brief records to expire", lambda: start_offset(connection, "brief") == last + 1)
    assert start_offset(connection, "lasting") == 0


def test_a_boot_in_1970_and_steps_of_ten_years(node, clock):
    clock.set_to_1970()
    node.start()
    assert clock.year() == 1970
    create_topics(node)
    changes = []
    settings = {"bootstrap.servers": node.address, "group.id": "dashboard", "auto.offset.reset": "earliest", "heartbeat.interval.ms": 100}
    with Connection(node.address) as connection, closing(Consumer(settings)) as consumer:
        consumer.subscribe(["lasting"], on_assign=lambda *_: changes.append("assigned"), on_revoke=lambda *_: changes.append("revoked"))

        def check():
            write_and_see_only_the_brief_expire(connection)
            messages = [consumer.poll(PATIENCE_SECONDS) for _ in TIMESTAMPS_MS]
            assert [message.timestamp()[1] for message in messages] == TIMESTAMPS_MS
            # Only a member that the group still knows can commit.
            assert [answer.error for answer in consumer.commit(messages[-1], asynchronous=False)] == [None]

        check()
        for years in (0, 10, 0, -10, 0):
            clock.shift(years * YEAR_SECONDS)
            assert abs(clock.year() - datetime.now(UTC).year - years) <= 1
            check()
        assert changes == ["assigned"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_restarts_in_1970_and_at_the_true_date(node, clock, ending):
    node.start()
    create_topics(node)
    for set_clock in (clock.set_to_1970, lambda: clock.shift(0), clock.set_to_1970):
        getattr(node, ending)()
        set_clock()
        node.start()
        with Connection(node.address) as connection:
            write_and_see_only_the_brief_expire(connection)
    assert len(stock.read(node.address, "lasting")) == 3 * len(TIMESTAMPS_MS)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_gateway_that_is_switched_off_every_night_still_expires_its_data(node, clock, ending):
    """No day is as long as the retention, and each begins in 1970, so only running time carried over can add up to it."""
    clock.set_to_1970()
    node.start()
    create_topic(node.address, "readings", partitions=1, settings={"retention.ms": 3000, "segment.ms": 200})
    for _day in range(30):
        with Connection(node.address) as connection:
            for _ in range(5):
                time.sleep(0.1)
                append(connection, "readings", batch_of(b"reading"))
            if start := start_offset(connection, "readings"):
                break
        getattr(node, ending)()
        clock.set_to_1970()
        node.start()
    assert start > 0


def test_brokers_that_disagree_on_the_decade_form_a_cluster(pipit, topic, tmp_path):
    cluster = Cluster([pipit] * 3, tmp_path, ["127.0.0.1"] * 3, SETTINGS, volume=None)
    clocks = [WallClock(node) for node in cluster.nodes]
    clocks[0].set_to_1970()
    clocks[2].shift(10 * YEAR_SECONDS)
    records = generate_records(1000)
    try:
        for node in cluster.nodes:
            node.start()
        assert len({clock.year() for clock in clocks}) == 3
        address = cluster.nodes[1].address
        create_topic(address, topic, partitions=3, replicas=3, settings={"retention.ms": 3_600_000, "segment.ms": 100})
        stock.write(address, topic, records[:500])
        # What the broker of 1970 led passes to one for which it is decades old.
        assert cluster.nodes[0].stop() == 0
        stock.write(address, topic, records[500:])
        cluster.nodes[0].start()
        stop_and_compare_replicas(cluster, topic, len(records))
    finally:
        cluster.kill()
