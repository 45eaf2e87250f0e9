"""Things for a request to name. Each is made on both brokers when it is first asked for."""

from functools import cached_property
from typing import Any

from rig.access import new_login
from rig.batches import batch_of
from rig.messages import Message
from system.differential.pair import UNKNOWN_ID, Pair
from system.differential.test_consumers import leave, member_of
from system.differential.test_groups import commit, stable
from system.differential.user import enrol
from system.differential.writer import Writer


class Scene:
    def __init__(self, both: Pair) -> None:
        self.both = both
        self.fresh = both.name("fresh")

    @cached_property
    def _topic(self) -> tuple[str, Any]:
        name, topic_id = self.both.topic(settings={"retention.ms": "-1", "segment.ms": str(1 << 60)})
        self.both.write(name, batch_of(b"reading"))
        return name, topic_id

    @property
    def topic(self) -> str:
        return self._topic[0]

    @property
    def topic_id(self) -> Any:
        return self._topic[1]

    @cached_property
    def group(self) -> str:
        """Has an offset in the topic, and no members."""
        group = self.both.group()
        commit(self.both, group, self.topic)
        return group

    @cached_property
    def member(self) -> Message:
        """Of a classic group that reads the topic."""
        return stable(self.both, self.topic)

    @cached_property
    def consumer(self) -> Message:
        """Of a group in the new protocol that reads the topic."""
        return member_of(self.both, self.topic)

    @cached_property
    def writer(self) -> Message:
        """Has the topic in an open transaction."""
        writer = Writer(self.both)
        writer.write(self._topic)
        return writer.me()

    @cached_property
    def user(self) -> str:
        return enrol(self.both, new_login()).name

    def look(self, case: str) -> None:
        """Compares all that a request might have changed."""
        also, made = self.both.also, vars(self)
        self.both.settle()
        also(case, "Metadata", 12, topics=[{"name": self.fresh}, {"name": self.topic}], allow_auto_topic_creation=False)
        settings = {"resource_type": 2, "resource_name": self.topic, "configuration_keys": ["retention.ms"]}
        also(case, "DescribeConfigs", 4, resources=[settings])
        for end in (-2, -1):
            also(case, "ListOffsets", 7, replica_id=-1, topics=[{"name": self.topic, "partitions": [{"timestamp": end}]}])
        if "group" in made:
            also(case, "OffsetFetch", 7, group_id=self.group, topics=None, require_stable=True)
            also(case, "DescribeGroups", 5, groups=[self.group])
        if "member" in made:
            also(case, "DescribeGroups", 5, groups=[self.member["group_id"]])
        if "consumer" in made:
            also(case, "ConsumerGroupDescribe", 1, group_ids=[self.consumer["group_id"]])
        if "writer" in made:
            also(case, "DescribeTransactions", 0, transactional_ids=[self.writer["transactional_id"]])
        if "user" in made:
            also(case, "DescribeUserScramCredentials", 0, users=[{"name": self.user}])

    def clear(self) -> None:
        if "consumer" in vars(self):
            leave(self.both, self.consumer)


class EmptyScene(Scene):
    """Nothing that it names exists."""

    def __init__(self, both: Pair) -> None:
        super().__init__(both)
        self._topic = both.name("absent"), UNKNOWN_ID
        self.group = both.group()
        self.member = {"group_id": self.group, "member_id": "stranger", "generation_id": 1}
        self.consumer = {"group_id": self.group, "member_id": "stranger", "member_epoch": 1}
        self.writer = {"transactional_id": both.transactional_id(), "producer_id": 1 << 40, "producer_epoch": 0}
        self.user = both.name("nobody")
