"""Identifies a request's reader. Each reader of a task has its own manifest."""

import orjson

from forebay.core.row import digest
from forebay.core.scopes import TASK, canonical
from forebay.schemas.request import Request


def reader_of(request: Request) -> str | None:
    """Return the key of the request's manifest, or None if it keeps none. Its tokenizer must be resolved."""
    if TASK not in request.scope or request.continuity == "off":
        return None
    thread = request.transcript.thread if request.transcript else None
    return digest(orjson.dumps([canonical(request.scope), request.format, request.tokenizer, request.reader or thread]))
