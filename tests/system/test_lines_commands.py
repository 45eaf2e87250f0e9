"""`pipit produce` and `pipit consume`, the only client that a gateway has."""

import subprocess

import pytest

from rig.pipit import clean_env, run
from rig.topics import create_topic
from system import stock
from system.records import assert_once_and_in_order, from_text, generate_records, to_text

KEYED = ("--key-separator", "\t")


@pytest.fixture
def address(shared_cluster):
    return shared_cluster.nodes[1].address


@pytest.fixture
def produce(pipit, address, topic):
    return lambda text, *flags: run(pipit, "produce", topic, "-b", address, *flags, stdin=text)


@pytest.fixture
def consume(pipit, address, topic):
    return lambda *flags: run(pipit, "consume", topic, "-b", address, *flags)


def test_a_stock_client_reads_what_produce_sent_to_a_new_topic(produce, address, topic):
    records = generate_records(5000)
    produce(to_text(records), *KEYED)
    assert_once_and_in_order(stock.read(address, topic), records)


def test_consume_prints_what_a_stock_client_sent(consume, address, topic):
    records = generate_records(5000)
    create_topic(address, topic)
    stock.write(address, topic, records)
    assert_once_and_in_order(from_text(consume("--from", "start", *KEYED)), records)


def test_lines_come_back_byte_for_byte(produce, consume, address, topic):
    create_topic(address, topic, partitions=1)
    text = b"plain\n\n\ta tab\n\xff\xfe not UTF-8\nno newline at the end"
    produce(text)
    assert consume("--from", "start") == text + b"\n"


def test_from_and_count_choose_a_range(produce, consume, address, topic):
    create_topic(address, topic, partitions=1)
    produce(b"0\n1\n2\n3\n4\n")
    assert consume("--from", "3") == b"3\n4\n"
    assert consume("--from", "1", "--count", "2") == b"1\n2\n"


def test_from_end_without_follow_is_refused(consume, address, topic, capfd):
    create_topic(address, topic)
    with pytest.raises(subprocess.CalledProcessError):
        consume("--from", "end")
    assert "--follow" in capfd.readouterr().err


def test_partition_chooses_one_partition(consume, address, topic):
    create_topic(address, topic, partitions=3)
    stock.write(address, topic, generate_records(100))
    expected = [record for (partition, _offset), record in stock.read_log(address, topic) if partition == 2]
    assert 0 < len(expected) < 100
    assert from_text(consume("--from", "start", "--partition", "2", *KEYED)) == expected


def test_a_group_resumes_after_the_last_line_printed(produce, consume, address, topic):
    create_topic(address, topic, partitions=1)
    produce(b"0\n1\n2\n")
    assert consume("--group", topic, "--count", "2") == b"0\n1\n"
    produce(b"3\n")
    assert consume("--group", topic) == b"2\n3\n"
    assert consume("--group", topic) == b""


def test_follow_prints_lines_as_they_arrive(pipit, produce, address, topic):
    create_topic(address, topic, partitions=1)
    produce(b"before\n")
    command = [*pipit, "consume", topic, "-b", address, "--from", "start", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_env()) as follower:
        try:
            assert follower.stdout.readline() == b"before\n"
            produce(b"after\n")
            assert follower.stdout.readline() == b"after\n"
        finally:
            follower.kill()
