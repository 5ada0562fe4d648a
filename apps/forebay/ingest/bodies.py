"""A provider's request body: taken apart for a step, and put together again from the step's bundle."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from forebay.core.formats import (
    ANTHROPIC,
    CHAT,
    COMMON,
    MCP,
    RESPONSES,
    WRITERS,
    Json,
    Unreadable,
    copy_cache_mark,
    detach_media,
    format_shown_by,
    read_tool,
    reattach_media,
    without_cache_marks,
)
from forebay.ingest.drafts import ContentOwner
from forebay.ingest.plain import plain
from forebay.ingest.tools import tool_drafts
from forebay.ingest.transcripts import MessageList
from forebay.schemas.bundle import Bundle
from forebay.schemas.continuity import Origins
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.step import Step

_INSTRUCTIONS_KEY = {ANTHROPIC: "system", RESPONSES: "instructions"}
# Members that the model is shown, beside the messages and tools. They are counted as one tool that is always sent.
_ALSO_SHOWN = ("response_format", "text", "output_config", "output_format", "functions")
_ALSO_SHOWN_NAME = "forebay_also_sent"


class Body:
    def __init__(self, request: Mapping[str, Any], origin: ContentOwner, format: str | None) -> None:
        if not isinstance(request, Mapping):
            raise InvalidRecord("`request`: expected the body of a request, with its `messages` or `input`")
        self._request, self.format = request, _format_of(request, format)
        self._key = "input" if self.format == RESPONSES else "messages"
        given = request.get(self._key)
        given = [{"role": "user", "content": given}] if isinstance(given, str) and self.format == RESPONSES else given
        tools = request.get("tools") or []
        if not isinstance(given, list | tuple) or not isinstance(tools, list | tuple):
            raise InvalidRecord(f"`request`: `{self._key}` and `tools` must be lists")
        self.given, self.given_tools = list(given), list(tools)
        instructions = request.get(_INSTRUCTIONS_KEY.get(self.format, ""))
        self.messages = MessageList(
            [instructions] if instructions else [], self.given, origin, self.format, is_light=True
        )
        also = {key: value for key in _ALSO_SHOWN if (value := request.get(key)) and _is_shown(key, value)}
        counted = [{"type": _ALSO_SHOWN_NAME, "schema": also}] if also else []
        self.tools = tool_drafts(plain([*self.given_tools, *counted]), origin, self.format, is_light=True)
        self.tool_ids: list[str] = [draft.fields["id"] for draft in self.tools]

    @property
    def must_call_a_tool(self) -> bool:
        choice = plain(self._request.get("tool_choice"))
        return (choice.get("type") if isinstance(choice, dict) else choice) in ("required", "any")

    def needed_tools(self, names: set[str]) -> list[str]:
        """The ids of these tools, of those that `tool_choice` names, and of the schemas."""
        wanted = {*names, _ALSO_SHOWN_NAME, *_names_in(plain(self._request.get("tool_choice")))}
        return [id for id in self.tool_ids if id.rpartition(":")[0] in wanted]

    def place_of(self, id: str) -> int | None:
        """Where the message with this id, or of which it is a piece, stands in `messages`."""
        thread, _, number = id.rpartition(":")
        messages, digits = self.messages, number.removeprefix("system").partition(".")[0]
        if not (len(messages) and digits.isdecimal() and thread == messages.id(0).rpartition(":")[0]):
            return None
        at = int(digits) - 1 + (0 if number.startswith("system") else messages.leading)
        return at if 0 <= at < len(messages) else None

    def step(self, bundle: Bundle, recall: dict[str, Any]) -> Step:
        """The caller's own objects go back wherever the bundle did not change them."""
        origins = bundle.origins or Origins()
        messages, sources, altered = self._messages(bundle, origins)
        tools, tool_sources = self._tools(bundle, origins)
        blocks = zip(bundle.system if isinstance(bundle.system, list) else (), origins.system, strict=True)
        others = [block for block, ids in blocks if self.place_of(ids[0]) is None]
        has_all = not altered and sorted(s for s in sources if s is not None) == list(range(len(self.given)))
        has_all_tools = len(tools) == len(set(self.tool_ids[: len(self.given_tools)])) and all(
            source is not None and tool is self.given_tools[source]
            for tool, source in zip(tools, tool_sources, strict=True)
        )
        request = dict(self._request)
        if has_all:
            sources = list(range(len(self.given)))
        else:
            request[self._key] = messages
        if has_all_tools:
            tool_sources = list(range(len(self.given_tools)))
        elif tools:
            request["tools"] = self._with_lost_cache_mark(tools, tool_sources)
        else:  # The APIs refuse an empty list, and a choice among no tools.
            request = {k: v for k, v in request.items() if k not in ("tools", "tool_choice", "parallel_tool_calls")}
        if others:
            own = request.get("system") or []
            request["system"] = [*([{"type": "text", "text": own}] if isinstance(own, str) else own), *others]
        return Step.model_construct(
            request=request,
            bundle=bundle,
            is_changed=not (has_all and has_all_tools) or bool(others),
            sources=tuple(sources),
            altered=tuple(altered),
            tool_sources=tuple(tool_sources),
            tool_names=origins.names,
            recall=recall,
        )

    def _messages(self, bundle: Bundle, origins: Origins) -> tuple[list[Any], list[int | None], list[int]]:
        apart = self.messages.apart
        # Anthropic's bundle has all leading instructions in `system`, also those that came as messages.
        sources: list[int | None] = list(range(self.messages.leading - apart)) if self.format == ANTHROPIC else []
        messages, altered, changed = [self.given[at] for at in range(len(sources))], [], set(origins.altered)
        for number, (message, ids) in enumerate(zip(bundle.messages or (), origins.messages, strict=True)):
            places = list(dict.fromkeys(at for id in ids if (at := self.place_of(id)) is not None))
            if places and places[0] < apart:
                continue
            is_whole = len(places) == 1 and (
                self.format != ANTHROPIC or len(ids) == len(self.messages.pieces(places[0]))
            )
            if number in changed or not is_whole:
                altered.append(len(messages))
                for value in map(self.messages.value, places):
                    message = reattach_media(message, detach_media(without_cache_marks(value))[1])
                    message = copy_cache_mark(value, message)
            else:
                message = self.given[places[0] - apart]
            messages.append(message)
            # Old turns that were recalled as data make a message of Forebay's own.
            is_own = places and places[0] == self.place_of(ids[0]) and not self._is_data(bundle, ids[0])
            sources.append(places[0] - apart if is_own else None)
        return messages, sources, altered

    def _with_lost_cache_mark(self, tools: list[Any], sources: list[int | None]) -> list[Any]:
        """A caller marks its last tool to cache them all. If that tool is left out, the last loaded one takes over."""
        left_out = (tool for at, tool in enumerate(self.given_tools) if at not in sources and isinstance(tool, Mapping))
        marks = [mark for tool in left_out if (mark := tool.get("cache_control"))]
        loaded = [at for at, tool in enumerate(tools) if isinstance(tool, Mapping) and not tool.get("defer_loading")]
        if not (marks and loaded):
            return tools
        return [{**tool, "cache_control": marks[-1]} if at == loaded[-1] else tool for at, tool in enumerate(tools)]

    def _is_data(self, bundle: Bundle, id: str) -> bool:
        return bundle.origins is not None and id in bundle.origins.as_data

    def _tools(self, bundle: Bundle, origins: Origins) -> tuple[list[Any], list[int | None]]:
        places = {id: at for at, id in reversed(list(enumerate(self.tool_ids)))}
        tools, sources = [], []
        for definition, ids in zip(bundle.tools or (), origins.tools, strict=True):
            at = places.get(ids[0]) if ids else None
            if at is None or at < len(self.given_tools):
                is_own = at is not None and self.tools[at].fields["native"]["format"] == self.format
                tools.append(self.given_tools[at] if is_own and at is not None else definition)
                sources.append(at)
        return tools, sources


def _format_of(request: Mapping[str, Any], format: str | None) -> str:
    if format is not None:
        if (known := str(format).strip().lower()) not in WRITERS:
            raise InvalidRecord(f"`format`: must be one of {', '.join(WRITERS)}")
        return known
    if "input" in request:
        return RESPONSES
    if "system" in request:
        return ANTHROPIC
    return next((each for each in _formats_shown(request) if each not in (COMMON, MCP, RESPONSES)), CHAT)


def _formats_shown(request: Mapping[str, Any]) -> Iterator[str]:
    """Yield the format of each message and then each tool, lazily, so that a long history is not read again."""
    messages, tools = (own if isinstance(own := request.get(key), list) else [] for key in ("messages", "tools"))
    for message in map(plain, messages):
        if isinstance(message, dict) and "stop_reason" not in message:
            yield format_shown_by(message)
    with suppress(Unreadable):  # It is reported, with its number, when the tools are converted.
        yield from (read_tool(each).format for each in plain(tools) if isinstance(each, dict))


def _is_shown(key: str, value: object) -> bool:
    """`text` and `output_config` also hold settings, which the model does not see."""
    return key not in ("text", "output_config") or (isinstance(value, Mapping) and bool(value.get("format")))


def _names_in(choice: Json | list[Any] | object) -> list[str]:
    if isinstance(choice, dict):
        own = [name for key in ("name", "type", "server_label") if isinstance(name := choice.get(key), str)]
        return [*own, *_names_in(list(choice.values()))]
    return [name for inner in choice for name in _names_in(inner)] if isinstance(choice, list) else []
