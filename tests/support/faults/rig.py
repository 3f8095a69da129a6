"""Real auditline processes on one set of topics, sharing nothing but Kafka and the evidence."""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from pipeline.kafka import audit_batches
from pipeline.kafka.connection import Connection
from pipeline.kafka.drain import wait_until_drained
from pipeline.kafka.progress import ProgressBoard
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topics import ensure_topics
from tests.support.paths import ROOT

PATIENCE_S = 150
TRIPWIRE = "tests.support.faults.tripwire"


@dataclass
class Process:
    popen: "subprocess.Popen[bytes]"
    home: Path
    log: Path
    parts: Sequence[str] = ()
    # Whether it is an error for it to end.
    must_live: bool = False

    @property
    def pid(self) -> int:
        return self.popen.pid

    @property
    def is_alive(self) -> bool:
        return self.popen.poll() is None

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def cpu_s(self) -> float:
        """So far, with that of its living children."""
        return sum(sum(each.cpu_times()[:2]) for each in self._with_children())

    @property
    def memory_mb(self) -> float:
        return float(sum(each.memory_full_info().pss for each in self._with_children())) / 1e6

    def _with_children(self) -> list[psutil.Process]:
        return [root := psutil.Process(self.pid), *root.children(recursive=True)]

    def send(self, number: signal.Signals) -> None:
        self.popen.send_signal(number)

    def arm(self, order: str) -> Path:
        """For a process started through the tripwire. The file is gone once that has fired."""
        draft = self.home / "draft"
        draft.write_text(order)
        return draft.rename(self.home / "tripwire")

    def kill(self) -> None:
        self.must_live = False
        self.popen.kill()
        self.popen.wait()

    def wait(self) -> int:
        self.must_live = False
        return self.popen.wait(PATIENCE_S)

    def succeed(self) -> None:
        assert self.wait() == 0, self.last_output()

    def terminate(self) -> None:
        """It must finish its work and exit 0."""
        self.send(signal.SIGTERM)
        self.succeed()
        assert "Stopping without" not in self.output, self.last_output()

    def last_output(self) -> str:
        return f"{self.log} ended with status {self.popen.poll()}:\n{self.output[-3_000:]}"


class Launcher:
    """Starts commands, each in a new and empty home."""

    def __init__(self, folder: Path, settings: Mapping[str, object]) -> None:
        """`settings` are named as their variables are, without `AUDITLINE_`."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.settings = dict(settings)
        self.processes: list[Process] = []
        # Called before each check, to replace the workers that had reason to stop.
        self.supervise: Callable[[], None] = lambda: None

    def start(self, *arguments: object, module: str = "auditline", **settings: object) -> Process:
        name = f"{len(self.processes):03}-{arguments[0]}"
        chosen = {"home": self.folder / name, **self.settings, **settings}
        variables = {f"AUDITLINE_{k.upper()}": str(v) for k, v in chosen.items() if v is not None}
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            popen = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, arguments)],
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.processes.append(Process(popen, Path(str(chosen["home"])), log))
        return self.processes[-1]

    def worker(self, *parts: str, module: str = "auditline", **settings: object) -> Process:
        worker = self.start("worker", *(f"--only={p}" for p in parts), module=module, **settings)
        worker.parts, worker.must_live = parts, True
        return worker

    def check(self) -> None:
        self.supervise()
        for process in self.processes:
            assert process.is_alive or not process.must_live, process.last_output()

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {PATIENCE_S} s for {what}. Logs: {self.folder}")
            time.sleep(0.05)

    def close(self) -> None:
        for process in self.processes:
            process.kill()


class Rig(Launcher):
    """A launcher that also watches the topics."""

    def __init__(
        self, folder: Path, connection: Connection, stack: ExitStack, settings: Mapping[str, object]
    ) -> None:
        prefix = f"faults-{uuid.uuid4().hex[:8]}"
        self.evidence = str(folder / "evidence")
        shared = {"bootstrap": connection.bootstrap, "prefix": prefix, "evidence": self.evidence}
        super().__init__(folder, {**shared, "session_timeout": 3, **settings})
        self.connection = Connection(connection.bootstrap, connection.security, self.check)
        self.topics = ensure_topics(connection, prefix, None)
        self.audit = [Partition(self.topics["audit"], n) for n in range(self.topics.partitions)]
        self.board = ProgressBoard(
            stack.enter_context(PartitionReader(self.connection)), self.topics
        )
        self._audit_reader = stack.enter_context(PartitionReader(self.connection, wait_ms=50))
        self._audit_reader.start_at(dict.fromkeys(self.audit, 0))
        self._sent = 0

    def sent(self, *, exactly: bool = False) -> int:
        """How many events the audit topic holds, repeats included. Unless `exactly`, at least."""
        reader = self._audit_reader
        for record in reader.read_to(reader.ends(self.audit)) if exactly else reader.read(0.01):
            self._sent += audit_batches.decode(record.value, whole=False).events.height
        return self._sent

    def holder(self, part: str, *, since_s: float = 0) -> Process | None:
        """The living worker that last reported on a part, such as `agent/0` or `archiver`."""
        while self.board.refresh(0.01):
            pass
        report = self.board.parts.get(part)
        if report is None or report.at_s < since_s:
            return None
        pid = int(report.worker.rpartition(":")[2])
        return next((p for p in self.processes if p.pid == pid and p.is_alive), None)

    def wait_for_holder(self, part: str, *, besides: Process | None = None) -> Process:
        found: list[Process | None] = [None]

        def is_held() -> bool:
            found[0] = self.holder(part)
            return found[0] is not None and found[0] is not besides

        self.wait_for(is_held, f"a worker to run {part}")
        assert found[0]
        return found[0]

    def drain(self) -> None:
        wait_until_drained(self.connection, self.topics)

    def finish(self) -> None:
        """Drain, then stop the workers, which publish their last counts as they go."""
        self.drain()
        self.check()
        workers = [process for process in self.processes if process.must_live]
        for worker in workers:
            worker.send(signal.SIGTERM)
        for worker in workers:
            worker.succeed()


@contextmanager
def open_rig(folder: Path, connection: Connection | str, **settings: object) -> Iterator[Rig]:
    with ExitStack() as stack:
        reached = Connection(connection) if isinstance(connection, str) else connection
        rig = Rig(folder, reached, stack, settings)
        stack.callback(rig.close)
        yield rig
