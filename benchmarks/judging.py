"""What an agent's judging costs on the mix, without Kafka: `python -m benchmarks.judging`."""

import argparse
import statistics
import time
from pathlib import Path

from auditline.app.runtime_tuning import tune

_BATCH_ROWS, _BATCHES, _BACKLOG_BATCH_ROWS = 500, 40, 16_384


def costs(folder: Path, rows: int) -> tuple[float, float]:
    """CPU µs for each row of a backlog, and CPU ms for each live batch that follows it."""
    # These import polars, which must come after `tune`.
    import polars as pl

    from auditline.app.policy_file import load_policy
    from benchmarks.events import write_events
    from pipeline.catalog.context import Context
    from pipeline.checks.common.read_context import ReadContext
    from pipeline.engine.open_days import OpenDays
    from pipeline.model.times import now_us
    from producers.formats.sources import find_sources
    from producers.parsers.common.parsed import ReadOptions
    from producers.parsers.files import read_sources
    from producers.publishing.new_facts import new_facts
    from producers.replay.load import Load

    data = write_events(folder, rows)
    with Load(keeps_records=False) as load:
        sources = find_sources(list(map(str, data.paths)))
        load.read(read_sources(sources, ReadOptions(now_us())), lambda _: None)
        events = pl.concat(load.sorter.in_order())
    context = Context(load_policy(data.policy))
    context = context.extended(new_facts(context, load.listed, load.changes).facts)
    days, live_rows = OpenDays(ReadContext(context), packs_cases=True), _BATCH_ROWS * _BATCHES
    backlog, started_s = events[:-live_rows], time.process_time()
    for batch in backlog.iter_slices(_BACKLOG_BATCH_ROWS):
        days.add(batch)
        if days.has_days_to_close:
            days.close_days()
    days.flush()
    row_us, batches_ms = (time.process_time() - started_s) / backlog.height * 1e6, []
    for batch in events[-live_rows:].iter_slices(_BATCH_ROWS):
        started_s = time.process_time()
        days.add(batch)
        days.judge_rules()
        batches_ms.append((time.process_time() - started_s) * 1e3)
    return row_us, statistics.median(batches_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--data", type=Path, default=Path(".auditline/benchmark-data"))
    options = parser.parse_args()
    if options.rows <= _BATCH_ROWS * _BATCHES:
        parser.error(f"--rows must be over {_BATCH_ROWS * _BATCHES:,}")
    tune(shares_cores=True)
    row_us, batch_ms = costs(options.data, options.rows)
    print(f"A backlog, by every check: {row_us:.1f} CPU µs a row")
    print(f"{_BATCH_ROWS} more rows, by every check but read volume: {batch_ms:.0f} CPU ms")


if __name__ == "__main__":
    main()
