"""The policy: what is sensitive, who owns what, and each check's settings."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from pipeline import names
from pipeline.times import format_minutes, parse_minutes

Severity = Literal["low", "medium", "high", "critical"]

DEFAULT_READ_ACTIONS = (
    "getTable",
    "generateTemporaryTableCredential",
    "generateTemporaryVolumeCredential",
    "generateTemporaryPathCredential",
    "metadataAndPermissionsSnapshot",
    "deltaSharingQueriedTable",
    "deltaSharingQueriedTableChanges",
)
# Agents keep every event of the longest window in memory.
_LONGEST_MINUTES = 92 * 1_440


def _length(value: Any) -> str:
    minutes = parse_minutes("0m" if value == 0 else str(value))
    if minutes > _LONGEST_MINUTES:
        raise ValueError(f"{value} is too long; the most is {format_minutes(_LONGEST_MINUTES)}")
    return format_minutes(minutes)


def _window(value: str) -> str:
    if parse_minutes(value) == 0:
        raise ValueError("a window is at least 1m long")
    return value


def _not_blank(value: str) -> str:
    if not value:
        raise ValueError("a name cannot be empty")
    return value


def _group(value: str) -> str:
    if names.is_email(value):
        raise ValueError(f"{value} is a person; name a group, so that the alert outlives them")
    return value


def _table(pattern: str) -> str:
    if "*" not in pattern and "://" not in pattern and pattern.count(".") in (1, 3):
        remedy = f"{pattern}.*" if pattern.count(".") == 1 else "it under `columns`"
        raise ValueError(f"{pattern} is not catalog.schema.table; write {remedy}")
    return pattern


def _column(pattern: str) -> str:
    if "." not in pattern or ("*" not in pattern and pattern.count(".") < 3):
        raise ValueError(f"{pattern} is not catalog.schema.table.column")
    return pattern


Length = Annotated[str, BeforeValidator(_length)]
Window = Annotated[Length, AfterValidator(_window)]
Count = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
Name = Annotated[str, AfterValidator(names.fold_principal), AfterValidator(_not_blank)]
OwnerGroup = Annotated[Name, AfterValidator(_group)]
Pattern = Annotated[str, AfterValidator(names.fold_object), AfterValidator(_not_blank)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        """`groups:` with nothing under it is null in YAML, and means no groups."""
        if not isinstance(given, dict):
            return given
        return {
            key: value
            for key, value in given.items()
            if value is not None or key not in cls.model_fields or key in ("limit", "tables")
        }


class SensitiveRule(Section):
    name: str
    tables: tuple[Annotated[Pattern, AfterValidator(_table)], ...] = ()
    columns: tuple[Annotated[Pattern, AfterValidator(_column)], ...] = ()
    tags: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()
    allowed_groups: tuple[Name, ...] = ()
    owner: OwnerGroup | None = None

    @model_validator(mode="after")
    def _covers_something(self) -> "SensitiveRule":
        if not (self.tables or self.columns or self.tags):
            raise ValueError(f"rule {self.name!r} covers nothing; give it tables, columns or tags")
        return self

    @property
    def table_patterns(self) -> tuple[str, ...]:
        """A table that holds a sensitive column is a sensitive table."""
        return self.tables + tuple(column.rpartition(".")[0] for column in self.columns)


class CheckSettings(Section):
    enabled: bool = True
    owner: OwnerGroup | None = None
    severity: Severity | None = None


class ReadLimit(Section):
    reads: Count = 1000
    window: Window = "1h"


class ReadVolumeSettings(CheckSettings):
    limit: ReadLimit | None = ReadLimit()
    baseline: bool = True
    alerts_per_100_principal_weeks: Annotated[float, Field(gt=0, le=700)] = 5


class SensitiveBurstSettings(CheckSettings):
    reads: Count = 200
    tables: Count = 5
    window: Window = "1h"


class DeniedBurstSettings(CheckSettings):
    denials: Count = 20
    window: Window = "1h"


class SourceSilentSettings(CheckSettings):
    after: Window = "2h"
    # Feeds that were stopped on purpose, by the names that `status` shows.
    retired: tuple[str, ...] = ()


class Checks(Section):
    sensitive_read_by_non_member: CheckSettings = CheckSettings()
    sensitive_access_burst: SensitiveBurstSettings = SensitiveBurstSettings()
    unusual_read_volume: ReadVolumeSettings = ReadVolumeSettings()
    security_schema_change: CheckSettings = CheckSettings()
    direct_user_grant: CheckSettings = CheckSettings()
    sensitive_access_widened: CheckSettings = CheckSettings()
    person_owner: CheckSettings = CheckSettings()
    denied_access_burst: DeniedBurstSettings = DeniedBurstSettings()
    sensitive_copy_exposed: CheckSettings = CheckSettings()
    source_silent: SourceSilentSettings = SourceSilentSettings()

    def of(self, check: str) -> CheckSettings:
        settings: CheckSettings = getattr(self, check)
        return settings


class Reads(Section):
    actions: Annotated[tuple[str, ...], Field(min_length=1)] = DEFAULT_READ_ACTIONS


class Anonymising(Section):
    """Steps of lineage that sensitivity does not pass: by their target, their job or their text."""

    tables: tuple[Annotated[Pattern, AfterValidator(_table)], ...] = ()
    columns: tuple[Annotated[Pattern, AfterValidator(_column)], ...] = ()
    jobs: tuple[str, ...] = ()
    transforms: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()


class Policy(Section):
    version: Literal[1] = 1
    platform_owner: OwnerGroup = "platform-owners"
    groups: dict[Name, Annotated[tuple[Name, ...], BeforeValidator(lambda v: v or ())]] = {}
    admin_groups: tuple[Name, ...] = ("admins",)
    owners: dict[Pattern, OwnerGroup] = {}
    sensitive: tuple[SensitiveRule, ...] = ()
    anonymising: Anonymising = Anonymising()
    security_schemas: tuple[Pattern, ...] = ()
    allowed_lateness: Length = "24h"
    reads: Reads = Reads()
    checks: Checks = Checks()

    @property
    def check_windows(self) -> set[int]:
        """The minutes in each window that a check looks back over."""
        checks = self.checks
        windows = [checks.sensitive_access_burst.window, checks.denied_access_burst.window]
        if checks.unusual_read_volume.limit:
            windows.append(checks.unusual_read_volume.limit.window)
        return set(map(parse_minutes, windows))

    @property
    def rolling_windows(self) -> list[int]:
        """The minutes in each window for which agents keep read counts."""
        return sorted({5, 60, 1_440} | self.check_windows)
