#!/bin/sh
# Stands in for the script of Kafka's distribution, which librdkafka's tests call. The flags make a short-lived JVM cheap.
exec java -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$KAFKA_CLASSPATH${CLASSPATH:+:$CLASSPATH}" "$@"
