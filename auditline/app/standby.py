"""Workers for a command that waits on the pipeline: those that are running, or else its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from auditline.app.cluster import Cluster
from auditline.app.supervisor import Supervisor, only, parts_by_process
from auditline.broker.ports import is_listening
from pipeline.model.errors import UnreachableError

# What judging and storing need. A scan runs each SQL check itself, so these keep no schedule.
PIPELINE_PARTS = ("agents", "alerts", "archiver", "relay")
_LOOK_EVERY_S = 2


class Standby(ExitStack):
    """Starts each part as soon as no other worker runs it. Another may stop while we wait.

    A second worker would do no harm, but it would take partitions and load their state again.
    """

    def __init__(
        self,
        cluster: Cluster,
        home: Path,
        parts: Sequence[str] = PIPELINE_PARTS,
        processes: int = 1,
    ) -> None:
        super().__init__()
        self._cluster, self._home, self._processes = cluster, home, processes
        self._left_to_others = list(parts)
        self._workers: list[Supervisor] = []
        self._look_at = 0.0

    def __enter__(self) -> Self:
        if (broker := self._cluster.embedded) and not is_listening(broker.port):
            # Nobody else can be working, so ours start while the broker does.
            self._start(self._left_to_others)
        else:
            self._cluster.wait_ready()
            self._start_missing()
        self._cluster.watch.checks.append(self._check)
        self.callback(self._cluster.watch.checks.remove, self._check)
        return self

    def begin_stopping(self) -> None:
        self._left_to_others = []
        for worker in self._workers:
            worker.begin_stopping()

    def _check(self) -> None:
        for worker in self._workers:
            worker.check()
        if self._left_to_others and time.monotonic() >= self._look_at:
            # Whether a silent broker is an error is for the one who waits to say.
            with suppress(UnreachableError):
                self._start_missing()

    def _start_missing(self) -> None:
        self._look_at = time.monotonic() + _LOOK_EVERY_S
        running = self._running_parts()
        self._start([part for part in self._left_to_others if part not in running])

    def _running_parts(self) -> set[str]:
        """Each part is a consumer group. A killed worker stays in it for its session timeout."""
        parts = {f"{self._cluster.settings.prefix}.{part}": part for part in self._left_to_others}
        with self._cluster.connection.admin() as admin:
            known = [each["group_id"] for each in admin.list_groups() if each["group_id"] in parts]
            groups = admin.describe_groups(known) if known else {}
        return {parts[name] for name, group in groups.items() if group["members"]}

    def _start(self, parts: Sequence[str]) -> None:
        self._left_to_others = [part for part in self._left_to_others if part not in parts]
        for its_parts in parts_by_process(parts, self._processes):
            name = its_parts[0] if self._workers else "worker"
            worker = Supervisor(
                self._cluster.settings, self._home, quiet=True, arguments=only(its_parts), name=name
            )
            self._workers.append(self.enter_context(worker))
