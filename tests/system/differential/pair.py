"""Both brokers in step."""

import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

from rig.messages import Codec, Message
from rig.waiting import wait_for
from system.differential.compare import differences
from system.differential.deliberate import is_deliberate
from system.differential.side import Side

NODE = 101
UNKNOWN_ID = uuid.UUID(int=0x5EED)


class Pair:
    def __init__(self, kafka: Side, pipit: Side, api: str, version: int) -> None:
        self.sides = (kafka, pipit)
        self.api = api
        self.version = version
        self.compared = 0
        self.unexplained: list[str] = []

    def ask(self, case: str, **request: Any) -> Message:
        """Compares the answers to a request of the API under test, and returns Kafka's."""
        return self.start(case, "main", **request)()

    def start(self, case: str, link: str, **request: Any) -> Callable[[], Message]:
        """For a request that waits on another."""
        return self.begin(case, link, self.api, self.version, request)

    def also(self, case: str, api: str, version: int, **request: Any) -> Message:
        """The same with another API, to prepare or to see an effect."""
        return self.begin(case, "main", api, version, request)()

    def begin(
        self, case: str, link: str, api: str, version: int, request: Mapping[str, Any], secrets: Collection[str] = ()
    ) -> Callable[[], Message]:
        """pipit's answer may hold none of `secrets` that the request did not, even in the words of an error."""
        for side in self.sides:
            side.send(link, api, version, request)

        def finish() -> Message:
            answers = [side.receive(link, api, version) for side in self.sides]
            for secret in secrets:
                if secret in repr(answers[1]):
                    sent = Codec(f"{api}Request", version).encode(self.sides[1].resolve(request))
                    assert secret.encode() in sent, f"{api} v{version} ({case}) gives {secret} away: {answers[1]}"
            kafka, pipit = (side.aliased(answer) for side, answer in zip(self.sides, answers, strict=True))
            self.compare(case, api, version, kafka, pipit)
            return dict(kafka)

        return finish

    def compare(self, case: str, api: str, version: int, kafka: Any, pipit: Any) -> None:
        self.compared += api == self.api
        lines = (f"{api} v{version} ({case}) {path}: {theirs!r} != {ours!r}" for path, theirs, ours in differences(kafka, pipit))
        self.unexplained += [line for line in lines if not is_deliberate(line)]

    def wait_until(self, api: str, version: int, holds: Callable[[Message], object], **request: Any) -> None:
        wait_for(f"{api} to show it", lambda: all(holds(side.call(api, version, request)) for side in self.sides))

    def name(self, stem: str) -> str:
        return f"{stem}-{uuid.uuid4().hex[:8]}"

    def topic(self, partitions: int = 1, settings: Mapping[str, str] | None = None) -> tuple[str, str]:
        """Makes a topic, and returns its name and the alias of its id."""
        name = self.name("topic")
        configs = [{"name": key, "value": value} for key, value in (settings or {}).items()]
        request = {"topics": [{"name": name, "num_partitions": partitions, "replication_factor": 1, "configs": configs}]}
        for side in self.sides:
            [made] = side.call("CreateTopics", 7, request)["topics"]
            assert made["error_code"] == 0, made
            side.name(f"<id of {name}>", made["topic_id"])
        asked = [{"name": name, "partitions": [{"partition_index": index, "timestamp": -1} for index in range(partitions)]}]
        self.wait_until(
            "ListOffsets", 7, lambda it: not any(each["error_code"] for each in it["topics"][0]["partitions"]), replica_id=-1, topics=asked
        )
        return name, f"<id of {name}>"

    def settle(self) -> None:
        """Kafka answers a change before its broker has applied it, and applies changes in order."""
        self.topic()

    def group(self) -> str:
        """A name whose coordinator is ready."""
        name = self.name("group")
        self.wait_until("FindCoordinator", 3, lambda it: not it["error_code"], key=name)
        self.wait_until("OffsetFetch", 7, lambda it: not it["error_code"], group_id=name)
        return name

    def transactional_id(self) -> str:
        """A name whose coordinator is ready."""
        name = self.name("writer")
        self.wait_until("FindCoordinator", 3, lambda it: not it["error_code"], key=name, key_type=1)
        unknown = 105
        self.wait_until(
            "DescribeTransactions", 0, lambda it: it["transaction_states"][0]["error_code"] == unknown, transactional_ids=[name]
        )
        # Kafka's first producer id is 0, which would not be taken for one that it made up.
        self.wait_until("InitProducerId", 5, lambda it: it["producer_id"] > 0, transactional_id=None)
        return name

    def write(self, topic: str, *batches: bytes) -> None:
        for batch in batches:
            data = [{"name": topic, "partition_data": [{"index": 0, "records": batch}]}]
            for side in self.sides:
                [answer] = side.call("Produce", 12, {"acks": -1, "timeout_ms": 60_000, "topic_data": data})["responses"]
                assert answer["partition_responses"][0]["error_code"] == 0, answer
