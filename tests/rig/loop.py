"""Loop devices that free themselves, and the kernel's count of what was written to them."""

import errno
import fcntl
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from rig.waiting import wait_for

_GET_FREE, _CONFIGURE = 0x4C82, 0x4C0A
_AUTOCLEAR, _DIRECT_IO = 4, 16
_SECTOR_BYTES = 512


@dataclass(frozen=True)
class Wear:
    written_bytes: int
    flushes: int


class Loop:
    """The kernel frees it once it is neither held here nor mounted. losetup cannot ask for that from the start."""

    def __init__(self, backing: Path) -> None:
        self._backing = backing
        with backing.open("r+b") as file, open("/dev/loop-control", "rb") as control:
            # struct loop_config: the descriptor, the block size, and lo_flags within loop_info64.
            config = struct.pack("=II52xI240x", file.fileno(), 4096, _AUTOCLEAR | _DIRECT_IO)
            wait_for("a free loop device", lambda: self._claim(fcntl.ioctl(control, _GET_FREE), config))

    def _claim(self, number: int, config: bytes) -> bool:
        self.name = f"loop{number}"
        self._held = os.open(f"/dev/{self.name}", os.O_RDWR)
        try:
            fcntl.ioctl(self._held, _CONFIGURE, config)
        except OSError as error:
            os.close(self._held)
            if error.errno != errno.EBUSY:  # another test was quicker
                raise
            return False
        return True

    def wear(self) -> Wear:
        fields = Path(f"/sys/block/{self.name}/stat").read_text().split()
        return Wear(int(fields[6]) * _SECTOR_BYTES, int(fields[15]))

    def release(self) -> None:
        """Returns once nothing more can reach the backing file."""

        def freed() -> bool:
            try:
                return Path(f"/sys/block/{self.name}/loop/backing_file").read_text().strip() != str(self._backing)
            except OSError:
                return True

        os.close(self._held)
        wait_for(f"{self.name} to be freed", freed, interval_seconds=0.005)
