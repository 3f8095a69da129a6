"""Values that are worked out from facts, and reused for as long as what they read is unchanged.

While a `derived` function runs, everything that it reads is recorded: one name's facts, one key of
another derived mapping, or a whole value. A later context reuses the result if those reads give the
same answers there. A change therefore stops spreading at the first value that it leaves equal.

Two rules keep this exact. Nothing that was read from facts may be kept anywhere else for a later
derived function to use, since that read would go unrecorded. And a derived value is never changed.
"""

from collections.abc import Callable, Hashable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextvars import ContextVar
from enum import Enum
from functools import wraps
from itertools import compress, islice
from operator import is_not
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    get_args,
    overload,
)

from pipeline.model.facts import Kind

if TYPE_CHECKING:
    from pipeline.catalog.context import Context

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
P = ParamSpec("P")
Owner = TypeVar("Owner", bound="Asker")

# A kind of fact, or a derived function with its owner's `identity` and its arguments.
Question = Any
KINDS: tuple[Kind, ...] = get_args(Kind)
_BITS = {kind: 1 << number for number, kind in enumerate(KINDS)}
_MOST_ANSWERS = 400_000


class Part(Enum):
    """What was read of a value, if not one of its keys."""

    WHOLE, KEYS, IS_EMPTY = range(3)
    # Enum's own hash is written in Python, and costs more than the read that it records.
    __hash__ = object.__hash__


WHOLE, KEYS, IS_EMPTY = Part


def part_of(value: Any, key: Hashable) -> Any:
    if type(key) is not Part:
        return value.get(key)
    return value if key is WHOLE else value.keys() if key is KEYS else not value


class Asker(Protocol):
    """A context, or a `ContextPart`."""

    memo: "Memo"
    identity: tuple[Any, ...]

    @property
    def context(self) -> "Context": ...


class ContextPart:
    """Answers one subject's questions from a context. It holds no facts, and is cheap to make.

    Its class and `settings`, which are the constructor's other arguments, must say all about it.
    """

    def __init__(self, context: "Context", *settings: Hashable) -> None:
        self.context = context
        self.memo: Memo = context.memo
        self.identity: tuple[Any, ...] = (type(self), *settings)

    @classmethod
    def of(cls, context: "Context") -> Self:
        return cls(context)


class Version:
    """Has a token for each kind, which two versions share if they have the same facts of it."""

    def __init__(self, tokens: dict[Kind, object]) -> None:
        self.tokens = tokens


class Answer(NamedTuple):
    value: Any
    # In the order of reading: each question and key, with what it gave.
    reads: dict[tuple[Question, Hashable], Any]
    # A bit for each kind of fact behind it, at any depth.
    kinds: int
    version: Version


class Recording:
    """Gathers what is read of one context, within a `with`."""

    __slots__ = ("_token", "earlier", "kinds", "memo", "reads")

    def __init__(self, memo: "Memo", earlier: Any = None) -> None:
        self.memo, self.earlier, self.kinds = memo, earlier, 0
        self.reads: dict[tuple[Question, Hashable], Any] = {}

    def __enter__(self) -> "Recording":
        self._token = _recording.set(self)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        _recording.reset(self._token)
        # Whoever catches the exception must be run again when its cause changes.
        if failure and (outer := _recording.get()) and outer.memo is self.memo:
            outer.reads.update(self.reads)
            outer.kinds |= self.kinds


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Shared:
    """What the contexts that extend one another under one policy have in common."""

    def __init__(self) -> None:
        # The latest answer to each question, from whichever context asked last.
        self.answers: dict[Question, Answer] = {}
        # By any name, state that a derived function carries from one context to the next.
        self.state: dict[Hashable, Any] = {}


class Memo:
    """One context's answers. Threads may share it: at worst, two work out the same value."""

    def __init__(self, facts: Mapping[Kind, Mapping[str, Any]], parent: "Memo | None") -> None:
        self.facts = facts
        self.shared: Shared = parent.shared if parent else Shared()
        kept = parent.version.tokens if parent else {}
        self.version: Version = Version(
            {
                kind: kept[kind] if parent and parent.facts.get(kind) is about else object()
                for kind, about in facts.items()
            }
        )
        self.answers: dict[Question, Answer] = {}
        self._changed_kinds: dict[Version, int] = {}

    def answer(self, question: Question, context: Any, owner: Asker | None = None) -> Answer:
        """The answer in this context. It is not recorded as a read."""
        if answer := self.answers.get(question):
            return answer
        if isinstance(question, str):
            kind: Any = question
            answer = Answer(self.facts.get(kind, _NOTHING), {}, _BITS[kind], self.version)
        else:
            last = self.shared.answers.get(question)
            answer = last and self._checked(last, context)
            answer = answer or self._worked_out(question, last, context, owner)
            if answer is not last:
                _put(self.shared.answers, question, answer)
        _put(self.answers, question, answer)
        return answer

    def note_kinds(self, kinds: int) -> None:
        """Record a read of every fact of these kinds."""
        if (recording := _recording.get()) and recording.memo is self:
            recording.kinds |= kinds
            for kind in (kind for kind, bit in _BITS.items() if kinds & bit):
                recording.reads[kind, WHOLE] = self.facts.get(kind, _NOTHING)

    def _checked(self, last: Answer, context: Any) -> Answer | None:
        """The answer of another context, if it holds in this one."""
        if not last.kinds & self._changed_since(last.version):
            return last
        kinds, reads = 0, last.reads
        for read, was in last.reads.items():
            try:
                answer = self.answer(read[0], context)
            except Exception:
                # Working it out meets the same exception, where it may be expected.
                return None
            if (now := part_of(answer.value, read[1])) is not was:
                if now != was:
                    return None
                reads = dict(reads) if reads is last.reads else reads
                reads[read] = now
            kinds |= answer.kinds
        return Answer(last.value, reads, kinds, self.version)

    def _worked_out(
        self, question: Question, last: Answer | None, context: Any, owner: Asker | None
    ) -> Answer:
        function, identity, arguments = question
        if owner is None:
            owner = identity[0](context, *identity[1:]) if identity else context
        with Recording(self, last and last.value) as recording:
            value = function(owner, *arguments)
        # The same object lets every reader see at a glance that nothing has changed.
        value = last.value if last and (last.value is value or last.value == value) else value
        return Answer(value, recording.reads, recording.kinds, self.version)

    def _changed_since(self, version: Version) -> int:
        if (changed := self._changed_kinds.get(version)) is None:
            ours, theirs = self.version.tokens, version.tokens
            changed = bits_of(*(kind for kind in KINDS if ours.get(kind) is not theirs.get(kind)))
            self._changed_kinds[version] = changed
        return changed


_NOTHING: Mapping[str, Any] = {}


def bits_of(*kinds: Kind) -> int:
    return sum(_BITS[kind] for kind in set(kinds))


def _put(answers: dict[Question, Answer], question: Question, answer: Answer) -> None:
    if len(answers) >= _MOST_ANSWERS:
        answers.clear()
    answers[question] = answer


class Keyed(Mapping[K, V]):
    """A mapping that records which of its keys are read. None of its values is None."""

    __slots__ = ("_items", "_kinds", "_question", "_version")

    def __init__(self, question: Question, answer: Answer, memo: Memo) -> None:
        self._question, self._kinds, self._version = question, answer.kinds, memo.version
        self._items: dict[K, V] = answer.value

    @overload
    def get(self, key: K, default: None = None, /) -> V | None: ...
    @overload
    def get(self, key: K, default: V | T, /) -> V | T: ...
    def get(self, key: K, default: object = None, /) -> object:
        found = self._items.get(key)
        if (recording := _recording.get()) and recording.memo.version is self._version:
            recording.reads[self._question, key] = found
            recording.kinds |= self._kinds
        return default if found is None else found

    def __getitem__(self, key: K) -> V:
        if (found := self.get(key)) is None:
            raise KeyError(key)
        return found

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def whole(self) -> Mapping[K, V]:
        """The plain mapping, which is one object in all contexts in which it is unchanged."""
        return self._read(WHOLE)

    def __bool__(self) -> bool:
        return bool(self._read(IS_EMPTY))

    def __len__(self) -> int:
        return len(self._read(KEYS))

    def __iter__(self) -> Iterator[K]:
        return iter(self._read(KEYS))

    def keys(self) -> KeysView[K]:
        return self._read(KEYS).keys()

    def values(self) -> ValuesView[V]:
        return self.whole().values()

    def items(self) -> ItemsView[K, V]:
        return self.whole().items()

    def __repr__(self) -> str:
        return repr(self._items)

    def _read(self, part: Part) -> dict[K, V]:
        if (recording := _recording.get()) and recording.memo.version is self._version:
            recording.reads[self._question, part] = part_of(self._items, part)
            recording.kinds |= self._kinds
        return self._items


def derived(function: Callable[Concatenate[Owner, P], V]) -> Callable[Concatenate[Owner, P], V]:
    """Remember a pure function of a context, or a method of a `ContextPart`.

    Its arguments are positional and hashable. Its result must not hold the context, and is compared
    with `==`.
    """

    @wraps(function)
    def ask(owner: Owner, /, *arguments: P.args, **_: P.kwargs) -> V:
        memo, question = owner.memo, (function, owner.identity, arguments)
        answer = memo.answers.get(question) or memo.answer(question, owner.context, owner)
        if (recording := _recording.get()) and recording.memo is memo:
            recording.reads[question, WHOLE] = answer.value
            recording.kinds |= answer.kinds
        value: V = answer.value
        return value

    return ask


def derived_mapping(
    function: Callable[Concatenate[Owner, P], Mapping[K, V]],
) -> Callable[Concatenate[Owner, P], Keyed[K, V]]:
    """As `derived`, for a dict. A reader depends only on the keys that it looks up."""

    @wraps(function)
    def ask(owner: Owner, /, *arguments: P.args, **_: P.kwargs) -> Keyed[K, V]:
        memo, question = owner.memo, (function, owner.identity, arguments)
        answer = memo.answers.get(question) or memo.answer(question, owner.context, owner)
        return Keyed(question, answer, memo)

    return ask


def earlier_value() -> Any:
    """Within a derived function: what it gave in some other context, or None.

    It may be used to save work, and must make no difference to the result.
    """
    recording = _recording.get()
    return recording and recording.earlier


def changed_keys(was: Mapping[K, Any], now: Mapping[K, Any]) -> set[K]:
    """The keys with different values. It is quickest where one mapping is a copy of the other."""
    was, now = (each.whole() if isinstance(each, Keyed) else each for each in (was, now))
    if was is now:
        return set()
    doubtful = {*islice(was, len(now), None), *islice(now, len(was), None)}
    for ours, theirs in ((was.keys(), now.keys()), (was.values(), now.values())):
        if any(differs := bytes(map(is_not, ours, theirs))):
            doubtful.update(compress(was, differs), compress(now, differs))
    return {key for key in doubtful if was.get(key) != now.get(key)}
