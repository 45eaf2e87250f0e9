"""What the system tests and the benchmark share: brokers as processes, and just enough of Kafka's protocol."""
