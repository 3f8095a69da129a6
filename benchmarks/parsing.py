"""What a row costs from a file's bytes to Kafka batches: `python -m benchmarks.parsing`."""

import argparse
import statistics
import time
from pathlib import Path

from auditline.app.runtime_tuning import tune


def cost_us(export: Path, policy_file: Path) -> tuple[float, float]:
    """CPU and wall time for each row of reading, removing SQL text and packing, as `scan` does."""
    # These import polars, which must come after `tune`.
    from auditline.app.policy_file import load_policy
    from pipeline.kafka.topics import DEFAULT_PARTITIONS
    from pipeline.model.times import now_us
    from producers.formats.sources import find_sources
    from producers.parsers.common.parsed import ReadOptions
    from producers.parsers.files import read_sources
    from producers.publishing.publisher import BatchPacker, PackedEvents
    from producers.replay.load import Load

    packer = BatchPacker(DEFAULT_PARTITIONS, load_policy(policy_file))
    cpu_s, wall_s = time.process_time(), time.monotonic()
    with Load(packer=packer) as load:
        load.read(read_sources(find_sources([str(export)]), ReadOptions(now_us())), lambda _: None)
        parts = (p if isinstance(p, PackedEvents) else packer.pack(p) for p in load.sorter.by_day())
        millions = sum(part.height for part in parts) / 1e6
    return (time.process_time() - cpu_s) / millions, (time.monotonic() - wall_s) / millions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(".auditline/benchmark-data"))
    options = parser.parse_args()
    tune(shares_cores=True)
    from benchmarks.events import write_events

    data = write_events(options.data, options.rows)
    for form, [export] in (("JSON Lines", data.audit), ("Parquet", data.as_parquet().audit)):
        runs = [cost_us(export, data.policy) for _ in range(options.runs)]
        cpu_us, wall_us = map(statistics.median, zip(*runs, strict=True))
        print(f"{form}: {cpu_us:.1f} CPU µs and {wall_us:.1f} µs of wall time a row")


if __name__ == "__main__":
    main()
