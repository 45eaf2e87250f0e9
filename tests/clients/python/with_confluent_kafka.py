"""Produces and consumes with confluent-kafka, which wraps librdkafka. See ../README.md."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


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


if __name__ == "__main__":
    (produce if sys.argv[1] == "produce" else consume)(*sys.argv[2:])
