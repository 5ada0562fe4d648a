"""Answers a query as one token may see it. Hidden rows are dropped before paging, so no total or cursor counts them."""

import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any, cast

from forebay.client.transports.base import Backend, Result
from forebay.core.audit.explain import unseen
from forebay.core.audit.listings import candidate_page, request_page, space_page
from forebay.core.scopes import TASK, carries, values
from forebay.gateway import outbound
from forebay.gateway.inbound import check_space
from forebay.gateway.token_scope import TokenScope, forbidden
from forebay.gateway.tokens import Grant
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused
from forebay.schemas.listings import PastRequest, StoredCandidate
from forebay.schemas.queries import (
    CandidateSearch,
    Funnels,
    Grants,
    HistoryOf,
    Query,
    RequestSearch,
    Reviews,
    SpaceQuery,
    SpaceSearch,
    Why,
)
from forebay.schemas.reports import Explanation, History, Remembered


class TokenReader:
    def __init__(self, backend: Backend, grant: Grant, token_scope: TokenScope) -> None:
        self._backend, self._grant, self._scope = backend, grant, token_scope

    def read(self, query: Query[Result]) -> Result:
        if query.needs_operator and self._grant.role != "operator":
            raise forbidden("this takes an operator's token")
        if query.covers_whole_spaces:
            self.need_no_scope()
        if not isinstance(query, SpaceQuery):
            names = (row.space for row in self._candidates(CandidateSearch())) if self._scope.tied else self._spaces()
            return cast(Result, space_page(names, cast(SpaceSearch, query)))
        query = query.model_copy(update={"space": self.narrowed(query.space)})
        sees_all = not self._scope.tied and (query.space is not None or self._grant.has_every_space)
        return cast(Result, self._backend.read(query) if sees_all else self._filtered(query))

    def narrowed(self, space: str | None) -> str | None:
        """Check the space that the caller named. With none, a token for a single space means that one."""
        if space is not None:
            check_space(self._grant, space)
        elif not self._grant.has_patterns and len(self._grant.spaces) == 1:
            return self._grant.spaces[0]
        return space

    def need_no_scope(self) -> None:
        if self._scope.tied:
            raise forbidden("this covers whole spaces, so it takes a token without a scope")

    def _filtered(self, query: SpaceQuery[Any]) -> object:
        match query:
            case Why() | HistoryOf() if query.space is None:  # A search of all would reveal where else a name is used.
                raise InvalidRecord("`space`: this token must name one")
            case Why():
                return self._why(query)
            case HistoryOf():
                return self._own_history(query)
            case CandidateSearch():
                stored = (outbound.shown_stored(self._scope, row) for row in self._candidates(query))
                return candidate_page((row for row in stored if carries(row.candidate.scope, query.scope)), query)
            case RequestSearch():
                # The caller's names lack the prefix that they are stored under, so they are matched here.
                past = self._requests(query.model_copy(update={"request": None, "task": None}))
                shown = (outbound.shown_request(self._scope, row) for row in past)
                return request_page((row for row in shown if _is_wanted(query, row)), query)
            case Reviews():
                return [own for held in self._across(query) if (own := outbound.own_remembered(self._scope, held))]
            case Funnels() | Grants():
                return list(self._across(query))
        return self._across(query)

    def _why(self, query: Why) -> Explanation:
        # The token's own request is preferred to one that was made for it.
        names = self._scope.private(query.request, "request"), query.request
        rows = (row for name in names for row in self._requests(RequestSearch(space=query.space, request=name)))
        if (past := next((row for row in rows if query.answer in (None, row.answer, row.hash)), None)) is None:
            raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no {query.subject}")
        try:
            found = self._backend.read(query.model_copy(update={"request": past.request, "answer": past.answer}))
        except Refused as refusal:
            # The back end's message says why the candidate was hidden, and so that it exists.
            if refusal.code is ErrorCode.NOT_FOUND and query.candidate is not None and not past.erased:
                raise Refused(refusal.code, unseen(query.candidate)) from None
            raise Refused(refusal.code, refusal.message.replace(self._scope.prefix, "")) from None
        return outbound.shown_explanation(self._scope, found)

    def _own_history(self, query: HistoryOf) -> History:
        def history(id: str) -> History | None:
            try:
                return self._backend.read(query.model_copy(update={"candidate": id}))
            except Refused as refusal:
                if refusal.code is ErrorCode.NOT_FOUND:
                    return None
                raise

        def is_own(id: str) -> bool:
            return (other := history(id)) is not None and outbound.is_own_now(self._scope, other)

        whole = history(query.candidate)
        if (own := whole and outbound.own_history(self._scope, whole, is_own)) is None:
            raise Refused(ErrorCode.NOT_FOUND, "no candidate with that id has this token's labels")
        return own

    def _across(self, query: SpaceQuery[Any]) -> Iterator[Any]:
        """The reports of every space that both the query and the token cover."""
        if query.space is None and not self._grant.has_patterns:
            each = (query.model_copy(update={"space": space}) for space in sorted(set(self._grant.spaces)))
            return chain.from_iterable(map(self._backend.read, each))
        reports = self._backend.read(query)
        return (r for r in reports if self._grant.reaches((r.verdict if isinstance(r, Remembered) else r).space))

    def _candidates(self, search: CandidateSearch) -> Iterator[StoredCandidate]:
        return (row for row in self._matches(search) if self._scope.may_read(row.candidate.scope))

    def _requests(self, search: RequestSearch) -> Iterator[PastRequest]:
        return (row for row in self._matches(search) if self._scope.could_have_asked(row.scope))

    def _matches(self, search: CandidateSearch | RequestSearch) -> Iterator[Any]:
        """Every match that carries the token's labels, in every space that the search and the token cover."""
        for space in [search.space] if search.space is not None or self._grant.has_every_space else self._spaces():
            yield from self._all_pages(search.model_copy(update={"space": space, "scope": self._scope.tied}))

    def _spaces(self) -> list[str]:
        return [name for name in self._all_pages(SpaceSearch()) if self._grant.reaches(name)]

    def _all_pages(self, search: Query[Any]) -> Iterator[Any]:
        cursor = None
        while True:
            page = self._backend.read(search.model_copy(update={"cursor": cursor, "limit": sys.maxsize}))
            yield from page.items
            if (cursor := page.next) is None:
                return


def _is_wanted(search: RequestSearch, row: PastRequest) -> bool:
    is_of_task = search.task is None or search.task in values(row.scope, TASK)
    return search.request in (None, row.request) and is_of_task and carries(row.scope, search.scope)
