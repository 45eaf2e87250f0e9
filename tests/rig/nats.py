"""NATS servers with JetStream, on loopback."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig.paths import CACHE
from rig.ports import reserve_port
from rig.server import Server

_PROGRAM = str(CACHE / "nats-server")


def version() -> str:
    return subprocess.run([_PROGRAM, "--version"], stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1].removeprefix("v")


def cluster(folder: Path, volumes: Sequence[Path], jetstream: Mapping[str, str] | None = None) -> list[Server]:
    """A server for each volume, not yet started."""
    routes = [f"127.0.0.1:{reserve_port()}" for _ in volumes]
    servers = []
    for number, (volume, route) in enumerate(zip(volumes, routes, strict=True), 1):
        name, address = f"nats-{number}", f"127.0.0.1:{reserve_port()}"
        settings = {"server_name": name, "listen": address, "jetstream": {"store_dir": str(volume / f"data-{number}"), **(jetstream or {})}}
        ready = "Server is ready"
        if len(volumes) > 1:
            settings["cluster"] = {"name": "site", "listen": route, "routes": [f"nats://{each}" for each in routes]}
            ready = "JetStream cluster (new )?metadata leader"
        (config := folder / f"{name}.conf").write_text(json.dumps(settings, indent=1))
        servers.append(Server(address, [_PROGRAM, "--config", str(config)], os.environ, folder / f"{name}.log", ready))
    return servers
