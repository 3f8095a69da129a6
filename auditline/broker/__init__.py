"""The embedded broker: real Apache Kafka on loopback, shared by the commands of one folder."""

from auditline.broker.embedded import Broker, embedded_broker, running_bootstrap

__all__ = ["Broker", "embedded_broker", "running_bootstrap"]
