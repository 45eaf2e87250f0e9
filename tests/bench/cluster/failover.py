"""How long acks=all writes wait when one broker of three goes silent, stops, or has its card stall."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from bench.cluster.probes import Sensor, milliseconds_since, quorum, write_to_each
from bench.report import Figures
from rig import apache_kafka
from rig.apache_kafka import ApacheKafka
from rig.card import sd_card
from rig.pipit import Binary, Node
from rig.server import running
from rig.site import empty_site
from rig.topics import create_topic, metadata, wait_until_healthy
from rig.volumes import new_image
from rig.waiting import PATIENCE_SECONDS, wait_for

PARTITIONS = 6
Broker = Node | ApacheKafka
_topic_numbers = count()


@dataclass(frozen=True)
class Three:
    brokers: Sequence[Broker]
    # Waits for whatever Metadata does not show.
    settle: Callable[[], object]

    @property
    def addresses(self) -> list[str]:
        return [broker.address for broker in self.brokers]

    def new_topic(self) -> str:
        """One that every broker leads a part of. Kafka takes five minutes to give a restarted broker its old partitions back."""
        self.settle()
        wait_for("three brokers", lambda: all(len(metadata(address).brokers) == 3 for address in self.addresses))
        topic = f"readings-{next(_topic_numbers)}"
        create_topic(self.addresses[0], topic, PARTITIONS, replicas=3)
        write_to_each(self.addresses[0], [(topic, index) for index in range(PARTITIONS)])
        return topic

    def pick(self, controller: bool) -> tuple[Broker, Broker]:
        """A victim, and another broker to ask."""
        leading = quorum(self.addresses[0]).controller
        victim = next(broker for broker in self.brokers if (broker.node_id == leading) == controller)
        return victim, next(broker for broker in self.brokers if broker is not victim)


@contextmanager
def three_pipits(pipit: Binary, folder: Path) -> Iterator[Three]:
    with empty_site(pipit, folder) as site:
        yield Three(site.grow(3), site.settle)


@contextmanager
def three_kafkas(folder: Path) -> Iterator[Three]:
    brokers = apache_kafka.cluster(folder, [folder] * 3)
    with running(brokers):
        yield Three(brokers, lambda: None)


def _resume_ms(three: Three, fault: signal.Signals, controller: bool) -> float:
    """From the signal until every partition has taken a write without the victim."""
    topic = three.new_topic()
    victim, asked = three.pick(controller)
    if victim.node_id not in {each.leader for each in metadata(asked.address).topics[topic].values()}:
        raise RuntimeError(f"broker {victim.node_id} leads no partition of {topic}")
    started = time.perf_counter()
    victim.process.send_signal(fault)
    write_to_each(asked.address, [(topic, index) for index in range(PARTITIONS)], avoiding=victim.node_id)
    waited = milliseconds_since(started)
    if fault == signal.SIGTERM:
        victim.process.wait(PATIENCE_SECONDS)
    _bring_back(three, victim, topic)
    return waited


def _bring_back(three: Three, victim: Broker, topic: str) -> None:
    victim.kill()
    victim.start()
    wait_until_healthy(three.addresses, topic)


def _rolling_restart(three: Three) -> Figures:
    topic = three.new_topic()
    with closing(Sensor(",".join(three.addresses), topic, PARTITIONS)) as sensor:
        for broker in three.brokers:
            broker.stop()
            _bring_back(three, broker, topic)
            sensor.keep_sending(100)
    sensor.flush()
    return {
        "librdkafka, rolling restart: failed writes": sensor.failed,
        "librdkafka, rolling restart: longest wait, ms": sensor.longest_wait_ms,
    }


def _silence_under_a_stock_client(three: Three) -> Figures:
    """The client waits out its own timeout on the silent broker, however soon the cluster has a new leader."""
    topic = three.new_topic()
    victim, _asked = three.pick(controller=False)
    with closing(Sensor(",".join(three.addresses), topic, PARTITIONS)) as sensor:
        victim.process.send_signal(signal.SIGSTOP)
        sensor.keep_sending(100)
    sensor.flush()
    return {
        "librdkafka, silent leader: failed writes": sensor.failed,
        "librdkafka, silent leader: longest wait, ms": sensor.longest_wait_ms,
    }


def measure(three: Three, rounds: int, stock_silence: bool) -> Figures:
    figures: Figures = {}
    for name, fault in (("silent", signal.SIGSTOP), ("cleanly stopped", signal.SIGTERM)):
        for role, controller in (("leader", False), ("leader and controller", True)):
            waits = [_resume_ms(three, fault, controller) for _ in range(rounds)]
            figures |= {f"{name} {role}: median, ms": statistics.median(waits), f"{name} {role}: longest, ms": max(waits)}
    return figures | _rolling_restart(three) | (_silence_under_a_stock_client(three) if stock_silence else {})


def stalls(pipit: Binary, folder: Path, seconds: float) -> dict[str, Figures]:
    """Each node has a card of its own. Counts go on for as long again after the stall, to catch what follows it."""
    results = {}
    with ExitStack() as cleanup:
        cards = []
        for index in range(3):
            (own := folder / f"card-{index}").mkdir()
            cards.append(cleanup.enter_context(sd_card(cleanup.enter_context(new_image(own, 2 << 30)))))
        site = cleanup.enter_context(empty_site(pipit, folder))
        three = Three([site.add(volume=card.path) for card in cards], site.settle)
        topic = three.new_topic()

        def leader_epochs() -> int:
            return sum(each.leader_epoch for each in wait_until_healthy(site.addresses, topic).topics[topic].values())

        def balanced() -> bool:
            return all(each.leader == each.replicas[0] for each in wait_until_healthy(site.addresses, topic).topics[topic].values())

        # The controller goes first, so that it is hit as the controller whatever the stalls set off.
        first = quorum(site.addresses[0]).controller
        for node, card in sorted(zip(site.nodes, cards, strict=True), key=lambda pair: pair[0].node_id != first):
            wait_for("leaders to be in balance", balanced)
            before, epochs_before = quorum(node.address), leader_epochs()
            with closing(Sensor(site.bootstrap, topic, PARTITIONS)) as sensor:
                card.stall(seconds)
                time.sleep(seconds)
            sensor.flush()
            results[f"node {node.node_id}{', the controller' if node.node_id == before.controller else ''}"] = {
                "elections of a controller": quorum(node.address).epoch - before.epoch,
                f"changes of leader, in {PARTITIONS} partitions": leader_epochs() - epochs_before,
                "failed writes": sensor.failed,
                "longest wait for a write, ms": sensor.longest_wait_ms,
            }
    return results
