"""A slow, long link between two hosts. The kernel here has no netem, so a thread carries the packets from one TUN device to another."""

import fcntl
import os
import select
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from rig.network import Host

_TUNSETIFF, _TUN_WITHOUT_INFO = 0x400454CA, 0x1001
# Reserved for documentation.
SUBNET = "203.0.113"


@dataclass
class Direction:
    source: int
    target: int
    # Of the IP packets that were not dropped.
    carried_bytes: int = 0
    free_at: float = 0
    queue: deque[tuple[float, bytes]] = field(default_factory=deque)


@dataclass
class Link:
    """Each direction queues one round trip's worth, and drops what comes on top."""

    up: Direction
    down: Direction
    bytes_per_second: float
    round_trip_seconds: float
    is_cut: bool = False

    def carry(self, stop: threading.Event) -> None:
        directions = {each.source: each for each in (self.up, self.down)}
        while not stop.is_set():
            next_arrival = min((each.queue[0][0] for each in directions.values() if each.queue), default=time.monotonic() + 0.1)
            readable, _, _ = select.select(directions, [], [], max(0, next_arrival - time.monotonic()))
            now = time.monotonic()
            for source in readable:
                self._take(directions[source], os.read(source, 2048), now)
            for each in directions.values():
                while each.queue and each.queue[0][0] <= now:
                    each.carried_bytes += os.write(each.target, each.queue.popleft()[1])

    def _take(self, direction: Direction, packet: bytes, now: float) -> None:
        is_ipv4 = packet[0] >> 4 == 4
        if is_ipv4 and not self.is_cut and direction.free_at - now < self.round_trip_seconds:
            direction.free_at = max(direction.free_at, now) + len(packet) / self.bytes_per_second
            direction.queue.append((direction.free_at + self.round_trip_seconds / 2, packet))


def _plug(host: Host, number: int, cleanup: ExitStack) -> int:
    with host.entered():
        device = os.open("/dev/net/tun", os.O_RDWR)
        cleanup.callback(os.close, device)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"wan", _TUN_WITHOUT_INFO))
    host.addresses[SUBNET] = f"{SUBNET}.{number}"
    host.ip(f"address add {host.addresses[SUBNET]}/24 dev wan", "link set wan up")
    return device


@contextmanager
def linked_hosts(bits_per_second: float, round_trip_seconds: float) -> Iterator[tuple[Host, Host, Link]]:
    """The site's host, the central one, and the link between them."""
    with ExitStack() as cleanup:
        site, central, stop = Host(), Host(), threading.Event()
        cleanup.callback(site.close)
        cleanup.callback(central.close)
        near, far = _plug(site, 1, cleanup), _plug(central, 2, cleanup)
        link = Link(Direction(near, far), Direction(far, near), bits_per_second / 8, round_trip_seconds)
        thread = threading.Thread(target=link.carry, args=(stop,))
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(stop.set)
        yield site, central, link
