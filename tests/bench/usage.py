"""What a process has used."""

import time
from contextlib import suppress
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads. The kernel's own writeback threads are not in it."""
    # The clock that clock_getcpuclockid(3) returns, which Python lacks. /proc counts in ticks, too coarse for a short load.
    return time.clock_gettime((~pid << 3) | 2)


def compiling_seconds(pid: int) -> float:
    """The part of it that a JVM's compiler threads took."""
    nanoseconds = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if "Compiler" in (thread / "comm").read_text():
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmRSS")


def peak_resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmHWM")


def forget_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def _status_mib(pid: int, name: str) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[name].split()[0]) / 1024
