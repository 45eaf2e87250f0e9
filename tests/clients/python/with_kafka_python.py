"""Produces and consumes with kafka-python, the current one or Debian's 2.0. See ../README.md."""

import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer


def produce(bootstrap: str, topic: str, codec: str, acks: str) -> None:
    config = {"compression_type": codec, "acks": int(acks) if acks.isdigit() else acks}
    producer = KafkaProducer(bootstrap_servers=bootstrap, **{key: value for key, value in config.items() if value != "default"})
    deliveries = []
    for line in sys.stdin.buffer:
        key, value = line.removesuffix(b"\n").split(b"\t", 1)
        deliveries.append(producer.send(topic, key=key, value=value))
    for delivery in deliveries:
        delivery.get()
    producer.close()


def consume(bootstrap: str, topic: str, group: str, count: str) -> None:
    consumer = KafkaConsumer(topic, bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest")
    for message in itertools.islice(consumer, int(count)):
        sys.stdout.buffer.write(b"%s\t%s\n" % (message.key, message.value))
    consumer.close()


if __name__ == "__main__":
    (produce if sys.argv[1] == "produce" else consume)(*sys.argv[2:])
