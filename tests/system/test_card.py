"""The rig's own card. If it kept what was never flushed, the tests that rest on it could not fail."""

import errno
import mmap
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from rig.waiting import wait_for

PAGE, PAGES = 4096, 64


@pytest.fixture
def file(card):
    path = card.path / "file"
    path.write_bytes(b"o" * PAGE * PAGES)
    card.sync()
    return path


@contextmanager
def overwritten(file):
    """The new bytes go around the page cache, so they reach the card with no flush."""
    with open(os.open(file, os.O_WRONLY | os.O_DIRECT), "wb", buffering=0) as opened, mmap.mmap(-1, PAGE * PAGES) as aligned:
        aligned.write(b"n" * PAGE * PAGES)
        opened.write(aligned)
        yield opened


@pytest.mark.parametrize(("flushed", "percent", "left"), [(True, 100, b"n"), (False, 100, b"o"), (False, 50, b"on"), (False, 0, b"n")])
def test_a_cut_drops_only_unflushed_pages(card, file, flushed, percent, left):
    with overwritten(file) as opened:
        if flushed:
            os.fdatasync(opened)
    card.cut_power(percent)
    card.power_on()
    assert set(file.read_bytes()) == set(left)


@pytest.mark.parametrize("fault", ["writes", "flushes"])
def test_a_fault_reaches_the_caller(card, file, fault):
    card.fail(**{fault: True})
    with pytest.raises(OSError, match=os.strerror(errno.EIO)), overwritten(file) as opened:
        os.fdatasync(opened)


def test_a_killed_run_leaves_no_mount_or_loop_device(tmp_path):
    program = """
import os, pathlib, signal, sys
from rig import card, volumes
with volumes.new_image(pathlib.Path(sys.argv[1]), 64 << 20) as image, card.sd_card(image) as mounted:
    print(pathlib.Path(f"/sys/block/{mounted.loop.name}/diskseq").read_text(), mounted.loop.name, flush=True)
    os.killpg(0, signal.SIGKILL)
"""
    killed = subprocess.run([sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE, text=True, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL
    # The number changes when the device is freed, even if another test takes it at once.
    use, loop = killed.stdout.split()
    wait_for("the loop device to be freed", lambda: Path(f"/sys/block/{loop}/diskseq").read_text().strip() != use)
    wait_for("the mounts to go", lambda: str(tmp_path) not in Path("/proc/mounts").read_text())
