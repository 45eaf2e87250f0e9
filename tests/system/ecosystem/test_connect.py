"""Kafka Connect in distributed mode copies a file through a topic, and resumes from what it stored in the cluster."""

import pytest

from rig.topics import create_topic
from system import stock
from system.ecosystem.transactions import has_open_transaction
from system.ecosystem.worker import Worker

pytestmark = pytest.mark.ecosystem


def whole_lines(file):
    """A sink that is writing, or was killed, may have written part of a line."""
    return file.read_bytes().split(b"\n")[:-1] if file.exists() else []


def test_a_file_source_and_sink_resume_after_a_kill(site, lines, tmp_path):
    source, sink = tmp_path / "source.csv", tmp_path / "sink.csv"
    third = len(lines) // 3
    address = site.addresses[0]
    worker = Worker(tmp_path, site.bootstrap)

    def append(some):
        with source.open("ab") as file:
            file.write(b"".join(line + b"\n" for line in some))

    def wait_until_all_is_committed():
        end = [{"position": len(source.read_bytes().decode())}]
        worker.wait_for("the source's commit", lambda: worker.stored_offsets("source") == end)
        worker.wait_for("the end of its transaction", lambda: not has_open_transaction(address, "readings"))
        (_partition, last), _record = stock.read_log(address, "readings")[-1]
        worker.wait_for("the sink's commit", lambda: any(each["kafka_offset"] > last for each in worker.stored_offsets("sink")))

    def has_begun_on_new_lines():
        """The kill is meant for the open transaction, which a busy machine may miss."""
        return has_open_transaction(address, "readings") or len(whole_lines(sink)) > third

    # One partition keeps the lines in order.
    create_topic(address, "readings", partitions=1, replicas=3)
    with worker.killed_at_exit():
        append(lines[:third])
        worker.start()
        # After a full batch the source holds back the lines in its buffer until the file grows, so no batch may fill.
        options = {"exactly.once.support": "required", "batch.size": len(lines)}
        worker.create("source", {"connector.class": "FileStreamSource", "file": source, "topic": "readings", **options})
        worker.create("sink", {"connector.class": "FileStreamSink", "file": sink, "topics": "readings"})
        wait_until_all_is_committed()

        append(lines[third : 2 * third])
        worker.wait_for("work on the new lines", has_begun_on_new_lines, interval_seconds=0.005)
        worker.kill()
        before = whole_lines(sink)
        sink.unlink()
        append(lines[2 * third :])

        worker.start()
        wait_until_all_is_committed()
        assert worker.states("source") == worker.states("sink") == ["RUNNING", "RUNNING"]

    assert [line for _key, line in stock.read(address, "readings")] == lines
    # A sink repeats what it wrote after its last commit.
    after = whole_lines(sink)
    resumed_at = len(lines) - len(after)
    assert third <= resumed_at <= len(before)
    assert before == lines[: len(before)]
    assert after == lines[resumed_at:]
    for node in site.nodes:
        node.check_running()
