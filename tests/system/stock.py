"""Writing and reading with librdkafka from inside a test, where the client is not what is being tested."""

from collections.abc import Iterable, Mapping
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from rig.topics import metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from system.records import Record

Place = tuple[int, int]  # partition and offset


def record_of(message: Message) -> Record:
    if error := message.error():
        raise KafkaException(error)
    return message.key() or b"", message.value() or b""


def place_of(message: Message) -> Place:
    partition, offset = message.partition(), message.offset()
    assert partition is not None
    assert offset is not None
    return partition, offset


class Writer:
    """An idempotent producer with acks=all that remembers what was acknowledged, and where."""

    def __init__(self, bootstrap: str, topic: str, overrides: Mapping[str, str] | None = None) -> None:
        self.acknowledged: list[tuple[Place, Record]] = []
        self.sent = 0
        self._topic = topic
        # Small batches keep requests in flight for as long as there are records to send, so that a kill lands among them.
        settings = {"acks": "all", "enable.idempotence": "true", "batch.num.messages": "50", "reconnect.backoff.max.ms": "500"}
        self._producer = Producer({"bootstrap.servers": bootstrap, **settings, **(overrides or {})})

    def send(self, records: Iterable[Record]) -> None:
        for key, value in records:
            if len(self._producer) >= 50_000:
                self.wait_for_acknowledged(self.sent - 25_000)
            self._producer.produce(self._topic, key=key, value=value, on_delivery=self._note)
            self.sent += 1

    def unanswered(self) -> int:
        self._producer.poll(0)
        return self.sent - len(self.acknowledged)

    def wait_for_acknowledged(self, count: int) -> None:
        def reached() -> bool:
            self._producer.poll(0.001)
            return len(self.acknowledged) >= count

        wait_for(f"{count} acknowledgements", reached, interval_seconds=0)

    def flush(self) -> None:
        unanswered = self._producer.flush(PATIENCE_SECONDS)
        assert (unanswered, len(self.acknowledged)) == (0, self.sent)

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        self.acknowledged.append((place_of(message), record_of(message)))


def write(bootstrap: str, topic: str, records: Iterable[Record]) -> None:
    writer = Writer(bootstrap, topic)
    writer.send(records)
    writer.flush()


def read_log(bootstrap: str, topic: str) -> list[tuple[Place, Record]]:
    """Everything up to each partition's high watermark, without joining a group."""
    unfinished = set(metadata(bootstrap).topics[topic])
    settings = {"group.id": "unused", "enable.auto.commit": "false", "enable.partition.eof": "true", "check.crcs": "true"}
    log = []
    with closing(Consumer({"bootstrap.servers": bootstrap, "fetch.wait.max.ms": "20", **settings})) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])

        def finished() -> bool:
            for message in consumer.consume(10_000, 0.05):
                if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(place_of(message)[0])
                else:
                    log.append((place_of(message), record_of(message)))
            return not unfinished

        wait_for(f"the end of {topic}", finished, interval_seconds=0)
    return log


def read_values(bootstrap: str, topic: str) -> dict[int, bytes]:
    """The values in a topic of one partition, by offset."""
    log = read_log(bootstrap, topic)
    offsets = [offset for (_partition, offset), _record in log]
    assert offsets == sorted(set(offsets))
    return {offset: value for (_partition, offset), (_key, value) in log}


def read(bootstrap: str, topic: str, at_least: int = 0) -> list[Record]:
    """The topic's records. Below acks=all a record is acknowledged before it can be read, hence `at_least`."""
    [log] = wait_for(f"{at_least} records", lambda: [log] if len(log := read_log(bootstrap, topic)) >= at_least else None)
    return [record for _place, record in log]
