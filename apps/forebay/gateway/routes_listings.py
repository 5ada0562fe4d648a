"""The routes that list spaces, stored candidates and past requests, in pages."""

from typing import Any, TypeVar

from fastapi import APIRouter
from starlette.responses import Response

from forebay.client.searches import checked_search
from forebay.gateway.answers import answer
from forebay.gateway.openapi import documented, ref
from forebay.gateway.state import CallContext, Calling
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.listings import CandidatePage, CandidateSearch, RequestPage, RequestSearch, Search, SpacePage

S = TypeVar("S", bound=Search)
router = APIRouter(prefix="/v1", tags=["audit"])


@router.get("/spaces", **documented(ref(SpacePage), query=Search))
async def spaces(call: Calling) -> Response:
    """The spaces that the token may read."""
    return await call.run(lambda: answer(call.tenant.listings.spaces(_search_in(call, Search))))


@router.get("/candidates", **documented(ref(CandidatePage), query=CandidateSearch))
async def candidates(call: Calling) -> Response:
    """The candidates that are stored now, each with its state."""
    return await call.run(lambda: answer(call.tenant.listings.candidates(_search_in(call, CandidateSearch))))


@router.get("/requests", **documented(ref(RequestPage), query=RequestSearch))
async def requests(call: Calling) -> Response:
    """The requests that were answered within the replay window."""
    return await call.run(lambda: answer(call.tenant.listings.requests(_search_in(call, RequestSearch))))


def _search_in(call: CallContext, kind: type[S]) -> S:
    """An unknown parameter is refused, since a misspelt filter would list everything."""
    fields: dict[str, Any] = dict(call.request.query_params)
    if "scope" in fields:
        try:
            fields["scope"] = load_json(fields["scope"].encode())
        except InvalidRecord:
            raise InvalidRecord('`scope`: write it as a JSON object, such as {"user":"ana"}') from None
    return checked_search(kind, **fields)
