"""One Kafka node in one folder: its settings, its storage and its process."""

import base64
import shutil
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditline.broker.java import java_environment
from auditline.broker.ports import HOST

Properties = dict[str, str | int]


def node_properties(port: int, controller_port: int) -> Properties:
    """The settings of a lone node that is both broker and controller."""
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{HOST}:{controller_port}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller_port}",
        # Relative, because Kafka splits this setting at commas and reads the file as Latin-1.
        "log.dirs": "data",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.min.isr": 1,
        # By default a home left alone for a week would forget what its consumers had read.
        "offsets.retention.minutes": 10 * 365 * 24 * 60,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        # After a crash the node cannot register again until its former session has expired.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
        # No replica covers a power cut.
        "log.flush.interval.messages": 1,
        # Each idle thread wakes several times a second, and these are enough for one machine.
        "num.io.threads": 3,
        "num.network.threads": 2,
        "group.coordinator.threads": 1,
        # By default the controller writes and syncs an empty record twice a second.
        "metadata.max.idle.interval.ms": 0,
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    }


def new_cluster_id() -> str:
    # Kafka's tools would take an id that starts with a dash for an option.
    return base64.urlsafe_b64encode(b"\x04" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


class FormatError(Exception):
    """Kafka's storage tool failed. The text is its output."""


def write_properties(folder: Path, properties: Properties) -> None:
    lines = [f"{key}={value}\n" for key, value in properties.items()]
    (folder / "server.properties").write_text("".join(lines))


@dataclass(frozen=True)
class Node:
    folder: Path
    java: Sequence[str]
    process_group: int

    def format(self, cluster_id: str, options: Sequence[str] = ()) -> None:
        """Create the storage unless it exists. An interruption leaves none rather than half."""
        if (self.folder / "data").exists():
            return
        scratch = self.folder / "formatting"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        tool = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "../server.properties"]
        result = subprocess.run(
            [*self.java, *tool, *options],
            cwd=scratch,
            env=java_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=self.process_group,
        )
        if result.returncode:
            raise FormatError(result.stdout.decode(errors="replace"))
        (scratch / "data").rename(self.folder / "data")
        shutil.rmtree(scratch)

    def start(self, output: int, inherit: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        """Start the JVM, logging to a descriptor or subprocess.PIPE. Does not wait for Kafka."""
        return subprocess.Popen(
            [*self.java, "kafka.Kafka", "server.properties"],
            cwd=self.folder,
            env=java_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=self.process_group,
            pass_fds=inherit,
        )


def stored_cluster_id(folder: Path) -> str | None:
    try:
        lines = (folder / "data" / "meta.properties").read_text(errors="replace").splitlines()
    except OSError:
        return None
    return next((line.partition("=")[2] for line in lines if line.startswith("cluster.id=")), None)
