"""The brokers that are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rig import apache_kafka, nats
from rig.pipit import Binary, Node, Settings, new_secret
from rig.server import Server

PIPIT, LIMITED = "pipit", "pipit, 10 flushes/s"
KAFKA, KAFKA_FLUSHING = "Kafka", "Kafka flushing"
NATS, NATS_FLUSHING = "NATS", "NATS flushing"


@dataclass(frozen=True)
class Contender:
    name: str
    # Given a folder for logs and a volume for each node, it gives the nodes, not yet started.
    make: Callable[[Path, Sequence[Path]], Sequence[Server]]

    @property
    def is_nats(self) -> bool:
        return self.name in (NATS, NATS_FLUSHING)


def pipits(binary: Binary, flushes_per_second: str, folder: Path, volumes: Sequence[Path], limits: Settings | None = None) -> list[Node]:
    secret = new_secret(binary) if len(volumes) > 1 else None
    settings = {"storage.flushes_per_second": flushes_per_second, **(limits or {})}
    nodes: list[Node] = []
    for node_id, volume in enumerate(volumes, 101):
        nodes.append(Node(binary, folder, node_id, secret, nodes[0].peer_address if nodes else None, settings=settings, volume=volume))
    return nodes


def crowded_pipit(binary: Binary) -> Contender:
    """franz-go opens three sockets for each sensor, so a thousand pass the default limits."""
    limits = {"kafka.max_connections": 4096, "limits.connections_per_address": 4096}
    return Contender(PIPIT, partial(pipits, binary, "unlimited", limits=limits))


def all_contenders(binary: Binary) -> list[Contender]:
    """By default both peers acknowledge before they flush. Only their second forms promise what pipit does."""
    return [
        Contender(PIPIT, partial(pipits, binary, "unlimited")),
        Contender(LIMITED, partial(pipits, binary, "10")),
        Contender(KAFKA, apache_kafka.cluster),
        Contender(KAFKA_FLUSHING, partial(apache_kafka.cluster, settings={"log.flush.interval.messages": "1"})),
        Contender(NATS, nats.cluster),
        Contender(NATS_FLUSHING, partial(nats.cluster, jetstream={"sync_interval": "always"})),
    ]
