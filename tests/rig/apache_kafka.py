"""Apache Kafka nodes on loopback. Run as a program, a lone one serves on the given port until interrupted."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig.network import Host
from rig.paths import CACHE, KAFKA_CLASSPATH
from rig.ports import reserve_port
from rig.sasl import MECHANISMS, SCRAMS, Login
from rig.server import Server

# What kafka-server-start.sh passes.
_JVM_FLAGS = [
    "-Xmx1G",
    "-Xms1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
]
_JAVA = ["java", "-cp", KAFKA_CLASSPATH]
# As on a pipit whose first listener is open: ACLs hold for everyone who has logged in.
WITH_ACLS = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS"}


def version() -> str:
    return next((CACHE / "kafka").glob("kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")


def sasl_settings(listener: str, plain_logins: Sequence[Login]) -> dict[str, str]:
    """Offers every mechanism. Kafka takes the passwords for PLAIN from its settings only."""
    prefix, package = f"listener.name.{listener}", "org.apache.kafka.common.security"
    passwords = " ".join(f'user_{login.name}="{login.password}"' for login in plain_logins)
    return {
        f"{prefix}.sasl.enabled.mechanisms": ",".join(MECHANISMS),
        f"{prefix}.plain.sasl.jaas.config": f"{package}.plain.PlainLoginModule required {passwords};",
        **{f"{prefix}.{name.lower()}.sasl.jaas.config": f"{package}.scram.ScramLoginModule required;" for name in SCRAMS},
    }


class ApacheKafka(Server):
    """Broker and controller in one process, at Kafka's defaults except where a single node cannot meet them.

    It stands alone unless `voters` gives the controller address of each node of a cluster, its own included.
    `listeners` gives the names and security protocols of listeners beside the first. With `host` it runs there.
    """

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, str] | None = None,
        port: int | None = None,
        node_id: int = 1,
        voters: Mapping[int, str] | None = None,
        listeners: Mapping[str, str] | None = None,
        host: Host | None = None,
    ) -> None:
        self.node_id = node_id
        address = f"{host.address if host else '127.0.0.1'}:{port or reserve_port()}"
        controller = voters[node_id] if voters else f"127.0.0.1:{reserve_port()}"
        further = {name: f"127.0.0.1:{reserve_port()}" for name in listeners or {}}
        addresses = {"PLAINTEXT": address, "CONTROLLER": controller, **further}
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        alone = {
            "controller.quorum.bootstrap.servers": controller,
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "share.coordinator.state.topic.replication.factor": "1",
            "share.coordinator.state.topic.min.isr": "1",
        }
        properties = {
            "process.roles": "broker,controller",
            "node.id": str(node_id),
            "listeners": ",".join(f"{name.upper()}://{at}" for name, at in addresses.items()),
            "listener.security.protocol.map": ",".join(f"{name.upper()}:{protocol}" for name, protocol in protocols.items()),
            "controller.listener.names": "CONTROLLER",
            "log.dirs": str(folder / "kafka-data"),
            **({"controller.quorum.voters": ",".join(f"{voter}@{at}" for voter, at in voters.items())} if voters else alone),
            **(settings or {}),
        }
        config = folder / "kafka.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        storage_tool = [*_JAVA, "kafka.tools.StorageTool", "format", *([] if voters else ["--standalone"]), "--config", str(config)]
        subprocess.run([*storage_tool, "--cluster-id", "cGlwaXQtdGVzdC1yaWctMQ"], check=True, stdout=subprocess.DEVNULL)
        command = [*(host.prefix if host else []), *_JAVA, *_JVM_FLAGS, "-Dlog4j2.level=INFO", "kafka.Kafka", str(config)]
        super().__init__(address, command, os.environ, folder / "kafka.log", ready="Kafka Server started")
        self.listeners = further


def cluster(folder: Path, volumes: Sequence[Path], settings: Mapping[str, str] | None = None) -> list[ApacheKafka]:
    """A node for each volume, not yet started."""
    voters = {node_id: f"127.0.0.1:{reserve_port()}" for node_id in range(1, len(volumes) + 1)}
    nodes = []
    for node_id, volume in zip(voters, volumes, strict=True):
        (own := folder / f"kafka-{node_id}").mkdir()
        data = {"log.dirs": str(volume / f"data-{node_id}"), **(settings or {})}
        nodes.append(node := ApacheKafka(own, data, node_id=node_id, voters=voters if len(voters) > 1 else None))
        node.log = folder / f"kafka-{node_id}.log"
    return nodes


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder, contextlib.suppress(KeyboardInterrupt):
        kafka = ApacheKafka(Path(folder), port=int(sys.argv[1]) if sys.argv[1:] else None)
        try:
            kafka.start()
            print(f"Apache Kafka {version()} is ready on {kafka.address}; its log is {kafka.log}", flush=True)
            kafka.process.wait()
        finally:
            kafka.kill()


if __name__ == "__main__":
    main()
