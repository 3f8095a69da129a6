"""The alert: a case with its owning group, in the form that the alerts topic carries."""

from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field

from pipeline.model.cases import SEVERITY_RANKS, Severity
from pipeline.model.sharing import SharedDetails, changed, details_in, shared

State = Literal["open", "acknowledged", "resolved", "suppressed", "withdrawn"]
HIT_STATES = ("open", "acknowledged")

# The Kafka header on a revision that corrects the past, and should page nobody. It is not in the
# document, because whether a finding came on time or late may differ between runs.
CORRECTION_HEADER = "auditline-correction"

# On a revision that is news: it is no correction, and no replay of history caused it.
NOTIFY_HEADER = "auditline-notify"

# They come last in a document. No text before them can hold this, since its quotes are escaped.
_DETAILS = b',"details":'


class Alert(BaseModel):
    """One revision of one alert. The highest revision under an id is current."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    id: str
    revision: int = Field(ge=1, lt=2**31)
    state: State
    check: str
    severity: Severity
    principal: str | None
    object: str | None
    owner_group: str
    owner_source: str
    first_event_time: str | None
    last_event_time: str | None
    detected_at: str
    count: int
    summary: str
    evidence: list[str]
    details: dict[str, Any]

    @staticmethod
    def of_document(document: bytes | None) -> "Alert":
        """Parse what anybody may have written. Raises ValueError if it is no alert."""
        alert = Alert.model_validate_json(document or b"")
        return changed(alert, {"details": shared(alert.details)})

    @staticmethod
    def of_own_document(document: bytes) -> "Alert":
        """Parse what `document` gave, without validating it."""
        head, _, details = document.partition(_DETAILS)
        if not details:
            return Alert.model_validate_json(document)
        fields = orjson.loads(head + b"}")
        del fields["schema"]
        fields["details"] = details_in(details[:-1])
        return changed(BLANK, fields)

    def document(self) -> bytes:
        """What `model_dump_json` gives. Shared details are not written out again."""
        if type(details := self.details) is not SharedDetails:
            return self.model_dump_json().encode()
        fields = {"schema": 1, **self.__dict__, "details": orjson.Fragment(details.text)}
        del fields["schema_version"]
        # A copy, because orjson's own result takes a kilobyte or more however short it is.
        return bytes(memoryview(orjson.dumps(fields)))

    @property
    def is_hit(self) -> bool:
        return self.state in HIT_STATES

    def same_content_as(self, other: "Alert") -> bool:
        """Whether the two are equal apart from their revision and the time of detection."""
        bookkeeping = {"revision": self.revision, "detected_at": self.detected_at}
        return self.__dict__ == {**other.__dict__, **bookkeeping}

    def urgency(self) -> tuple[bool, int, str, str, str]:
        """A sort key that puts what needs action first."""
        rank = SEVERITY_RANKS["critical"] - SEVERITY_RANKS[self.severity]
        return not self.is_hit, rank, self.check, self.first_event_time or "", self.id


# What `changed` fills in.
BLANK = Alert.model_construct(None, **dict.fromkeys(Alert.model_fields) | {"schema_version": 1})
