"""Gateways on a private network that have nothing but their site's file."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from rig.network import Host, Network, private_network
from rig.pipit import Binary, clean_env, new_secret
from rig.server import Server
from rig.shell import Shell
from rig.waiting import wait_for

OPEN = 'kafka = { listen = "0.0.0.0", allow_anonymous = true }\ngroups.initial_rebalance_delay = "0s"\n'


class Gateway(Server):
    def __init__(self, binary: Binary, folder: Path, host: Host, file: Path) -> None:
        self.host, self.card = host, folder / f"card-{host.address}"
        command = [*host.prefix, *binary, "serve", "--config", str(file), "--data-dir", str(self.card)]
        env = clean_env() | {"PIPIT_CLUSTER_MDNS": "true"}
        super().__init__(f"{host.address}:9092", command, env, folder / f"gateway-{host.address}.log", ready=r"\bready\b")
        # As someone who is logged in to it.
        self.shell = Shell([*host.prefix, *binary], cluster_mdns="true")

    def swap_card(self) -> None:
        self.kill()
        shutil.rmtree(self.card)
        self.spawn()

    def wait_for_status(self, what: str, holds: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        def probe() -> dict[str, Any] | None:
            self.check_running()
            report: dict[str, Any] | None = json.loads(self.shell.run("status --json").stdout or "null")
            return report if report and holds(report) else None

        return wait_for(what, probe, 0.1)


class Shop:
    """No gateway runs yet."""

    def __init__(self, binary: Binary, folder: Path, hosts: list[Host], file: Path, cleanup: ExitStack) -> None:
        self.file = file
        self.nodes = [Gateway(binary, folder, host, file) for host in hosts]
        self.bootstrap = ",".join(node.address for node in self.nodes)
        for node in self.nodes:
            cleanup.enter_context(node.killed_at_exit())

    def switch_on(self) -> None:
        for node in self.nodes:
            if not node.running:
                node.spawn()

    def settle(self) -> str:
        """Gives the id of the cluster in which each gateway finds all to be well."""
        [cluster] = {node.wait_for_status("a healthy site", lambda it: it["verdict"] == "healthy")["cluster_id"] for node in self.nodes}
        return str(cluster)


@pytest.fixture
def network() -> Iterator[Network]:
    with private_network() as made:
        yield made


@pytest.fixture
def shop(pipit: Binary, tmp_path: Path, network: Network) -> Iterator[Callable[..., Shop]]:
    """Takes a site's file, or else the lines that go with a new secret and the size."""

    def make(size: int, settings: str | Path = OPEN) -> Shop:
        hosts = [network.add_host() for _ in range(size)]
        file = settings if isinstance(settings, Path) else tmp_path / f"site-{hosts[0].address}.toml"
        if isinstance(settings, str):
            file.write_text(f'cluster.secret = "{new_secret(pipit)}"\ncluster.size = {size}\n{settings}')
        return Shop(pipit, tmp_path, hosts, file, cleanup)

    with ExitStack() as cleanup:
        yield make
