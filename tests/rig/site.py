"""A cluster of any size whose members come and go, and `pipit cluster` to watch and change it."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.network import Host, Network
from rig.pipit import Binary, Listeners, Node, Settings, clean_env, new_secret
from rig.waiting import PATIENCE_SECONDS, wait_for


@dataclass(frozen=True)
class Member:
    live: bool
    voter: bool
    witness: bool
    leaving: bool
    replicas: int
    leaders: int


@dataclass(frozen=True)
class Status:
    cluster_id: str
    controller: int | None
    members: dict[int, Member]
    offline: list[str]
    under_replicated: list[str]
    moving: list[str]

    @property
    def settled(self) -> bool:
        members = self.members.values()
        voters = sum(member.voter for member in members)
        enough_voters = voters == max(count for count in (1, 3, 5) if count <= len(members))
        all_there = all(member.live and not member.leaving for member in members)
        return self.controller is not None and enough_voters and all_there and not (self.offline or self.under_replicated or self.moving)


def cluster_command(node: Node, *arguments: object) -> subprocess.CompletedProcess[str]:
    """`pipit cluster ...`, sent to this node from its own host, with no terminal."""
    command = [*node.binary, "cluster", *map(str, arguments), "-b", node.address]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=clean_env(), timeout=PATIENCE_SECONDS)


def change(node: Node, *arguments: object) -> str:
    """Makes a change that must succeed, and returns what the command printed."""
    result = cluster_command(node, *arguments, "--yes")
    if result.returncode:
        raise RuntimeError(f"{result.args} ended with code {result.returncode}: {result.stdout}{result.stderr}")
    return result.stdout


def status(node: Node) -> Status:
    node.check_running()
    result = cluster_command(node, "status", "--json")
    if not result.stdout:
        raise RuntimeError(f"{result.args} ended with code {result.returncode}: {result.stderr}")
    report = json.loads(result.stdout)
    members = {each["id"]: Member(*(each[name] for name in Member.__annotations__)) for each in report["nodes"]}
    return Status(report["cluster_id"], report["controller"], members, report["offline"], report["under_replicated"], report["moving"])


def wait_for_status(what: str, node: Node, holds: Callable[[Status], object]) -> Status:
    try:
        return wait_for(what, lambda: found if holds(found := status(node)) else None, interval_seconds=0.1)
    except TimeoutError as error:
        error.add_note(f"node {node.node_id} says {status(node)}")
        raise


class Site:
    """On loopback, or with a host for each node on `network`. Node ids count up from 101."""

    def __init__(self, binary: Binary, folder: Path, network: Network | None) -> None:
        self.binary = binary
        self.folder = folder
        self.secret = new_secret(binary)
        # For the nodes that are made from now on.
        self.settings: dict[str, object] = {}
        self.listeners: Listeners = {}
        self.nodes: list[Node] = []
        self.hosts: dict[Node, Host] = {}
        self._network = network
        self._made: list[Node] = []

    @property
    def addresses(self) -> list[str]:
        return [node.address for node in self.nodes]

    @property
    def bootstrap(self) -> str:
        return ",".join(self.addresses)

    def make(
        self, node_id: int | None = None, settings: Settings | None = None, volume: Path | None = None, host: Host | None = None
    ) -> Node:
        """A node that is neither started nor in `nodes`. It is told to join a running member, or else to found the cluster."""
        node_id = node_id or max((node.node_id for node in self._made), default=100) + 1
        join = next((node.peer_address for node in self.nodes if node.running), None)
        settings = {**self.settings, **(settings or {})}
        if self._network is None:
            node = Node(self.binary, self.folder, node_id, self.secret, join, settings=settings, volume=volume, listeners=self.listeners)
        else:
            host = host or self._network.add_host()
            # It listens on every address of its host, as a gateway does.
            node = Node([*host.prefix, *self.binary], self.folder, node_id, self.secret, join, "0.0.0.0", settings, volume, self.listeners)
            node.address, node.peer_address = (each.replace("0.0.0.0", host.address) for each in (node.address, node.peer_address))
            node.listeners = {name: each.replace("0.0.0.0", host.address) for name, each in node.listeners.items()}
            self.hosts[node] = host
        self._made.append(node)
        return node

    def add(
        self, node_id: int | None = None, settings: Settings | None = None, volume: Path | None = None, host: Host | None = None
    ) -> Node:
        node = self.make(node_id, settings, volume, host)
        node.start()
        self.nodes.append(node)
        return node

    def grow(self, count: int) -> list[Node]:
        """Starts that many more, all but a founder at once, and waits until they have settled."""
        founder = [] if self.nodes else [self.add()]
        joiners = [self.make() for _ in range(count - len(founder))]
        start_together(joiners)
        self.nodes += joiners
        self.settle()
        return [*founder, *joiners]

    def settle(self) -> Status:
        """Waits until each of `nodes` says that they are the members, and that nothing is amiss or under way."""
        ids = {node.node_id for node in self.nodes}
        views = [wait_for_status("the site to settle", node, lambda now: now.settled and set(now.members) == ids) for node in self.nodes]
        return views[-1]

    def kill(self) -> None:
        kill_together(self._made)


def start_together(nodes: list[Node]) -> None:
    for node in nodes:
        node.spawn()
    for node in nodes:
        node.wait_until_ready()


def kill_together(nodes: list[Node]) -> None:
    """Signals all before waiting for any, so that none has time to notice the others' end."""
    running = [node for node in nodes if node.running]
    for node in running:
        node.process.kill()
    for node in running:
        node.process.wait()


@contextmanager
def empty_site(binary: Binary, folder: Path, network: Network | None = None) -> Iterator[Site]:
    site = Site(binary, folder, network)
    try:
        yield site
    finally:
        site.kill()
