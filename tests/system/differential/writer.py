"""A transactional producer on both brokers."""

from typing import Any

from rig.batches import batch_of
from rig.messages import Message
from system.differential.pair import Pair
from system.differential.side import Side


class Writer:
    def __init__(self, both: Pair, timeout_ms: int = 600_000) -> None:
        self.both = both
        self.id = both.transactional_id()
        answer = both.also("init", "InitProducerId", 5, transactional_id=self.id, transaction_timeout_ms=timeout_ms)
        self.producer_id = answer["producer_id"]
        self.epoch = answer["producer_epoch"]

    def me(self, **changes: Any) -> dict[str, Any]:
        return {"transactional_id": self.id, "producer_id": self.producer_id, "producer_epoch": self.epoch, **changes}

    def strangers(self) -> dict[str, dict[str, Any]]:
        return {
            "later epoch": self.me(producer_epoch=self.epoch + 5),
            "other producer": self.me(producer_id=1 << 40),
            "unknown id": self.me(transactional_id=self.both.transactional_id()),
            "empty id": self.me(transactional_id=""),
        }

    def add(self, topic: str) -> None:
        request = {f"v3_and_below_{key}": value for key, value in self.me(topics=[{"name": topic, "partitions": [0]}]).items()}
        self.both.also("add", "AddPartitionsToTxn", 3, **request)

    def produce_request(self, topic: tuple[str, str], sequence: int = 0, **changes: Any) -> dict[str, Any]:
        who = self.me(**changes)

        def records(side: Side) -> bytes:
            return batch_of(b"reading", producer_id=side.resolve(who["producer_id"]), sequence=sequence, transaction=who["producer_epoch"])

        data = [{"name": topic[0], "topic_id": topic[1], "partition_data": [{"records": records}]}]
        return {"transactional_id": who["transactional_id"], "acks": -1, "timeout_ms": 60_000, "topic_data": data}

    def write(self, topic: tuple[str, str], sequence: int = 0, version: int = 12) -> None:
        self.both.also("write", "Produce", version, **self.produce_request(topic, sequence))

    def end(self, committed: bool, version: int = 5) -> None:
        self.ended(self.both.also("end", "EndTxn", version, **self.me(committed=committed)))

    def ended(self, answer: Message) -> None:
        self.epoch = max(self.epoch, answer.get("producer_epoch", -1))
        self.wait_until_complete()

    def wait_until_complete(self) -> None:
        def is_complete(answer: Message) -> bool:
            return bool(answer["transaction_states"][0]["transaction_state"].startswith("Complete"))

        self.both.wait_until("DescribeTransactions", 0, is_complete, transactional_ids=[self.id])

    def describe(self, case: str) -> None:
        self.both.also(case, "DescribeTransactions", 0, transactional_ids=[self.id])
