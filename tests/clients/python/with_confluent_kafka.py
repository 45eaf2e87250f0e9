"""Produces and consumes with confluent-kafka, which wraps librdkafka. See ../README.md."""

import sys
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition


def raise_on_failure(error: KafkaError | None, _message: Message) -> None:
    if error:
        raise KafkaException(error)


def produce(bootstrap: str, topic: str, codec: str, acks: str) -> None:
    config = {"bootstrap.servers": bootstrap, "compression.type": codec, "acks": acks}
    producer = Producer({key: value for key, value in config.items() if value != "default"})
    for line in sys.stdin.buffer:
        key, value = line.removesuffix(b"\n").split(b"\t", 1)
        producer.produce(topic, key=key, value=value, on_delivery=raise_on_failure)
    producer.flush()


def consume(bootstrap: str, topic: str, group: str, count: str) -> None:
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    for message in consumer.consume(int(count)):
        raise_on_failure(message.error(), message)
        sys.stdout.buffer.write(b"%s\t%s\n" % (message.key() or b"", message.value() or b""))
    consumer.close()


def give_up(error: KafkaError) -> None:
    """librdkafka would try again for minutes."""
    if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
        raise KafkaException(error)


def write_and_read(topic: str, line: str) -> None:
    name, bootstrap, ca, certificate, key, mechanism, user, password = line.split("\t")
    given = {
        "bootstrap.servers": bootstrap,
        "security.protocol": ("sasl_" if mechanism else "") + ("ssl" if ca else "plaintext"),
        "ssl.endpoint.identification.algorithm": "https",
        **{"ssl.ca.location": ca, "ssl.certificate.location": certificate, "ssl.key.location": key},
        **{"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password},
    }
    config = {"error_cb": give_up, **{setting: value for setting, value in given.items() if value}}
    producer = Producer(config)
    producer.produce(topic, value=name, on_delivery=raise_on_failure)
    while producer.flush(0.05):
        pass
    with closing(Consumer({**config, "group.id": topic, "enable.auto.commit": False, "fetch.wait.max.ms": 50})) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        while not ((message := consumer.poll()) and message.value() == name.encode()):
            pass


def visit(topic: str) -> None:
    for line in sys.stdin.read().splitlines():
        try:
            write_and_read(topic, line)
            outcome = "ok"
        except KafkaException as error:
            outcome = repr(error)
        print(line.partition("\t")[0], outcome, sep="\t")


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"produce": produce, "consume": consume, "visit": visit}
    commands[sys.argv[1]](*sys.argv[2:])
