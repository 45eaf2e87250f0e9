"""One of the two brokers. The ids that it makes up are given aliases, so that requests and answers are alike for both."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from rig.batches import TRANSACTIONAL, headers
from rig.calls import receive, send
from rig.messages import Message
from rig.server import Server
from rig.wire import Connection

CLOSED = {"connection": "closed"}
_MADE_UP = {"member_id": "member", "leader": "member", "producer_id": "producer", "session_id": "session", "cluster_id": "cluster"}

_DATES = ("transaction_start_time_ms", "last_timestamp", "base_timestamp", "max_timestamp")
_RECENT_MS = 1_700_000_000_000


class Side:
    def __init__(self, server: Server, closing: ExitStack) -> None:
        self.address = server.address
        self.listeners = server.listeners
        # How to open the links that do not go to the open listener.
        self.routes: dict[str, Callable[[], Connection]] = {}
        self._closing = closing
        self._links: dict[str, Connection] = {}
        self._real: dict[str, Any] = {}
        self._given: set[Any] = set()

    def link(self, name: str) -> Connection:
        if name not in self._links:
            self._links[name] = self._closing.enter_context(self.routes[name]() if name in self.routes else Connection(self.address))
        return self._links[name]

    def hang_up(self, link: str) -> None:
        if link in self._links:
            self._links.pop(link).close()

    def send(self, link: str, api: str, version: int, request: Mapping[str, Any]) -> None:
        send(self.link(link), api, version, self.resolve(request))

    def receive(self, link: str, api: str, version: int) -> Message:
        try:
            return receive(self._links[link], api, version)
        except ConnectionError:
            self.hang_up(link)
            return CLOSED

    def call(self, api: str, version: int, request: Mapping[str, Any], link: str = "aside") -> Message:
        self.send(link, api, version, request)
        return self.receive(link, api, version)

    def name(self, alias: str, real: Any) -> None:
        self._real[alias] = real

    def resolve(self, value: Any) -> Any:
        if callable(value):
            return value(self)
        if isinstance(value, Mapping):
            return {name: self.resolve(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.resolve(each) for each in value]
        if isinstance(value, str) and value in self._real:
            return self._real[value]
        if isinstance(value, str | uuid.UUID):
            self._given.add(value)
        return value

    def aliased(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            # Named after its topic, since a list of all topics has no fixed order.
            if value.get("name") and self._is_made_up(topic_id := value.get("topic_id")):
                self.name(f"<id of {value['name']}>", topic_id)
            return {name: self.aliased(each, name) for name, each in value.items()}
        if field == "mechanisms":
            return sorted(value)
        if isinstance(value, list):
            return [self.aliased(each, field) for each in value]
        if field == "records" and value and any(batch["attributes"] & TRANSACTIONAL for batch in headers(value)):
            return self.aliased(headers(value))
        if field in _DATES and value > _RECENT_MS:
            return "<now>"
        if field == "port":
            listeners = {"the open listener": self.address, **self.listeners}
            return next((f"<port of {name}>" for name, address in listeners.items() if address.endswith(f":{value}")), value)
        kind = "id" if isinstance(value, uuid.UUID) else _MADE_UP.get(field)
        if kind is None or not self._is_made_up(value):
            return value
        known = {alias: real for alias, real in self._real.items() if alias.startswith(f"<{kind} ")}
        alias = next((alias for alias, real in known.items() if real == value), f"<{kind} {len(known)}>")
        self.name(alias, value)
        return alias

    def _is_made_up(self, value: Any) -> bool:
        return value not in (None, "", 0, -1, uuid.UUID(int=0)) and value not in self._given
