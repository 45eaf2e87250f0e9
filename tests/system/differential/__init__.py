"""The same requests go to pipit and to Apache Kafka, and the answers are compared field by field."""
