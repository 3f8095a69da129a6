"""The Faust application, and everything that we know about Faust's quirks.

Faust gives us the consumer group and the stream. Correctness rests on none of its acks, commits,
tables or windows, each of which can lose or double data:

- It commits the offset of a record whose agent raised. So an exception ends the process, and the
  next owner starts from our checkpoint, not from that commit.
- It resumes from its commit, which is ahead of our last checkpoint, and drops buffered records
  in a rebalance. So `Partition` keeps its own offset, and fetches any gap for itself.
- Its windowed tables expire by the wall clock, which would erase a replay of history.
"""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faust

from consumers.agents import Agents
from pipeline.bus.services import Services

_TICK_S = 0.1


def run_agents(services: Services, stop: threading.Event, ready: threading.Event) -> None:
    """Until `stop`; then judge what was taken, save it and leave the group."""
    with tempfile.TemporaryDirectory(prefix="auditline-faust-") as unused_folder:
        asyncio.run(_run(services, unused_folder, stop, ready))


async def _run(
    services: Services, folder: str, stop: threading.Event, ready: threading.Event
) -> None:
    loop = asyncio.get_running_loop()
    agents = Agents(services)
    # All work on the state runs in one thread, in order, and leaves Faust's loop free to rebalance.
    executor = ThreadPoolExecutor(1, "agents")
    failures: list[BaseException] = []

    def guarded(step: Callable[..., None], *arguments: Any) -> None:
        if not failures:
            try:
                step(*arguments)
            except BaseException as error:
                failures.append(error)

    def work(step: Callable[..., None], *arguments: Any) -> "asyncio.Future[None]":
        return loop.run_in_executor(executor, guarded, step, *arguments)

    app = _new_app(services, folder)
    audit = app.topic(services.topics["audit"], key_serializer="raw", value_serializer="raw")

    @app.agent(audit, name="activity")
    async def activity(stream: faust.StreamT[bytes]) -> None:
        async for event in stream.events():
            message = event.message
            await work(agents.take, message.partition, message.offset, message.value)

    @app.on_partitions_assigned.connect
    async def assigned(*arguments: Any, **_: Any) -> None:
        _app, places = arguments
        # Not awaited: loading a large state must not outlast the rebalance.
        work(agents.assign, {place.partition for place in places}).add_done_callback(
            lambda _: ready.set()
        )

    starting = asyncio.ensure_future(app.start())
    while not stop.is_set():
        await asyncio.sleep(_TICK_S)
        await work(agents.tick, _high_water_marks(app) if ready.is_set() else {})
        if failures:
            raise failures[0]
        if crash := app.crash_reason or (starting.done() and starting.exception()):
            raise crash
    await work(agents.save)
    if failures:
        raise failures[0]
    await _leave_group(app)


def _new_app(services: Services, folder: str) -> faust.App:
    connection, timeout_s = services.connection, services.session_timeout_s
    return faust.App(
        f"{services.topics.prefix}.agents",
        broker=[f"kafka://{address}" for address in connection.bootstrap.split(",")],
        broker_credentials=_credentials(services),
        broker_client_id="auditline",
        broker_session_timeout=timeout_s,
        broker_heartbeat_interval=timeout_s / 10,
        broker_request_timeout=max(30, timeout_s),
        broker_rebalance_timeout=30,
        # Our envelope has its own checksum.
        broker_check_crcs=False,
        consumer_max_fetch_size=4 << 20,
        # In records, each of up to 1 MB.
        stream_buffer_maxsize=64,
        stream_recovery_delay=0,
        # A rebalance need not wait for acks that mean nothing to us.
        stream_wait_empty=False,
        datadir=folder,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        # It would listen on every interface.
        web_enabled=False,
    )


def _credentials(services: Services) -> Any:
    security = services.connection.security
    if security.uses_sasl:
        return faust.SASLCredentials(
            username=security.username,
            password=security.password,
            mechanism=security.mechanism,
            ssl_context=security.ssl_context,
        )
    return faust.SSLCredentials(security.ssl_context) if security.ssl_context else None


def _high_water_marks(app: faust.App) -> dict[int, int]:
    try:
        return {tp.partition: app.consumer.highwater(tp) or 0 for tp in app.consumer.assignment()}
    except (AssertionError, AttributeError):
        # The consumer's own thread is in the middle of a rebalance.
        return {}


async def _leave_group(app: faust.App) -> None:
    """Leaving lets others take over at once. Our state is saved, so we do not wait long for it."""
    await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=5)
