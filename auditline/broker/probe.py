"""Asking a node whether it is ready. Its port opens before it is."""

from typing import Any

from auditline.broker.ports import HOST, is_listening


def answering_cluster(port: int, **security: Any) -> str | None:
    """The id of the cluster that answers an admin request on this port, or None if none does."""
    from kafka import KafkaAdminClient
    from kafka.errors import KafkaError

    if not is_listening(port):
        return None
    try:
        with KafkaAdminClient(
            bootstrap_servers=f"{HOST}:{port}",
            bootstrap_timeout_ms=3000,
            request_timeout_ms=3000,
            **security,
        ) as admin:
            cluster = admin.describe_cluster()
    except (KafkaError, OSError):
        return None
    return str(cluster["cluster_id"]) if cluster["brokers"] else None
