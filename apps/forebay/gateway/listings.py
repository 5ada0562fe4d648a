"""The listings as one token may see them. Hidden rows are dropped before paging, so no total or cursor counts them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from forebay.client.backend import Backend
from forebay.core.audit.paging import candidate_page, request_page, space_page
from forebay.core.scopes import TASK, carries, values
from forebay.gateway import outbound
from forebay.gateway.inbound import check_space
from forebay.gateway.token_scope import TokenScope
from forebay.gateway.tokens import Grant
from forebay.schemas.listings import (
    CandidatePage,
    CandidateSearch,
    PastRequest,
    RequestPage,
    RequestSearch,
    ScopedSearch,
    Search,
    SpacePage,
)

S = TypeVar("S", bound=Search)
C = TypeVar("C", bound=ScopedSearch)


class Listings:
    def __init__(self, backend: Backend, grant: Grant, token_scope: TokenScope) -> None:
        self._backend, self._grant, self._token_scope = backend, grant, token_scope

    def spaces(self, search: Search) -> SpacePage:
        """List the token's spaces. A scoped token is told only of those that hold a candidate of its own."""
        if self._token_scope.tied:
            stored = self._across(self._backend.candidates, CandidateSearch())
            return space_page((row.space for row in stored if self._token_scope.may_read(row.candidate.scope)), search)
        return space_page(self._space_names(), search)

    def candidates(self, search: CandidateSearch) -> CandidatePage:
        if self._sees_everything(search):
            return self._backend.candidates(search)
        stored = self._across(self._backend.candidates, search)
        own = (
            outbound.shown_stored(self._token_scope, row)
            for row in stored
            if self._token_scope.may_read(row.candidate.scope)
        )
        return candidate_page((row for row in own if carries(row.candidate.scope, search.scope)), search)

    def requests(self, search: RequestSearch) -> RequestPage:
        if self._sees_everything(search):
            return self._backend.requests(search)

        def is_wanted(row: PastRequest) -> bool:
            return (
                search.request in (None, row.request)
                and (search.task is None or search.task in values(row.scope, TASK))
                and carries(row.scope, search.scope)
            )

        # The caller's names lack the prefix that they are stored under, so they are matched here.
        stored = self._readable_requests(search.model_copy(update={"request": None, "task": None}))
        own = (outbound.shown_request(self._token_scope, row) for row in stored)
        return request_page(filter(is_wanted, own), search)

    def find_answer(self, space: str | None, request: str, answer: str | None) -> PastRequest | None:
        """Find the stored answer that a scoped token means. Its own request is preferred to one made for it."""
        for name in (self._token_scope.private(request, "request"), request):
            for row in self._readable_requests(RequestSearch(space=space).model_copy(update={"request": name})):
                if answer in (None, row.answer, row.hash):
                    return row
        return None

    def _readable_requests(self, search: RequestSearch) -> Iterator[PastRequest]:
        return (
            row for row in self._across(self._backend.requests, search) if self._token_scope.could_have_asked(row.scope)
        )

    def _sees_everything(self, search: ScopedSearch) -> bool:
        if search.space is not None:
            check_space(self._grant, search.space)
        return not self._token_scope.tied and (search.space is not None or self._grant.has_every_space)

    def _across(self, read: Callable[[C], Any], search: C) -> Iterator[Any]:
        """Every match that carries the token's labels, in every space that the search and the token cover."""
        is_one_read = search.space is not None or self._grant.has_every_space
        for space in [search.space] if is_one_read else self._space_names():
            yield from _all_pages(read, search.model_copy(update={"space": space, "scope": self._token_scope.tied}))

    def _space_names(self) -> list[str]:
        return [name for name in _all_pages(self._backend.spaces, Search()) if self._grant.reaches(name)]


def _all_pages(read: Callable[[S], Any], search: S) -> Iterator[Any]:
    """Yield every item. Each page costs a read of the ledger, so this asks for one page of unlimited size."""
    cursor = None
    while True:
        page = read(search.model_copy(update={"cursor": cursor, "limit": sys.maxsize}))
        yield from page.items
        if (cursor := page.next) is None:
            return
