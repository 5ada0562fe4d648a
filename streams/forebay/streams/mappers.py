"""Mapper plug-ins, which turn the records of an operator's own topics into Forebay's events."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Protocol

from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Event

_GROUP = "forebay.mappers"
# Named as an entry point would name it, because it lives in a layer that this one may not import.
_BUILT_IN = {"otel-genai": "forebay.ingest.otel_genai:GenAIMapper"}


@dataclass(frozen=True)
class SourceRecord:
    """One Kafka record. For a CloudEvent, `value` is its data and `cloud_event` holds its attributes."""

    topic: str
    key: bytes | None
    value: bytes | None
    time: datetime
    headers: Mapping[str, bytes] = field(default_factory=dict)
    cloud_event: Mapping[str, Any] | None = None
    # The space that the operator gave the topic, if any.
    space: str | None = None


class Mapper(Protocol):
    """Converts records to events. It is created with no arguments, is shared by threads, and may see a record twice."""

    def map(self, record: SourceRecord) -> Iterable[Event | Mapping[str, Any] | InvalidRecord]:
        """The events for one record, in order, or none to ignore it.

        Raising makes the record a dead letter and applies none of it. An `InvalidRecord` among the events makes a
        dead letter too, and the other events still apply.
        """


@cache
def load_mapper(name: str) -> Mapper:
    found = {point.name: point for point in entry_points(group=_GROUP)}
    found |= {name: EntryPoint(name, target, _GROUP) for name, target in _BUILT_IN.items()}
    if name not in found:
        raise SetupError(f"no installed package has a mapper {name!r} in `{_GROUP}`; there are: {', '.join(found)}")
    try:
        mapper: Mapper = found[name].load()()
    except ModuleNotFoundError as error:
        remedy = "in Forebay's checkout, run: pip install '.[otel]'" if name in _BUILT_IN else "install it"
        raise SetupError(f"the mapper {name!r} needs the module {error.name}; {remedy}") from None
    return mapper
