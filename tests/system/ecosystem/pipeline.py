"""Both ends of a stream processor that gives one result for each record."""

from collections.abc import Sequence

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from rig.topics import metadata
from system.records import Record
from system.stock import Writer, record_of


class Pipeline:
    """The input stays only a little ahead of the committed results, so it lasts however long a failover takes."""

    def __init__(self, addresses: Sequence[str], source: str, sink: str, records: Sequence[Record]) -> None:
        self.results: list[Record] = []
        self.writer = Writer(",".join(addresses), source)
        self._records = records
        self._lead = len(records) // 25
        settings = {"isolation.level": "read_committed", "fetch.wait.max.ms": "20", "reconnect.backoff.max.ms": "500"}
        self._consumer = Consumer(
            {"bootstrap.servers": ",".join(addresses), "group.id": "unused", "enable.auto.commit": "false", **settings}
        )
        self._consumer.assign([TopicPartition(sink, index, OFFSET_BEGINNING) for index in metadata(addresses[0]).topics[sink]])

    def advance(self) -> int:
        """Sends a few records, takes the new results, and returns how many there are by now."""
        sent = self.writer.sent
        self.writer.send(self._records[sent : min(sent + self._lead // 10, len(self.results) + self._lead)])
        self.writer.unanswered()
        self.results += map(record_of, self._consumer.consume(10_000, 0.01))
        return len(self.results)

    def close(self) -> None:
        self._consumer.close()
