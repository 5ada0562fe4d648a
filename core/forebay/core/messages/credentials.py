"""Takes the credentials out of a tool's definition, so that they reach neither the ledger nor a prompt."""

import re
from typing import Any, TypeVar

from forebay.core.messages.parts import Json, parse_object, to_json
from forebay.core.row import is_tool
from forebay.schemas.candidate import Candidate

C = TypeVar("C", bound=Candidate)
_SECRET_KEY = re.compile(r"headers|\w*(authorization|secrets?|password|api_?key)|\w*_token", re.IGNORECASE)
# A parameter may well be called `password`. That names an input, and holds no secret.
_SCHEMA_KEYS = (
    "properties",
    "parameters",
    "input_schema",
    "inputSchema",
    "output_schema",
    "outputSchema",
    "input_examples",
    "schema",
)
_URL = re.compile(r"(\w+://)(?:[^/?#]*@)?([^?#]*).*", re.DOTALL)


def without_credentials(definition: Json) -> Json:
    """The definition without its tokens and headers, and with no password or query string in a server's address."""
    return {key: _cleaned(key, value) for key, value in definition.items() if not _SECRET_KEY.fullmatch(key)}


def without_tool_credentials(candidate: C) -> C:
    """The candidate with no credentials in its text or `native`, if it is a provider's tool that was put by hand."""
    changes: dict[str, object] = {}
    if is_tool(candidate):
        if (
            (given := parse_object(candidate.text))
            and "type" in given
            and (bare := without_credentials(given)) != given
        ):
            changes["text"] = to_json(bare)
        if (native := candidate.native) and (bare := without_credentials(native.value)) != native.value:
            changes["native"] = native.model_copy(update={"value": bare})
    return candidate.model_copy(update=changes) if changes else candidate


def _cleaned(key: str, value: Any) -> Any:
    if key in _SCHEMA_KEYS:
        return value
    if isinstance(value, dict):
        return without_credentials(value)
    if isinstance(value, list):
        return [_cleaned(key, entry) for entry in value]
    if key in ("server_url", "url") and isinstance(value, str) and (url := _URL.fullmatch(value)):
        return url[1] + url[2]
    return value
