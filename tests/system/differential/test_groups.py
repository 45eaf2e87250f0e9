"""Groups and their offsets."""

import struct
from typing import Any

import pytest

from rig.messages import Message
from rig.wire import array, string
from system.differential.pair import UNKNOWN_ID, Pair

MEMBER_ID_REQUIRED = 79


def terms(group: str, topic: str = "readings", **request: Any) -> Message:
    subscription = struct.pack(">h", 0) + array(string(topic)) + struct.pack(">i", -1)
    protocols = [{"name": "range", "metadata": subscription}]
    timeouts = {"session_timeout_ms": 600_000, "rebalance_timeout_ms": 600_000}
    return {"group_id": group, "protocol_type": "consumer", "protocols": protocols, **timeouts, **request}


def joined(both: Pair, topic: str = "readings", **request: Any) -> Message:
    """A group of one that waits for its assignment, and how the member names itself."""
    group = both.group()
    answer = both.also("join", "JoinGroup", 9, **terms(group, topic, **request))
    if answer["error_code"] == MEMBER_ID_REQUIRED:
        answer = both.also("join", "JoinGroup", 9, **terms(group, topic, member_id=answer["member_id"]))
    return {"group_id": group, "member_id": answer["member_id"], "generation_id": answer["generation_id"]}


def stable(both: Pair, topic: str = "readings", **request: Any) -> Message:
    me = joined(both, topic, **request)
    both.also("sync", "SyncGroup", 4, **me, assignments=[{"member_id": me["member_id"], "assignment": b"mine"}])
    return me


def commit(both: Pair, group: str, name: str, offset: int = 5) -> None:
    partition = {"committed_offset": offset, "committed_leader_epoch": 0, "committed_metadata": "note"}
    both.also("commit", "OffsetCommit", 9, group_id=group, topics=[{"name": name, "partitions": [partition]}])


@pytest.mark.api("FindCoordinator")
def test_find_coordinator(both):
    group = both.group()
    both.ask("plain", key=group, coordinator_keys=[group, group])
    both.ask("empty name", key="", coordinator_keys=[""])
    both.ask("no keys", key=group, coordinator_keys=[])
    writer = both.transactional_id()
    both.ask("transaction", key=writer, coordinator_keys=[writer], key_type=1)


@pytest.mark.api("JoinGroup")
def test_join_group(both):
    group = both.group()
    refused = {
        "short session": {"session_timeout_ms": 5999},
        "long session": {"session_timeout_ms": 1_800_001},
        "unknown member of no group": {"member_id": "stranger"},
        "empty name": {"group_id": ""},
        "no type": {"protocol_type": ""},
        "no protocols": {"protocols": []},
    }
    for case, request in refused.items():
        both.ask(case, **terms(group, **request))
    first = both.ask("first", **terms(group))
    if first["error_code"] == MEMBER_ID_REQUIRED:
        first = both.ask("with its id", **terms(group, member_id=first["member_id"]))
    both.ask("again", **terms(group, member_id=first["member_id"]))
    both.ask("unknown member", **terms(group, member_id="stranger"))
    both.ask("other type", **terms(group, protocol_type="connect"))
    both.ask("other protocol", **terms(group, protocols=[{"name": "sticky"}]))

    promised = both.ask("second", **terms(group))["member_id"] if both.version >= 4 else ""
    second = both.start("second waits", "second", **terms(group, member_id=promised))
    both.wait_until("DescribeGroups", 5, lambda it: len(it["groups"][0]["members"]) == 2, groups=[group])
    rejoined = both.start("first joins anew", "main", **terms(group, member_id=first["member_id"]))
    second()
    rejoined()


@pytest.mark.api("JoinGroup", since=5)
def test_join_group_as_a_static_member(both):
    old = stable(both, group_instance_id="door")
    both.ask("restart", **terms(old["group_id"], group_instance_id="door"))
    both.ask("fenced", **terms(old["group_id"], group_instance_id="door", member_id=old["member_id"]))
    both.ask("unknown instance", **terms(old["group_id"], group_instance_id="lamp", member_id=old["member_id"]))


def strangers(both, me):
    changes = {"old generation": {"generation_id": 0}, "unknown member": {"member_id": "stranger"}, "no member": {"member_id": ""}}
    changes |= {"unknown group": {"group_id": both.group()}, "empty name": {"group_id": ""}}
    return {case: me | change for case, change in changes.items()}


@pytest.mark.api("SyncGroup")
def test_sync_group(both):
    me = joined(both)
    named = {"protocol_type": "consumer", "protocol_name": "range"}
    for case, who in strangers(both, me).items():
        both.ask(case, **who, **named)
    if both.version >= 5:
        both.ask("other protocol", **me, protocol_type="consumer", protocol_name="sticky")
        both.ask("no protocol", **me)
    both.ask("leader", **me, **named, assignments=[{"member_id": me["member_id"], "assignment": b"mine"}, {"member_id": "stranger"}])
    both.ask("again", **me, **named)
    both.ask("left out", **joined(both), **named)


@pytest.mark.api("Heartbeat")
def test_heartbeat(both):
    both.ask("before the sync", **joined(both))
    me = stable(both, group_instance_id="door")
    both.ask("stable", **me, group_instance_id="door")
    for case, who in strangers(both, me).items():
        both.ask(case, **who)
    both.ask("fenced", **me | {"member_id": "stranger"}, group_instance_id="door")


@pytest.mark.api("LeaveGroup")
def test_leave_group(both):
    def leave(case, group, member, **identity):
        both.ask(case, group_id=group, member_id=member, members=[{"member_id": member, **identity}])

    me = stable(both)
    leave("unknown member", me["group_id"], "stranger")
    leave("plain", me["group_id"], me["member_id"])
    leave("again", me["group_id"], me["member_id"])
    leave("unknown group", both.group(), "stranger")
    leave("empty name", "", "stranger")
    static = stable(both, group_instance_id="door")
    leave("fenced", static["group_id"], "stranger", group_instance_id="door")
    leave("by instance", static["group_id"], "", group_instance_id="door")
    both.also("left", "DescribeGroups", 5, groups=[me["group_id"], static["group_id"]])


@pytest.mark.api("OffsetCommit")
def test_offset_commit(both):
    name, topic_id = both.topic()

    def ask(case, group_id, member_id="", generation_id=-1, topic=(name, topic_id), **partition):
        topics = [{"name": topic[0], "topic_id": topic[1], "partitions": [{"committed_offset": 5, **partition}]}]
        both.ask(case, group_id=group_id, member_id=member_id, generation_id_or_member_epoch=generation_id, topics=topics)
        both.also(case, "OffsetFetch", 7, group_id=group_id, topics=[{"name": name, "partition_indexes": [0]}])

    group = both.group()
    ask("without members", group, committed_leader_epoch=0, committed_metadata="note")
    ask("null metadata", group, committed_metadata=None)
    ask("negative", group, committed_offset=-7)
    ask("longest metadata", group, committed_metadata="x" * 4096)
    ask("too long", group, committed_metadata="x" * 4097)
    ask("unknown partition", group, partition_index=1)
    ask("unknown topic", group, topic=("absent", UNKNOWN_ID))
    ask("before the sync", **joined(both))
    me = stable(both)
    ask("member", **me)
    ask("outsider", me["group_id"])
    for case, who in strangers(both, me).items():
        ask(case, **who)


@pytest.mark.api("OffsetFetch")
def test_offset_fetch(both):
    def ask(case, group, *asked):
        old = [{"name": name, "partition_indexes": indexes} for name, _, indexes in asked] or None
        new = [{"name": name, "topic_id": topic_id, "partition_indexes": indexes} for name, topic_id, indexes in asked] or None
        both.ask(case, group_id=group, topics=old, groups=[{"group_id": group, "topics": new}])

    group, (name, topic_id) = both.group(), both.topic(partitions=2)
    ask("unknown group", group, (name, topic_id, [0]))
    commit(both, group, name)
    ask("plain", group, (name, topic_id, [0, 1, 2]))
    ask("twice", group, (name, topic_id, [0, 0]))
    ask("unknown topic", group, ("absent", UNKNOWN_ID, [0]))
    ask("no partitions", group, (name, topic_id, []))
    if both.version >= 2:
        ask("all", group)
        ask("all of an unknown group", both.group())


@pytest.mark.api("OffsetDelete")
def test_offset_delete(both):
    def ask(case, group, name, index=0):
        both.ask(case, group_id=group, topics=[{"name": name, "partitions": [{"partition_index": index}]}])

    group, (name, _), (other, _) = both.group(), both.topic(), both.topic()
    ask("unknown group", group, name)
    ask("empty name", "", name)
    commit(both, group, name)
    ask("unknown partition", group, name, 1)
    ask("unknown topic", group, "absent")
    ask("never committed", group, other)
    ask("plain", group, name)
    both.also("gone", "OffsetFetch", 7, group_id=group, topics=None)
    busy = stable(both, name)["group_id"]
    ask("subscribed", busy, name)
    ask("not subscribed", busy, other)


def groups_in_each_state(both):
    simple = both.group()
    commit(both, simple, both.topic()[0])
    return [simple, joined(both)["group_id"], stable(both, group_instance_id="door")["group_id"]]


@pytest.mark.api("DescribeGroups")
def test_describe_groups(both):
    groups = groups_in_each_state(both)
    both.ask("plain", groups=groups)
    both.ask("operations", groups=groups, include_authorized_operations=True)
    both.ask("unknown", groups=[both.group()], include_authorized_operations=True)
    both.ask("twice", groups=groups[:1] * 2)
    both.ask("nothing", groups=[])


@pytest.mark.api("ListGroups")
def test_list_groups(both):
    groups_in_each_state(both)
    both.ask("all")
    both.ask("states", states_filter=["stable", "Empty", "other"])
    both.ask("classic", types_filter=["Classic"])
    both.ask("other types", types_filter=["consumer"])


@pytest.mark.api("DeleteGroups")
def test_delete_groups(both):
    groups = groups_in_each_state(both)
    both.ask("plain", groups_names=groups)
    both.ask("deleted", groups_names=groups[:1] * 2)
    both.also("gone", "OffsetFetch", 7, group_id=groups[0], topics=None)
    both.ask("nothing", groups_names=[])
