"""Forwarding to a far Kafka."""
