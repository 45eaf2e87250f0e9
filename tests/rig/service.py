"""A broker as systemd would run it: with `--system` under a root of its own, and a socket that takes its notices."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.pipit import Binary, clean_env
from rig.ports import reserve_port
from rig.server import Server
from rig.waiting import wait_for


class Service(Server):
    def __init__(self, binary: Binary, root: Path, notices: socket.socket) -> None:
        self.root = root
        self.etc_file = root / "etc/pipit/pipit.toml"
        self.boot = root / "boot/firmware"
        self.data_dir = root / "var/lib/pipit"
        self._notices = notices
        self._heard: list[str] = []
        address = f"127.0.0.1:{reserve_port()}"
        self.boot.mkdir(parents=True)
        self.etc_file.parent.mkdir(parents=True)
        self.etc_file.write_text(f'kafka.listen = "{address}"\n')
        env = clean_env() | {"NOTIFY_SOCKET": notices.getsockname()}
        super().__init__(address, [*binary, "serve", "--system", str(root)], env, root / "pipit.log", ready=r"\bready\b")

    def spawn(self) -> None:
        self.heard().clear()
        super().spawn()

    def heard(self) -> list[str]:
        """The notices of this run."""
        try:
            while True:
                self._heard += self._notices.recv(4096, socket.MSG_DONTWAIT).decode().splitlines()
        except BlockingIOError:
            return self._heard

    def status(self) -> str:
        return next((notice.removeprefix("STATUS=") for notice in reversed(self.heard()) if notice.startswith("STATUS=")), "")

    def restart(self) -> str:
        """Returns the status with which it is ready."""
        if self.running and self.stop() != 0:
            raise RuntimeError("it did not stop cleanly")
        self.start()
        wait_for("the notice", lambda: "READY=1" in self.heard())
        return self.status()


@contextmanager
def service_under(binary: Binary, root: Path) -> Iterator[Service]:
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(f"{folder}/notify")
        service = Service(binary, root, notices)
        with service.killed_at_exit():
            yield service
