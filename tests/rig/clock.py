"""A wall clock for one broker, through libfaketime. The machine's clock, and every monotonic one, is left alone."""

import subprocess
import time
from pathlib import Path

from rig.server import Server

YEAR_SECONDS = 365 * 86_400


class WallClock:
    """It works only on a build that is linked with glibc."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._file = server.log.with_suffix(".clock")
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        env = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self._file)}
        env |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
        server.env |= env
        self.shift(0)

    def shift(self, seconds: float) -> None:
        """Sets it this far from the true time."""
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{seconds:+.0f}\n")
        draft.replace(self._file)

    def set_to_1970(self) -> None:
        self.shift(5 - time.time())

    def year(self) -> int:
        """As the running broker sees it."""
        if "libfaketime" not in Path(f"/proc/{self._server.process.pid}/maps").read_text():
            raise RuntimeError(f"{self._server.log.stem} has not loaded libfaketime")
        return int(subprocess.run(["date", "--utc", "+%Y"], env=self._server.env, stdout=subprocess.PIPE, check=True).stdout)
