"""Listeners for the tests of TLS, SASL and ACLs, alike on both brokers. Everyone may do what no ACL denies."""

import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rig.access import ALL, CLUSTER, GROUP, TOPIC, TRANSACTIONAL_ID, Acl, add_acls, add_user
from rig.apache_kafka import WITH_ACLS, sasl_settings
from rig.pipit import Listeners
from rig.sasl import Login, can_log_in
from rig.server import Server
from rig.waiting import wait_for

LOGIN = Login("tester", "tester-password")
KEYSTORE_PASSWORD = "keystore-password"
# librdkafka's tests wait for sessions to end.
_SESSION_MS = 5000
KAFKA_LISTENERS = {"guests": "PLAINTEXT", "sasl": "SASL_PLAINTEXT", "tls": "SSL"}
# If certificates were required, librdkafka's test would insist on the numbers of Java's TLS alerts.
PIPIT_LISTENERS: Listeners = {
    "guests": {"allow_anonymous": "by-acl"},
    "sasl": {"allow_anonymous": "false"},
    "tls": {"allow_anonymous": "by-acl", "tls": "true", "client_certificates": "optional"},
}


def bootstrap(servers: Sequence[Server], listener: str | None = None) -> str:
    return ",".join(server.listeners[listener] if listener else server.address for server in servers)


def make_certificates(folder: Path) -> Path:
    """A CA, one certificate for all brokers, and a client's in each form that librdkafka reads."""
    folder.mkdir()
    new = "req -x509 -newkey rsa:2048 -noenc -days 2"
    issued = f"{new} -CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:false"
    for line in (
        f"{new} -subj /CN=ca -out ca.pem -keyout ca-key.pem",
        f"{issued} -subj /CN=broker -addext subjectAltName=IP:127.0.0.1,DNS:localhost -out broker.pem -keyout broker-key.pem",
        f"{issued} -subj /CN=client -out client.pem -keyout client-key.pem",
        "x509 -in ca.pem -outform der -out ca.der",
        "x509 -in client.pem -outform der -out client.der",
        f"pkcs12 -export -in client.pem -inkey client-key.pem -certfile ca.pem -passout pass:{KEYSTORE_PASSWORD} -out client.p12",
    ):
        subprocess.run(["openssl", *line.split()], cwd=folder, capture_output=True, check=True)
    (folder / "keystore.pem").write_text((folder / "broker-key.pem").read_text() + (folder / "broker.pem").read_text())
    return folder


def pipit_settings(tls: Path) -> dict[str, object]:
    return {"tls.certificate": tls / "keystore.pem", "tls.ca": tls / "ca.pem", "auth.reauthenticate_after": f"{_SESSION_MS}ms"}


def kafka_settings(tls: Path) -> dict[str, str]:
    protocols = {"plaintext": "PLAINTEXT", "controller": "SSL", **KAFKA_LISTENERS}
    return {
        **WITH_ACLS,
        # ANONYMOUS must go by the ACLs, and only super users are heard before those are loaded. So controllers show a certificate.
        "super.users": "User:CN=broker",
        "listener.security.protocol.map": ",".join(f"{name.upper()}:{protocol}" for name, protocol in protocols.items()),
        "allow.everyone.if.no.acl.found": "true",
        **sasl_settings("sasl", []),
        "connections.max.reauth.ms": str(_SESSION_MS),
        "ssl.client.auth": "requested",
        **{"ssl.keystore.type": "PEM", "ssl.keystore.location": str(tls / "keystore.pem")},
        **{"ssl.truststore.type": "PEM", "ssl.truststore.location": str(tls / "ca.pem")},
    }


def let_everyone_in(servers: Sequence[Server], needs_acls: bool) -> None:
    if needs_acls:
        add_acls(servers[0].address, "User:*", Acl(ALL, CLUSTER), *(Acl(ALL, kind, "*") for kind in (TOPIC, GROUP, TRANSACTIONAL_ID)))
    add_user(servers[0].address, LOGIN)
    for server in servers:
        wait_for("the user", partial(can_log_in, server.listeners["sasl"], LOGIN))
