"""Incremental fetch sessions: idle partitions are in neither the request nor the answer. Stock clients would hide a broker without them."""

import struct
from contextlib import suppress

import pytest

from rig.batches import batch_of
from rig.partitions import RefusedError, append, fetch
from rig.topics import create_topic
from rig.waiting import wait_for
from rig.wire import FETCH, Connection, array, string

SESSION_NOT_FOUND, WRONG_EPOCH = 70, 71
PARTITIONS = 50


class Session:
    def __init__(self, connection, topic):
        self.id, self.epoch = 0, 0
        self.connection, self.topic = connection, topic

    def fetch(self, offsets=None, forget=(), wait_ms=0):
        """Returns the error code, and the batches of each partition that the answer names."""
        wanted = [struct.pack(">iiqqi", partition, -1, offset, -1, 1 << 20) for partition, offset in (offsets or {}).items()]
        forgotten = [struct.pack(">i", partition) for partition in forget]
        lists = (array(string(self.topic) + array(*items)) if items else array() for items in (wanted, forgotten))
        reader = self.connection.call(FETCH, 10, struct.pack(">iiiibii", -1, wait_ms, 1, 1 << 20, 0, self.id, self.epoch) + b"".join(lists))
        _throttle, error, session_id = reader.integer(4), reader.integer(2), reader.integer(4)
        if not error:
            self.id, self.epoch = session_id, self.epoch + 1

        def partition():
            index, code = reader.integer(4), reader.integer(2)
            _watermarks, _aborted = reader.take(24), reader.array(lambda: reader.take(16))
            assert code == 0
            return index, reader.take(reader.integer(4))

        topics = reader.array(lambda: (reader.string(), reader.array(partition)))
        return error, {index: batches for _name, partitions in topics for index, batches in partitions}


@pytest.fixture
def session(node, topic):
    create_topic(node.address, topic, PARTITIONS)
    with Connection(node.address) as connection:

        def leads_all():
            with suppress(RefusedError):
                return all(fetch(connection, topic, 0, partition) == b"" for partition in range(PARTITIONS))

        wait_for("the broker to take up every partition", leads_all)
        opened = Session(connection, topic)
        assert opened.fetch(dict.fromkeys(range(PARTITIONS), 0)) == (0, dict.fromkeys(range(PARTITIONS), b""))
        assert opened.id != 0
        yield opened


def test_only_partitions_with_news_are_answered(session, topic):
    assert session.fetch() == (0, {})
    append(session.connection, topic, batch_of(b"news"), partition=7)
    error, answered = session.fetch(wait_ms=60_000)
    assert (error, list(answered)) == (0, [7])
    assert b"news" in answered[7]
    assert session.fetch({7: 1}) == (0, {})


def test_a_forgotten_partition_is_left_out(session, topic):
    assert session.fetch(forget=[7]) == (0, {})
    append(session.connection, topic, batch_of(b"news"), partition=7)
    assert session.fetch() == (0, {})


def test_a_wrong_epoch_and_a_closed_session_are_refused(session):
    opened = session.id
    session.epoch += 1
    assert session.fetch() == (WRONG_EPOCH, {})
    session.epoch = -1
    assert session.fetch({0: 0}) == (0, {0: b""})
    assert session.id == 0
    session.id, session.epoch = opened, 1
    assert session.fetch() == (SESSION_NOT_FOUND, {})
