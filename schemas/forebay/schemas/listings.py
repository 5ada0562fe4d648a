"""The pages that list spaces, stored candidates and past requests."""

from typing import Literal

from pydantic import Field

from forebay.schemas.bundle import Problem, Section
from forebay.schemas.candidate import Candidate
from forebay.schemas.continuity import Continuity
from forebay.schemas.events import Usage
from forebay.schemas.fields import Format, Model, Scope, Time

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
CandidateState = Literal[
    "current", "superseded", "historical", "not_yet_valid", "disputed", "expired", "revoked", "held", "discarded"
]


class StoredCandidate(Model):
    """The version of a candidate that is stored now."""

    space: str
    state: CandidateState
    successor: str | None = Field(None, description="The candidate that supersedes it for all of its readers.")
    candidate: Candidate


class PastRequest(Model):
    """One answer in the ledger. A watch has many, and so has a request id that was used again."""

    space: str
    request: str
    answer: str = Field(description="Identifies this answer in its space. `why` takes it.")
    time: Time = Field(description="When it was answered.")
    query: str = Field(description="The start of the query, on one line.")
    scope: Scope
    format: Format
    tokenizer: str | None = None
    reader: str | None = None
    budget: int
    tokens: int
    shares: dict[Section, int] = Field(description="Tokens by section.")
    continuity: Continuity | None = Field(None, description="Set for a step of a task.")
    usage: Usage | None = Field(None, description="The provider's figures, if a `feedback` event gave them.")
    is_recall: bool = Field(False, description="It answered a call of `forebay_recall`.")
    admitted: int = Field(description="How many candidates entered.")
    passed_over: int = Field(description="How many were relevant enough, and still left out.")
    hash: str = Field(description="The bundle's hash.")
    error: Problem | None = None
    watch: int | None = Field(None, description="The sequence number, for a bundle of a watch.")
    erased: bool = Field(False, description="An erasure took the query.")


class Page(Model):
    total: int = Field(description="How many match, over all pages.")
    next: str | None = Field(None, description="The `cursor` of the next page. The last page has none.")


class SpacePage(Page):
    items: tuple[str, ...] = Field(description="Names, in alphabetical order.")


class CandidatePage(Page):
    items: tuple[StoredCandidate, ...] = Field(description="Newest first, by the candidate's `time`.")


class RequestPage(Page):
    items: tuple[PastRequest, ...] = Field(description="Newest first.")
