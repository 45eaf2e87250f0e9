"""Power cuts under load, on ext4 on a card that loses what was not flushed. `--cuts` says how many."""

import random
import time

from rig.pipit import running_cluster, running_node
from rig.topics import create_topic
from rig.waiting import wait_for
from system.main_job import stop_and_compare_replicas
from system.stock import Writer, read_log

EAGER = {"reconnect.backoff.ms": "20", "reconnect.backoff.max.ms": "50", "retry.backoff.ms": "20", "retry.backoff.max.ms": "50"}


class Stream:
    """Keeps a number of distinct records in flight to one topic."""

    def __init__(self, address, topic, partitions, sizes, in_flight):
        create_topic(address, topic, partitions)
        self.topic = topic
        self.writer = Writer(address, topic, EAGER | {"linger.ms": "0"})
        self._sizes = sizes
        self._in_flight = in_flight
        self._chance = random.Random(topic)

    def top_up(self):
        for _ in range(self._in_flight - self.writer.unanswered()):
            self.writer.send([(b"%d" % self.writer.sent, self._chance.randbytes(self._chance.choice(self._sizes)))])

    def check(self, address):
        self.writer.flush()
        log = read_log(address, self.topic)
        moved_or_lost = sorted(place for place, _record in set(self.writer.acknowledged) - set(log))
        assert moved_or_lost[:10] == []
        stored = len(log)
        assert stored == self.writer.sent


def load(streams, chance):
    """Until every stream gets through again, and then for a while. The large records pause at times, so that commits vary."""
    before = [len(stream.writer.acknowledged) for stream in streams]

    def flowing():
        for stream in streams:
            stream.top_up()
        return all(len(stream.writer.acknowledged) > count for stream, count in zip(streams, before, strict=True))

    wait_for("acknowledgements", flowing, interval_seconds=0.002)
    for _ in range(chance.randrange(150)):
        streams[0].top_up()
        if chance.random() < 0.1:
            streams[1].top_up()
        time.sleep(0.002)


def write_through_power_cuts(card, nodes, cuts):
    seed = random.randrange(1 << 30)
    print(f"seed {seed}")
    chance = random.Random(seed)
    address = nodes[0].address
    # The first goes through the journal, and fills it often enough for cuts to meet checkpoints. The second goes around it.
    streams = [Stream(address, "small", 8, range(20, 4000), in_flight=60), Stream(address, "bulk", 2, range(70_000, 300_000), in_flight=1)]

    def cut_and_spawn():
        dropped = card.cut_power(chance.choice([100, chance.randrange(100)]), chance.randrange(1 << 30))
        for node in nodes:
            node.check_running()
            node.process.kill()
        card.full_speed()
        for node in nodes:
            node.process.wait()
        card.power_on()
        card.slow_down(flush_ms=chance.choice([2, 5, 20]))
        for node in nodes:
            node.spawn()
        return dropped

    card.slow_down()
    dropped = []
    for _ in range(cuts):
        load(streams, chance)
        dropped.append(cut_and_spawn())
        if chance.random() < 0.2:  # once more, during recovery
            time.sleep(chance.uniform(0, 0.2))
            cut_and_spawn()
        for node in nodes:
            node.wait_until_ready()
    print(f"{sum(map(bool, dropped))} of {cuts} cuts dropped pages; {[stream.writer.sent for stream in streams]} records")

    card.full_speed()
    for stream in streams:
        stream.check(address)
    for node in nodes:
        assert "may be lost" not in node.log.read_text()
    return streams[0]


def test_a_lone_broker_loses_and_repeats_nothing(pipit, card, pytestconfig, tmp_path):
    with running_node(pipit, tmp_path, volume=card.path) as node:
        write_through_power_cuts(card, [node], pytestconfig.getoption("cuts"))
        assert node.stop() == 0
        assert node.inspect()["problems"] == []


def test_three_brokers_that_lose_power_together_lose_and_repeat_nothing(pipit, card, pytestconfig, tmp_path):
    with running_cluster([pipit] * 3, tmp_path, volume=card.path) as cluster:
        # Fewer, since each costs an election.
        stream = write_through_power_cuts(card, cluster.nodes, 2 + pytestconfig.getoption("cuts") // 10)
        stop_and_compare_replicas(cluster, stream.topic, stream.writer.sent)
