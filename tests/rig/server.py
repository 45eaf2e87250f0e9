"""A broker as a child process that can be stopped, killed and started again."""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig.waiting import PATIENCE_SECONDS, wait_for


def tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-80:])


class Server:
    """Every start appends to one log, so that a failure shows the whole story."""

    def __init__(self, address: str, command: Sequence[str], env: Mapping[str, str], log: Path, ready: str) -> None:
        self.address = address
        # The addresses of any further listeners, by name.
        self.listeners: dict[str, str] = {}
        self.command = list(command)
        self.env = dict(env)
        self.log = log
        self._ready = re.compile(ready.encode())
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError(f"{self.log.stem} was never started")
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def spawn(self) -> None:
        with self.log.open("ab") as log:
            log.write(b"--- start\n")
            log.flush()
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self.command, env=self.env, cwd=self.log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until_ready(self) -> None:
        def said_ready() -> bool:
            self.check_running()
            return self._ready.search(self.log.read_bytes(), self._log_start) is not None

        try:
            wait_for(f"{self.log.stem} to be ready", said_ready)
        except (RuntimeError, TimeoutError) as error:
            # A fixture that fails here is never handed to its test, so no report would find the log.
            error.add_note(tail(self.log))
            raise

    def start(self) -> None:
        self.spawn()
        self.wait_until_ready()

    def check_running(self) -> None:
        if not self.running:
            raise RuntimeError(f"{self.log.stem} ended by itself with code {self.process.returncode}; see {self.log}")

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.check_running()
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    @contextmanager
    def killed_at_exit(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.kill()

    def kill(self) -> None:
        if self.running:
            self.process.kill()
            self.process.wait()


@contextmanager
def running(servers: Sequence[Server]) -> Iterator[None]:
    """Starts all at once, since none need be ready before a majority is there."""
    with ExitStack() as cleanup:
        for server in servers:
            cleanup.enter_context(server.killed_at_exit())
            server.spawn()
        for server in servers:
            server.wait_until_ready()
        yield
