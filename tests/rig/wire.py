"""Kafka's framing and primitive types, for requests that a stock client would not send or whose answers it would hide."""

import socket
import ssl
import struct
from collections.abc import Callable
from typing import Self, TypeVar

from rig.waiting import PATIENCE_SECONDS

T = TypeVar("T")

PRODUCE = 0
FETCH = 1
LIST_OFFSETS = 2
METADATA = 3
CREATE_TOPICS = 19
INIT_PRODUCER_ID = 22
_CORRELATION_ID = 7


def string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded


def sized(content: bytes) -> bytes:
    return struct.pack(">i", len(content)) + content


def array(*items: bytes) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def request(api_key: int, version: int, body: bytes) -> bytes:
    return sized(struct.pack(">hhi", api_key, version, _CORRELATION_ID) + string("rig") + body)


class Reader:
    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def take(self, length: int) -> bytes:
        if length > len(self._rest):
            raise ValueError(f"the response is {length - len(self._rest)} bytes short")
        taken, self._rest = self._rest[:length], self._rest[length:]
        return bytes(taken)

    def is_at_end(self) -> bool:
        return not self._rest

    def integer(self, length: int) -> int:
        return int.from_bytes(self.take(length), signed=True)

    def string(self) -> str:
        return self.take(max(self.integer(2), 0)).decode()

    def array(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in range(self.integer(4))]


class Connection:
    """`source` is the address to come from, such as 127.0.0.2."""

    def __init__(self, address: str, tls: ssl.SSLContext | None = None, source: str | None = None) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS, (source, 0) if source else None)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self._input = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def call(self, api_key: int, version: int, body: bytes) -> Reader:
        self.send(api_key, version, body)
        return self.answer()

    def send(self, api_key: int, version: int, body: bytes) -> None:
        self.socket.sendall(request(api_key, version, body))

    def answer(self) -> Reader:
        response = Reader(self.receive_frame())
        if response.integer(4) != _CORRELATION_ID:
            raise ValueError("the response is to another request")
        return response

    def send_and_await_close(self, data: bytes) -> bytes:
        """Returns what the broker sent before it closed the connection. Our side stays open, so the closing is the broker's choice."""
        try:
            self.socket.sendall(data)
            return self._input.read()
        except ConnectionError:
            return b""

    def receive_frame(self) -> bytes:
        return self._receive(int.from_bytes(self._receive(4)))

    def _receive(self, length: int) -> bytes:
        data = self._input.read(length)
        if len(data) < length:
            raise ConnectionError("the broker closed the connection")
        return data
