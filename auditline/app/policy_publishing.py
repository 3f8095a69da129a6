"""Getting a policy to the workers. They take theirs from the context topic, never from a file."""

import logging
from contextlib import suppress
from pathlib import Path

from auditline.app.policy_file import load_policy
from pipeline.kafka.context_topic import Update
from pipeline.kafka.services import Services
from pipeline.model.errors import InputError
from pipeline.policy.schema import Policy

log = logging.getLogger(__name__)


def publish(services: Services, policy: Policy) -> bool:
    """Publish the policy unless it is the one in force, and return whether it was published."""
    services.context.catch_up()
    if services.context.is_in_force(policy):
        return False
    services.context.publish(services.sender(), Update(policy=policy))
    return True


def offer(services: Services, policy: Policy, path: Path) -> None:
    """Publish unless a later policy has replaced it, so that a restart does not undo an edit."""
    services.context.catch_up()
    published, policy = services.context.log.policies(), services.context.as_published(policy)
    if policy in published and policy != published[-1]:
        log.warning(
            "%s is an earlier policy, so the one in force stays. To go back to it, run "
            "`auditline policy publish`.",
            path,
        )
    elif publish(services, policy):
        log.info("Published the policy in %s.", path)


class PolicyWatch:
    """Publishes a policy file when it or one of its queries is saved. An invalid one is logged."""

    def __init__(self, services: Services, path: Path) -> None:
        self._services = services
        self._path = path
        self._queries: list[Path] = []
        with suppress(InputError):
            self._load()
        self._handled = self._seen = self._content()

    def check(self) -> None:
        """Poll the files. An edit is published once two calls in a row have seen it."""
        before, self._seen = self._seen, self._content()
        # Seen twice, so that a file half written is not taken for the whole.
        if self._seen != before or self._seen == self._handled:
            return
        self._handled = self._seen
        try:
            if publish(self._services, self._load()):
                log.info("Published the edited policy in %s.", self._path)
        except InputError as error:
            log.error("%s The policy in force stays.", error)

    def _load(self) -> Policy:
        policy = load_policy(self._path)
        self._queries = [self._path.parent / c.sql_file for c in policy.custom_checks if c.sql_file]
        return policy

    def _content(self) -> list[bytes | None]:
        return [_read(path) for path in (self._path, *self._queries)]


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
