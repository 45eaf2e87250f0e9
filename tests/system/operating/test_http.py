"""Who may use the HTTP port, and what it does with bad requests."""

import socket
import time
from contextlib import closing, suppress

import pytest

from rig.access import CLUSTER, DESCRIBE, Acl, add_acls, add_user, delete_user
from rig.network import private_network
from rig.pipit import Node, running_node
from rig.sasl import Login
from rig.secure import ADMIN, running_secure_node
from rig.shell import Shell
from rig.waiting import PATIENCE_SECONDS
from rig.web import ask, connect, get, http_address, metrics, with_http

ROUTES = ["/", "/status.json", "/metrics", "/healthz"]


def open_socket(node):
    host, port = http_address(node).split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def read_to_the_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


def test_it_is_closed_unless_opened(pipit, tmp_path):
    with private_network() as network:
        gateway, phone = network.add_host(), network.add_host()
        binary, address = [*gateway.prefix, *pipit], f"{gateway.address}:9094"

        def answers(settings, login=None):
            with running_node(binary, tmp_path, settings), phone.entered():
                return [get(address, route, login).status for route in ROUTES]

        with pytest.raises(ConnectionRefusedError):
            answers({})
        said = Shell(binary).refused(f"serve --data-dir {tmp_path}/refused --http-listen 0.0.0.0", code=2)
        assert "set auth.admin_password, or set http.allow_anonymous = true" in said
        with_users = {"http.listen": "0.0.0.0", "auth.admin_password": ADMIN.password}
        assert answers(with_users) == [401] * 4
        assert answers(with_users, ADMIN) == [200] * 4
        assert answers({"http.listen": "0.0.0.0", "http.allow_anonymous": "true"}) == [200] * 4


def test_its_users_and_rights_are_those_of_the_kafka_port(pipit, tmp_path, authority):
    with running_secure_node(pipit, tmp_path, authority, {**with_http(), "http.allow_anonymous": "false", "http.tls": "true"}) as node:
        address, tls, user = http_address(node), authority.context(), add_user(node.address)
        refusal = get(address, "/", None, tls)
        assert (refusal.status, refusal.headers["WWW-Authenticate"].split()[0]) == (401, "Basic")
        assert get(address, "/healthz", None, tls).status == 200
        assert get(address, "/metrics", Login(user.name, "wrong"), tls).status == 401
        assert get(address, "/metrics", user, tls).status == 403
        add_acls(node.address, user.principal, Acl(DESCRIBE, CLUSTER))
        with closing(connect(address, tls)) as connection:
            assert "pipit_node_failed_logins_total 1\n" in ask(connection, "/metrics", user).text
            assert ask(connection, "/metrics").status == 401
        with closing(connect(address, tls)) as connection:
            assert ask(connection, "/metrics", user).status == 200
            delete_user(node.address, user.name)
            assert ask(connection, "/metrics", user).status == 401


def test_bad_requests_are_refused_and_cut_off(pipit, tmp_path):
    cases = {
        b"GET / HTTP/1.1\r\nCookie: " + b"x" * 8192: 431,
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 100 + b"\r\n": 431,
        b"POST / HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n": 405,
        b"GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
        b"GET /../../etc/passwd HTTP/1.1\r\n\r\n": 404,
        b"\x16\x03\x01\x02\x00": 400,
        b"GET /healthz HTTP/1.0\n\n": 200,
    }
    with running_node(pipit, tmp_path, {**with_http(), "limits.login_timeout": "1h"}) as node:
        for request, status in cases.items():
            with open_socket(node) as connection:
                connection.sendall(request)
                assert read_to_the_end(connection).startswith(b"HTTP/1.1 %d " % status), request[:40]
        with closing(connect(http_address(node))) as connection:
            assert [(it.status, it.text) for it in (ask(connection, "/", method="HEAD"), ask(connection, "/healthz?a"))] == [
                (200, ""),
                (200, "ok\n"),
            ]


def test_slow_requests_are_cut_off_however_they_trickle(pipit, tmp_path):
    node = Node(pipit, tmp_path, settings={**with_http(), "limits.login_timeout": "1s"})
    with node.killed_at_exit():
        node.start()
        with open_socket(node) as silent, open_socket(node) as trickling:
            trickling.sendall(b"GET / HTTP/1.1\r\nA: ")

            def trickle():
                for _ in range(1000):
                    trickling.sendall(b"b")
                    time.sleep(0.1)

            with pytest.raises(ConnectionError):
                trickle()
            assert read_to_the_end(silent) == b""
        assert metrics(node)["node_connections"] == 1
