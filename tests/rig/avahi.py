"""Avahi on a host of a private network, and programs there that find names in .local as on a desktop."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.network import Host
from rig.paths import CACHE
from rig.pipit import clean_env
from rig.server import Server

_UNPACKED = CACHE / "unpacked"
# In a mount namespace of its own, so the machine's files stay as they are.
_START = """
mount -t tmpfs none /run
for name in nsswitch.conf passwd group; do mount --bind "$1/$name" "/etc/$name"; done
exec "$2/avahi-daemon" --no-drop-root --no-chroot --no-rlimits --file "$1/avahi.conf"
"""


@contextmanager
def running_avahi(host: Host, folder: Path, name: str) -> Iterator[list[str]]:
    """Gives the words that go before a command which is to use it."""
    files = folder / f"avahi-{name}"
    files.mkdir()
    (files / "avahi.conf").write_text(f"[server]\nhost-name={name}\nuse-ipv6=no\nenable-dbus=no\n")
    (files / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files mdns4_minimal\n")
    (files / "passwd").write_text("root:x:0:0::/root:/bin/sh\navahi:x:0:0::/:/bin/false\n")
    (files / "group").write_text("root:x:0:\navahi:x:0:\n")
    with_libraries = ["env", f"LD_LIBRARY_PATH={_UNPACKED}"]
    command = [*host.prefix, *with_libraries, "unshare", "--mount", "sh", "-ec", _START, "sh", str(files), str(_UNPACKED)]
    server = Server("", command, clean_env(), folder / f"avahi-{name}.log", ready="Server startup complete")
    with server.killed_at_exit():
        server.start()
        yield ["nsenter", f"--target={server.process.pid}", "--net", "--mount", *with_libraries]
