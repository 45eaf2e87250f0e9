"""Making, describing, changing and deleting topics."""

import pytest

from system.differential.pair import NODE, UNKNOWN_ID

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)


def entries(settings):
    return [{"name": name, "value": value} for name, value in settings.items()]


def describe(both, case, name):
    both.settle()
    both.also(case, "Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=False)


@pytest.mark.api("CreateTopics")
def test_create_topics(both):
    def new(**topic):
        return {"name": both.name("new"), "num_partitions": 1, "replication_factor": 1, **topic}

    def assigned(*pairs, **topic):
        assignments = [{"partition_index": index, "broker_ids": ids} for index, ids in pairs]
        return new(**{"num_partitions": -1, "replication_factor": -1, "assignments": assignments, **topic})

    plain, asked, twice, dotted = new(num_partitions=3), new(), new(), both.name("a.b")
    both.ask("plain", topics=[plain])
    describe(both, "made", plain["name"])
    both.ask("only asking", topics=[asked], validate_only=True)
    describe(both, "not made", asked["name"])
    both.ask("twice", topics=[twice, twice])
    both.ask("nothing", topics=[])
    cases = {
        "exists": plain,
        "defaults": new(num_partitions=-1, replication_factor=-1),
        "settings": new(configs=entries({"retention.ms": "1000", "cleanup.policy": "compact,delete", "flush.ms": "5"})),
        "unknown setting": new(configs=entries({"retension.ms": "1"})),
        "bad setting": new(configs=entries({"retention.ms": "soon"})),
        "null setting": new(configs=entries({"retention.ms": None})),
        "no partitions": new(num_partitions=0),
        "negative partitions": new(num_partitions=-2),
        "no replicas": new(replication_factor=0),
        "too many replicas": new(replication_factor=2),
        "empty name": new(name=""),
        "dots": new(name=".."),
        "space": new(name="a b"),
        "longest name": new(name=both.name("x" * 240)),
        "too long": new(name=both.name("x" * 241)),
        "dotted": new(name=dotted),
        "collides": new(name=dotted.replace(".", "_")),
        "assigned": assigned((1, [NODE]), (0, [NODE])),
        "assigned and counted": assigned((0, [NODE]), num_partitions=1),
        "unknown broker": assigned((0, [7])),
        "broker twice": assigned((0, [NODE, NODE])),
        "no broker": assigned((0, [])),
        "gap": assigned((1, [NODE])),
    }
    for case, topic in cases.items():
        both.ask(case, topics=[topic])


@pytest.mark.api("DeleteTopics")
def test_delete_topics(both):
    def ask(case, *names):
        both.ask(case, topic_names=list(names), topics=[{"name": name} for name in names], timeout_ms=60_000)

    name, _ = both.topic()
    ask("twice", name, name)
    ask("plain", name)
    describe(both, "gone", name)
    ask("deleted", name)
    ask("bad name", "a b")
    ask("nothing")


@pytest.mark.api("DeleteTopics", since=6)
def test_delete_topics_by_id(both):
    name, topic_id = both.topic()
    cases = {"both": {"name": name, "topic_id": topic_id}, "neither": {}, "by id": {"topic_id": topic_id}}
    for case, topic in (cases | {"deleted": {"topic_id": topic_id}, "unknown": {"topic_id": UNKNOWN_ID}}).items():
        both.ask(case, topics=[topic], timeout_ms=60_000)


@pytest.mark.api("CreatePartitions")
def test_create_partitions(both):
    name, _ = both.topic()

    def more(count, *assigned, name=name):
        return {"name": name, "count": count, "assignments": [{"broker_ids": ids} for ids in assigned] or None}

    both.ask("only asking", topics=[more(9)], validate_only=True, timeout_ms=60_000)
    both.ask("twice", topics=[more(2), more(2)], timeout_ms=60_000)
    cases = {"more": more(2), "same": more(2), "fewer": more(1), "negative": more(-1), "assigned": more(3, [NODE])}
    cases |= {"too few assigned": more(5, [NODE]), "unknown broker": more(4, [7]), "unknown topic": more(2, name="absent")}
    for case, topic in cases.items():
        both.ask(case, topics=[topic], timeout_ms=60_000)
    describe(both, "grown", name)


@pytest.mark.api("Metadata")
def test_metadata(both):
    name, _ = both.topic(partitions=2)
    both.ask("one", topics=[{"name": name}])
    both.ask("twice", topics=[{"name": name}] * 2)
    both.ask("operations", topics=[{"name": name}], include_cluster_authorized_operations=True, include_topic_authorized_operations=True)
    both.ask("bad name", topics=[{"name": "a b"}])
    both.group()
    both.ask("internal", topics=[{"name": "__consumer_offsets"}])
    both.settle()
    both.ask("empty list", topics=[])
    both.ask("all", topics=None if both.version else [])
    if both.version >= 4:
        both.ask("unknown", topics=[{"name": "absent"}], allow_auto_topic_creation=False)
        both.ask("bad name, not to be made", topics=[{"name": "a b"}], allow_auto_topic_creation=False)
    made = both.name("made")
    both.ask("to be made", topics=[{"name": made}])
    both.wait_until("Metadata", 12, lambda it: not it["topics"][0]["error_code"], topics=[{"name": made}])
    describe(both, "made", made)


@pytest.mark.api("Metadata", since=12)
def test_metadata_by_id(both):
    _, topic_id = both.topic()
    both.ask("by id", topics=[{"topic_id": topic_id, "name": None}])
    both.ask("unknown id", topics=[{"topic_id": UNKNOWN_ID, "name": None}])


@pytest.mark.api("DescribeTopicPartitions")
def test_describe_topic_partitions(both):
    first, second = sorted(both.topic(partitions=3)[0] for _ in range(2))
    topics = [{"name": second}, {"name": first}]
    for limit in (-1, 0, 2, 3, 4, 6, 2000):
        both.ask(f"limit {limit}", topics=topics, response_partition_limit=limit)
    for name, index in [(first, 2), (second, 0), (first, 3), (first, 9), (first, -1), ("other", 0)]:
        both.ask(f"from {index}", topics=topics, response_partition_limit=2, cursor={"topic_name": name, "partition_index": index})
    both.ask("unknown and bad", topics=[{"name": "absent"}, {"name": "a b"}, {"name": first}, {"name": first}])
    both.ask("all", topics=[])
    both.ask("the rest of all", topics=[], cursor={"topic_name": second, "partition_index": 1})


@pytest.mark.api("DescribeConfigs")
def test_describe_configs(both):
    def ask(case, kind, name, keys=None, **request):
        both.ask(case, resources=[{"resource_type": kind, "resource_name": name, "configuration_keys": keys}], **request)

    name, _ = both.topic(settings={"retention.ms": " 01000", "cleanup.policy": "compact, delete", "preallocate": "TRUE"})
    ask("all", TOPIC, name)
    ask("empty list", TOPIC, name, [])
    ask("some", TOPIC, name, ["retention.ms", "retention.bytes", "absent"])
    ask("synonyms", TOPIC, name, ["retention.ms", "retention.bytes"], include_synonyms=True)
    ask("documentation", TOPIC, name, ["retention.ms"], include_documentation=True)
    ask("unknown topic", TOPIC, "absent")
    ask("bad name", TOPIC, "a b")
    ask("broker", BROKER, str(NODE), ["delete.topic.enable", "auto.create.topics.enable", "node.id", "broker.rack"])
    ask("all brokers", BROKER, "")
    ask("another broker", BROKER, "7")
    ask("no number", BROKER, "seven")
    both.ask("nothing", resources=[])


def alter(both, case, name, configs, kind=TOPIC, times=1, **request):
    both.ask(case, resources=[{"resource_type": kind, "resource_name": name, "configs": configs}] * times, **request)


def show(both, case, name):
    both.settle()
    keys = ["retention.ms", "retention.bytes", "cleanup.policy", "min.compaction.lag.ms"]
    both.also(case, "DescribeConfigs", 4, resources=[{"resource_type": TOPIC, "resource_name": name, "configuration_keys": keys}])


def refused_alterations(both, name):
    good = entries({"retention.ms": "7"})
    alter(both, "only asking", name, good, validate_only=True)
    alter(both, "setting twice", name, good * 2)
    alter(both, "null", name, entries({"retention.ms": None}))
    alter(both, "unknown setting", name, good + entries({"retension.ms": "1"}))
    alter(both, "bad value", name, good + entries({"retention.bytes": "much"}))
    alter(both, "below the least", name, entries({"retention.ms": "-2"}))
    alter(both, "lags crossed", name, entries({"min.compaction.lag.ms": "9", "max.compaction.lag.ms": "8"}))
    alter(both, "unknown topic", "absent", good)
    alter(both, "bad name", "a b", good)
    alter(both, "unknown kind", name, good, kind=1)
    alter(both, "broker", str(NODE), entries({"delete.topic.enable": "false"}), kind=BROKER)
    show(both, "unchanged", name)


@pytest.mark.api("AlterConfigs")
def test_alter_configs(both):
    name, _ = both.topic(settings={"retention.bytes": "5000"})
    refused_alterations(both, name)
    alter(both, "replace", name, entries({"retention.ms": "1000"}))
    show(both, "replaced", name)
    alter(both, "clear", name, [])
    show(both, "cleared", name)


@pytest.mark.api("IncrementalAlterConfigs")
def test_incremental_alter_configs(both):
    name, _ = both.topic(settings={"retention.bytes": "5000"})
    refused_alterations(both, name)
    # Kafka never answers this in an AlterConfigs request.
    alter(both, "topic twice", name, entries({"retention.ms": "7"}), times=2)
    steps = [
        (SET, "retention.ms", "1000"),
        (DELETE, "retention.bytes", None),
        (DELETE, "retention.bytes", None),
        (DELETE, "retension.ms", None),
        (APPEND, "cleanup.policy", "compact"),
        (APPEND, "cleanup.policy", "compact"),
        (APPEND, "cleanup.policy", "other"),
        (SUBTRACT, "cleanup.policy", "delete"),
        (SUBTRACT, "cleanup.policy", "compact"),
        (APPEND, "retention.ms", "1"),
    ]
    for operation, setting, value in steps:
        case = f"{operation} {setting} {value}"
        alter(both, case, name, [{"name": setting, "config_operation": operation, "value": value}])
        show(both, case, name)
    alter(both, "no throttle", str(NODE), [{"name": "leader.replication.throttled.rate", "config_operation": DELETE}], kind=BROKER)
