"""Tests as processes, several at once, so that one that crashes or hangs hides no other."""

import contextlib
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rig.server import Server

Outcome = Literal["passed", "failed", "skipped", "absent"]
# The outcome, and the test's own words for why it did not pass.
Verdict = tuple[Outcome, str]


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    # From the exit code and the output.
    judge: Callable[[int, str], Verdict]


@dataclass(frozen=True)
class Batch:
    """Jobs that can share a set of brokers."""

    name: str
    jobs: Sequence[Job]
    at_once: int
    timeout_seconds: int
    # Given a scratch folder and the brokers, returns the folder to run in and more of the environment.
    prepare: Callable[[Path, Sequence[Server]], tuple[Path, Mapping[str, str]]]
    auto_create: bool = True
    # The brokers also have the listeners of security.py.
    secure: bool = False


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    why: str = ""
    seconds: float = 0


class _Running:
    def __init__(self, job: Job, cwd: Path, env: Mapping[str, str], logs: Path) -> None:
        self.job = job
        self.log = logs / f"{job.name.replace('/', '.')}.log"
        self.started = time.monotonic()
        # Both suites take settings from the environment, so the developer's own is not passed on.
        env = {"PATH": os.environ["PATH"], **env, **job.env}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                job.command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def result(self, timeout_seconds: int) -> Result | None:
        seconds = time.monotonic() - self.started
        code = self.process.poll()
        if code is None and seconds < timeout_seconds:
            return None
        self.kill()
        if code is None:
            return Result(self.job.name, "failed", f"still running after {timeout_seconds} s", seconds)
        return Result(self.job.name, *self.job.judge(code, self.log.read_text(errors="replace")), seconds)

    def kill(self) -> None:
        """Also ends the Java programs that the test started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def run(batch: Batch, servers: Sequence[Server], scratch: Path, logs: Path) -> Iterator[Result]:
    cwd, env = batch.prepare(scratch, servers)
    waiting = deque(batch.jobs)
    running: list[_Running] = []
    try:
        while waiting or running:
            # One start in each round, since most tests are busiest as they begin.
            if waiting and len(running) < batch.at_once:
                running.append(_Running(waiting.popleft(), cwd, env, logs))
            time.sleep(0.2)
            for each in running.copy():
                if result := each.result(batch.timeout_seconds):
                    running.remove(each)
                    yield result
    finally:
        for each in running:
            each.kill()


def run_with_second_try(batch: Batch, servers: Sequence[Server], scratch: Path, logs: Path) -> Iterator[Result]:
    """What fails runs again at the end, with few others. Its output is that of the second try."""
    failed = set()
    for result in run(batch, servers, scratch, logs):
        if result.outcome == "failed":
            failed.add(result.name)
        else:
            yield result
    (again := scratch / "again").mkdir()
    (again / "tls").symlink_to(scratch / "tls")
    for result in run(replace(batch, jobs=[job for job in batch.jobs if job.name in failed], at_once=6), servers, again, logs):
        yield replace(result, why=result.why or "at the second try")
