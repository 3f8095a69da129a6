"""Committing to one Delta table beside other writers, so that each commit is stored once."""

import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import polars as pl
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from pipeline.evidence import storage
from pipeline.evidence.delta_log import COMMIT_ACTIONS, COMMIT_ID
from pipeline.evidence.snapshot import NOTE_PREFIX, Snapshot
from pipeline.evidence.storage import is_local, storage_error, storage_errors
from pipeline.model.errors import StaleWriterError, StorageError

# Sends one commit, for the version after the snapshot's and no other.
Send = Callable[[CommitProperties], None]

# A note that a purge changes before it deletes files that some writer may be about to commit.
FENCE = "purge"
# A note that an upgrade of the format sets. Whoever has dealt with the consequences empties it.
UPGRADED_FROM = "upgraded_from.v1"
_ATTEMPTS = 200
# Of a store that fails, each on top of the retries of delta-rs.
_FAILURES = 3
_CHECKPOINT_EVERY = 100
_SHORT_LOG = 20
_UNCLEAR = (
    "The last commit may have been saved, whole, or not at all. Workers find out by themselves; "
    "look before you repeat anything else."
)
# Delta's own 30 days would be half a million commits, all listed whenever the table is opened.
_SHORT_HISTORY = dict.fromkeys(
    ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration"), "interval 6 hours"
)
# Both are ours to do: a checkpoint needs a sound log before it, and cleaning a synced checkpoint.
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)


class CommittingTable(Snapshot):
    """A table that can change its log: its list of files, its notes and its checkpoints."""

    _synced_version = -1

    def upgrade_format(self) -> None:
        """Give a table of an older format the present columns. Older releases then refuse it.

        Its files stay as they are, and are upgraded whenever they are read.
        """
        if not self.exists or (older := self.note("format") or "1") == str(self.layout.version):
            return

        def add_columns(delta: DeltaTable) -> Send | None:
            present = {field.name for field in delta.schema().fields}
            lacking = {k: v for k, v in self.layout.schema.items() if k not in present}
            if not lacking:
                return None
            empty = pl.DataFrame(schema=lacking).to_arrow(compat_level=pl.CompatLevel.oldest())
            fields = Schema.from_arrow(empty.schema).fields
            return lambda commit: delta.alter.add_columns(
                fields, commit_properties=commit, post_commithook_properties=_NO_HOOKS
            )

        self._commit("upgrade", add_columns, 1)
        notes = {"format": str(self.layout.version), UPGRADED_FROM: older}
        self._configure(lambda: {NOTE_PREFIX + name: value for name, value in notes.items()})

    def set_note(self, name: str, revise: Callable[[str | None], str]) -> None:
        """Change one of our table properties. `revise` is given its present value."""
        self._configure(lambda: {NOTE_PREFIX + name: revise(self.note(name))})

    def trim_log(self) -> None:
        """Checkpoint the log and delete old entries, so that opening stays quick."""
        if self._delta is not None:
            self._configure(self._settings)
        if self._delta is not None and self.version >= _SHORT_LOG:
            with self._writing("trim the log of"):
                self._checkpoint()
                self._delta.cleanup_metadata()

    def _paths(self) -> set[str]:
        return set(self.files()["path"])

    def _settings(self) -> dict[str, str]:
        """The table properties that we want. An operator's own length of history stands."""
        history = {key: self.properties.get(key, value) for key, value in _SHORT_HISTORY.items()}
        return history | {"delta.dataSkippingStatsColumns": ",".join(self.layout.ranged_columns)}

    def _configure(self, wanted: Callable[[], dict[str, str]]) -> None:
        def prepare(delta: DeltaTable) -> Send | None:
            if (properties := wanted()).items() <= self.properties.items():
                return None
            return lambda commit: delta.alter.set_table_properties(
                properties,
                raise_if_not_exists=False,
                commit_properties=commit,
                post_commithook_properties=_NO_HOOKS,
            )

        self._commit("write", prepare, 1)

    def _swap(
        self,
        verb: str,
        old: Sequence[str],
        new: list[AddAction],
        fence: str | None,
        *,
        is_new: bool = True,
        covered: list[Transaction] | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> bool:
        """Commit new files in the place of old ones, if any.

        False if an old file has gone, or a purge may have taken a new one. The new files are
        deleted only then, or when `check` raises StaleWriterError: no commit can list them.
        """

        def prepare(delta: DeltaTable) -> Send | None:
            check()
            if (old and not set(old) <= self._paths()) or (new and self.note(FENCE) != fence):
                return None
            now_ms = int(time.time() * 1_000)
            actions: list[AddAction | RemoveAction]
            actions = [*(RemoveAction(path, is_new, now_ms) for path in old), *new]
            return lambda commit: delta.create_write_transaction(
                actions,
                "append",
                delta.schema(),
                self.layout.date_column,
                commit_properties=commit,
                post_commithook_properties=_NO_HOOKS,
            )

        if new:
            self.upgrade_format()
        size = len(old) + len(new) + len(covered or ())
        try:
            if not size or self._commit(verb, prepare, size, covered):
                return True
        except StaleWriterError:
            self._discard(new)
            raise
        self._discard(new)
        return False

    def _discard(self, files: Iterable[AddAction]) -> None:
        # A purge takes any that stay.
        with suppress(DeltaError, OSError):
            for added in files:
                self._folder.delete(added.path)

    def _commit(
        self,
        verb: str,
        prepare: Callable[[DeltaTable], Send | None],
        actions: int,
        covered: list[Transaction] | None = None,
    ) -> bool:
        """Try on the latest snapshot, and again for as long as others get in first.

        False if `prepare` gives up. By then every earlier attempt has lost its version for good.
        """
        self.refresh()
        commit_id = uuid.uuid4().hex
        # With retries, delta-rs would take our own unanswered commit for another's, and repeat it.
        commit = CommitProperties(
            {COMMIT_ID: commit_id, COMMIT_ACTIONS: str(actions)},
            max_commit_retries=0,
            app_transactions=covered,
        )
        with self._writing(verb):
            for number in range(1, _ATTEMPTS + 1):
                assert self._delta is not None
                if (send := prepare(self._delta)) is None:
                    return False
                # So only the last entry of a log can ever be torn.
                self._sync()
                if self._take_next_version(verb, partial(send, commit), commit_id):
                    return True
                time.sleep(random.uniform(0, 0.005 * min(number, 20)))
                self.refresh()
            raise OSError("other writers always got in first")

    def _take_next_version(self, verb: str, send: Callable[[], None], commit_id: str) -> bool:
        """Send a commit.

        False if another has that version; after an error only the log can tell.
        """
        version, failures = self.version + 1, 0
        while True:
            try:
                send()
                break
            except (DeltaError, OSError) as error:
                failure = error
            with suppress(DeltaError, OSError):
                if (winner := self._log.commit_id(version)) == commit_id:
                    break
                if winner is not None:
                    return False
            # Ours may still be on its way. Sending it again is safe, as only one can be stored.
            failures += 1
            if is_local(self.url):
                raise failure
            if failures == _FAILURES:
                raise storage_error(self.url, verb, failure, _UNCLEAR)
            time.sleep(0.2 * failures)
        try:
            self._sync(version)
        except OSError as error:
            raise storage_error(self.url, verb, error, _UNCLEAR) from None
        # The commit stands whatever happens now, and its caller must not be told otherwise.
        with suppress(StorageError, DeltaError, OSError):
            self.refresh()
            if (version + 1) % _CHECKPOINT_EVERY == 0:
                self._checkpoint()
        return True

    def _sync(self, version: int | None = None) -> None:
        """Sync one log entry. Earlier ones were synced before the next was written."""
        version = self.version if version is None else version
        if version > self._synced_version:
            self._log.sync(version, with_parents=self._synced_version < 0)
            self._synced_version = version

    def _checkpoint(self) -> None:
        assert self._delta is not None
        self._refuse(self._log.quick_check())
        self._sync()
        self._delta.create_checkpoint()
        self._log.sync_checkpoints()

    @contextmanager
    def _writing(self, verb: str) -> Iterator[None]:
        if is_local(self.url):
            storage.write_privately()
            storage.tighten(Path(self.url))
        with storage_errors(self.url, verb):
            yield
