"""The clock behind `source_silent`: it looks at when each feed was last heard, and writes facts."""

import time

from pipeline.checks.source_silent import readings_due
from pipeline.kafka.context_topic import Update
from pipeline.kafka.progress import FEED, HEARTBEAT_S, ProgressBoard
from pipeline.kafka.services import Services
from pipeline.model.times import MINUTE_US, NEVER, SECOND_US, parse_minutes


class FeedWatch:
    """Publishes a fact when a live feed falls silent, and when it is heard again."""

    def __init__(self, services: Services, board: ProgressBoard) -> None:
        self._services = services
        self._board = board
        self._sender = services.sender()
        self._started = self._looked_at = time.monotonic()
        # After an outage of our own, the inlet's lease takes up to a session timeout to change
        # hands, and the feeds then need a moment to deliver what has piled up.
        self._grace_s = 2 * services.session_timeout_s
        self._every_s = min(HEARTBEAT_S, self._grace_s / 4)

    def look(self) -> None:
        if time.monotonic() - self._looked_at < self._every_s:
            return
        self._looked_at = time.monotonic()
        self._board.catch_up()
        context = self._services.context
        limit_us = parse_minutes(context.latest.policy.checks.source_silent.after) * MINUTE_US
        if time.monotonic() - self._started < self._grace_s:
            limit_us = NEVER
        now_us = int(time.time() * SECOND_US)
        facts = [
            fact
            for part, heard_at_s in self._board.feeds().items()
            if heard_at_s
            for fact in readings_due(
                context.latest,
                part.removeprefix(FEED),
                int(heard_at_s * SECOND_US),
                now_us,
                limit_us,
            )
        ]
        context.reach(context.publish(self._sender, Update(facts=facts)))
