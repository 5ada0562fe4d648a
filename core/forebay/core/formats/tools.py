"""A tool definition in any provider's spelling, what every provider demands of its schema, and its credentials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from forebay.core.formats.message import (
    ANTHROPIC,
    CHAT,
    COMMON,
    MCP,
    RESPONSES,
    Json,
    Unreadable,
    member,
    parse_object,
    string,
    to_json,
)
from forebay.core.row import is_tool
from forebay.schemas.candidate import Candidate

TOOL_CHOICE = "tool_choice"
_SHOWN_BESIDE_TOOLS = ("response_format", "text", "output_config", "output_format", "functions")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_DEFINITION_KEYS = ("type", "function", "description", *_SCHEMA_KEYS)
# The types of tools whose results come back in the transcript.
_RUN_BY_THE_AGENT = re.compile(r"function|custom|namespace|apply_patch|(local_)?shell|(bash|text_editor|memory)_\d+")
_DATED_TYPE = re.compile(r"\w+_20\d{6}|mcp_toolset|tool_search_tool_\w+")
_RESPONSES_TOOL = re.compile(
    r"custom|mcp|namespace|(local_)?shell|apply_patch|code_interpreter|image_generation|(file|tool)_search"
    r"|web_search\w*|computer\w*|clock|programmatic_tool_calling|video_read"
)
_PYTHON_TYPES = {"dict": "object", "list": "array", "tuple": "array", "float": "number", "int": "integer"}
_PYTHON_TYPES |= {"str": "string", "bool": "boolean"}
COMBINERS = ("allOf", "anyOf", "oneOf")
C = TypeVar("C", bound=Candidate)
_SECRET_KEY = re.compile(r"headers|\w*(authorization|secrets?|password|api_?key)|\w*_token", re.IGNORECASE)
# A parameter may well be called `password`. That names an input, and holds no secret.
_INPUT_KEYS = (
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


@dataclass(frozen=True, slots=True)
class Tool:
    """A parsed tool definition, which was written in `format`. `raw` is set for a tool that is not a function."""

    name: str
    description: str = ""
    schema: Json | None = None
    strict: bool = False
    format: str = MCP
    raw: Json | None = None
    is_deferred: bool = False

    @property
    def text(self) -> str:
        own = {"name": self.name, "description": self.description, "parameters": self.schema}
        return to_json(self.raw or {key: value for key, value in own.items() if value})


def read_tool(value: Json) -> Tool:
    """Parse a definition, or raise Unreadable. A tool of an unknown type is treated as a built-in one."""
    kind, is_deferred = string(value, "type"), value.get("defer_loading") is True
    if kind not in ("", "function") and "function" not in value and (kind != "custom" or "input_schema" not in value):
        custom = member(value, "custom")
        format = ANTHROPIC if _DATED_TYPE.fullmatch(kind) else RESPONSES if _RESPONSES_TOOL.fullmatch(kind) else COMMON
        if format != COMMON or value.keys().isdisjoint(("description", *_SCHEMA_KEYS)):
            raw = {key: inner for key, inner in without_credentials(value).items() if key != "cache_control"}
            name = string(custom or value, "name", "server_label", "mcp_server_name") or kind
            return Tool(name, format=CHAT if custom else format, raw=raw, is_deferred=is_deferred)
    function = member(value, "function") or value
    if not (name := string(function, "name")):
        raise Unreadable("it has no `name`")
    schema = next((function[key] for key in _SCHEMA_KEYS if isinstance(function.get(key), dict)), None)
    is_function, is_nested = kind == "function", function is not value
    format = (CHAT if is_nested else RESPONSES) if is_function else ANTHROPIC if "input_schema" in value else MCP
    return Tool(
        name, string(function, "description"), schema, function.get("strict") is True, format, None, is_deferred
    )


def looks_like_tool(value: Json) -> bool:
    """Whether an object that is no message is a tool's definition, and not a request or a result."""
    if "content" in value or "tools" in value:
        return value.get("type") == "namespace"
    try:
        return read_tool(value).raw is not None or not value.keys().isdisjoint(_DEFINITION_KEYS)
    except Unreadable:
        return value.get("type") == "function"


def may_be_hosted(tool: Json) -> bool:
    """Whether the provider may run it. OpenAI runs a `shell` if it has an environment that is not the local one."""
    is_agents = _RUN_BY_THE_AGENT.fullmatch(str(tool.get("type") or "function"))
    return not is_agents or member(tool, "environment").get("type") not in (None, "local")


def needs_repair(schema: Json | None) -> bool:
    """Whether it has Python's names for types, or alternatives at its top."""
    return schema is not None and (_in_json_types(schema) != schema or not schema.keys().isdisjoint(COMBINERS))


def object_schema(schema: Json | None) -> Json:
    """The schema with an object at its top, and no alternatives there: the APIs refuse anything else."""
    schema = _in_json_types(schema or {})
    properties = member(schema, "properties")
    for combiner in COMBINERS:
        branches = schema.pop(combiner, None)
        for branch in branches if isinstance(branches, list) else ():
            properties = {**member(branch, "properties"), **properties} if isinstance(branch, dict) else properties
    required = schema.get("required", [])
    if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
        del schema["required"]
    return {**schema, "type": "object", "properties": properties}


def _in_json_types(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    fixed = dict(schema)
    if (kind := string(schema, "type")) == "any":
        del fixed["type"]
    elif kind:
        fixed["type"] = _PYTHON_TYPES.get(kind, kind)
    if properties := member(schema, "properties"):
        fixed["properties"] = {name: _in_json_types(inner) for name, inner in properties.items()}
    if "items" in schema:
        fixed["items"] = _in_json_types(schema["items"])
    return fixed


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
    if key in _INPUT_KEYS:
        return value
    if isinstance(value, dict):
        return without_credentials(value)
    if isinstance(value, list):
        return [_cleaned(key, entry) for entry in value]
    if key in ("server_url", "url") and isinstance(value, str) and (url := _URL.fullmatch(value)):
        return url[1] + url[2]
    return value


def shown_beside_tools(body: Mapping[str, Any]) -> Json:
    """The members of a request that the model reads as it reads tools, such as the schema of its answer."""
    return {key: value for key in _SHOWN_BESIDE_TOOLS if (value := body.get(key)) and _is_shown(key, value)}


def _is_shown(key: str, value: object) -> bool:
    """`text` and `output_config` also hold settings, which the model does not see."""
    return key not in ("text", "output_config") or (isinstance(value, Mapping) and bool(value.get("format")))


def forces_a_call(choice: object) -> bool:
    return (choice.get("type") if isinstance(choice, dict) else choice) in ("required", "any")


def names_chosen(choice: object) -> list[str]:
    """Every word in a `tool_choice` that may be a tool's name."""
    if isinstance(choice, dict):
        own = [name for key in ("name", "type", "server_label") if isinstance(name := choice.get(key), str)]
        return [*own, *names_chosen(list(choice.values()))]
    return [name for inner in choice for name in names_chosen(inner)] if isinstance(choice, list) else []


def without_tools(body: Json) -> Json:
    """The APIs refuse an empty list, and a choice among no tools."""
    return {key: value for key, value in body.items() if key not in ("tools", TOOL_CHOICE, "parallel_tool_calls")}
