"""The README's walk through a site's life, typed into a shell that has pipit and little else."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import closing

from rig.network import Host
from rig.paths import ROOT
from rig.waiting import wait_for


def test_the_walk_through(pipit, tmp_path):
    section = (ROOT / "README.md").read_text().split("\n## A site of three")[1].split("\n## ")[0]
    steps = [line.partition("  # ") for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for line in block.splitlines()]
    assert len(steps) > 12
    (tmp_path / "bin").mkdir()
    for program in (pipit[0], shutil.which("seq"), shutil.which("sleep")):
        (tmp_path / "bin" / os.path.basename(program)).symlink_to(program)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with closing(Host()) as host, host.entered():
        bash = subprocess.Popen(["/bin/bash"], cwd=tmp_path, env={"PATH": str(tmp_path / "bin")}, start_new_session=True, **pipes)

    def enter(command):
        print(f"{command}\necho ended with $?", file=bash.stdin, flush=True)
        shown = ""
        while not (line := bash.stdout.readline()).startswith("ended with"):
            assert line, shown
            shown += line
        print(f"$ {command}\n{shown}")
        return int(line.split()[-1]), shown

    try:
        for command, _, promised in steps:
            code, shown = enter(command)
            assert (code, promised in shown) == (4 if "DEGRADED" in promised else 0, True)
            if command.startswith("sleep"):
                # On a busy machine that may be too short for the nodes to start.
                wait_for("three nodes", lambda: enter("pipit cluster status --json")[1].count('"live"') == 3)
        read = [line for name in ("first.txt", "rest.txt") for line in (tmp_path / name).read_text().splitlines()]
        assert read == (tmp_path / "readings.txt").read_text().splitlines()
    finally:
        os.killpg(bash.pid, signal.SIGKILL)
        bash.communicate()
