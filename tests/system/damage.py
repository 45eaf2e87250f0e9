"""Ways to damage a file, and a data folder that has every kind of file to damage."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

from rig.batches import batch_of
from rig.partitions import append
from rig.pipit import Node
from rig.topics import create_topic, wait_until_healthy
from rig.wire import Connection
from system.stock import Place

TOPIC = "readings"
# Segments of a few index slots each, and a scrub that ends soon.
SETTINGS = {"storage.segment_size": "256 KiB", "storage.scrub_rate": "64 MiB"}
KINDS = ("checkpoint.a", "checkpoint.b", "journal", "log", "index")


def _flip(file: Path, position: int) -> None:
    content = bytearray(file.read_bytes())
    content[position] ^= 0x10
    file.write_bytes(content)


# Each takes the file and a position amid the bytes that matter.
DAMAGES: dict[str, Callable[[Path, int], object]] = {
    "zeroed": lambda file, _position: file.write_bytes(bytes(file.stat().st_size)),
    "truncated": lambda file, position: file.write_bytes(file.read_bytes()[:position]),
    "deleted": lambda file, _position: file.unlink(),
    "flipped": _flip,
}


class History:
    """Writes batches of one random value each, which can then be found in any file."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.values: dict[Place, bytes] = {}
        self._in_journal: dict[Place, bytes] = {}
        self._nodes = nodes
        self._chance = random.Random(1)

    def write(self, count: int, size: int) -> dict[Place, bytes]:
        """To each partition."""
        cluster = wait_until_healthy([node.address for node in self._nodes], TOPIC)
        written = {}
        for index, partition in cluster.topics[TOPIC].items():
            with Connection(cluster.brokers[partition.leader]) as connection:
                for _ in range(count):
                    value = self._chance.randbytes(size)
                    written[index, append(connection, TOPIC, batch_of(value), index)] = value
        assert not written.keys() & self.values.keys(), "an offset was used twice"
        self.values |= written
        return written

    def fill_segments(self) -> None:
        """With a partition for each node. The next stop moves these records out of the journal."""
        create_topic(self._nodes[0].address, TOPIC, partitions=len(self._nodes), replicas=len(self._nodes))
        self.write(50, 16_000)

    def fill_journal(self) -> None:
        self._in_journal = self.write(9, 300)

    def _held_in(self, file: Path) -> dict[Place, int]:
        """Where in the file each value starts, if it is there and whole. The journal's frames from before its checkpoint are void."""
        content = file.read_bytes() if file.exists() else b""
        values = self._in_journal if file.name == "journal" else self.values
        return {place: position for place, value in values.items() if (position := content.find(value)) >= 0}

    def files(self, node: Node, kind: str, segment: int = 1) -> list[Path]:
        """The node's file of this kind, or one in each partition."""
        if kind not in ("log", "index"):
            return [node.data_dir / kind]
        folders = sorted({file.parent for file in node.data_dir.glob("logs/*/*.log") if self._held_in(file)})
        assert len(folders) == len(self._nodes)
        return [sorted(folder.glob(f"*.{kind}"))[segment] for folder in folders]

    def damage(self, node: Node, kind: str, how: str, segment: int = 1) -> set[Place]:
        """Returns the places whose value the node no longer has."""
        for file in self.files(node, kind, segment):
            starts = sorted(self._held_in(file).values())
            DAMAGES[how](file, starts[len(starts) // 2] + 100 if kind in ("journal", "log") else file.stat().st_size // 2)
        holders = [node.data_dir / "journal", *node.data_dir.glob("logs/*/*.log")]
        return self.values.keys() - {place for file in holders for place in self._held_in(file)}
