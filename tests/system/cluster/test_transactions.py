"""Transactions with librdkafka, across brokers that are killed."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from rig.pipit import run
from rig.site import kill_together, start_together
from rig.topics import create_topic
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock
from system.records import assert_once_and_in_order, generate_records

_QUICK = {"reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200}


def started(bootstrap, name, **settings):
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": name, **_QUICK, **settings})
    producer.init_transactions(PATIENCE_SECONDS)
    producer.begin_transaction()
    return producer


def send(producer, topic, *values):
    for value in values:
        producer.produce(topic, value, key=value)
    producer.flush()


def test_a_copy_is_exact_although_its_copier_and_then_every_broker_dies_in_a_transaction(site):
    site.grow(3)
    for name in ("from", "to"):
        create_topic(site.addresses[0], name, partitions=3)
    records = generate_records(600)
    stock.write(site.bootstrap, "from", records)

    def copy(count, commits, meanwhile=lambda: None):
        producer, messages = started(site.bootstrap, "copier"), []
        member = {"group.id": "copiers", "enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
        with closing(Consumer({"bootstrap.servers": site.bootstrap, **member, **_QUICK})) as consumer:
            consumer.subscribe(["from"])
            wait_for("records", lambda: messages.extend(consumer.consume(count - len(messages), 0.1)) or len(messages) == count)
            for key, value in map(stock.record_of, messages):
                producer.produce("to", value, key=key)
            producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
        producer.flush()
        meanwhile()
        if commits:
            producer.commit_transaction(PATIENCE_SECONDS)

    def restart_all():
        kill_together(site.nodes)
        start_together(site.nodes)

    copy(200, commits=True)
    copy(200, commits=False)
    copy(200, commits=True, meanwhile=restart_all)
    restart_all()
    copy(200, commits=True)
    assert_once_and_in_order(stock.read(site.addresses[0], "to", at_least=len(records)), records)


def test_a_successor_fences_a_producer_and_pipit_consume_shows_only_what_was_committed(pipit, node, topic):
    create_topic(node.address, topic, partitions=1)
    old = started(node.address, "writer")
    send(old, topic, b"aborted")
    new = started(node.address, "writer")
    with pytest.raises(KafkaException) as raised:
        old.commit_transaction(PATIENCE_SECONDS)
    assert raised.value.args[0].code() == KafkaError._FENCED

    send(new, topic, b"one", b"two")
    new.commit_transaction(PATIENCE_SECONDS)
    new.begin_transaction()
    send(new, topic, b"open")
    assert run(pipit, "consume", topic, "-b", node.address) == b"one\ntwo\n"


def test_a_timeout_frees_the_readers(node, topic):
    create_topic(node.address, topic, partitions=1)
    producer = started(node.address, "writer", **{"transaction.timeout.ms": 2000})
    send(producer, topic, b"never")
    stock.write(node.address, topic, [(b"key", b"behind it")])
    assert stock.read(node.address, topic, at_least=1) == [(b"key", b"behind it")]
    with pytest.raises(KafkaException):
        producer.commit_transaction(PATIENCE_SECONDS)
