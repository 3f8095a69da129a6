"""The process that owns the JVM: restarts it when it dies, and stops it after the last user.

It runs in a session of its own, so it outlives the command that started it and sees no Ctrl-C.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

from auditline.broker import locks
from auditline.broker.folder import BrokerFolder
from auditline.broker.guard import process_guard
from auditline.broker.log import BoundedLog, explain
from auditline.broker.node import FormatError, Node, new_cluster_id
from auditline.broker.ports import is_listening

MAX_FAILURES = 3
FAILURE_WINDOW_S = 300
STOP_TIMEOUT_S = 20
FULL_DISK_BYTES = 2**20

# Somebody ended the JVM, which says nothing about whether the next one will work.
_ENDED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)


class Keeper:
    def __init__(self, folder: BrokerFolder, node: Node, keeper_lock: int) -> None:
        self._folder = folder
        self._node = node
        self._keeper_lock = keeper_lock
        self._port = folder.ports().broker
        self._log = BoundedLog(folder.log)
        self._events: SimpleQueue[Literal["stop", "exited"]] = SimpleQueue()

    def run(self) -> None:
        """Return once no JVM is left, having recorded the cause if Kafka cannot run."""
        signal.signal(signal.SIGTERM, lambda *_: self._events.put("stop"))
        threading.Thread(target=self._await_last_user, daemon=True).start()
        try:
            self._node.format(new_cluster_id())
            self._supervise()
        except (FormatError, OSError) as error:
            self._log.write(f"{error}\n".encode(errors="replace"))
            self._give_up(str(error).splitlines())

    def _await_last_user(self) -> None:
        # Never released: a user who comes now must wait until this process is gone.
        locks.acquire(self._folder.users_lock, locks.EXCLUSIVE)
        self._events.put("stop")

    def _supervise(self) -> None:
        failures: list[float] = []
        while len(failures) < MAX_FAILURES:
            self._log.recent.clear()
            jvm = self._node.start(subprocess.PIPE, inherit=[self._keeper_lock])
            threading.Thread(target=self._copy_output, args=[jvm], daemon=True).start()
            if self._events.get() == "stop":
                self._stop(jvm)
                return
            self._log.write(f"Kafka exited with status {jvm.returncode}\n".encode())
            if jvm.returncode not in _ENDED_FROM_OUTSIDE:
                now = time.monotonic()
                failures = [at for at in failures if now - at < FAILURE_WINDOW_S] + [now]
        self._give_up(list(self._log.recent))

    def _give_up(self, output: list[str]) -> None:
        # Kafka maps its indexes into memory, so it may report a full disk only as a memory fault.
        with suppress(OSError):
            if shutil.disk_usage(self._folder.path).free < FULL_DISK_BYTES:
                output.append(f"No space left on device for {self._folder.path}")
        self._folder.record_failure(explain(output))

    def _copy_output(self, jvm: subprocess.Popen[bytes]) -> None:
        assert jvm.stdout is not None
        with jvm.stdout:
            for line in jvm.stdout:
                self._log.write(line)
        jvm.wait()
        self._events.put("exited")

    def _stop(self, jvm: subprocess.Popen[bytes]) -> None:
        # A JVM that is still starting has accepted no data, and is slow to heed a request to stop.
        jvm.send_signal(signal.SIGTERM if is_listening(self._port) else signal.SIGKILL)
        deadline = threading.Timer(STOP_TIMEOUT_S, jvm.kill)
        deadline.start()
        jvm.wait()
        deadline.cancel()


def main() -> None:
    path, keeper_lock, *java = sys.argv[1:]
    folder = BrokerFolder(Path(path))
    with process_guard() as group:
        Keeper(folder, Node(folder.path, java, group), int(keeper_lock)).run()
    # Before users.lock goes, or the user waiting for that would take us for a live keeper.
    locks.release(int(keeper_lock))
    os._exit(0)


if __name__ == "__main__":
    main()
