"""The checks. Each is one file, and none touches Kafka, storage or a clock."""
