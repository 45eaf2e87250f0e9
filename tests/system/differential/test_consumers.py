"""Groups whose partitions the broker deals."""

from typing import Any

import pytest

from rig.messages import Message
from rig.waiting import wait_for
from system.differential.pair import Pair
from system.differential.test_groups import commit, stable, terms
from system.differential.writer import Writer


def joining(group: str, member_id: str, topic: str, **request: Any) -> Message:
    first = {"rebalance_timeout_ms": 600_000, "subscribed_topic_names": [topic], "topic_partitions": [], "server_assignor": "range"}
    return {"group_id": group, "member_id": member_id, **first, **request}


def member_of(both: Pair, topic: str, member_id: str = "a", group: str | None = None, **request: Any) -> Message:
    group = group or both.group()
    # Kafka's coordinator hears of a topic after its leader does, and until then deals none of its partitions.
    both.settle()
    answer = both.also("join", "ConsumerGroupHeartbeat", 1, **joining(group, member_id, topic, **request))
    return {"group_id": group, "member_id": member_id, "member_epoch": answer["member_epoch"]}


def leave(both: Pair, me: Message) -> None:
    """Or its session would end during a later test, at another moment in each broker."""
    both.also("leave", "ConsumerGroupHeartbeat", 1, **me | {"member_epoch": -1})


@pytest.mark.api("ConsumerGroupHeartbeat")
def test_refused_heartbeats(both):
    group, (name, topic_id) = both.group(), both.topic()
    for case, request in {
        "empty name": {"group_id": ""},
        "empty instance": {"instance_id": ""},
        "empty rack": {"rack_id": ""},
        "no timeout": {"rebalance_timeout_ms": -1},
        "no subscription": {"subscribed_topic_names": None},
        "null partitions": {"topic_partitions": None},
        "has partitions": {"topic_partitions": [{"topic_id": topic_id, "partitions": [0]}]},
        "unknown assignor": {"server_assignor": "sticky"},
        "unknown group": {"member_epoch": 1},
        "leaves an unknown group": {"member_epoch": -1},
        "away without an instance": {"member_epoch": -2},
        "impossible epoch": {"member_epoch": -3},
        "classic group": {"group_id": stable(both)["group_id"]},
    }.items():
        both.ask(case, **joining(group, "a", name) | request)
    both.settle()
    nameless = both.ask("no id", **joining(group, "", name))
    if nameless["member_id"]:
        leave(both, {"group_id": group, "member_id": nameless["member_id"]})


@pytest.mark.api("ConsumerGroupHeartbeat")
def test_a_partition_moves_to_a_second_member(both):
    group, (name, topic_id), epochs = both.group(), both.topic(partitions=2), {}
    both.settle()

    def beat(case, member_id, reads=None, **request):
        owned = None if reads is None else [{"topic_id": topic_id, "partitions": reads}]
        known = {"group_id": group, "member_id": member_id, "member_epoch": epochs.get(member_id, 0), "topic_partitions": owned}
        answer = both.ask(case, **known | request)
        if not answer["error_code"]:
            epochs[member_id] = answer["member_epoch"]
        both.also(case, "ConsumerGroupDescribe", 1, group_ids=[group])

    beat("first", **joining(group, "a", name, instance_id="1"))
    beat("steady", "a")
    beat("second", **joining(group, "b", name, instance_id="2"))
    beat("told to give one up", "a")
    beat("still has it", "a", [0, 1])
    beat("second waits", "b")
    before = epochs["a"]
    beat("has given it up", "a", [0])
    beat("missed the answer", "a", [0], member_epoch=before)
    beat("old epoch with too much", "a", [0, 1], member_epoch=before)
    beat("later epoch", "a", member_epoch=99)
    beat("second gets it", "b")
    beat("everything", "b", [1], rebalance_timeout_ms=600_000, subscribed_topic_names=[name])
    beat("unknown member", "c", member_epoch=1)
    beat("unknown member leaves", "c", member_epoch=-1)
    beat("instance in use", **joining(group, "c", name, instance_id="2"))
    beat("fenced instance", "c", member_epoch=epochs["b"], instance_id="2")
    beat("away", "b", member_epoch=-2, instance_id="2")
    beat("restarted", **joining(group, "c", name, instance_id="2"))
    beat("first leaves", "a", member_epoch=-1)
    beat("second gets both", "c")
    beat("other topic", "c", subscribed_topic_names=["absent"])
    beat("has given all up", "c", [])
    beat("last leaves", "c", member_epoch=-1)


@pytest.mark.api("ConsumerGroupHeartbeat", since=1)
def test_patterns(both):
    group, (name, topic_id) = both.group(), both.topic()
    commit(both, group, name)
    both.ask("bad pattern", **joining(group, "a", name, subscribed_topic_names=None, subscribed_topic_regex="("))
    both.also("still classic", "DescribeGroups", 6, groups=[group])
    # Kafka looks for the topics in the background, so the epochs differ.
    request = joining(
        group, "a", name, subscribed_topic_names=None, subscribed_topic_regex=name[:-1] + ".|topic" + "|some-other-topic" * 200
    )
    for side in both.sides:
        expected = {"topic_partitions": [{"topic_id": side.resolve(topic_id), "partitions": [0]}]}
        wait_for("the topic", lambda side=side, expected=expected: side.call(both.api, 1, request)["assignment"] == expected)
    leave(both, {"group_id": group, "member_id": "a"})


@pytest.mark.api("LeaveGroup", since=3)
def test_an_operator_removes_members(both):
    name, _ = both.topic()
    group = member_of(both, name, instance_id="door")["group_id"]
    member_of(both, name, "b", group)
    for case, (member_id, instance) in {
        "unknown member": ("c", None),
        "unknown instance": ("", "lamp"),
        "fenced": ("b", "door"),
        "by instance": ("", "door"),
        "by id": ("b", None),
    }.items():
        both.ask(case, group_id=group, members=[{"member_id": member_id, "group_instance_id": instance}])
    both.also("empty", "ConsumerGroupDescribe", 1, group_ids=[group])


@pytest.mark.api("ConsumerGroupDescribe")
def test_describe_consumer_groups(both):
    me = member_of(both, both.topic()[0], rack_id="shelf", server_assignor=None)
    both.ask("plain", group_ids=[me["group_id"]])
    both.ask("operations", group_ids=[me["group_id"]], include_authorized_operations=True)
    both.ask("others", group_ids=[both.group(), stable(both)["group_id"]], include_authorized_operations=True)
    both.ask("nothing", group_ids=[])
    leave(both, me)
    both.ask("empty", group_ids=[me["group_id"]])


@pytest.mark.api("OffsetCommit")
def test_commits_of_such_a_group(both):
    (name, topic_id), (other, other_id) = both.topic(), both.topic()
    me = member_of(both, name)
    group, first_epoch = me["group_id"], me["member_epoch"]
    epoch = both.also("more", "ConsumerGroupHeartbeat", 1, **me, subscribed_topic_names=[name, other])["member_epoch"]
    writer = Writer(both)
    for case, (member_id, given, topic) in {
        "member": ("a", epoch, (name, topic_id)),
        "older epoch, kept partition": ("a", first_epoch, (name, topic_id)),
        "older epoch, new partition": ("a", first_epoch, (other, other_id)),
        "later epoch": ("a", epoch + 1, (name, topic_id)),
        "unknown member": ("b", epoch, (name, topic_id)),
        "outsider": ("", -1, (name, topic_id)),
    }.items():
        request = {"group_id": group, "member_id": member_id, "generation_id_or_member_epoch": given}
        request["topics"] = [{"name": topic[0], "topic_id": topic[1], "partitions": [{"committed_offset": 5}]}]
        both.ask(case, **request)
        both.also(case, "TxnOffsetCommit", 5, **writer.me(**request))
        both.also(case, "OffsetFetch", 9, groups=[{"group_id": group, "member_id": member_id or None, "member_epoch": given}])
    leave(both, me)


@pytest.mark.api("ConsumerGroupHeartbeat", since=1)
def test_operators_and_classic_members_meet_such_a_group(both):
    group, (name, _), (other, _) = both.group(), both.topic(), both.topic()
    both.settle()
    commit(both, group, other)
    me = {"group_id": group, "member_id": "a"}
    both.ask("takes over a group with offsets", **joining(group, "a", name))
    for version in (5, 6):
        both.also("not classic", "DescribeGroups", version, groups=[group])
    both.also("in use", "DeleteGroups", 2, groups_names=[group])
    both.also("listed", "ListGroups", 5, types_filter=["consumer"], states_filter=["stable"])
    topics = [{"name": topic, "partitions": [{"partition_index": 0}]} for topic in (name, other)]
    both.also("one is in use", "OffsetDelete", 0, group_id=group, topics=topics)
    both.also("classic member", "JoinGroup", 9, **terms(group))
    both.also("classic member", "Heartbeat", 4, group_id=group, member_id="b")
    leave(both, me)
    both.also("classic member, once it is empty", "JoinGroup", 3, **terms(group))
