"""One Apache Kafka with TLS, logins and ACLs, and a gateway for each test that forwards to it under a prefix of its own."""

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from rig.access import CREATE, PREFIXED, READ, TOPIC, TRANSACTIONAL_ID, WRITE, Acl, add_acls, add_user
from rig.apache_kafka import WITH_ACLS, ApacheKafka, sasl_settings
from rig.pipit import Binary, Node
from rig.sasl import Login

HOSTED = Login("api-key", "api-secret", "PLAIN")


@dataclass
class Central:
    kafka: ApacheKafka
    # Holds ca.pem, and site.pem with its key, which is User:CN=site.
    folder: Path


class Gateway:
    """A lone pipit, not yet started, whose user on the far side has no rights yet."""

    def __init__(self, binary: Binary, folder: Path, central: Central, cleanup: ExitStack) -> None:
        self.prefix = f"site-{uuid.uuid4().hex[:8]}."
        self.far = central.kafka.address
        self.login = add_user(self.far)
        self.settings: dict[str, object] = {
            "bootstrap": central.kafka.listeners["sasl"],
            "ca": central.folder / "ca.pem",
            "user": self.login.name,
            "password": self.login.password,
            "topics": ".*",
            "prefix": self.prefix,
            "interval": "100ms",
        }
        self._binary, self._folder, self._cleanup = binary, folder, cleanup

    def allow_all(self, principal: str | None = None) -> None:
        """What docs/uplink.md asks for."""
        of_topics = (Acl(operation, TOPIC, self.prefix, PREFIXED) for operation in (CREATE, WRITE, READ))
        add_acls(self.far, principal or self.login.principal, *of_topics, Acl(WRITE, TRANSACTIONAL_ID, self.prefix, PREFIXED))

    def make(self, node_id: int = 101, **changes: object) -> Node:
        settings = {f"uplink.{key}": value for key, value in (self.settings | changes).items() if value is not None}
        node = Node(self._binary, self._folder, node_id, settings=settings)
        self._cleanup.callback(node.kill)
        return node

    def start(self, node_id: int = 101, **changes: object) -> Node:
        node = self.make(node_id, **changes)
        node.start()
        return node


def _issue(folder: Path, name: str, *options: str) -> None:
    """NAME.pem, with its key, valid from today."""
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-days", "30", *options]
    certificate = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    (folder / f"{name}.pem").write_bytes((folder / f"{name}.key").read_bytes() + certificate)


@pytest.fixture(scope="package")
def central(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Central]:
    folder = tmp_path_factory.mktemp("central")
    _issue(folder, "ca")
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    _issue(folder, "kafka", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    _issue(folder, "site", *leaf)
    settings = WITH_ACLS | sasl_settings("sasl", [HOSTED]) | {"listener.name.certified.ssl.client.auth": "required"}
    settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(folder / "kafka.pem")}
    settings |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(folder / "ca.pem")}
    settings |= {"transaction.state.log.num.partitions": "1", "auto.create.topics.enable": "false", "connections.max.reauth.ms": "3000"}
    settings |= {"log.retention.check.interval.ms": "200", "log.initial.task.delay.ms": "0"}
    kafka = ApacheKafka(folder, settings, listeners={"sasl": "SASL_SSL", "certified": "SSL"})
    with kafka.killed_at_exit():
        kafka.start()
        yield Central(kafka, folder)


@pytest.fixture
def gateway(pipit: Binary, tmp_path: Path, central: Central) -> Iterator[Gateway]:
    with ExitStack() as cleanup:
        yield Gateway(pipit, tmp_path, central, cleanup)
