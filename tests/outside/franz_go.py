"""The tests in franz-go's pkg/kgo that talk to a broker."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from outside.jobs import Batch, Job, Verdict
from outside.security import LOGIN, bootstrap
from rig.paths import CACHE
from rig.server import Server

_FOLDER = CACHE / "outside/franz-go"
PROGRAM = _FOLDER / "kgo.test"
# The suite's own default is 500,000.
_RECORDS = 20_000
_TIMEOUT_SECONDS = 420
# Six chains of groups each, so they start first. They hang if asked for one case, since those left out keep their place in a queue.
_LONGEST = ("TestGroupETL", "TestTxnEtl")
# These make a client, and send nothing with it.
_NO_BROKER = ("TestConsumeTopicRetrieval", "TestConsumeTopicRetrieval_Many")
_WITH_LOGIN = ("TestSCRAMAuth", "TestSCRAMAuthBadCredentials")


def _names() -> Iterator[str]:
    for source in sorted(_FOLDER.glob("*_test.go")):
        for test, body in re.findall(r"^func (Test\w+)\((.*?)^}", source.read_text(), re.DOTALL | re.MULTILINE):
            if "newTestClient(" in body and test not in _NO_BROKER:
                yield test


def _judge(name: str, code: int, output: str) -> Verdict:
    said = re.findall(r"^\s+(\w+_test\.go:\d+: .*)|^(panic: .*)", output, re.MULTILINE)
    # Leaves out what the helpers log as they clean up.
    reasons = [line or panic for line, panic in said if not re.search(r"deleting (topic|group)|NOT DELETING|completed in", line)]
    why = reasons[0] if reasons else f"exit code {code}"
    if code == 0 and ("--- SKIP: " in output or "skipping validation" in output):
        return "skipped", why
    return ("passed", "") if code == 0 and f"--- PASS: {name} (" in output else ("failed", why)


def _job(name: str) -> Job:
    # Go's own timeout comes first, because it prints where each goroutine is.
    command = [str(PROGRAM), "-test.v", f"-test.timeout={_TIMEOUT_SECONDS - 10}s"]
    # This one's subtests read what the broker supports without asking it, and skip KIP-848 unless a serial test that asks goes first.
    tests = f"{name}|TestClient_ProduceLargeMessages" if name == "TestGroupSimple" else name
    return Job(name, [*command, f"-test.run=^({tests})$"], {}, partial(_judge, name))


def _prepare(scratch: Path, servers: Sequence[Server]) -> tuple[Path, Mapping[str, str]]:
    return scratch, {"KGO_SEEDS": bootstrap(servers), "KGO_TEST_RF": str(len(servers)), "KGO_TEST_RECORDS": str(_RECORDS)}


def _prepare_login(scratch: Path, servers: Sequence[Server]) -> tuple[Path, Mapping[str, str]]:
    seeds = dict.fromkeys(("KGO_SEEDS", "KGO_TEST_SCRAM_SEEDS"), bootstrap(servers, "sasl"))
    return scratch, {**seeds, "KGO_TEST_SCRAM": f"{LOGIN.name}:{LOGIN.password}"}


def batches() -> list[Batch]:
    names = sorted(_names(), key=lambda name: name not in _LONGEST)
    return [
        Batch("all", [_job(name) for name in names], 4, _TIMEOUT_SECONDS, _prepare),
        Batch("secure", [_job(name) for name in _WITH_LOGIN], 4, _TIMEOUT_SECONDS, _prepare_login, secure=True),
    ]
