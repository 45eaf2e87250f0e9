"""Kafka Streams, Kafka Connect and MirrorMaker 2."""
