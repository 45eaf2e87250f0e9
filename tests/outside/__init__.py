"""Other projects' own test suites, run against pipit and against Apache Kafka."""
