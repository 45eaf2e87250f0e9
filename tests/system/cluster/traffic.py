"""A light, steady load in the background: an idempotent producer and a group of consumers, which keep a history."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

from rig.server import Server
from rig.site import Site
from rig.topics import metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from system.cluster.history import Entry, History, Problem, check, describe
from system.stock import place_of, read_log

GROUP = "dashboard"
_RECORDS_A_SECOND = 100
_UNANSWERED_MAX = 5000
# At its defaults librdkafka waits a minute on a silent broker, and five for news of the cluster. A fault would be over before it retried.
_IMPATIENT = {
    "socket.timeout.ms": "4000",
    "socket.connection.setup.timeout.ms": "2000",
    "reconnect.backoff.max.ms": "500",
    "topic.metadata.refresh.interval.ms": "1000",
    "metadata.max.age.ms": "900000",
    "log_level": "2",
}
_PRODUCER = {"enable.idempotence": "true", "acks": "all", "message.timeout.ms": "0", "request.timeout.ms": "3000"}
_CONSUMER = {
    "group.id": GROUP,
    "auto.offset.reset": "earliest",
    "check.crcs": "true",
    "session.timeout.ms": "6000",
    "heartbeat.interval.ms": "500",
    "auto.commit.interval.ms": "500",
}


class Traffic:
    def __init__(self, site: Site, topic: str, consumers: int) -> None:
        self.history = History(assignments=[] if consumers else None)
        self._site = site
        self._topic = topic
        self._settings = {"bootstrap.servers": site.bootstrap, **_IMPATIENT}
        self._unanswered: set[bytes] = set()
        self._last_acknowledged: dict[int, bytes] = {}
        self._polled: set[bytes] = set()
        self._errors: list[Exception] = []
        self._sending = True
        self._ended = threading.Event()
        work = [self._produce, *[self._consume] * consumers]
        self._threads = [threading.Thread(target=partial(self._guard, each), daemon=True) for each in work]
        for thread in self._threads:
            thread.start()

    def wait_for_progress(self) -> None:
        """Until all that was sent so far is answered, and each partition has taken a later record, which the group has read."""
        mark, partitions = _value(len(self.history.sent)), metadata(self._running().address).topics[self._topic]
        self._wait("every write to be answered", lambda: min(self._unanswered.copy(), default=mark) >= mark)
        self._wait("a write to each partition", lambda: all(self._last_acknowledged.get(each, b"") >= mark for each in partitions))
        self._wait_for_group()

    def finish(self) -> list[Problem]:
        """Ends the load, reads the log, and checks the history against it."""
        try:
            if not self.history.stalls:
                self.wait_for_progress()
                self._sending = False
                self._wait("the producer to finish", lambda: not self._threads[0].is_alive())
                self._wait_for_group()
        except TimeoutError as error:
            self.history.stalls.append(str(error))
        self.close()
        return check(self.history, [(place, value) for place, (_key, value) in read_log(self._running().address, self._topic)])

    def close(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            for thread in self._threads:
                thread.join(PATIENCE_SECONDS)

    def _running(self) -> Server:
        return next(node for node in self._site.nodes if node.running)

    def _wait_for_group(self) -> None:
        if self.history.assignments is not None:
            last = set(self._last_acknowledged.copy().values())
            self._wait("the group to catch up", lambda: last <= self._polled)

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        def probe() -> bool:
            if self._errors:
                raise self._errors[0]
            return condition()

        wait_for(what, probe)

    def _guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._errors.append(error)

    def _produce(self) -> None:
        producer = Producer({**self._settings, **_PRODUCER})
        while not self._ended.is_set() and (self._sending or self._unanswered):
            if self._sending and len(self._unanswered) < _UNANSWERED_MAX:
                value = _value(len(self.history.sent))
                self._unanswered.add(value)
                self.history.sent.append(value)
                producer.produce(self._topic, key=value, value=value, on_delivery=self._note)
            time.sleep(1 / _RECORDS_A_SECOND)
            producer.poll(0)

    def _note(self, error: KafkaError | None, message: Message) -> None:
        value = message.value() or b""
        if error:
            self.history.failed.append((value, str(error)))
        else:
            partition, offset = message.partition(), message.offset()
            assert partition is not None
            self.history.acknowledged.append(((partition, -1 if offset is None else offset), value))
            self._last_acknowledged[partition] = value
        self._unanswered.discard(value)

    def _consume(self) -> None:
        polls: list[Entry] = []

        def assigned(*_arguments: object) -> None:
            nonlocal polls
            polls = []
            assert self.history.assignments is not None
            self.history.assignments.append(polls)

        with closing(Consumer({**self._settings, **_CONSUMER})) as consumer:
            consumer.subscribe([self._topic], on_assign=assigned)
            while not self._ended.is_set():
                if (message := consumer.poll(0.1)) is None:
                    continue
                if not (error := message.error()):
                    polls.append((place_of(message), message.value() or b""))
                    self._polled.add(message.value() or b"")
                elif error.fatal() or error.code() in (KafkaError._BAD_MSG, KafkaError._LOG_TRUNCATION):
                    raise KafkaException(error)


def _value(serial: int) -> bytes:
    """Of one width, so that values sort as they were sent."""
    return b"%09d" % serial


@contextmanager
def checked_traffic(site: Site, topic: str, consumers: int = 0) -> Iterator[Traffic]:
    """Is flowing when the block begins and when it ends. Then no write may have failed, and the history must be sound."""
    with closing(Traffic(site, topic, consumers)) as traffic:
        traffic.wait_for_progress()
        yield traffic
        if problems := traffic.finish():
            raise AssertionError(describe(problems))
