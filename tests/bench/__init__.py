"""pipit and Apache Kafka under the same loads, one after the other. Run it as `tests/run bench`."""
