"""The client's side of SASL PLAIN and SCRAM (RFC 4616 and RFC 5802), over a raw connection."""

import hashlib
import hmac
import secrets
import ssl
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass

from rig.calls import call
from rig.wire import Connection

# Each one's number in Kafka's credential APIs, and its hash.
SCRAMS = {"SCRAM-SHA-256": (1, "sha256"), "SCRAM-SHA-512": (2, "sha512")}
MECHANISMS = ("PLAIN", *SCRAMS)
SASL_AUTHENTICATION_FAILED = 58


@dataclass(frozen=True)
class Login:
    name: str
    password: str
    mechanism: str = "SCRAM-SHA-256"

    @property
    def principal(self) -> str:
        return f"User:{self.name}"


class LoginRefused(Exception):
    def __init__(self, error_code: int, message: str | None) -> None:
        super().__init__(error_code, message)
        self.error_code = error_code


def salted_password(mechanism: str, password: str, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(SCRAMS[mechanism][1], password.encode(), salt, iterations)


def plain_token(login: Login, acting_as: str = "") -> bytes:
    return f"{acting_as}\0{login.name}\0{login.password}".encode()


def _escaped(name: str) -> str:
    return name.replace("=", "=3D").replace(",", "=2C")


class Scram:
    """One exchange. A test may change the attributes before it asks for the messages."""

    def __init__(self, login: Login, acting_as: str = "") -> None:
        self.header = f"n,{acting_as and 'a='}{_escaped(acting_as)},"
        self.name = _escaped(login.name)
        self.nonce = secrets.token_hex(12)
        self.extensions = ""
        # What the last message has in place of the nonce that the broker sent.
        self.final_nonce: Callable[[str], str] = str
        self.expected_verdict = b""
        self._login = login

    def first(self) -> bytes:
        return f"{self.header}n={self.name},r={self.nonce}{self.extensions}".encode()

    def final(self, challenge: bytes) -> bytes:
        fields = dict(field.split("=", 1) for field in challenge.decode().split(","))
        assert fields["r"].startswith(self.nonce)
        assert fields["r"] != self.nonce
        digest = SCRAMS[self._login.mechanism][1]
        salted = salted_password(self._login.mechanism, self._login.password, b64decode(fields["s"]), int(fields["i"]))
        client_key, server_key = (hmac.digest(salted, name, digest) for name in (b"Client Key", b"Server Key"))
        unproven = b"c=%s,r=%s" % (b64encode(self.header.encode()), self.final_nonce(fields["r"]).encode())
        story = b",".join([self.first().removeprefix(self.header.encode()), challenge, unproven])
        signature = hmac.digest(hashlib.new(digest, client_key).digest(), story, digest)
        self.expected_verdict = b"v=" + b64encode(hmac.digest(server_key, story, digest))
        return unproven + b",p=" + b64encode(bytes(a ^ b for a, b in zip(client_key, signature, strict=True)))


def log_in(connection: Connection, login: Login) -> int:
    """Logs in, for the first time or again, and returns the session's lifetime in milliseconds."""

    def exchange(token: bytes) -> tuple[bytes, int]:
        answer = call(connection, "SaslAuthenticate", 2, auth_bytes=token)
        if answer["error_code"]:
            raise LoginRefused(answer["error_code"], answer["error_message"])
        return answer["auth_bytes"], answer["session_lifetime_ms"]

    if error_code := call(connection, "SaslHandshake", 1, mechanism=login.mechanism)["error_code"]:
        raise LoginRefused(error_code, None)
    if login.mechanism == "PLAIN":
        return exchange(plain_token(login))[1]
    scram = Scram(login)
    verdict, lifetime_ms = exchange(scram.final(exchange(scram.first())[0]))
    assert verdict == scram.expected_verdict, "the broker does not know the password"
    return lifetime_ms


def logged_in(address: str, login: Login, tls: ssl.SSLContext | None = None, source: str | None = None) -> Connection:
    connection = Connection(address, tls, source)
    try:
        log_in(connection, login)
    except BaseException:
        connection.close()
        raise
    return connection


def can_log_in(address: str, login: Login, tls: ssl.SSLContext | None = None) -> bool:
    try:
        logged_in(address, login, tls).close()
    except LoginRefused as refusal:
        if refusal.error_code != SASL_AUTHENTICATION_FAILED:
            raise
        return False
    return True
