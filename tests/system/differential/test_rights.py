"""How ACLs combine, and what they hide."""

from dataclasses import replace

import pytest

from rig.access import (
    ALL,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DENY,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    IDEMPOTENT_WRITE,
    PREFIXED,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    Acl,
    add_acls,
    remove_acls,
)
from rig.batches import batch_of
from rig.waiting import wait_for
from system.differential.rules import RULES
from system.differential.scene import Scene
from system.differential.test_consumers import joining, leave
from system.differential.test_groups import commit
from system.differential.user import User

OPERATIONS = range(ALL, IDEMPOTENT_WRITE + 1)
TOPIC_AUTHORIZATION_FAILED = 29


def operations(user, case, topic):
    """What the user may do with the topic, as bits; None if it may not even see it."""
    [answer] = user.ask(case, topics=[{"name": topic}], include_topic_authorized_operations=True)["topics"]
    return None if answer["error_code"] else answer["topic_authorized_operations"]


@pytest.mark.api("Metadata", newest=True)
def test_what_each_operation_implies(both):
    user, scene = User(both), Scene(both)
    classic, modern = scene.member["group_id"], scene.consumer["group_id"]
    resources = [Acl(ALL, TOPIC, scene.topic), Acl(ALL, GROUP, "group-", PREFIXED), Acl(ALL, CLUSTER)]
    for operation in OPERATIONS:
        allowed = [replace(each, operation=operation) for each in resources]
        for case, acls in {"only": allowed, "all but": [*resources, *(replace(each, permission=DENY) for each in allowed)]}.items():
            user.has_only(*acls)
            case = f"{case} {operation}"
            operations(user, case, scene.topic)
            wanted = {"include_cluster_authorized_operations": True}
            user.also(case, "Metadata", 10, topics=[{"name": scene.topic}], include_topic_authorized_operations=True, **wanted)
            user.also(case, "DescribeCluster", 2, **wanted)
            user.also(case, "DescribeTopicPartitions", 0, topics=[{"name": scene.topic}])
            user.also(case, "DescribeConfigs", 4, **RULES["DescribeConfigs"](scene, 4)[0])
            user.also(case, "DescribeGroups", 6, groups=[classic], include_authorized_operations=True)
            user.also(case, "ConsumerGroupDescribe", 1, group_ids=[modern], include_authorized_operations=True)
    scene.clear()


@pytest.mark.api("Metadata", newest=True)
def test_patterns_of_names_and_deny_over_allow(both):
    user, (name, _) = User(both), both.topic()
    exact, prefix, everything = Acl(READ, TOPIC, name), Acl(READ, TOPIC, name[:8], PREFIXED), Acl(READ, TOPIC, "*")
    seen = Acl(DESCRIBE, TOPIC, name)
    for case, (may_read, *acls) in {
        "prefix": (True, prefix),
        "the whole name as a prefix": (True, replace(exact, pattern=PREFIXED)),
        "wildcard": (True, everything),
        "longer prefix": (False, Acl(READ, TOPIC, name + "x", PREFIXED)),
        "part of the name": (False, Acl(READ, TOPIC, name[:8])),
        "star as a prefix": (False, replace(everything, pattern=PREFIXED)),
        "star in a name": (False, Acl(READ, TOPIC, name[:8] + "*")),
        "capitals": (False, Acl(READ, TOPIC, name.upper())),
        "a group of that name": (False, Acl(READ, GROUP, name)),
        "the cluster": (False, Acl(ALL, CLUSTER)),
        "denied alike": (False, seen, exact, replace(exact, permission=DENY)),
        "denied by prefix": (False, seen, exact, replace(prefix, permission=DENY)),
        "denied by wildcard": (False, seen, exact, replace(everything, permission=DENY)),
        "denied by name": (False, everything, replace(exact, permission=DENY)),
        "denied next to it": (True, prefix, Acl(READ, TOPIC, name[:-1], permission=DENY), Acl(READ, TOPIC, name + "x", PREFIXED, DENY)),
    }.items():
        user.has_only(*acls)
        assert bool((operations(user, case, name) or 0) & 1 << READ) == may_read, case


@pytest.mark.api("Metadata", newest=True)
def test_principals_and_hosts(both):
    user, (name, _) = User(both), both.topic()
    anywhere = Acl(DESCRIBE, TOPIC, name)
    for principal, counts in {"User:*": True, "Group:*": False, f"Group:{user.login.name}": False, "User:user-*": False}.items():
        for side in both.sides:
            add_acls(side.address, principal, anywhere)
        assert bool(operations(user, principal, name)) == counts
        for side in both.sides:
            remove_acls(side.address, principal, anywhere)
    for case, (sources, *acls) in {
        "one host": ({"127.0.0.2"}, replace(anywhere, host="127.0.0.2")),
        "all but one host": ({"127.0.0.1"}, anywhere, replace(anywhere, host="127.0.0.2", permission=DENY)),
        "a host's name": (set(), replace(anywhere, host="localhost")),
    }.items():
        user.has_only(*acls)
        for source in ("127.0.0.1", "127.0.0.2"):
            user.come_from(source)
            assert bool(operations(user, f"{case}, from {source}", name)) == (source in sources)


@pytest.mark.api("Metadata", newest=True)
def test_who_may_have_a_topic_made(both):
    user = User(both)
    for case, (made, *acls) in {
        "nothing": (False,),
        "describe": (False, Acl(DESCRIBE, TOPIC, "*")),
        "write": (False, Acl(WRITE, TOPIC, "*")),
        "create alone": (False, Acl(CREATE, TOPIC, "*")),
        "create on the cluster alone": (False, Acl(CREATE, CLUSTER)),
        "create on the topic": (True, Acl(DESCRIBE, TOPIC, "*"), Acl(CREATE, TOPIC, "made-", PREFIXED)),
        "create on the cluster": (True, Acl(DESCRIBE, TOPIC, "*"), Acl(CREATE, CLUSTER), Acl(CREATE, TOPIC, "*", permission=DENY)),
    }.items():
        user.has_only(*acls)
        topics = [{"name": both.name("made")}]
        user.ask(f"{case}, not to be made", topics=topics, allow_auto_topic_creation=False)
        user.ask(f"{case}, bad name", topics=[{"name": "a b"}])
        user.ask("to be made" if made else case, topics=topics)
        if made:
            both.wait_until("Metadata", 12, lambda it: not it["topics"][0]["error_code"], topics=topics, allow_auto_topic_creation=False)
        both.settle()
        [topic] = both.ask(case, topics=topics, allow_auto_topic_creation=False)["topics"]
        assert bool(topic["partitions"]) == made


@pytest.mark.api("CreateTopics", newest=True)
def test_other_rights_that_will_do(both):
    user, scene = User(both), Scene(both)
    for case, acls in {
        "on the cluster": [Acl(CREATE, CLUSTER)],
        "and to see its settings": [Acl(CREATE, CLUSTER), Acl(DESCRIBE_CONFIGS, TOPIC, "*")],
    }.items():
        user.has_only(*acls)
        user.ask(case, topics=[{"name": both.name("new"), "num_partitions": 1, "replication_factor": 1}])

    some, denied = Acl(WRITE, TOPIC, "ab", PREFIXED), Acl(WRITE, TOPIC, "a", PREFIXED, DENY)
    for case, acls in {
        "on the cluster": [Acl(IDEMPOTENT_WRITE, CLUSTER)],
        "a prefix": [some],
        "all on a topic": [Acl(ALL, TOPIC, "a")],
        "read": [Acl(READ, TOPIC, "*")],
        "from elsewhere": [replace(some, host="127.0.0.2")],
        "under a denied prefix": [some, denied],
        "over a denied prefix": [some, replace(denied, name="abc")],
        "wildcard": [Acl(WRITE, TOPIC, "*"), denied],
        "denied wildcard": [some, Acl(WRITE, TOPIC, "*", permission=DENY)],
    }.items():
        user.has_only(*acls)
        both.transactional_id()
        user.also(case, "InitProducerId", 5, transactional_id=None)

    user.has_only(Acl(DESCRIBE, CLUSTER))
    assert scene.group in [each["group_id"] for each in user.also("on the cluster", "ListGroups", 5)["groups"]]
    user.has_only(Acl(CLUSTER_ACTION, CLUSTER))
    for api, version in [("OffsetForLeaderEpoch", 4), ("WriteTxnMarkers", 2)]:
        user.also("as a broker", api, version, **RULES[api](scene, version)[0])


@pytest.mark.api("Fetch", newest=True)
def test_posing_as_a_broker_gains_nothing(both):
    user, scene = User(both), Scene(both)
    for api, version in [("Fetch", 12), ("ListOffsets", 7), ("OffsetForLeaderEpoch", 4)]:
        for replica_id in (7, -2):
            user.also(f"as replica {replica_id}", api, version, **RULES[api](scene, version)[0] | {"replica_id": replica_id})
    user.ask("plain", **RULES["Fetch"](scene, both.version)[0])


@pytest.mark.api("DescribeTopicPartitions")
def test_lists_leave_out_what_is_secret(both):
    user, known, secret = User(both), Scene(both), Scene(both)
    commit(both, known.group, secret.topic)
    both.also("add", "AddOffsetsToTxn", 4, **known.writer, group_id=known.group)
    added = {f"v3_and_below_{key}": value for key, value in known.writer.items()}
    both.also("add", "AddPartitionsToTxn", 3, **added, v3_and_below_topics=[{"name": secret.topic, "partitions": [0]}])
    writer = known.writer["transactional_id"]
    user.secrets = [secret.topic, secret.group, secret.writer["transactional_id"], "__consumer_offsets"]
    user.has_only(Acl(READ, TOPIC, known.topic), Acl(READ, GROUP, known.group), Acl(WRITE, TRANSACTIONAL_ID, writer))

    both_topics = [{"name": it.topic, "topic_id": it.topic_id, "partition_indexes": [0]} for it in (known, secret)]
    for api, version, request, shown in [
        ("Metadata", 13, {"topics": None}, known.topic),
        ("DescribeTopicPartitions", 0, {"response_partition_limit": 1}, known.topic),
        ("ListGroups", 5, {}, known.group),
        ("ListTransactions", 2, {}, writer),
        ("DescribeTransactions", 0, {"transactional_ids": [writer]}, known.topic),
        ("OffsetFetch", 7, {"group_id": known.group, "topics": None}, known.topic),
        ("OffsetFetch", 9, {"groups": [{"group_id": known.group, "topics": None}]}, known.topic),
        ("OffsetFetch", 10, {"groups": [{"group_id": known.group, "topics": None}]}, known.topic),
        ("OffsetFetch", 10, {"groups": [{"group_id": known.group, "topics": both_topics}]}, known.topic),
    ]:
        assert shown in repr(user.also("filtered", api, version, **request))

    first, second = sorted([known.topic, secret.topic])
    for seen in (first, second):
        user.has_only(Acl(DESCRIBE, TOPIC, seen))
        user.secrets = [first if seen == second else second]
        user.ask("named", topics=[{"name": first}, {"name": second}], response_partition_limit=1)
        user.ask("named, with a cursor", topics=[{"name": first}, {"name": second}], cursor={"topic_name": second})
        user.ask("all, with a cursor", cursor={"topic_name": first}, response_partition_limit=1)


@pytest.mark.api("ConsumerGroupHeartbeat", newest=True)
def test_a_pattern_matches_only_topics_that_its_member_may_see(both):
    user, group, (name, topic_id), (secret, _) = User(both), both.group(), both.topic(), both.topic()
    user.secrets = [secret]
    user.has_only(Acl(READ, GROUP, group), Acl(DESCRIBE, TOPIC, name))
    request = joining(group, "a", name, subscribed_topic_names=None, subscribed_topic_regex=f"{name}|{secret[:-1]}.")

    def assigned(side):
        answer = side.call(both.api, both.version, request, user.login.name)
        assert answer["error_code"] == 0
        return side.aliased(answer["assignment"]["topic_partitions"])

    # Kafka looks for the topics in the background, so the epochs differ.
    kafka, pipit = (wait_for("the topic", lambda side=side: assigned(side)) for side in both.sides)
    assert kafka == [{"topic_id": topic_id, "partitions": [0]}]
    both.compare("pattern", both.api, both.version, kafka, pipit)
    leave(both, {"group_id": group, "member_id": "a"})


@pytest.mark.parametrize(("api", "version"), [("Fetch", 12), ("Fetch", 18)])
def test_a_right_is_taken_away_during_a_fetch_session(both):
    user, (name, topic_id) = User(both), both.topic()
    user.has_only(Acl(READ, TOPIC, name))
    topics = [{"topic": name, "topic_id": topic_id, "partitions": [{"partition_max_bytes": 1000}]}]
    session = user.ask("open", topics=topics, session_epoch=0)["session_id"]
    user.ask("nothing new", session_id=session, session_epoch=1)
    user.has_only()
    both.write(name, batch_of(b"reading"))
    for epoch in (2, 3):
        [topic] = user.ask("taken away", session_id=session, session_epoch=epoch)["responses"]
        assert topic["partitions"][0]["error_code"] == TOPIC_AUTHORIZATION_FAILED
    user.has_only(Acl(READ, TOPIC, name))
    assert user.ask("given back", session_id=session, session_epoch=4)["responses"][0]["partitions"][0]["records"]
