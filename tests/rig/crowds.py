"""Clients that come once and never return. Each visit gives the broker's error code."""

from rig.batches import batch_of, produce
from rig.calls import call
from rig.partitions import new_producer_id
from rig.waiting import wait_for
from rig.wire import Connection

TOPIC = "crowded"


def prepare(address: str) -> None:
    """Waits until the topic and both kinds of coordinator are ready."""
    with Connection(address) as connection:
        wait_for(TOPIC, lambda: not call(connection, "Metadata", 4, topics=[{"name": TOPIC}])["topics"][0]["error_code"])
        wait_for(
            "the coordinators", lambda: not any(call(connection, "FindCoordinator", 3, key_type=kind)["error_code"] for kind in (0, 1))
        )
        wait_for("their logs", lambda: not any(call(connection, api, 0)["error_code"] for api in ("ListGroups", "ListTransactions")))


def come_and_write(connection: Connection, _number: int) -> int:
    return produce(connection, TOPIC, batch_of(b"reading", producer_id=new_producer_id(connection), sequence=0))[0]


def start_transactional(connection: Connection, number: int) -> int:
    return int(call(connection, "InitProducerId", 0, transactional_id=f"writer-{number}", transaction_timeout_ms=1000)["error_code"])


def open_transaction(connection: Connection, number: int) -> int:
    name = f"sleeper-{number}"
    me = call(connection, "InitProducerId", 0, transactional_id=name, transaction_timeout_ms=900_000)
    request = {"transactional_id": name, "producer_id": me["producer_id"], "producer_epoch": me["producer_epoch"], "group_id": name}
    return int(call(connection, "AddOffsetsToTxn", 0, **request)["error_code"])


def abandon_group(connection: Connection, number: int) -> int:
    topics = [{"name": TOPIC, "partitions": [{"committed_offset": 1}]}]
    return int(call(connection, "OffsetCommit", 2, group_id=f"group-{number}", topics=topics)["topics"][0]["partitions"][0]["error_code"])
