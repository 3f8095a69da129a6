"""Loopback ports, held from the moment they are chosen."""

import socket
import sys

HOST = "127.0.0.1"


def reserve(port: int = 0) -> socket.socket:
    """Bind the port, or any free one for 0, without listening. Raises OSError if it is taken.

    While the socket is open Linux gives the port to no outgoing connection and to nobody who asks
    for a free one, yet lets Kafka listen on it. That covers the seconds that a JVM takes to start.
    """
    holder = socket.socket()
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, port))
    except OSError:
        holder.close()
        raise
    return holder


def reserve_preferring(port: int) -> socket.socket:
    try:
        return reserve(port)
    except OSError:
        return reserve()


def hand_over(holder: socket.socket) -> int:
    """The reserved port, ready for Kafka to bind. Only Linux allows that while we hold it."""
    port: int = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
