"""Any request over a connection, as a dict."""

from collections.abc import Mapping
from typing import Any

from rig.messages import Codec, Message, api_key
from rig.wire import Connection


def send(connection: Connection, api: str, version: int, request: Mapping[str, Any]) -> None:
    codec = Codec(f"{api}Request", version)
    connection.send(api_key(api), version, bytes(codec.flexible) + codec.encode(request))


def receive(connection: Connection, api: str, version: int) -> Message:
    reader, codec = connection.answer(), Codec(f"{api}Response", version)
    if codec.flexible and api != "ApiVersions":
        assert reader.take(1) == b"\0"
    answer = codec.decode(reader)
    assert reader.is_at_end(), f"{codec} has bytes left over"
    return answer


def call(connection: Connection, api: str, version: int, **request: Any) -> Message:
    send(connection, api, version, request)
    return receive(connection, api, version)
