"""Many brokers, and many partitions."""

import signal
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from confluent_kafka import KafkaError, Message, Producer

from bench import usage
from bench.cluster.probes import leaders, milliseconds_since, quorum, write_to_each
from bench.report import Figures
from rig.pipit import Binary, Node
from rig.site import Site, empty_site, start_together, wait_for_status
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for

_TOPICS = 4
# For the closing frames and the last watermarks, which follow the last write.
_QUIET_SECONDS = 5


def _idle(nodes: Sequence[Node], seconds: float) -> Figures:
    pids = [node.process.pid for node in nodes]
    time.sleep(_QUIET_SECONDS)
    before, started = [usage.cpu_seconds(pid) for pid in pids], time.perf_counter()
    time.sleep(seconds)
    shares = [100 * (usage.cpu_seconds(pid) - used) / (time.perf_counter() - started) for pid, used in zip(pids, before, strict=True)]
    resident = [usage.resident_mib(pid) for pid in pids]
    return {
        "idle CPU of the median broker, % of a core": statistics.median(shares),
        "idle CPU of the busiest broker, % of a core": max(shares),
        "idle memory of the median broker, MiB": statistics.median(resident),
        "idle memory of the largest broker, MiB": max(resident),
        "peak memory of the largest broker, MiB": max(map(usage.peak_resident_mib, pids)),
    }


def _reach_all(address: str, topic: str, partitions: int) -> None:
    """A new stock client that knows this address alone writes to every partition."""
    errors = []

    def note(error: KafkaError | None, _message: Message) -> None:
        if error:
            errors.append(error)

    producer = Producer({"bootstrap.servers": address, "enable.idempotence": "true"})
    for partition in range(partitions):
        producer.produce(topic, bytes(100), partition=partition, on_delivery=note)
    if producer.flush(PATIENCE_SECONDS) or errors:
        raise RuntimeError(f"a client of {address} did not reach every broker: {errors[:1]}")


def hundred(pipit: Binary, folder: Path, brokers: int, idle_seconds: float) -> Figures:
    with empty_site(pipit, folder) as site:
        started = time.perf_counter()
        site.add()
        joiners = [site.make() for _ in range(brokers - 1)]
        start_together(joiners)
        site.nodes += joiners
        everyone = {node.node_id: node.address for node in site.nodes}
        for address in site.addresses:
            wait_for(f"{address} to list every broker", lambda: metadata(address).brokers == everyone)  # noqa: B023
        figures = {"from the first start until each broker lists all, ms": milliseconds_since(started)}

        site.settle()
        create_topic(site.addresses[0], "readings", partitions=brokers)
        waits = []
        for address in site.addresses:
            if set(leaders(metadata(address)).values()) != set(everyone):
                raise RuntimeError(f"according to {address}, some broker leads no partition")
            started = time.perf_counter()
            _reach_all(address, "readings", brokers)
            waits.append(milliseconds_since(started))
        figures["addresses through which a new client wrote to every broker"] = len(waits)
        figures["time that took, median, ms"] = statistics.median(waits)
        return figures | _idle(site.nodes, idle_seconds)


def _lose_one(site: Site, role: str, controller: bool) -> Figures:
    """The victim goes silent, as a gateway without power does. After kill -9 the kernel would close its links and so tell the others."""
    leading = quorum(site.addresses[0]).controller
    victim = next(node for node in site.nodes if (node.node_id == leading) == controller)
    asked = next(node for node in site.nodes if node is not victim and node.node_id != leading)
    orphans = [name for name, leader in leaders(metadata(asked.address)).items() if leader == victim.node_id]

    def replaced() -> bool:
        now = leaders(metadata(asked.address))
        return all(now[name] not in (victim.node_id, -1) for name in orphans)

    started = time.perf_counter()
    victim.process.send_signal(signal.SIGSTOP)
    # Both times include the reading of a large answer here, so they err on the long side.
    wait_for("new leaders", replaced)
    figures = {f"{role} dies: partitions that it led": len(orphans), f"{role} dies: all have new leaders, ms": milliseconds_since(started)}
    write_to_each(asked.address, orphans, avoiding=victim.node_id)
    figures[f"{role} dies: all have taken a write, ms"] = milliseconds_since(started)

    victim.kill()
    started = time.perf_counter()
    victim.start()
    wait_for_status("the broker to be back in sync", asked, lambda now: now.settled)
    figures[f"{role} returns: all in sync, ms"] = milliseconds_since(started)

    def balanced() -> bool:
        return all(each.leader == each.replicas[0] for topic in metadata(asked.address).topics.values() for each in topic.values())

    wait_for("leaders to return to balance", balanced, interval_seconds=1)
    return figures


def partitions(pipit: Binary, folder: Path, brokers: int, count: int, idle_seconds: float) -> Figures:
    with empty_site(pipit, folder) as site:
        site.grow(brokers)
        for index in range(_TOPICS):
            create_topic(site.addresses[0], f"readings-{index}", (count + index) // _TOPICS, replicas=3)
        # An empty partition would cost less than a real one.
        write_to_each(site.addresses[0], leaders(metadata(site.addresses[0])))
        figures: Figures = {"replicas on the fullest broker": max(member.replicas for member in site.settle().members.values())}
        figures |= _idle(site.nodes, idle_seconds)
        return figures | _lose_one(site, "a broker", controller=False) | _lose_one(site, "the controller", controller=True)
