"""A node's HTTP port."""

import base64
import http.client
import json
import re
import ssl
from dataclasses import dataclass
from typing import Any

from rig.pipit import Node, Settings
from rig.ports import reserve_port
from rig.sasl import Login
from rig.waiting import PATIENCE_SECONDS


def with_http(host: str = "127.0.0.1") -> Settings:
    return {"http.listen": f"{host}:{reserve_port()}"}


def http_address(node: Node) -> str:
    return next(word.removeprefix("http.listen=") for word in node.command if word.startswith("http.listen="))


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    text: str


def basic(login: Login | None) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{login.name}:{login.password}".encode()).decode()} if login else {}


def connect(address: str, tls: ssl.SSLContext | None = None) -> http.client.HTTPConnection:
    if tls:
        return http.client.HTTPSConnection(address, timeout=PATIENCE_SECONDS, context=tls)
    return http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)


def ask(connection: http.client.HTTPConnection, path: str, login: Login | None = None, method: str = "GET") -> Response:
    connection.request(method, path, headers=basic(login))
    response = connection.getresponse()
    return Response(response.status, dict(response.getheaders()), response.read().decode())


def get(address: str, path: str, login: Login | None = None, tls: ssl.SSLContext | None = None) -> Response:
    connection = connect(address, tls)
    try:
        return ask(connection, path, login)
    finally:
        connection.close()


def site_status(node: Node) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(get(http_address(node), "/status.json").text)
    return report


def metrics(node: Node) -> dict[str, int]:
    """By name, with the labels as they are written."""
    text = get(http_address(node), "/metrics").text
    return {series: int(value) for series, value in re.findall(r"^pipit_(.*) (\d+)$", text, re.MULTILINE)}
