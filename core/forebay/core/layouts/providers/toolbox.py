"""Capabilities as tool definitions, whether they came as a provider's own, as JSON or as prose."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from forebay.core.formats import (
    COMMON,
    Format,
    Json,
    Tool,
    UniqueNames,
    Unreadable,
    needs_repair,
    object_schema,
    parse_object,
    read_tool,
)
from forebay.core.layouts.base import Placed
from forebay.core.layouts.labels import escape
from forebay.core.layouts.providers.roles import mark
from forebay.core.sharing import plain_id
from forebay.schemas.candidate import Candidate
from forebay.schemas.continuity import RECALL_TOOL

_LEADING_NAME = re.compile(r"\s*(?:([\w.-]{1,64})\(|([a-z][\w.-]{0,63}|[A-Z]\w*[_.][\w.]+):\s)", re.ASCII)
RECALL = Tool(
    RECALL_TOOL,
    "Get a cleared or cut text by its handle, or earlier turns, memories, documents and more tools by a query. "
    "Its markers are in no file: never copy one.",
    {
        "type": "object",
        "properties": {"handle": {"type": "string"}, "query": {"type": "string"}, "page": {"type": "integer"}},
    },
)


@dataclass
class Toolbox:
    definitions: list[Json] = field(default_factory=list)
    # The items behind each definition. Equal tools of two servers are offered once.
    items: list[list[Placed]] = field(default_factory=list)
    # The offered name of each tool whose own name the provider would refuse.
    renamed: dict[str, str] = field(default_factory=dict)
    # The own name of each tool that is offered under another.
    own_names: dict[str, str] = field(default_factory=dict)

    @cached_property
    def deferred(self) -> dict[str, Json]:
        return {each["name"]: each for each in self.definitions if each.get("defer_loading") and "name" in each}


def tool_in(candidate: Candidate) -> Tool:
    tool = _defined(candidate.native.value if candidate.native else None) or _defined(parse_object(candidate.text))
    if tool is None:
        found = _LEADING_NAME.match(candidate.text)
        tool = Tool(found[1] or found[2] if found else plain_id(candidate.id), candidate.text)
    return tool


def can_offer(candidate: Candidate, tool: Tool, writer: Format) -> bool:
    """Whether the tool can be offered in this format. One provider's built-in tool means nothing to another."""
    is_published = candidate.native is not None and candidate.native.digest is not None
    format = candidate.native.format if candidate.native and is_published else tool.format
    return tool.raw is None or format == writer.name or (is_published and format == COMMON)


def definition(item: Placed, tool: Tool, name: str, writer: Format, is_callers: bool = False) -> Json:
    """The definition as it was published, where the provider takes that."""
    native = item.candidate.native
    is_own = native is not None and native.digest is not None and native.format == writer.name
    is_valid = is_callers or not needs_repair(tool.schema)
    if native and is_own and is_valid and item.form == "full" and not item.conflict and name == tool.name:
        return native.value
    if tool.raw:
        return tool.raw
    # A shorter form that is no definition replaces the description alone: a call still needs its parameters.
    if item.form != "full":
        tool = _defined(parse_object(item.text)) or replace(tool, description=item.text)
    description = " ".join(filter(None, [mark(item), escape(tool.description)]))
    written = writer.function(name, description, object_schema(tool.schema), tool.strict)
    if native and is_own and "function" not in written:
        return {**native.value, **written}
    return written


def toolbox(
    items: Sequence[Placed],
    writer: Format,
    keeps_name: Collection[str],
    catalogue: Iterable[Candidate],
    offers_recall: bool,
) -> Toolbox:
    """The definitions in the items' order. `keeps_name` has the ids of tools that the caller sends itself."""
    keeps_name = {item.candidate.id for item in items if item.candidate.id in keeps_name and _is_in(item, writer)}
    tools = [(item, tool) for item in items if can_offer(item.candidate, tool := tool_in(item.candidate), writer)]
    names = _offered_names(tools, writer, keeps_name, catalogue)
    box, places = Toolbox(), dict[str, int]()
    for item, tool in tools:
        is_callers = item.candidate.id in keeps_name
        if tool.text in places and not is_callers:
            box.items[places[tool.text]].append(item)
        elif (name := names.get(item.candidate.id)) and (
            is_callers or len(places) + offers_recall != writer.rules.most_tools
        ):
            places[tool.text] = len(box.definitions)
            box.definitions.append(definition(item, tool, name, writer, is_callers))
            box.items.append([item])
            if name != tool.name:
                box.own_names[name] = tool.name
                box.renamed.update({tool.name: name} if writer.tool_name(tool.name) != tool.name else {})
    # A caller's own tools may leave no place for it.
    if offers_recall and RECALL_TOOL not in names.values() and len(box.definitions) != writer.rules.most_tools:
        box.definitions.append(writer.function(RECALL.name, RECALL.description, RECALL.schema or {}, False))
        box.items.append([])
    if not all(item.candidate.id in keeps_name for item in items):
        box.definitions = writer.within_tool_limits(box.definitions)
    return box


def _offered_names(
    tools: list[tuple[Placed, Tool]],
    writer: Format,
    keeps_name: Collection[str],
    catalogue: Iterable[Candidate],
) -> dict[str, str]:
    """Choose each tool's offered name, by id. A renamed tool never takes a name that any visible tool has."""
    unique, names, seen = UniqueNames(writer.longest_name), dict[str, str](), set[str]()
    rewritten = []
    for item, tool in sorted(tools, key=lambda pair: (pair[0].candidate.id not in keeps_name, pair[1].raw is None)):
        id, is_repeat = item.candidate.id, tool.name in seen
        if id in keeps_name or (tool.raw and not is_repeat):
            names[id] = tool.name
            unique.take(tool.name)
        elif tool.raw is None and tool.text not in seen:
            if is_repeat or writer.tool_name(tool.name) != tool.name:
                rewritten.append((id, tool))
            else:
                names[id] = unique.take(tool.name)
        seen.update((tool.name, tool.text))
    for name in {tool_in(candidate).name for candidate in catalogue} - seen if rewritten else ():
        unique.take(name)
    return names | {id: unique.take(writer.tool_name(tool.name)) for id, tool in rewritten}


def _is_in(item: Placed, writer: Format) -> bool:
    return item.candidate.native is not None and item.candidate.native.format == writer.name


def _defined(value: Json | None) -> Tool | None:
    with suppress(Unreadable):
        return read_tool(value) if value else None
    return None
