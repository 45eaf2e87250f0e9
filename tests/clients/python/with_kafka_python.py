"""Produces and consumes with kafka-python, the current one or Debian's 2.0. See ../README.md."""

import itertools
import logging
import os
import queue
import re
import sys
import threading
from collections.abc import Callable
from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError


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


def write_and_read(topic: str, line: str) -> None:
    name, bootstrap, ca, certificate, key, mechanism, user, password = line.split("\t")
    given = {
        "bootstrap_servers": bootstrap,
        "security_protocol": ("SASL_" if mechanism else "") + ("SSL" if ca else "PLAINTEXT"),
        **{"ssl_check_hostname": True, "ssl_cafile": ca, "ssl_certfile": certificate, "ssl_keyfile": key},
        **{"sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password},
    }
    config = {setting: value for setting, value in given.items() if value}
    with closing(KafkaProducer(**config)) as producer:
        producer.send(topic, name.encode()).get()
    with closing(KafkaConsumer(**config, auto_offset_reset="earliest", fetch_max_wait_ms=50)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        next(message for message in consumer if message.value == name.encode())


def visit(topic: str) -> None:
    """kafka-python only logs a refused login and tries again, so a visit runs in a thread, and the first such line ends the program."""
    outcomes: queue.SimpleQueue[str] = queue.SimpleQueue()

    class Refusals(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if re.search("AuthenticationFailed|Error receiving reply from server", record.getMessage()):
                outcomes.put(record.getMessage())

    def attempt(line: str) -> None:
        try:
            write_and_read(topic, line)
            outcomes.put("ok")
        except KafkaError as error:
            outcomes.put(repr(error))

    logging.getLogger("kafka").addHandler(Refusals())
    for line in sys.stdin.read().splitlines():
        threading.Thread(target=attempt, args=[line]).start()
        outcome = outcomes.get()
        print(line.partition("\t")[0], outcome, sep="\t", flush=True)
        if outcome != "ok":
            os._exit(0)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"produce": produce, "consume": consume, "visit": visit}
    commands[sys.argv[1]](*sys.argv[2:])
