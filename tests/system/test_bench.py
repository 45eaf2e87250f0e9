"""The benchmark as a gateway runs it: pipit alone, with nothing installed."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from rig.paths import BUILT_CLIENTS, ROOT
from rig.waiting import wait_for


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*/"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process)
    return found


@pytest.fixture
def bench(pipit, tmp_path):
    (tmp_path / "card").mkdir()
    # Under nohup the benchmark would inherit that hang-ups are to be ignored.
    command = ["env", "--default-signal", ROOT / "tests/run", "bench"]
    command += ["--pipit-only", "--pipit", *pipit, "--client", BUILT_CLIENTS / "go/load"]
    command += ["--folder", tmp_path / "card", "--out", tmp_path / "out", "--runs=1", "--seconds=0.1", "--scale=0.001"]
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    return lambda *more: subprocess.Popen([*command, *more], env=env, stderr=subprocess.PIPE, text=True)


def test_it_needs_no_peer_and_leaves_only_its_figures(bench, tmp_path):
    with bench("bulk", "--only=pipit") as run:
        log = run.stderr.read()
    assert run.returncode == 0, log
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["chart.svg", "figures.md", "runs.json"]
    [rate] = json.loads((tmp_path / "out/runs.json").read_text())["disk"]["pipit"]["bulk, MB/s"]
    assert rate > 0
    assert not list((tmp_path / "card").iterdir())


def test_a_brokers_figures_are_kept_before_the_next_one_starts(bench, tmp_path):
    with bench("idle") as run:
        next(line for line in run.stderr if "measuring pipit, 10 flushes/s" in line)
        kept = json.loads((tmp_path / "out/runs.json").read_text())
        run.terminate()
        run.stderr.read()
    assert kept["disk"]["pipit"]["idle, MiB"][0] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--only=Kafka"], "--pipit-only leaves Kafka out"),
        (["levels", "--only=pipit, 10 flushes/s"], "levels measures pipit"),
        (["--scale=1e9"], "GB free and this needs"),
        (["--out=/dev/null/figures"], "not a folder that you may write to"),
    ],
)
def test_what_cannot_work_is_refused_at_once(bench, arguments, cause):
    with bench(*arguments) as run:
        assert cause in run.stderr.read()
    assert run.returncode == 2


def test_the_end_of_its_script_ends_its_broker_and_frees_the_card(bench, tmp_path):
    with bench("idle", "--seconds=30") as run:
        wait_for("a broker", lambda: processes_in(tmp_path))
        run.send_signal(signal.SIGHUP)
        assert "stopped by" in run.stderr.read()
    assert not processes_in(tmp_path)
    assert not list((tmp_path / "card").iterdir())
    assert not list((tmp_path / "out").iterdir())
