"""pipit brokers as processes, alone or as a cluster of three."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rig.ports import reserve_port
from rig.server import Server
from rig.waiting import PATIENCE_SECONDS

# How to run one build: its path, after an emulator and its flags if it needs one.
Binary = Sequence[str]
Settings = Mapping[str, object]
# Listeners beside the first, by name, each with its settings but `listen`.
Listeners = Mapping[str, Settings]


def clean_env() -> dict[str, str]:
    """The environment without pipit's settings, which the developer's shell or home folder may hold. Nothing multicasts unasked."""
    own = {"PIPIT_CLIENT_CONFIG": "", "PIPIT_CLUSTER_MDNS": "false"}
    return {name: value for name, value in os.environ.items() if not name.startswith("PIPIT_")} | own


def run(binary: Binary, *arguments: str, stdin: bytes = b"") -> bytes:
    """Runs a command that must succeed, and returns its output."""
    command = [*binary, *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=clean_env(), timeout=PATIENCE_SECONDS, check=True).stdout


def new_secret(binary: Binary) -> str:
    return run(binary, "secret").decode().strip()


class Node(Server):
    """Without a secret it stands alone. With one it joins `join`, or else founds a cluster. Its log stays in `folder`, off any `volume`."""

    def __init__(
        self,
        binary: Binary,
        folder: Path,
        node_id: int = 101,
        secret: str | None = None,
        join: str | None = None,
        host: str = "127.0.0.1",
        settings: Settings | None = None,
        volume: Path | None = None,
        listeners: Listeners | None = None,
    ) -> None:
        self.binary = binary
        self.node_id = node_id
        self.data_dir = (volume or folder) / f"data-{node_id}"
        self.peer_address = f"{host}:{reserve_port()}"
        address = f"{host}:{reserve_port()}"
        command = [*binary, "serve", "--data-dir", str(self.data_dir), "--node-id", str(node_id), "--listen", address]
        env = clean_env()
        if secret:
            env["PIPIT_CLUSTER_SECRET"] = secret
            command += ["--peer-listen", self.peer_address, *(["--join", join] if join else ["--found"])]
        if host != "127.0.0.1":
            command += ["--set", "kafka.allow_anonymous=true"]
        further = {name: f"{host}:{reserve_port()}" for name in listeners or {}}
        for name, rules in (listeners or {}).items():
            for key, value in {"listen": further[name], **rules}.items():
                command += ["--set", f"listeners.{name}.{key}={value}"]
        for key, value in (settings or {}).items():
            command += ["--set", f"{key}={value}"]
        super().__init__(address, command, env, folder / f"pipit-{node_id}.log", ready=r"\bready\b")
        self.listeners = further

    def switch_to(self, binary: Binary) -> None:
        """Uses another build from the next start on."""
        self.command[: len(self.binary)] = binary
        self.binary = binary

    def inspect(self) -> dict[str, Any]:
        """What the stopped node's data folder holds."""
        report: dict[str, Any] = json.loads(run(self.binary, "inspect", str(self.data_dir), "--json"))
        return report

    def inspect_copy(self) -> dict[str, Any] | None:
        """A look at a running node, to wait on. The copy is not of one moment, so it may show problems, or be unreadable."""
        with tempfile.TemporaryDirectory(dir=self.log.parent) as copy:
            subprocess.run(["cp", "--recursive", f"{self.data_dir}/.", copy], stderr=subprocess.DEVNULL, check=False)
            command = [*self.binary, "inspect", copy, "--json"]
            output = subprocess.run(command, capture_output=True, env=clean_env(), timeout=PATIENCE_SECONDS, check=False).stdout
        report: dict[str, Any] | None = json.loads(output) if output else None
        return report


class Cluster:
    """Brokers 101, 102 and 103, of which the first is the founder."""

    def __init__(
        self, binaries: Sequence[Binary], folder: Path, hosts: Sequence[str], settings: Settings | None, volume: Path | None
    ) -> None:
        self.folder = folder
        self.secret = new_secret(binaries[0])
        self.nodes: list[Node] = []
        for node_id, binary, host in zip((101, 102, 103), binaries, hosts, strict=True):
            join = self.nodes[0].peer_address if self.nodes else None
            self.nodes.append(Node(binary, folder, node_id, self.secret, join, host, settings, volume))

    def restart(self) -> None:
        """Starts all at once, since none need be ready before a majority is back."""
        for node in self.nodes:
            node.spawn()
        for node in self.nodes:
            node.wait_until_ready()

    def kill(self) -> None:
        """Signals all before waiting for any, so that none has time to notice the others' end."""
        running = [node for node in self.nodes if node.running]
        for node in running:
            node.process.kill()
        for node in running:
            node.process.wait()


@contextmanager
def running_cluster(
    binaries: Sequence[Binary],
    folder: Path,
    hosts: Sequence[str] = ("127.0.0.1",) * 3,
    settings: Settings | None = None,
    volume: Path | None = None,
) -> Iterator[Cluster]:
    cluster = Cluster(binaries, folder, hosts, settings, volume)
    try:
        for node in cluster.nodes:
            node.start()
        yield cluster
    finally:
        cluster.kill()


@contextmanager
def running_node(
    binary: Binary, folder: Path, settings: Settings | None = None, volume: Path | None = None, listeners: Listeners | None = None
) -> Iterator[Node]:
    node = Node(binary, folder, settings=settings, volume=volume, listeners=listeners)
    with node.killed_at_exit():
        node.start()
        yield node
