"""Kafka through kafka-python: connecting, topics, sending and reading."""
