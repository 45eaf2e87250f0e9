"""How to run each stock client. The programs and their common command line are in tests/clients."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.paths import BUILT_CLIENTS, KAFKA_CLASSPATH, ROOT
from rig.sasl import Login
from rig.waiting import PATIENCE_SECONDS
from system.records import Record, from_text, to_text

CODECS = ("gzip", "snappy", "lz4", "zstd")
ACKS = ("0", "1", "all")

# These programs end before the optimising compiler would pay.
_JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{KAFKA_CLASSPATH}:{BUILT_CLIENTS}/java"]
# Kafka's scripts send the log to stderr; by default it would mix with the records.
_JAVA += [f"-Dlog4j2.configurationFile={ROOT}/tests/clients/java/log4j2.properties"]


@dataclass(frozen=True)
class Visit:
    """One way to connect. `identity` is a certificate and its key."""

    name: str
    bootstrap: str
    login: Login | None = None
    ca: Path | None = None
    identity: tuple[Path, Path] | None = None

    def fields(self) -> list[str]:
        login = (self.login.mechanism, self.login.name, self.login.password) if self.login else ("", "", "")
        return [self.name, self.bootstrap, *map(str, (self.ca or "", *(self.identity or ("", "")))), *login]

    def line(self) -> bytes:
        return "\t".join(self.fields()).encode() + b"\n"


class Client:
    def __init__(self, name: str, program: Sequence[object], codecs: Sequence[str] = CODECS) -> None:
        self.name = name
        self.codecs = codecs
        self._program = [str(word) for word in program]

    def produce(self, bootstrap: str, topic: str, records: Sequence[Record], codec: str = "default", acks: str = "default") -> None:
        self._run(self._produce_arguments(bootstrap, topic, codec, acks), to_text(records))

    def consume(self, bootstrap: str, topic: str, group: str, count: int) -> list[Record]:
        return from_text(self._run(self._consume_arguments(bootstrap, topic, group, str(count)), b""))

    def visit(self, topic: str, visits: Sequence[Visit]) -> dict[str, str]:
        """By the name of each visit, `ok` or the client's error."""
        output = self._run(["visit", topic], b"".join(visit.line() for visit in visits))
        return dict(line.split("\t", 1) for line in output.decode().splitlines())

    def stay(self, topic: str, visit: Visit) -> int:
        return int(self._run(["stay", topic], visit.line()))

    def _produce_arguments(self, bootstrap: str, topic: str, codec: str, acks: str) -> list[str]:
        return ["produce", bootstrap, topic, codec, acks]

    def _consume_arguments(self, bootstrap: str, topic: str, group: str, count: str) -> list[str]:
        return ["consume", bootstrap, topic, group, count]

    def _run(self, arguments: list[str], stdin: bytes) -> bytes:
        command = [*self._program, *arguments]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, timeout=PATIENCE_SECONDS, check=True).stdout


def _unless_default(value: str, *flags: str) -> Sequence[str]:
    return () if value == "default" else flags


class Kcat(Client):
    def visit(self, topic: str, visits: Sequence[Visit]) -> dict[str, str]:
        return {visit.name: self._write_and_read(topic, visit) for visit in visits}

    def _write_and_read(self, topic: str, visit: Visit) -> str:
        names = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "sasl.mechanism", "sasl.username", "sasl.password")
        settings = dict(zip(names, visit.fields()[2:], strict=True))
        settings["security.protocol"] = ("sasl_" if visit.login else "") + ("ssl" if visit.ca else "plaintext")
        settings["ssl.endpoint.identification.algorithm"] = "https"
        common = ["-b", visit.bootstrap, "-t", topic, *(f"-X{name}={value}" for name, value in settings.items() if value)]
        written = subprocess.run(["kcat", "-P", *common], input=visit.name, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        if written.returncode:
            return written.stderr
        last = self._run(["-C", *common, "-Xfetch.wait.max.ms=50", "-o", "-1", "-c", "1"], b"").decode().strip()
        return "ok" if last == visit.name else f"read {last}"

    def _produce_arguments(self, bootstrap: str, topic: str, codec: str, acks: str) -> list[str]:
        options = [*_unless_default(codec, "-z", codec), *_unless_default(acks, "-X", f"acks={acks}")]
        return ["-P", "-b", bootstrap, "-t", topic, "-K", "\t", *options]

    def _consume_arguments(self, bootstrap: str, topic: str, group: str, count: str) -> list[str]:
        return ["-b", bootstrap, "-G", group, "-X", "auto.offset.reset=earliest", "-c", count, "-K", "\t", topic]


class ConsoleTools(Client):
    def _produce_arguments(self, bootstrap: str, topic: str, codec: str, acks: str) -> list[str]:
        tool = ["org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", bootstrap, "--topic", topic]
        options = [*_unless_default(codec, "--compression-codec", codec), *_unless_default(acks, "--request-required-acks", acks)]
        return [*tool, "--reader-property", "parse.key=true", *options]

    def _consume_arguments(self, bootstrap: str, topic: str, group: str, count: str) -> list[str]:
        tool = ["org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", bootstrap, "--topic", topic]
        return [*tool, "--group", group, "--from-beginning", "--max-messages", count, "--formatter-property", "print.key=true"]


_PYTHON_PROGRAMS = ROOT / "tests/clients/python"
CLIENTS = [
    Client("java", [*_JAVA, "Client"]),
    ConsoleTools("console-tools", _JAVA),
    Kcat("kcat", ["kcat"]),
    Client("confluent-kafka", [sys.executable, _PYTHON_PROGRAMS / "with_confluent_kafka.py"]),
    Client("kafka-python", [sys.executable, _PYTHON_PROGRAMS / "with_kafka_python.py"]),
    Client("debian-kafka-python", ["/usr/bin/python3", _PYTHON_PROGRAMS / "with_kafka_python.py"]),
    Client("kafkajs", ["node", BUILT_CLIENTS / "kafkajs/client.mjs"], codecs=["gzip"]),
    Client("franz-go", [BUILT_CLIENTS / "go/franz"]),
    Client("sarama", [BUILT_CLIENTS / "go/sarama"]),
]
# It only consumes, with Fetch 3.
TELEGRAF = Client("sarama-as-telegraf", ["env", "AS_TELEGRAF=1", BUILT_CLIENTS / "go/sarama"])
