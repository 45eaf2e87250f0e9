"""pipit's commands as a user runs them."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from rig.pipit import Binary, clean_env
from rig.waiting import PATIENCE_SECONDS


class Shell:
    """Runs commands with these PIPIT_ variables. Words are split at spaces, and what follows them is not."""

    def __init__(self, binary: Binary, **variables: object) -> None:
        self.binary = binary
        self.env = clean_env() | {f"PIPIT_{name.upper()}": str(value) for name, value in variables.items()}

    def run(self, words: str, *more: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [*self.binary, *words.split(), *more]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, env=self.env, timeout=PATIENCE_SECONDS)

    def ok(self, words: str, *more: str | Path, stdin: str = "") -> str:
        result = self.run(words, *more, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refused(self, words: str, *more: str | Path, stdin: str = "", code: int = 1) -> str:
        result = self.run(words, *more, stdin=stdin)
        assert (result.returncode, "still trying" in result.stderr) == (code, False), result.stderr
        return result.stderr

    def json(self, words: str, *more: str | Path) -> Any:
        return json.loads(self.ok(words, *more, "--json"))

    def at_a_terminal(self, words: str, typed: str = "", **variables: str) -> tuple[int, str]:
        """The exit code, and all that the terminal showed."""
        ours, theirs = pty.openpty()
        env = {name: value for name, value in self.env.items() if name != "NO_COLOR"} | {"TERM": "xterm"} | variables
        with (
            open(ours, "r+b", buffering=0) as terminal,
            subprocess.Popen([*self.binary, *words.split()], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process,
        ):
            os.close(theirs)
            terminal.write(typed.encode())
            shown = b""
            # Reading fails once the command has ended.
            with suppress(OSError):
                while chunk := terminal.read(4096):
                    shown += chunk
        return process.returncode, shown.decode()
