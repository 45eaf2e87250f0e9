"""For each API, a request about a scene, and the ACLs that Kafka wants for it."""

from collections.abc import Callable
from typing import Any

from rig.access import (
    ALTER,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DELETE,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    Acl,
    acl_filter,
    credential,
)
from rig.batches import batch_of
from rig.messages import Message
from rig.sasl import Login
from system.differential.pair import NODE
from system.differential.scene import Scene
from system.differential.test_groups import terms

Rule = tuple[Message, list[Acl]]
_WAIT = {"timeout_ms": 60_000}


def _rule(*needs: Acl, **request: Any) -> Rule:
    return request, list(needs)


def _topic(operation: int, it: Scene) -> Acl:
    return Acl(operation, TOPIC, it.topic)


def _group(operation: int, member: Message) -> Acl:
    return Acl(operation, GROUP, member["group_id"])


def _writer(operation: int, it: Scene) -> Acl:
    return Acl(operation, TRANSACTIONAL_ID, it.writer["transactional_id"])


def _produce(it: Scene, _version: int) -> Rule:
    data = [{"name": it.topic, "topic_id": it.topic_id, "partition_data": [{"records": batch_of(b"reading")}]}]
    return _rule(_topic(WRITE, it), acks=-1, topic_data=data, **_WAIT)


def _fetch(it: Scene, _version: int) -> Rule:
    return _rule(_topic(READ, it), topics=[{"topic": it.topic, "topic_id": it.topic_id, "partitions": [{"partition_max_bytes": 1000}]}])


def _offset_commit(it: Scene, _version: int) -> Rule:
    topics = [{"name": it.topic, "topic_id": it.topic_id, "partitions": [{"committed_offset": 1}]}]
    return _rule(Acl(READ, GROUP, it.group), _topic(READ, it), group_id=it.group, topics=topics)


def _offset_fetch(it: Scene, _version: int) -> Rule:
    asked = {"name": it.topic, "partition_indexes": [0]}
    groups = [{"group_id": it.group, "topics": [{**asked, "topic_id": it.topic_id}]}]
    return _rule(Acl(DESCRIBE, GROUP, it.group), _topic(DESCRIBE, it), group_id=it.group, topics=[asked], groups=groups)


def _create_topics(it: Scene, _version: int) -> Rule:
    topics = [{"name": it.fresh, "num_partitions": 1, "replication_factor": 1}]
    return _rule(Acl(CREATE, TOPIC, it.fresh), topics=topics, **_WAIT)


def _add_partitions(it: Scene, version: int) -> Rule:
    who = {**it.writer, "topics": [{"name": it.topic, "partitions": [0]}]}
    # Only brokers send the later versions.
    needs = [Acl(CLUSTER_ACTION, CLUSTER)] if version >= 4 else [_writer(WRITE, it), _topic(WRITE, it)]
    return _rule(*needs, transactions=[who], **{f"v3_and_below_{key}": value for key, value in who.items()})


def _write_markers(it: Scene, _version: int) -> Rule:
    marker = {"producer_id": it.writer["producer_id"], "producer_epoch": it.writer["producer_epoch"], "coordinator_epoch": 5}
    return _rule(Acl(ALTER, CLUSTER), markers=[{**marker, "topics": [{"name": it.topic, "partition_indexes": [0]}]}])


def _commit_in_transaction(it: Scene, _version: int) -> Rule:
    topics = [{"name": it.topic, "partitions": [{"committed_offset": 1}]}]
    return _rule(_writer(WRITE, it), Acl(READ, GROUP, it.group), _topic(READ, it), **it.writer, group_id=it.group, topics=topics)


def _describe_configs(it: Scene, _version: int) -> Rule:
    resources = [{"resource_type": TOPIC, "resource_name": it.topic, "configuration_keys": ["retention.ms"]}]
    return _rule(_topic(DESCRIBE_CONFIGS, it), resources=resources)


def _alter_configs(it: Scene, _version: int) -> Rule:
    resources = [{"resource_type": TOPIC, "resource_name": it.topic, "configs": [{"name": "retention.ms", "value": str(1 << 60)}]}]
    return _rule(_topic(ALTER_CONFIGS, it), resources=resources)


def _alter_quotas(it: Scene, _version: int) -> Rule:
    entry = {"entity": [{"entity_type": "user", "entity_name": it.fresh}], "ops": [{"key": "producer_byte_rate", "value": 1000}]}
    return _rule(Acl(ALTER_CONFIGS, CLUSTER), entries=[entry])


RULES: dict[str, Callable[[Scene, int], Rule]] = {
    "Produce": _produce,
    "Fetch": _fetch,
    "ListOffsets": lambda it, _: _rule(
        _topic(DESCRIBE, it), replica_id=-1, topics=[{"name": it.topic, "partitions": [{"timestamp": -1}]}], **_WAIT
    ),
    "Metadata": lambda it, _: _rule(_topic(DESCRIBE, it), topics=[{"name": it.topic}]),
    "OffsetCommit": _offset_commit,
    "OffsetFetch": _offset_fetch,
    "FindCoordinator": lambda it, _: _rule(Acl(DESCRIBE, GROUP, it.group), key=it.group, coordinator_keys=[it.group]),
    "JoinGroup": lambda it, _: _rule(Acl(READ, GROUP, it.group), **terms(it.group, group_instance_id="door")),
    "Heartbeat": lambda it, _: _rule(_group(READ, it.member), **it.member),
    "LeaveGroup": lambda it, _: _rule(
        _group(READ, it.member),
        group_id=it.member["group_id"],
        member_id=it.member["member_id"],
        members=[{"member_id": it.member["member_id"]}],
    ),
    "SyncGroup": lambda it, _: _rule(_group(READ, it.member), **it.member, protocol_type="consumer", protocol_name="range"),
    "DescribeGroups": lambda it, _: _rule(_group(DESCRIBE, it.member), groups=[it.member["group_id"]], include_authorized_operations=True),
    "ListGroups": lambda it, _: _rule(Acl(DESCRIBE, GROUP, it.group)),
    "SaslHandshake": lambda _it, _: _rule(mechanism="SCRAM-SHA-256"),
    "ApiVersions": lambda _it, _: _rule(client_software_name="rig", client_software_version="1"),
    "CreateTopics": _create_topics,
    "DeleteTopics": lambda it, _: _rule(_topic(DELETE, it), topic_names=[it.topic], topics=[{"name": it.topic}], **_WAIT),
    "DeleteRecords": lambda it, _: _rule(_topic(DELETE, it), topics=[{"name": it.topic, "partitions": [{"offset": 1}]}], **_WAIT),
    "InitProducerId": lambda it, _: _rule(
        _writer(WRITE, it), transactional_id=it.writer["transactional_id"], transaction_timeout_ms=600_000
    ),
    "OffsetForLeaderEpoch": lambda it, _: _rule(_topic(DESCRIBE, it), replica_id=-1, topics=[{"topic": it.topic, "partitions": [{}]}]),
    "AddPartitionsToTxn": _add_partitions,
    "AddOffsetsToTxn": lambda it, _: _rule(_writer(WRITE, it), Acl(READ, GROUP, it.group), **it.writer, group_id=it.group),
    "EndTxn": lambda it, _: _rule(_writer(WRITE, it), **it.writer, committed=True),
    "WriteTxnMarkers": _write_markers,
    "TxnOffsetCommit": _commit_in_transaction,
    "DescribeAcls": lambda it, _: _rule(Acl(DESCRIBE, CLUSTER), **acl_filter(principal_filter=f"User:{it.fresh}")),
    "CreateAcls": lambda it, _: _rule(Acl(ALTER, CLUSTER), creations=[_topic(READ, it).creation(f"User:{it.fresh}")]),
    "DeleteAcls": lambda it, _: _rule(Acl(ALTER, CLUSTER), filters=[acl_filter(principal_filter=f"User:{it.fresh}")]),
    "DescribeConfigs": _describe_configs,
    "AlterConfigs": _alter_configs,
    "DescribeLogDirs": lambda it, _: _rule(Acl(DESCRIBE, CLUSTER), topics=[{"topic": it.topic, "partitions": [0]}]),
    "SaslAuthenticate": lambda _it, _: _rule(auth_bytes=b"\0plain\0plain password"),
    "CreatePartitions": lambda it, _: _rule(_topic(ALTER, it), topics=[{"name": it.topic, "count": 2, "assignments": None}], **_WAIT),
    "DeleteGroups": lambda it, _: _rule(Acl(DELETE, GROUP, it.group), groups_names=[it.group]),
    "ElectLeaders": lambda it, _: _rule(Acl(ALTER, CLUSTER), topic_partitions=[{"topic": it.topic, "partitions": [0]}]),
    "IncrementalAlterConfigs": _alter_configs,
    "AlterPartitionReassignments": lambda it, _: _rule(
        Acl(ALTER, CLUSTER), topics=[{"name": it.topic, "partitions": [{"replicas": [NODE]}]}]
    ),
    "ListPartitionReassignments": lambda it, _: _rule(Acl(DESCRIBE, CLUSTER), topics=[{"name": it.topic, "partition_indexes": [0]}]),
    "OffsetDelete": lambda it, _: _rule(
        Acl(DELETE, GROUP, it.group), _topic(READ, it), group_id=it.group, topics=[{"name": it.topic, "partitions": [{}]}]
    ),
    "DescribeClientQuotas": lambda it, _: _rule(Acl(DESCRIBE_CONFIGS, CLUSTER), components=[{"entity_type": "user", "match": it.fresh}]),
    "AlterClientQuotas": _alter_quotas,
    "DescribeUserScramCredentials": lambda it, _: _rule(Acl(DESCRIBE, CLUSTER), users=[{"name": it.user}]),
    "AlterUserScramCredentials": lambda it, _: _rule(Acl(ALTER, CLUSTER), upsertions=[credential(Login(it.user, "new"), 4097)]),
    "DescribeQuorum": lambda _it, _: _rule(Acl(DESCRIBE, CLUSTER), topics=[{"topic_name": "__cluster_metadata", "partitions": [{}]}]),
    "DescribeCluster": lambda _it, _: _rule(include_cluster_authorized_operations=True),
    "DescribeProducers": lambda it, _: _rule(_topic(READ, it), topics=[{"name": it.topic, "partition_indexes": [0]}]),
    "DescribeTransactions": lambda it, _: _rule(
        _writer(DESCRIBE, it), _topic(DESCRIBE, it), transactional_ids=[it.writer["transactional_id"]]
    ),
    "ListTransactions": lambda it, _: _rule(_writer(DESCRIBE, it)),
    "ConsumerGroupHeartbeat": lambda it, _: _rule(
        _group(READ, it.consumer), _topic(DESCRIBE, it), **it.consumer, subscribed_topic_names=[it.topic]
    ),
    "ConsumerGroupDescribe": lambda it, _: _rule(
        _group(DESCRIBE, it.consumer), _topic(DESCRIBE, it), group_ids=[it.consumer["group_id"]], include_authorized_operations=True
    ),
    "DescribeTopicPartitions": lambda it, _: _rule(_topic(DESCRIBE, it), topics=[{"name": it.topic}]),
}


def _transactional_produce(it: Scene, version: int) -> Rule:
    request, needs = _produce(it, version)
    request["topic_data"][0]["partition_data"][0]["records"] = lambda side: batch_of(
        b"reading", producer_id=side.resolve(it.writer["producer_id"]), sequence=1, transaction=it.writer["producer_epoch"]
    )
    return _rule(*needs, _writer(WRITE, it), **request, transactional_id=it.writer["transactional_id"])


def _find_transactions(it: Scene, _version: int) -> Rule:
    name = it.writer["transactional_id"]
    return _rule(_writer(DESCRIBE, it), key_type=1, key=name, coordinator_keys=[name])


_BROKER = {"resource_type": 4, "resource_name": str(NODE)}
_NO_THROTTLE = {"name": "leader.replication.throttled.rate", "config_operation": 1}
# Other forms of a request, each with the first version that has it.
OTHER_FORMS: dict[str, dict[str, tuple[int, Callable[[Scene, int], Rule]]]] = {
    "Produce": {"in a transaction": (3, _transactional_produce)},
    "Metadata": {
        "of all": (0, lambda it, version: _rule(_topic(DESCRIBE, it), topics=None if version else [])),
        "by id": (12, lambda it, _: _rule(_topic(DESCRIBE, it), topics=[{"name": None, "topic_id": it.topic_id}])),
    },
    "OffsetFetch": {
        "of all": (
            2,
            lambda it, _: _rule(
                Acl(DESCRIBE, GROUP, it.group),
                _topic(DESCRIBE, it),
                group_id=it.group,
                topics=None,
                groups=[{"group_id": it.group, "topics": None}],
            ),
        )
    },
    "FindCoordinator": {"of transactions": (1, _find_transactions)},
    "CreateTopics": {
        "that exists": (
            0,
            lambda it, _: _rule(_topic(CREATE, it), topics=[{"name": it.topic, "num_partitions": 1, "replication_factor": 1}], **_WAIT),
        )
    },
    "DeleteTopics": {"by id": (6, lambda it, _: _rule(_topic(DELETE, it), topics=[{"topic_id": it.topic_id}], **_WAIT))},
    "InitProducerId": {"idempotent": (0, lambda it, _: _rule(_topic(WRITE, it), transactional_id=None))},
    "DescribeConfigs": {
        "of a broker": (0, lambda _it, _: _rule(Acl(DESCRIBE_CONFIGS, CLUSTER), resources=[_BROKER | {"configuration_keys": ["node.id"]}]))
    },
    "IncrementalAlterConfigs": {
        "of a broker": (0, lambda _it, _: _rule(Acl(ALTER_CONFIGS, CLUSTER), resources=[_BROKER | {"configs": [_NO_THROTTLE]}]))
    },
    "DescribeTopicPartitions": {"of all": (0, lambda it, _: _rule(_topic(DESCRIBE, it), topics=[]))},
}
