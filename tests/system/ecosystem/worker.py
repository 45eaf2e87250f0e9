"""A Kafka Connect worker in distributed mode, and its REST port on loopback."""

import json
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from rig.ports import reserve_port
from rig.waiting import PATIENCE_SECONDS
from system.ecosystem.jvm import CONNECT_CLASSPATH, Jvm, write_properties

# Kafka's defaults scan every jar for plugins, and make 30 partitions.
QUICK_START = {"plugin.discovery": "service_load", "offset.storage.partitions": 3, "status.storage.partitions": 3}
# A killed worker holds up its successor until its sessions end.
_SHORT_SESSIONS = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}


class Worker(Jvm):
    def __init__(self, folder: Path, bootstrap: str) -> None:
        address = f"127.0.0.1:{reserve_port()}"
        properties = {
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{address}",
            "group.id": "connect",
            "config.storage.topic": "connect-configs",
            "offset.storage.topic": "connect-offsets",
            "status.storage.topic": "connect-status",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "exactly.once.source.support": "enabled",
            "consumer.isolation.level": "read_committed",
            # A worker does not start until the transaction that a killed one left in the offsets topic has ended.
            "producer.transaction.timeout.ms": 10_000,
            "offset.flush.interval.ms": 200,
            "scheduled.rebalance.max.delay.ms": 0,
            **QUICK_START,
            **_SHORT_SESSIONS,
            **{f"consumer.{key}": value for key, value in _SHORT_SESSIONS.items()},
        }
        file = write_properties(folder / "connect.properties", properties)
        super().__init__(folder, CONNECT_CLASSPATH, "org.apache.kafka.connect.cli.ConnectDistributed", file, address=address)

    def start(self) -> None:
        def healthy() -> bool:
            try:
                return self._request("GET", "/health")[0] == 200
            except ConnectionError:
                return False

        self.spawn()
        self.wait_for("the worker to be healthy", healthy, interval_seconds=0.2)

    def create(self, connector: str, config: Mapping[str, object]) -> None:
        self._call("PUT", f"/connectors/{connector}/config", {key: str(value) for key, value in config.items()})

    def stored_offsets(self, connector: str) -> list[dict[str, int]]:
        return [each["offset"] for each in self._call("GET", f"/connectors/{connector}/offsets")["offsets"]]

    def states(self, connector: str) -> list[str]:
        """Of the connector, and then of each task."""
        status = self._call("GET", f"/connectors/{connector}/status")
        return [each["state"] for each in (status["connector"], *status["tasks"])]

    def _call(self, method: str, path: str, body: object = None) -> Any:
        def answered() -> tuple[int, bytes] | None:
            # 409 means that the workers are rebalancing.
            return answer if (answer := self._request(method, path, body))[0] != 409 else None

        status, content = self.wait_for(f"an answer to {method} {path}", answered)
        if status not in (200, 201):
            raise RuntimeError(f"{method} {path} was answered with {status}: {content.decode()}")
        return json.loads(content)

    def _request(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        with closing(HTTPConnection(self.address, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
