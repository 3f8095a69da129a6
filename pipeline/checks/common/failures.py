"""Running a check so that an exception costs only the principals and days that cause it."""

import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final, TypeVar

import polars as pl
from pydantic import BaseModel

from pipeline.checks.common.activity import ACTIVE_DAYS, Activity
from pipeline.model.times import DAY_US

log = logging.getLogger(__name__)

T = TypeVar("T")

# The key, in its details, of the one alert that reports a check's failures.
UNJUDGED: Final = "unjudged"
_CAUSE_CHARS = 300


class CheckFailure(BaseModel):
    """An exception in a check: what could not be judged, and why."""

    check: str
    cause: str
    # Without a day, it is about the present: the grants, or a pipeline's runs.
    day: int | None = None
    principals: Sequence[str] = ()


def attempt(check: str, judge: Callable[[], T]) -> T | CheckFailure:
    """What `judge` returns, or its failure.

    MemoryError is raised, since no one check is at fault.
    """
    try:
        return judge()
    except MemoryError:
        raise
    # A panic in polars is no Exception.
    except (Exception, pl.exceptions.PanicException) as error:
        log.debug("The check %s failed.", check, exc_info=True)
        return CheckFailure(check=check, cause=_cause(error))


def _cause(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:_CAUSE_CHARS]
    return f"{type(error).__name__}: {text} ({Path(frame.filename).name}:{frame.lineno})"


# Enough to single out a dozen principals among 50,000. A check that fails on more is given up on
# for whole groups of them, or one that always fails would be run once for each principal.
_ATTEMPTS = 400


def judge_isolated(
    check: str, activity: Activity, judge: Callable[[Activity], T], *, needs_all_days: bool = False
) -> tuple[list[T], list[CheckFailure]]:
    """The results for as much of the activity as can be judged, and failures for the rest.

    Where `judge` raises, it is tried on each half of the principals, and then on each day of one.
    """
    results: list[T] = []
    failures: list[CheckFailure] = []
    waiting, attempts = deque([activity]), 1
    while waiting:
        part = waiting.popleft()
        result = attempt(check, partial(judge, part))
        if not isinstance(result, CheckFailure):
            results.append(result)
        elif attempts < _ATTEMPTS and len(smaller := _split(part, needs_all_days)) > 1:
            waiting.extend(smaller)
            attempts += len(smaller)
        else:
            failures += _for_each_day(result, part)
    return results, failures


def _split(activity: Activity, needs_all_days: bool) -> list[Activity]:
    active, read_context = _judged_days(activity), activity.read_context
    names = activity.tally(ACTIVE_DAYS)["principal"].unique().cast(pl.String).sort().to_list()
    if len(names) > 1:
        return [activity.only(names[: len(names) // 2]), activity.only(names[len(names) // 2 :])]
    if needs_all_days or active.height < 2:
        return []
    spans = {
        day: {name: (day * DAY_US - read_context.lookback_us, (day + 1) * DAY_US - 1)}
        for name, day in active.sort("day").iter_rows()
    }
    return [Activity(activity.events_during(s), read_context, day) for day, s in spans.items()]


def _for_each_day(failure: CheckFailure, activity: Activity) -> Iterator[CheckFailure]:
    names = _judged_days(activity).group_by("day").agg(pl.col("principal").sort())
    for day, principals in names.iter_rows():
        yield failure.model_copy(update={"day": day, "principals": principals})


def _judged_days(activity: Activity) -> pl.DataFrame:
    active = activity.tally(ACTIVE_DAYS).filter(pl.col("day") >= activity.first_day)
    return active.select(pl.col("principal").cast(pl.String), "day")
