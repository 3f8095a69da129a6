"""Finding which results a new context reaches, without looking at the others."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from pipeline.catalog.derived import (
    KINDS,
    Asker,
    Part,
    Question,
    Recording,
    changed_keys,
    part_of,
)

Unit = TypeVar("Unit", bound=Hashable)
T = TypeVar("T")


class _Node:
    """A question, the answer that its readers have seen, and by key who they are."""

    __slots__ = ("question", "readers", "value")

    def __init__(self, question: Question, value: Any) -> None:
        self.question, self.value = question, value
        # A node or a unit, or a set of them. Most keys have one reader, and a set is large.
        self.readers: dict[Hashable, Any] = {}


class Watcher(Generic[Unit]):
    """Remembers what each unit of work read, and finds the units whose reads have changed.

    A unit is forgotten once it is reported, until it is run again. It is for one thread.
    """

    def __init__(self, context: Asker) -> None:
        self._context = context
        # A bit for each kind of fact behind any read.
        self.kinds = 0
        self._nodes: dict[Question, _Node] = {}
        # Nodes whose reads have changed, and whose own answer may have.
        self._doubtful: dict[_Node, None] = {}
        self._reached: set[Unit] = set()

    def run(self, unit: Unit, work: Callable[[], T]) -> T:
        """Do some work on the present context, and add what it reads to the unit's reads."""
        recording = Recording(self._context.memo)
        try:
            with recording:
                return work()
        finally:
            self._link(unit, recording.reads)

    def move_to(self, context: Asker) -> bool:
        """Go on to any other context.

        False means that the two have nothing in common, as after an edit of the policy or an
        erasure. Every unit is then forgotten, and must be run again.
        """
        before, self._context = self._context, context
        if before.memo.shared is not context.memo.shared:
            self._nodes, self._doubtful, self._reached = {}, {}, set()
            return False
        self._doubtful.update(dict.fromkeys(filter(None, map(self._nodes.get, KINDS))))
        return True

    @property
    def is_settled(self) -> bool:
        """Whether `reached` has reported everything."""
        return not (self._doubtful or self._reached)

    def reached(self, has_time: Callable[[], bool] = lambda: True) -> set[Unit]:
        """The units whose reads have changed. Out of time, it leaves the rest to the next call."""
        while self._doubtful:
            node, _ = self._doubtful.popitem()
            if node.readers:
                self._update(node)
            elif self._nodes.get(node.question) is node:
                del self._nodes[node.question]
            if not has_time():
                break
        reached, self._reached = self._reached, set()
        return reached

    def _link(self, reader: Any, reads: Iterable[tuple[Question, Hashable]]) -> None:
        context = self._context
        for question, key in reads:
            answer = context.memo.answer(question, context.context)
            self.kinds |= answer.kinds
            if (node := self._nodes.get(question)) is None:
                node = self._nodes[question] = _Node(question, answer.value)
                self._link(node, answer.reads)
            elif node.value is not answer.value:
                # All of a node's readers must have seen one value, or a change back would be lost.
                self._update(node)
            known = node.readers.setdefault(key, reader)
            if type(known) is set:
                known.add(reader)
            elif known != reader:
                node.readers[key] = {known, reader}

    def _update(self, node: _Node) -> None:
        context = self._context
        try:
            answer = context.memo.answer(node.question, context.context)
        except Exception:
            # Its readers meet the exception themselves, if they still ask.
            self._nodes.pop(node.question, None)
            self._wake(node, list(node.readers))
            return
        was, node.value = node.value, answer.value
        if was is not node.value:
            self._wake(node, _changed(was, node.value, node.readers))
        self._link(node, answer.reads)

    def _wake(self, node: _Node, keys: Iterable[Hashable]) -> None:
        for key in keys:
            readers = node.readers.pop(key)
            for reader in readers if type(readers) is set else (readers,):
                if type(reader) is _Node:
                    self._doubtful[reader] = None
                else:
                    self._reached.add(reader)


def _changed(was: Any, now: Any, asked: dict[Hashable, Any]) -> list[Hashable]:
    """Of the keys that were asked for, those that give something else now."""
    keys: Iterable[Hashable] = asked
    if len(asked) > len(Part) and len(asked) * 4 > len(now):
        keys = asked.keys() & {*changed_keys(was, now), *Part}
    return [key for key in keys if part_of(was, key) != part_of(now, key)]
