"""Random kills, pauses and partitions under a producer and a group, with a check of their history at the end."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from rig.network import Host, Network, private_network
from rig.pipit import Binary, Node
from rig.site import Site, empty_site, kill_together
from rig.topics import create_topic
from system.cluster.history import Problem, describe
from system.cluster.traffic import Traffic

TOPIC = "readings"
# From too short to be noticed, to past the time after which a follower leaves the in-sync set and a consumer its group.
_HOLD_SECONDS = (0.1, 0.5, 1, 2, 3, 5, 12)
# A storm is a few spells of overlapping faults, with no time to recover between them. After each storm there must be progress.
_SPELLS_MAX = 4
_FAULTS_MAX = 3


class Nemesis:
    """The seed fixes the faults and their lengths. What they hit depends on the machine's timing."""

    def __init__(self, site: Site, network: Network, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self._site = site
        self._network = network
        self._random = random.Random(seed)
        self._down: set[Node] = set()
        self._paused: set[Node] = set()

    def storm(self, deadline: float) -> None:
        faults = [self.kill, self.kill, self.pause, self.pause, self.split, self.unplug, self.mute, self.deafen, self.cut_one_link]
        for _ in range(self._random.randint(1, _SPELLS_MAX)):
            for fault in self._random.choices(faults, k=self._random.randint(1, _FAULTS_MAX)):
                if time.monotonic() < deadline:
                    victims = self._victims()
                    self.counts[fault.__name__] += 1
                    say(f"{fault.__name__} {sorted(node.node_id for node in victims)}")
                    fault(victims)
                    self._hold(deadline)
            self._mend()
            self._hold(deadline)
            if time.monotonic() >= deadline:
                break

    def kill(self, victims: list[Node]) -> None:
        self._check_alive()
        kill_together(victims)
        self._down.update(victims)

    def pause(self, victims: list[Node]) -> None:
        for node in victims:
            node.process.send_signal(signal.SIGSTOP)
        self._paused.update(victims)

    def split(self, victims: list[Node]) -> None:
        """Clients still reach both sides, and so a leader that has been replaced."""
        self._network.split(*self._sides(victims))

    def unplug(self, victims: list[Node]) -> None:
        inside, outside = self._sides(victims)
        self._network.split(inside, [*outside, self._network.clients])

    def mute(self, victims: list[Node]) -> None:
        """Requests still arrive, and their answers are lost."""
        inside, outside = self._sides(victims)
        self._network.drop(inside, [*outside, self._network.clients])

    def deafen(self, victims: list[Node]) -> None:
        inside, outside = self._sides(victims)
        self._network.drop(outside, inside)

    def cut_one_link(self, victims: list[Node]) -> None:
        """One way, and the other nodes still see both ends."""
        inside, outside = self._sides(victims)
        self._network.drop(inside[:1], outside[-1:])

    def _victims(self) -> list[Node]:
        """Mostly one, and sometimes any number up to all."""
        nodes = self._site.nodes
        return self._random.sample(nodes, 1 if self._random.random() < 0.6 else self._random.randint(1, len(nodes)))

    def _sides(self, victims: list[Node]) -> tuple[list[Host], list[Host]]:
        hosts = self._site.hosts
        return [hosts[node] for node in victims], [host for node, host in hosts.items() if node not in victims]

    def _hold(self, deadline: float) -> None:
        time.sleep(max(min(self._random.choice(_HOLD_SECONDS), deadline - time.monotonic()), 0))

    def _check_alive(self) -> None:
        for node in set(self._site.nodes) - self._down:
            node.check_running()

    def _mend(self) -> None:
        say("mend")
        self._check_alive()
        self._network.heal()
        for node in self._paused - self._down:
            node.process.send_signal(signal.SIGCONT)
        for node in self._down:
            node.spawn()
        self._down, self._paused = set(), set()


def say(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}", flush=True)


def soak(pipit: Binary, folder: Path, seconds: float, nodes: int, seed: int) -> list[Problem]:
    with private_network() as network, empty_site(pipit, folder, network) as site:
        site.grow(nodes)
        create_topic(site.nodes[0].address, TOPIC)
        nemesis = Nemesis(site, network, seed)
        with closing(Traffic(site, TOPIC, consumers=2)) as traffic:
            traffic.wait_for_progress()
            deadline = time.monotonic() + seconds
            try:
                while time.monotonic() < deadline:
                    nemesis.storm(deadline)
                    for node in site.nodes:
                        node.wait_until_ready()
                    traffic.wait_for_progress()
                    site.settle()
                    say(f"whole again, with {len(traffic.history.acknowledged):,} records acknowledged")
            except TimeoutError as error:
                traffic.history.stalls.append(" ".join([str(error), *getattr(error, "__notes__", [])]))
                # Said now, since a cluster that is stuck may not let its log be read either.
                say(traffic.history.stalls[-1])
            problems = traffic.finish()
        history = traffic.history
        faults = ", ".join(f"{count} {name}" for name, count in sorted(nemesis.counts.items()))
        say(f"{len(history.acknowledged):,} records acknowledged, {sum(map(len, history.assignments or [])):,} polled; faults: {faults}")
        return problems or _compare_replicas(site)


def _compare_replicas(site: Site) -> list[Problem]:
    """Clients see only leaders, so a follower that has diverged would not show in the history."""
    site.settle()
    kill_together(site.nodes)
    problems = []
    copies: dict[int, dict[int, tuple[int, object]]] = {}
    for node in site.nodes:
        report = node.inspect()
        problems += [Problem("damaged folder", f"node {node.node_id}: {problem}") for problem in report["problems"]]
        for each in report["partitions"]:
            if each["topic"] == TOPIC and each["end_offset"]:
                copies.setdefault(each["partition"], {})[node.node_id] = (each["end_offset"], each["checksum"])
    for partition, held in copies.items():
        if len(held) != min(len(site.nodes), 3) or len(set(held.values())) > 1:
            problems.append(Problem("unequal replicas", f"partition {partition} has these ends and checksums: {held}"))
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run soak", description=f"{__doc__} Needs root.")
    parser.add_argument("minutes", nargs="?", type=float, default=30, metavar="MINUTES", help="30 by default")
    parser.add_argument("--nodes", type=int, default=5, choices=range(1, 8), help="5 by default")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="repeats the faults of a run, though not its timing")
    parser.add_argument("--pipit", type=Path, required=True, help="the binary; tests/run passes the static release build")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="pipit-soak-"))
    say(f"seed {arguments.seed}; logs and data are in {folder}, and stay there if the run fails")
    if problems := soak([str(arguments.pipit.resolve())], folder, 60 * arguments.minutes, arguments.nodes, arguments.seed):
        sys.exit(describe(problems))
    shutil.rmtree(folder)
    say("the history is sound, and the replicas are equal")


if __name__ == "__main__":
    main()
