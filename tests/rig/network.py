"""Hosts and switches in network namespaces that have no names, and so go away with the run. They need root."""

import ctypes
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product

_CLONE_NEWNET = 0x40000000
_THIS_THREAD = "/proc/thread-self/ns/net"
# The ranges that are reserved for documentation.
SUBNETS = ("192.0.2", "198.51.100")
_NOBODY = "02:00:00:00:00:00"
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), "cannot change the network namespace; that needs root")


@contextmanager
def _returning() -> Iterator[None]:
    with open(_THIS_THREAD, "rb") as before:
        try:
            yield
        finally:
            if os.stat(_THIS_THREAD).st_ino != os.fstat(before.fileno()).st_ino:
                _check(_libc.setns(before.fileno(), _CLONE_NEWNET))


class Host:
    """A new namespace, with loopback only."""

    def __init__(self) -> None:
        self.addresses: dict[str, str] = {}
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._held = os.open(_THIS_THREAD, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._held}"
        # nsenter becomes the program that follows, so signals reach that.
        self.prefix = ["nsenter", f"--net={self.path}"]
        self.ip("link set lo up")

    @property
    def address(self) -> str:
        return next(iter(self.addresses.values()))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread here. The sockets, threads and programs that it starts meanwhile stay here."""
        with _returning():
            _check(_libc.setns(self._held, _CLONE_NEWNET))
            yield

    def ip(self, *commands: str) -> None:
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def close(self) -> None:
        os.close(self._held)


class Network:
    """A switch for each of `SUBNETS`, with no router between them and no way out. `clients` is a host on the first."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._hosts = 0
        self._cuts: set[tuple[Host, Host]] = set()
        self._switches = self._new_host()
        self._switches.ip(*(f"link add switch{index} up type bridge" for index in range(len(SUBNETS))))
        self.clients = self.add_host()

    def add_host(self, *subnets: str) -> Host:
        host = self._new_host()
        self._hosts += 1
        for subnet in subnets or SUBNETS[:1]:
            index = SUBNETS.index(subnet)
            host.addresses[subnet] = f"{subnet}.{self._hosts}"
            port = f"port{index}-{self._hosts}"
            self._switches.ip(f"link add {port} up master switch{index} type veth peer name lan{index} netns {host.path}")
            host.ip(f"address add {host.addresses[subnet]}/24 dev lan{index}", f"link set lan{index} up")
        return host

    def drop(self, senders: Iterable[Host], receivers: Iterable[Host]) -> None:
        """Loses packets in that direction only, and silently: they go to a hardware address that nobody has."""
        for sender, receiver in set(product(senders, receivers)) - self._cuts:
            if sender is not receiver:
                self._cuts.add((sender, receiver))
                sender.ip(*(f"neighbour replace {entry} lladdr {_NOBODY} nud permanent" for entry in _neighbour(sender, receiver)))

    def split(self, one_side: Iterable[Host], other_side: Iterable[Host]) -> None:
        one_side, other_side = list(one_side), list(other_side)
        self.drop(one_side, other_side)
        self.drop(other_side, one_side)

    def block_multicast(self) -> None:
        """On the first switch, as some access points do. Broadcasts still pass."""
        self._switches.ip(*(f"link set port0-{number + 1} type bridge_slave mcast_flood off" for number in range(self._hosts)))

    def heal(self) -> None:
        while self._cuts:
            sender, receiver = self._cuts.pop()
            sender.ip(*(f"neighbour delete {entry}" for entry in _neighbour(sender, receiver)))

    def _new_host(self) -> Host:
        host = Host()
        self._cleanup.callback(host.close)
        return host


def _neighbour(sender: Host, receiver: Host) -> list[str]:
    return [f"{address} dev lan{SUBNETS.index(subnet)}" for subnet, address in receiver.addresses.items() if subnet in sender.addresses]


@contextmanager
def private_network() -> Iterator[Network]:
    """This thread is on the network's `clients` host until the end."""
    with ExitStack() as cleanup:
        network = Network(cleanup)
        with network.clients.entered():
            yield network
