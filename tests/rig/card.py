"""The SD-like device: ext4 on a loop device whose backing file card.c serves."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.paths import CACHE
from rig.volumes import Ext4, unmounting


class Card(Ext4):
    """As fast as the machine, and sound, until told otherwise."""

    def __init__(self, program: subprocess.Popen[str], backing: Path, path: Path) -> None:
        super().__init__(backing, path)
        self._program = program
        self.fail()  # the first answer shows that the backing file is being served

    def slow_down(self, flush_ms: float = 2) -> None:
        """One request at a time: 20 MB, 500 writes or 1,500 reads a second."""
        self._command(f"speed 20e6 500 1500 {flush_ms * 1000}")

    def full_speed(self) -> None:
        self._command("speed 0 0 0 0")

    def fail(self, writes: bool = False, flushes: bool = False) -> None:
        """Sets what fails with EIO from now on. A failed flush also loses the pages that it was for."""
        self._command(f"fail {writes:d} {flushes:d}")

    def cut_power(self, dropped_percent: int = 100, seed: int = 0) -> int:
        """Drops pages written since the last flush, and returns their number. End whatever uses the card before `power_on`."""
        return self._command(f"cut {dropped_percent} {seed}")

    def stall(self, seconds: float) -> None:
        """Answers nothing for that long, and then returns. The card resumes even if this process is killed meanwhile."""
        keeper = self._program.pid
        [pid] = Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split()
        script = 'kill -STOP "$1"; sleep "$2"; kill -CONT "$1"'
        if subprocess.Popen(["sh", "-ec", script, "sh", pid, str(seconds)], start_new_session=True).wait():
            raise RuntimeError("cannot pause the card's program")

    def power_on(self) -> None:
        self.unmount()
        self.fail()
        self.mount()

    def _command(self, line: str) -> int:
        assert self._program.stdin
        assert self._program.stdout
        print(line, file=self._program.stdin, flush=True)
        if not (answer := self._program.stdout.readline()):
            raise RuntimeError("the card's program has ended; it needs root and /dev/fuse")
        return int(answer)


@contextmanager
def sd_card(image: Path) -> Iterator[Card]:
    backing, path = image.parent / "card", image.parent / "volume"
    backing.touch()
    with unmounting([path, backing], [str(CACHE / "card"), str(image), str(backing)]) as program:
        card = Card(program, backing, path)
        with card.mounted():
            yield card
