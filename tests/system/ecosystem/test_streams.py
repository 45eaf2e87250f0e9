"""A Kafka Streams aggregation with exactly_once_v2 counts each reading once, while each broker and the program itself are killed."""

from contextlib import closing

import pytest

from rig.topics import create_topic, metadata
from system import stock
from system.ecosystem.jvm import STREAMS_CLASSPATH, Jvm
from system.ecosystem.pipeline import Pipeline
from system.ecosystem.transactions import has_open_transaction
from system.ecosystem.weeks import by_gateway, expected_results, parse_results

pytestmark = pytest.mark.ecosystem


def test_a_windowed_aggregation_is_exact_through_kills(site, lines, tmp_path):
    records = by_gateway(lines)
    expected = expected_results(records)
    total = sum(map(len, expected.values()))
    assert total >= 1000, "too few of the lines are readings to last through the kills"
    address = site.addresses[0]
    # With three partitions, each broker leads one.
    for topic in ("readings", "weeks"):
        create_topic(address, topic, partitions=3, replicas=3, settings={"retention.ms": -1})
    streams = Jvm(tmp_path, STREAMS_CLASSPATH, "Aggregate", site.bootstrap, "readings", "weeks", tmp_path / "state")

    with streams.killed_at_exit(), closing(Pipeline(site.addresses, "readings", "weeks", records)) as pipeline:

        def work_until(count):
            streams.wait_for(f"{count} committed results", lambda: pipeline.advance() >= count, interval_seconds=0)

        def in_a_transaction():
            return pipeline.advance() and has_open_transaction(address, "weeks")

        def kill_at_work(victim):
            streams.wait_for("an open transaction", in_a_transaction, interval_seconds=0)
            victim.check_running()
            victim.kill()
            assert len(pipeline.results) < pipeline.writer.sent < total, "the kill came when there was no work"

        def work_on_new_readings():
            work_until(min(pipeline.writer.sent + total // 20, total))

        streams.spawn()
        work_on_new_readings()
        for node in site.nodes:
            kill_at_work(node)
            work_on_new_readings()
            node.start()
            site.settle()
            work_on_new_readings()
        # After a kill Streams discards its store, and so rebuilds it from the changelog that the brokers' kills have left.
        kill_at_work(streams)
        streams.spawn()
        work_until(total)
        pipeline.writer.flush()
        streams.stop()

    assert {"aggregate-by-sensor-repartition", "aggregate-weeks-changelog"} <= set(metadata(address).topics)
    for node in site.nodes:
        node.check_running()
    # As read during the kills, and by a new consumer afterwards.
    for results in (parse_results(pipeline.results), parse_results(stock.read(address, "weeks"))):
        assert results.keys() == expected.keys()
        for week, summaries in expected.items():
            assert results[week] == summaries, week
