"""A stock client that knows only a name, a password and a CA. For each line that it is given, it writes it and prints what it reads."""

import sys

from confluent_kafka import Consumer, Producer

name, password, ca = sys.argv[1:]
settings = {
    "bootstrap.servers": name,
    "security.protocol": "SASL_SSL",
    "ssl.ca.location": ca,
    "sasl.mechanism": "SCRAM-SHA-512",
    "sasl.username": "till",
    "sasl.password": password,
    "socket.timeout.ms": "3000",
    "socket.connection.setup.timeout.ms": "1000",
    "reconnect.backoff.max.ms": "500",
    "log_level": "0",
}
producer = Producer({**settings, "enable.idempotence": "true", "request.timeout.ms": "2000"})
consumer = Consumer({**settings, "group.id": "till-1", "auto.offset.reset": "earliest"})
consumer.subscribe(["sales"])
for line in sys.stdin:
    producer.produce("sales", line.strip().encode(), key=b"till-1")
    while (message := consumer.poll(0.1)) is None or message.error():
        producer.poll(0)
    producer.flush()
    print((message.value() or b"").decode(), flush=True)
