"""The tests in librdkafka's tests/ that talk to a broker, under each group protocol."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from outside.jobs import Batch, Job, Verdict
from outside.security import KEYSTORE_PASSWORD, LOGIN, bootstrap
from rig import apache_kafka
from rig.paths import CACHE, KAFKA_CLASSPATH
from rig.server import Server

_FOLDER = CACHE / "outside/librdkafka"
PROGRAM = _FOLDER / "tests/test-runner"
_PROTOCOLS = ("classic", "consumer")
# The first failure ends a test, so each subtest of these gets a process.
_SPLIT = ("0081", "0103", "0113", "0142")
# Quick mode leaves little or nothing of these, and would still call them passed.
_IN_FULL = (*_SPLIT, "0018", "0019", "0022", "0026", "0045", "0050", "0061", "0082", "0089", "0098", "0102", "0122", "0132", "0137")
# Subtests of which only some variants run, chosen by the text that they print. The others take minutes.
_VARIANTS = {"u_multiple_subscription_changes": "use_rebalance_cb: 1, subscription_variation: 2"}
# The tests that need secure brokers, by the listener that they use.
_SECURE = {"guests": r"/(0109|0115|0119)_", "sasl": r"/(0135|0142)_", "tls": r"/0097_"}
_batch = partial(Batch, at_once=20, timeout_seconds=360)


def _table(auto_create: bool) -> dict[str, list[str]]:
    """The names of the tests by their number, which is all that the runner can select by."""
    source = (_FOLDER / "tests/test.c").read_text()
    table: dict[str, list[str]] = {}
    for name, details in re.findall(r"^    _TEST\((\w+),(.*?)\),\n(?=    _TEST|#|\n)", source, re.DOTALL | re.MULTILINE):
        # Two tests of the client's own mock cluster lack the flag.
        no_broker = "TEST_F_LOCAL" in details or name.endswith("_mock")
        filtered = re.search(r"TEST_F_(SOCKEM|MANUAL|KNOWN_ISSUE)\b", details)
        if not no_broker and not filtered and ("noautocreate" not in details) == auto_create:
            table.setdefault(name[:4], []).append(name)
    return table


def _subtests(number: str) -> list[str]:
    source = next((_FOLDER / "tests").glob(f"{number}-*.c*")).read_text()
    functions = dict(re.findall(r"^(?:\w[\w ]* \*?)?(\w+)\(([^;{]*\{\n.*?)^}", source, re.DOTALL | re.MULTILINE))
    callers = "".join(body for name, body in functions.items() if not name.endswith("_local"))
    subtests = [name for name, body in functions.items() if "SUB_TEST" in body and re.search(rf"\b{name}\(", callers)]
    if not subtests:
        raise RuntimeError(f"found no subtests of {number}")
    return subtests


def _judge(names: Sequence[str], split: bool, code: int, output: str) -> Verdict:
    output = re.sub(r"\x1b\[[\d;]*m", "", output)
    rows = re.findall(r"^\| (\w+) +\| +(\w+) \|.*?\|(.*)", output, re.MULTILINE)
    summary = {name: (state, why.strip()) for name, state, why in rows}
    states = {summary.get(name, ("missing", ""))[0] for name in names}
    if code or not states <= {"PASSED", "SKIPPED"}:
        failure = re.search(r"^### Test .* failed at .*\n(.*)", output, re.MULTILINE)
        return "failed", failure[1] if failure else f"exit code {code}"
    if "PASSED" not in states:
        return "skipped", summary[names[0]][1]
    if split and ": PASS (" not in output:
        skip = re.search(r": SKIP: (.*?)(?: ])?$", output, re.MULTILINE)
        return "skipped", skip[1] if skip else "the test does not call this subtest"
    return "passed", ""


def _jobs(protocol: str, auto_create: bool) -> Iterator[Job]:
    # The longest start first.
    for number, names in sorted(_table(auto_create).items(), key=lambda entry: (entry[0] in _IN_FULL, entry[0]), reverse=True):
        name = f"{protocol}/{names[0]}"
        # Tests that share a number take turns, or 0045's hundred topics hold up its others.
        command = [str(PROGRAM), "-E", "-L", *([] if number in _IN_FULL else ["-Q"]), *(["-p1"] if names[1:] else [])]
        if number == "0097":
            # librdkafka misreports a bad certificate if it loses its core as it sends its hello, and finds the answer on its return.
            command = ["chrt", "--fifo", "1", *command]
        env = {
            "TESTS": number,
            "TEST_CONSUMER_GROUP_PROTOCOL": protocol,
            "TEST_SCENARIO": "default" if auto_create else "noautocreate",
            # The flag -V does the same, but then the runner crashes as it ends.
            "TEST_KAFKA_VERSION": apache_kafka.version(),
        }
        if number in _SPLIT:
            for subtest in _subtests(number):
                chosen = {**env, "SUBTESTS": _VARIANTS.get(subtest, f"{subtest}:")}
                yield Job(f"{name}/{subtest.removeprefix('do_test_')}", command, chosen, partial(_judge, names, True))
        else:
            yield Job(name, command, env, partial(_judge, names, False))


def _prepare(scratch: Path, servers: Sequence[Server]) -> tuple[Path, Mapping[str, str]]:
    """The tests write into the folder that they run in, and look for java/, fixtures/ and ../src/ from there."""
    (cwd := scratch / "tests").mkdir()
    for name in ("java", "fixtures"):
        (cwd / name).symlink_to(_FOLDER / "tests" / name)
    (scratch / "src").symlink_to(_FOLDER / "src")
    (cwd / "test.conf").write_text(f"bootstrap.servers={bootstrap(servers)}\n")
    return cwd, {
        "LD_LIBRARY_PATH": f"{_FOLDER}/src:{_FOLDER}/src-cpp",
        "BROKERS": bootstrap(servers),
        "KAFKA_PATH": str(Path(__file__).resolve().parent),
        "KAFKA_CLASSPATH": KAFKA_CLASSPATH,
        # Longer timeouts, for a busy machine.
        "CI": "true",
    }


def _prepare_secure(scratch: Path, servers: Sequence[Server]) -> tuple[Path, Mapping[str, str]]:
    (cwd, env), tls = _prepare(scratch, servers), scratch / "tls"
    login = {"sasl.mechanism": LOGIN.mechanism, "sasl.username": LOGIN.name, "sasl.password": LOGIN.password}
    files = {"ssl.ca.location": tls / "ca.pem", "ssl.certificate.location": tls / "client.pem", "ssl.key.location": tls / "client-key.pem"}
    configs: dict[str, Mapping[str, object]] = {
        "guests": {},
        "sasl": {"security.protocol": "sasl_plaintext", **login},
        "tls": {"security.protocol": "ssl", "ssl.key.password": KEYSTORE_PASSWORD, **files},
    }
    for listener, config in configs.items():
        settings = {"bootstrap.servers": bootstrap(servers, listener), **config}
        (cwd / f"{listener}.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    forms = {"pkcs": "client.p12", "pub_der": "client.der", "ca_der": "ca.der", "all_cas_pem": "ca.pem"}
    forms |= {"pub_pem": "client.pem", "priv_pem": "client-key.pem"}
    certificates = {f"SSL_{form}": str(tls / name) for form, name in forms.items()}
    return cwd, {**env, **certificates, "SSL_password": KEYSTORE_PASSWORD, "SSL_client_auth": "requested"}


def _listener(job: Job) -> str | None:
    return next((listener for listener, pattern in _SECURE.items() if re.search(pattern, job.name)), None)


def _batches_of(protocol: str) -> Iterator[Batch]:
    jobs = list(_jobs(protocol, auto_create=True))
    yield _batch(protocol, [job for job in jobs if not _listener(job)], prepare=_prepare)
    secure = [replace(job, env={**job.env, "RDKAFKA_TEST_CONF": f"{_listener(job)}.conf"}) for job in jobs if _listener(job)]
    yield _batch(f"{protocol}-secure", secure, prepare=_prepare_secure, secure=True)


def batches() -> list[Batch]:
    """Each protocol has brokers of its own, since some tests use fixed names for topics and groups. The last batch's do not."""
    without = [job for protocol in _PROTOCOLS for job in _jobs(protocol, auto_create=False)]
    return [
        *(batch for protocol in _PROTOCOLS for batch in _batches_of(protocol)),
        _batch("no-auto-create", without, prepare=_prepare, auto_create=False),
    ]
