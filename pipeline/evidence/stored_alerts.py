"""The current revision of every stored alert, in bounded memory however many there are."""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from pipeline.evidence.table import Table
from pipeline.model.alerts import HIT_STATES, Alert
from pipeline.model.cases import SEVERITY_RANKS

# So many documents are in memory at once, when they must be sorted.
_PAGE = 100_000


class StoredAlerts:
    """The alerts of one snapshot. Each pass reads them anew."""

    def __init__(self, table: Table) -> None:
        self._table, self._paths = table, table.files()["path"]

    def __len__(self) -> int:
        return self._latest.height

    def __iter__(self) -> Iterator[Alert]:
        for rows in self._with_documents(self._latest):
            for some in rows.iter_slices():
                yield from map(Alert.of_own_document, some["document"].cast(pl.Binary).to_list())

    def documents_by_urgency(self) -> Iterator[str]:
        """Those that are not withdrawn, in the order of `Alert.urgency`."""
        standing = self._latest.filter(pl.col("state") != "withdrawn")
        if standing.is_empty():
            return
        # No text before the field can hold its name in quotes, since its own are escaped.
        time = pl.col("document").str.extract('"first_event_time":"([^"]*)"').fill_null("")
        timed = (rows.with_columns(document=time) for rows in self._with_documents(standing))
        rank = pl.col("severity").replace_strict(SEVERITY_RANKS)
        ordered = pl.concat(timed).sort(
            ~pl.col("state").is_in(HIT_STATES), -rank, "check", "document", "id"
        )
        for page in ordered.select("file", "row").with_row_index("place").iter_slices(_PAGE):
            yield from pl.concat(self._with_documents(page)).sort("place")["document"]

    @cached_property
    def _latest(self) -> pl.DataFrame:
        if self._paths.is_empty():
            return pl.DataFrame(schema={"file": pl.UInt32, "state": pl.String})
        columns = ("row", "id", "revision", "state", "check", "severity")
        rows = pl.concat(
            self._file(number).select(*columns, file=number) for number in range(len(self._paths))
        ).collect()
        is_latest = pl.col("revision") == pl.col("revision").max().over("id")
        return rows.filter(is_latest).filter(pl.col("id").is_first_distinct())

    def _with_documents(self, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
        for (number,), rows in wanted.partition_by("file", as_dict=True).items():
            documents = self._file(number).select("document").collect().to_series()
            yield rows.with_columns(documents.gather(rows["row"]))

    def _file(self, number: int) -> pl.LazyFrame:
        return self._table.scan_files(self._paths.slice(number, 1)).with_row_index("row")
