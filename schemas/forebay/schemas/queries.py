"""What can be asked about stored data. Each query is defined once, for the client, its back ends and the gateway.

A query's `path` is its route under `/v1`, its fields are the route's parameters, and its docstring describes the route.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from forebay.schemas.codec import describe
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Event
from forebay.schemas.fields import AnyCase, Model, Name, NotBool, Scope, Source, Time, parse_time
from forebay.schemas.listings import MAX_PAGE_SIZE, PAGE_SIZE, CandidatePage, CandidateState, RequestPage, SpacePage
from forebay.schemas.outputs import DeadLetter
from forebay.schemas.reports import Explanation, Funnel, History, Remembered, Replayed, SharedSpaces, Tuning

Result = TypeVar("Result")
_PERIOD = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?( UTC)?")


def _well_formed(value: object) -> object:
    """A lone surrogate was stored as U+FFFD, so it is looked for as that."""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value


def _to_its_end(value: object) -> object:
    """A day, a minute or a second that is written without a zone ends a range only when it is over."""
    if isinstance(value, str) and (found := _PERIOD.fullmatch(value.strip().upper())):
        length = timedelta(seconds=1) if found[2] else timedelta(minutes=1) if found[1] else timedelta(days=1)
        return parse_time(value) + (length - timedelta.resolution)
    return value


EndTime = Annotated[Time, BeforeValidator(_to_its_end)]


class Query(Model, Generic[Result]):
    path: ClassVar[str]
    method: ClassVar[str] = "GET"
    # What the gateway asks of a token.
    needs_operator: ClassVar[bool] = False
    covers_whole_spaces: ClassVar[bool] = False

    @classmethod
    def of(cls, /, **fields: object) -> Self:
        """Check a caller's arguments. One that is None keeps its default."""
        try:
            return cls.model_validate(
                {name: _well_formed(value) for name, value in fields.items() if value is not None}
            )
        except ValidationError as error:
            raise InvalidRecord(describe(error, cls)) from None

    @classmethod
    def result_type(cls) -> Any:
        return next(given[0] for base in cls.__mro__ if (given := base.__pydantic_generic_metadata__["args"]))  # type: ignore[attr-defined]


class SpaceQuery(Query[Result], Generic[Result]):
    space: Name | None = Field(None, description="By default, every space that the caller may read.")


class Search(Model):
    """What every listing takes."""

    search: str = Field("", max_length=1000, description="Words that must all occur, in any order and letter case.")
    cursor: str | None = Field(None, description="The `next` of the page before.")
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE), NotBool] = Field(PAGE_SIZE, description="The page size.")


class SpaceSearch(Query[SpacePage], Search):
    """The spaces that have held a candidate."""

    path = "spaces"


class CandidateSearch(SpaceQuery[CandidatePage], Search):
    """The candidates that are stored now, each with its state. `search` looks in the id, text and shorter forms."""

    path = "candidates"
    scope: Scope = Field(default_factory=dict, description="Only what carries all of these labels.")
    id: Name | None = Field(None, description="Only the candidate with this id, in whatever state.")
    source: Source | None = Field(None, description="Only this source.")
    state: Annotated[CandidateState, AnyCase] | None = Field(None, description="By default, all but `discarded`.")


class RequestSearch(SpaceQuery[RequestPage], Search):
    """The requests that were answered within the replay window. `search` looks in the query and the request's id."""

    path = "requests"
    scope: Scope = Field(default_factory=dict, description="Only what carries all of these labels.")
    task: Name | None = Field(None, description="Only requests of this task.")
    request: Name | None = Field(None, description="Only requests with this id.")
    since: Time | None = Field(None, description="Only requests answered at or after this time.")
    until: EndTime | None = Field(None, description="Only requests answered by this time, or by the end of this day.")


class Why(SpaceQuery[Explanation]):
    """Why candidates entered a past bundle, or did not."""

    path = "explain"
    request: Name = Field(description="The request's id.")
    candidate: Name | None = Field(None, description="By default, all that the bundle lists.")
    answer: str | None = Field(
        None, min_length=1, description="An answer's id or a bundle's hash. By default, the latest."
    )

    @property
    def subject(self) -> str:
        """What was looked for, for the message that says that it is not there."""
        which = f" with the answer {self.answer!r}" if self.answer else ""
        return f"request {self.request!r}{which} within the replay window"


class HistoryOf(SpaceQuery[History]):
    """A candidate's versions, its verdicts and the bundles that carried it."""

    path = "history"
    candidate: Name = Field(description="The candidate's id.")


class Funnels(SpaceQuery[list[Funnel]]):
    """For each space: what was remembered, shortlisted, admitted, used, helpful and stale."""

    path, covers_whole_spaces = "funnel", True


class Grants(SpaceQuery[list[SharedSpaces]]):
    """The shared spaces of each space that has a grant."""

    path = "grants"


class Reviews(SpaceQuery[list[Remembered]]):
    """What the write gate holds, by space and id. Publish a `review` event to decide."""

    path, needs_operator = "reviews", True


class ReplayOrder(SpaceQuery[Iterator[Replayed]]):
    """Verify past bundles, or try another policy on them."""

    path, method, needs_operator, covers_whole_spaces = "replay", "POST", True, True
    request: Name | None = Field(None, description="Only requests with this id.")
    since: Time | None = Field(None, description="Only requests answered at or after this time.")
    until: EndTime | None = Field(None, description="Only requests answered by this time, or by the end of this day.")
    policy: dict[str, Any] | None = Field(
        None, description="A policy file's values. Show what they would have changed."
    )


class TuneOrder(SpaceQuery[Tuning]):
    """Fit a policy to the space's feedback and recalls, and test it on later requests. Nothing is stored."""

    path, method, needs_operator, covers_whole_spaces = "tune", "POST", True, True
    space: Name = Field(description="The space.")
    policy: dict[str, Any] | None = Field(
        None, description="The values of the policy to start from. By default, that of the latest request."
    )


class Export(SpaceQuery[Iterator[Event]]):
    """The space as events, from which publishing recreates it."""

    path, needs_operator, covers_whole_spaces = "export", True, True
    space: Name = Field(description="The space.")
    with_erasures: bool = Field(False, description="Include its erasures. Published, they erase in the target too.")


class DeadLetters(SpaceQuery[Iterator[DeadLetter]]):
    """The refused records that are still kept, each with its cause."""

    path, needs_operator, covers_whole_spaces = "dead-letters", True, True


QUERIES: tuple[type[Query[Any]], ...] = (
    *(SpaceSearch, CandidateSearch, RequestSearch),
    *(Why, HistoryOf, Funnels, Grants, Reviews, ReplayOrder, TuneOrder, Export, DeadLetters),
)
