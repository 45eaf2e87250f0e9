"""Stock clients, at their default settings, against a cluster of three."""

import pytest

from rig.batches import stored_codecs
from rig.topics import create_topic
from system import stock
from system.clients import ACKS, CLIENTS
from system.records import assert_once_and_in_order, generate_records

each_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)


@pytest.fixture
def addresses(shared_cluster):
    return [node.address for node in shared_cluster.nodes]


@each_client
def test_a_group_reads_what_was_sent_and_later_resumes(client, addresses, topic):
    records = generate_records(1200)
    create_topic(addresses[0], topic, partitions=6)
    for part, producer_address, consumer_address in [(records[:1000], *addresses[:2]), (records[1000:], *addresses[1:])]:
        client.produce(producer_address, topic, part)
        assert_once_and_in_order(client.consume(consumer_address, topic, group=topic, count=len(part)), part)


@each_client
def test_every_codec_is_stored_as_sent_and_read_back(client, addresses, topic):
    create_topic(addresses[0], topic, partitions=1)
    records = generate_records(500 * len(client.codecs))
    for turn, codec in enumerate(client.codecs):
        client.produce(addresses[1], topic, records[500 * turn : 500 * (turn + 1)], codec=codec)
    assert client.consume(addresses[2], topic, group=topic, count=len(records)) == records
    # A client that dislikes a broker's versions stops compressing without a word. It may also leave a very small batch as it is.
    assert stored_codecs(addresses[0], topic) - {"none"} == set(client.codecs)


@each_client
@pytest.mark.parametrize("acks", ACKS)
def test_every_acks_level_delivers(client, acks, addresses, topic):
    records = generate_records(500)
    create_topic(addresses[0], topic, partitions=6)
    client.produce(addresses[1], topic, records, acks=acks)
    assert_once_and_in_order(stock.read(addresses[2], topic, at_least=len(records)), records)
