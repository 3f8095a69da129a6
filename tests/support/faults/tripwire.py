"""The auditline command, made to die or freeze at an exact step.

Writing `STEP SIGNAL` to the file `tripwire` in the process's home arms it. The process removes
the file as it sends itself the signal, so whoever removes the file decides whether it fires.
With `raise` for the signal, the step fails with an exception.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer

from auditline.cli import main
from consumers.agent import partition
from consumers.agent.agents import Agents
from consumers.agent.checkpoints import Checkpoints
from consumers.alerts.consumer import AlertConsumer
from pipeline.engine.dirty import Dirty
from pipeline.evidence.table import Table
from pipeline.kafka import envelope

_WIRE = Path(os.environ["AUDITLINE_HOME"], "tripwire")
_SAVING_STEPS = ("save-begun", "save-torn", "save-written", "save-done")


def _armed() -> list[str]:
    try:
        return _WIRE.read_text().split()
    except OSError:
        return []


def _trip(step: str) -> None:
    if (armed := _armed())[:1] == [step]:
        try:
            _WIRE.unlink()
        except FileNotFoundError:
            return
        if armed[1] == "raise":
            raise RuntimeError(f"tripped at {step}")
        signal.raise_signal(signal.Signals[armed[1]])


def _wrap(owner: Any, name: str, before: str = "", after: str = "") -> None:
    original = getattr(owner, name)

    def wrapped(*arguments: Any, **options: Any) -> Any:
        _trip(before)
        result = original(*arguments, **options)
        _trip(after)
        return result

    setattr(owner, name, wrapped)


def _tick_and_save(tick: Callable[..., None]) -> Callable[..., None]:
    """Saves come ten seconds apart, which is longer than a test wants to wait for one."""

    def wrapped(agents: Agents, *arguments: Any) -> None:
        tick(agents, *arguments)
        if set(_armed()) & set(_SAVING_STEPS):
            agents.save()

    return wrapped


def _write_torn(write: Callable[..., range]) -> Callable[..., range]:
    def wrapped(checkpoints: Checkpoints, *arguments: Any) -> range:
        if "save-torn" not in _armed():
            return write(checkpoints, *arguments)
        sender, seal, size = checkpoints._sender, envelope.seal_packed, envelope.PAYLOAD_BYTES

        def first_parts(kind: str, *more: Any) -> Iterator[bytes]:
            # Even a small state must make several parts.
            envelope.PAYLOAD_BYTES = 100 if len(more[1]) < 4 * size else size
            for index, record in enumerate(seal(kind, *more)):
                if index == 2 and kind == "checkpoint":
                    sender.confirm()
                    _trip("save-torn")
                yield record

        envelope.seal_packed = first_parts
        try:
            return write(checkpoints, *arguments)
        finally:
            envelope.seal_packed, envelope.PAYLOAD_BYTES = seal, size

    return wrapped


def _send_uncommitted(send: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(consumer: AlertConsumer, revisions: Any, *arguments: Any) -> None:
        send(consumer, revisions, *arguments)
        if revisions and "alerts-uncommitted" in _armed():
            consumer._writer._producer.flush()
            _trip("alerts-uncommitted")

    return wrapped


def _append_after_tripping(append: Callable[..., None]) -> Callable[..., None]:
    def wrapped(table: Table, *arguments: Any) -> None:
        _trip(f"{table.layout.name}-unstored")
        append(table, *arguments)

    return wrapped


if __name__ == "__main__":
    _wrap(AIOKafkaConsumer, "commit", before="faust-commit")
    _wrap(Agents, "take", before="record-taken")
    _wrap(partition, "send_findings", after="findings-sent")
    _wrap(Dirty, "finish_judging", before="closed-day-judged")
    _wrap(partition.PartitionState, "_publish_counts", before="save-begun")
    _wrap(Checkpoints, "_delete_before", before="save-written", after="save-done")
    for owner, name, wrapper in (
        (Agents, "tick", _tick_and_save),
        (Checkpoints, "_write", _write_torn),
        (AlertConsumer, "_send", _send_uncommitted),
        (Table, "append", _append_after_tripping),
    ):
        setattr(owner, name, wrapper(getattr(owner, name)))
    sys.exit(main())
