"""Small file systems of a test's own. They need root."""

import errno
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rig.loop import Loop, Wear


@contextmanager
def unmounting(mounts: Sequence[Path], program: Sequence[str] = ("cat",)) -> Iterator[subprocess.Popen[str]]:
    """Runs a program until its input closes, then unmounts. That also happens if this process, or its whole group, is killed."""
    script = '"$@"; printf %s "$MOUNTS" | while read -r mount; do umount --lazy --no-canonicalize "$mount" 2>/dev/null; done'
    env = os.environ | {"MOUNTS": "".join(f"{mount}\n" for mount in mounts)}
    command = ["sh", "-c", script, "sh", *program]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True) as keeper:
        yield keeper


def format_image(image: Path, size_bytes: int) -> None:
    with image.open("wb") as file:
        file.truncate(size_bytes)
    # The layout of a card, however small the image. Lazy initialisation would go on writing while wear is counted.
    options = ["-q", "-T", "default", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
    subprocess.run(["mkfs.ext4", *options, str(image)], check=True)


class Ext4:
    """An image's file system, at `path` while it is mounted."""

    def __init__(self, backing: Path, path: Path) -> None:
        self.path = path
        self._backing = backing
        self._loop: Loop | None = None

    @property
    def loop(self) -> Loop:
        if self._loop is None:
            raise RuntimeError(f"{self.path} is not mounted")
        return self._loop

    def mount(self, mode: str = "rw") -> None:
        self.path.mkdir(exist_ok=True)
        self._loop = Loop(self._backing)
        subprocess.run(["mount", "-t", "ext4", "-o", f"{mode},noatime,errors=remount-ro", f"/dev/{self.loop.name}", self.path], check=True)

    def unmount(self) -> None:
        """Also empties the page cache, of this file system alone."""
        if self._loop is None:
            return
        loop, self._loop = self._loop, None
        subprocess.run(["umount", "--lazy", self.path], check=False)
        # Another test's mount namespace may hold a copy of the mount, which only this removes.
        self.path.rmdir()
        loop.release()

    def turn_read_only(self) -> None:
        """As ext4 does when it finds an error. A remount would be refused while files are open for writing."""
        Path(f"/sys/fs/ext4/{self.loop.name}/trigger_fs_error").write_text("a test")

    def writable(self) -> bool:
        try:
            os.utime(self.path)
        except OSError:
            return False
        return True

    def wear(self) -> Wear:
        return self.loop.wear()

    def sync(self) -> None:
        subprocess.run(["sync", "--file-system", self.path], check=True)

    @contextmanager
    def mounted(self) -> Iterator[None]:
        try:
            self.mount()
            yield
        finally:
            self.unmount()


@contextmanager
def new_image(folder: Path, size_bytes: int) -> Iterator[Path]:
    image = folder / "ext4.img"
    try:
        format_image(image, size_bytes)
        yield image
    finally:
        image.unlink()


@contextmanager
def plain_disk(image: Path) -> Iterator[Ext4]:
    volume = Ext4(image, image.parent / "volume")
    with unmounting([volume.path]), volume.mounted():
        yield volume


@contextmanager
def tmpfs(folder: Path, size_bytes: int) -> Iterator[Path]:
    path = folder / "volume"
    path.mkdir()
    with unmounting([path]):
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_bytes}", "tmpfs", path], check=True)
        yield path


def fill(file: Path) -> None:
    """Takes every free block of the file's volume, as another program might."""
    with file.open("ab", buffering=0) as filler:
        for size in (1 << 20, 4096):
            try:
                while True:
                    filler.write(bytes(size))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            # ext4 sets aside more than a write needs, and gives the rest back here.
            os.fsync(filler.fileno())
