"""Whose manifest a request extends."""

import orjson

from forebay.core.row import digest
from forebay.core.scopes import TASK, canonical
from forebay.schemas.request import Request


def reader_of(request: Request) -> str | None:
    """The key of its manifest within the space, or None if it has none. The request's tokenizer must be resolved."""
    if TASK not in request.scope or request.continuity == "off":
        return None
    thread = request.transcript.thread if request.transcript else None
    return digest(orjson.dumps([canonical(request.scope), request.format, request.tokenizer, request.reader or thread]))
