"""`pipit produce` and `pipit consume` with files, headers, times and JSON."""

import fcntl
import json
import os
import pty
import select
import subprocess

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from rig.pipit import run
from rig.waiting import PATIENCE_SECONDS, wait_for

LINES = ["time,value", "", "Zürich;21,5"]
SAVED = {
    "crlf": "\r\n".join(LINES).encode() + b"\r\n",
    "bom": "\ufeff".encode() + "\n".join(LINES).encode() + b"\n",
    "no-final-newline": "\n".join(LINES).encode(),
    "utf-16": "\r\n".join(LINES).encode("utf-16"),
}


@pytest.fixture
def address(shared_cluster):
    return shared_cluster.nodes[0].address


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_records_however_it_was_saved(shell, topic, tmp_path, form):
    (tmp_path / "saved").write_bytes(SAVED[form])
    shell.ok(f"produce {topic}", tmp_path / "saved")
    assert [json.loads(line)["value"] for line in shell.ok(f"consume {topic} --json").splitlines()] == LINES


def test_a_line_too_long_for_the_topic_is_named_with_what_was_sent(shell, topic, tmp_path):
    shell.ok(f"topic create {topic} --set max.message.bytes=2kB")
    (tmp_path / "lines").write_text("one\ntwo\n" + "x" * 3000 + "\nfour\n")
    said = shell.refused(f"produce {topic}", tmp_path / "lines")
    assert (f'line 3 is longer than topic "{topic}" allows' in said, "sent 2 records: every line before line 3" in said) == (True, True)
    assert shell.ok(f"consume {topic}") == "one\ntwo\n"
    assert "missing: No such file" in shell.refused(f"produce {topic}", tmp_path / "missing", code=2)


def test_json_copies_any_record_unchanged(pipit, shell, address, topic):
    every_byte = bytes(range(256))
    sent = [
        (every_byte, every_byte, [("a", every_byte), ("a", None), ("é", b"")], 1),
        (None, b'two\nlines "\x1b', [], 1_700_000_000_000),
        (b"", None, [], 2),
    ]
    producer = Producer({"bootstrap.servers": address})
    for key, value, headers, timestamp in sent:
        producer.produce(topic, value, key, partition=0, timestamp=timestamp, headers=headers)
    assert producer.flush(PATIENCE_SECONDS) == 0
    shell.ok(f"produce {topic}.copy --json --partition 0", stdin=shell.ok(f"consume {topic} --json"))
    run(pipit, "produce", f"{topic}.copy", "-b", address, "--partition=0", "-k", "press-7", "-H", "unit=bar", "-H", "a==", stdin=b"\xe9\n")
    consumer = Consumer({"bootstrap.servers": address, "group.id": topic})
    consumer.assign([TopicPartition(f"{topic}.copy", 0, 0)])
    *copies, last = [(it.key(), it.value(), it.headers() or [], it.timestamp()[1]) for it in consumer.consume(4, PATIENCE_SECONDS)]
    consumer.close()
    assert (copies, last[:3]) == (sent, (b"press-7", b"\xe9", [("unit", b"bar"), ("a", b"=")]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"temperature": 21}', "unknown field `temperature`"),
        ('{"key": "a"}', 'lacks a "value"'),
        ('{"value_base64": "?"}', "not base64"),
        ("[null, null, 1, null, null, null, null, null]", "not an object"),
        ('{"value": 1, "headers": [{"name": "a", "value": 1, "key": 1}]}', "unknown field `key`"),
        ('{"value": 1, "timestamp": -5}', "before 1970"),
    ],
)
def test_json_that_is_no_record_stops_at_its_line(shell, topic, line, cause):
    said = shell.refused(f"produce {topic} --json", stdin=f'{{"value": {{"a": 1.50}}}}\n\n{line}\n{{"value": "later"}}')
    assert (said.startswith("error: line 3 "), cause in said) == (True, True), said
    assert shell.ok(f"consume {topic}") == '{"a": 1.50}\n'


def test_from_a_time(shell, topic):
    shell.ok(f"produce {topic} --json", stdin='{"value": "old", "timestamp": 1700000000000}\n{"value": "new"}')
    read = [shell.ok(f"consume {topic} --from {time}").split() for time in ("2023-11-14", "2023-11-14T22:13:21Z", "1h", "2999-01-01")]
    assert read == [["old", "new"], ["new"], ["new"], []]
    assert "an age such as 2h" in shell.refused(f"consume {topic} --from yesterday", code=2)


@pytest.mark.parametrize("words", ["consume {}", "consume {} --json", "topic describe {}", "topic list", "group list", "status"])
def test_a_closed_pipe_ends_a_command_quietly(shell, topic, words):
    shell.ok(f"produce {topic}", stdin="one\n")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        result = subprocess.run([*shell.binary, *words.format(topic).split()], stdout=closed, stderr=subprocess.PIPE, env=shell.env)
    # Another test's topic may be gaining replicas, which the status counts as degraded.
    assert (result.returncode in ((0, 4) if words == "status" else (0,)), result.stderr) == (True, b"")


def test_long_work_shows_its_progress_at_a_terminal(shell, topic):
    ours, theirs = pty.openpty()
    fcntl.fcntl(ours, fcntl.F_SETFL, os.O_NONBLOCK)
    with subprocess.Popen([*shell.binary, "produce", topic], stdin=subprocess.PIPE, stderr=theirs, env=shell.env, bufsize=0) as producer:
        wait_for("progress", lambda: producer.stdin.write(b"more\n") and select.select([ours], [], [], 0.1)[0])
        assert os.read(ours, 4096).startswith(b"sent ")
    assert b"\rsent " in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
