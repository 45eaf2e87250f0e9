"""What systemd is told. test_image.py has the same under a real one."""

import time
from concurrent.futures import ThreadPoolExecutor

from rig.ports import reserve_port
from rig.volumes import tmpfs
from rig.waiting import wait_for
from system import stock
from system.records import generate_records


def test_ready_comes_after_the_status_and_stopping_before_the_end(service):
    assert service.restart() == f"Ready: node 1 serves clients at {service.address}, so only those on this gateway (kafka.listen)."
    assert service.stop() == 0
    assert [notice.partition("=")[0] for notice in service.heard()] == ["STATUS", "READY", "STOPPING"]


def test_a_node_whose_peers_are_away_counts_as_started_and_feeds_the_watchdog(service):
    ports = f"listen = '127.0.0.1:{reserve_port()}'\njoin = '127.0.0.1:{reserve_port()}'\n"
    (service.boot / "pipit.toml").write_text(f"[cluster]\nsecret = '{'x' * 20}'\n{ports}")
    service.env["WATCHDOG_USEC"] = "2000000"
    service.command = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", *service.command]
    service.spawn()
    wait_for("the notice", lambda: "READY=1" in service.heard())
    assert service.status().startswith("Waiting: this node has not joined its cluster: no member answers; check cluster.join")
    assert "WATCHDOG=1" in service.heard()


def test_the_watchdog_is_fed_on_a_slow_card_but_not_on_one_that_hangs(service, card, topic):
    (service.boot / "pipit.toml").write_text(f"node.data_dir = '{card.path}/data'\n")
    service.env["WATCHDOG_USEC"] = "1000000"
    service.command = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", *service.command]

    def feeds():
        return service.heard().count("WATCHDOG=1")

    def is_fed_within(seconds):
        before = feeds()
        time.sleep(seconds)
        return feeds() > before

    with service.killed_at_exit(), ThreadPoolExecutor() as threads:
        service.restart()
        writer = stock.Writer(service.address, topic, {"batch.num.messages": "1", "max.in.flight": "1", "log_level": "0"})
        card.slow_down(flush_ms=100)
        writer.send(generate_records(10_000))
        writer.wait_for_acknowledged(2)
        before = feeds()
        wait_for("the watchdog to be fed under load", lambda: feeds() >= before + 4)

        stall = threads.submit(card.stall, 8)
        while is_fed_within(1.5):
            assert not stall.done(), "it was fed all through the stall"
        stall.result()
        card.full_speed()
        before = feeds()
        wait_for("the watchdog to be fed again", lambda: feeds() > before)


def test_lines_carry_their_level_only_on_the_journals_own_stream(service, tmp_path):
    with tmpfs(tmp_path, 64 << 20) as memory, service.killed_at_exit():
        (service.boot / "pipit.toml").write_text(f"node.data_dir = '{memory}'\n")
        service.log.touch()
        log = service.log.stat()
        for stream, starts in [(f"{log.st_dev}:{log.st_ino}", {"<4>", "<6>"}), ("1:1", {"WAR", "INF"})]:
            service.env["JOURNAL_STREAM"] = stream
            assert "is in memory (tmpfs), so a reboot loses every record" in service.restart()
            assert {line[:3] for line in service.log.read_text().rpartition("--- start\n")[2].splitlines()} == starts
