"""Kafka's long-running Java programs as child processes."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from rig.paths import BUILT_CLIENTS, CACHE, KAFKA_CLASSPATH, ROOT
from rig.server import Server
from rig.waiting import wait_for

T = TypeVar("T")

STREAMS_CLASSPATH = f"{KAFKA_CLASSPATH}:{CACHE}/streams/*:{BUILT_CLIENTS}/java"
CONNECT_CLASSPATH = f"{CACHE}/connect/*"

_JAVA = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_JAVA += [f"-Dlog4j2.configurationFile={ROOT}/tests/clients/java/log4j2.properties"]


class Jvm(Server):
    """Started with `spawn`: it logs only warnings, so its work is the sign that it is ready."""

    def __init__(self, folder: Path, classpath: str, main_class: str, *arguments: object, address: str = "") -> None:
        # RocksDB unpacks a library, which a killed JVM leaves behind.
        command = [*_JAVA, f"-Djava.io.tmpdir={folder}", "-cp", classpath, main_class, *map(str, arguments)]
        super().__init__(address, command, os.environ, folder / f"{main_class.rpartition('.')[2]}.log", ready="")

    def wait_for(self, what: str, probe: Callable[[], T | None], interval_seconds: float = 0.05) -> T:
        """Gives up at once if the program ends."""

        def while_running() -> T | None:
            self.check_running()
            return probe()

        return wait_for(what, while_running, interval_seconds)


def write_properties(file: Path, properties: Mapping[str, object]) -> Path:
    file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return file
