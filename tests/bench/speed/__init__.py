"""pipit beside Apache Kafka and NATS JetStream, under the same loads."""
