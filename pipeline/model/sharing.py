"""Making cases and alerts by the hundred thousand, which mostly differ in a few fields.

Those whose details are equal share one object for them. Whatever follows from the details, such
as a severity or an incident's traits, is then worked out once for all.
"""

from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json, to_json

Model = TypeVar("Model", bound=BaseModel)

# Of each cache that is keyed by details.
KINDS_CACHED = 4_096
_set_fields, _set_given, _set_extra, _set_private = (
    BaseModel.__dict__[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


class SharedDetails(dict[str, Any]):
    """Details that must never be changed. They hash by identity, so they are a cheap cache key."""

    __slots__ = ("text",)
    __hash__ = object.__hash__  # type: ignore[assignment]
    text: bytes


@lru_cache(maxsize=KINDS_CACHED)
def details_in(text: bytes) -> SharedDetails:
    """Parse details. Raises ValueError unless they are a JSON object."""
    if not isinstance(found := from_json(text), dict):
        raise ValueError("the details are no JSON object")
    details = SharedDetails(found)
    details.text = text
    return details


def shared(details: dict[str, Any]) -> SharedDetails:
    """The details as they are after a trip through JSON."""
    if type(details) is SharedDetails:
        return details
    return details_in(to_json(details, inf_nan_mode="null"))


def changed(model: Model, fields: dict[str, Any]) -> Model:
    """As `model_copy(update=fields)` in a third of the time. Nothing is validated."""
    copy = object.__new__(type(model))
    _set_fields(copy, model.__dict__ | fields)
    _set_given(copy, model.__pydantic_fields_set__)
    _set_extra(copy, None)
    _set_private(copy, None)
    return copy
