"""A provider's request body: taken apart for a step, and put together again from the step's bundle.

Both cost only what differs from the conversation's last body.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, count
from operator import is_not, ne
from typing import Any, NamedTuple

from forebay.core.admission.task_context import question_in
from forebay.core.edits import apply_to_bundle
from forebay.core.formats import (
    CHAT,
    COMMON,
    FORMATS,
    MCP,
    RESPONSES,
    TOOL_CHOICE,
    Json,
    Unreadable,
    as_parameter,
    as_text,
    copy_cache_mark,
    detach_media,
    forces_a_call,
    format_of,
    format_shown_by,
    names_chosen,
    read_tool,
    reattach_media,
    shown_beside_tools,
    typed_words,
    with_lost_tool_mark,
    without_cache_marks,
    without_tools,
)
from forebay.ingest.drafts import ContentOwner, PutDraft
from forebay.ingest.plain import plain
from forebay.ingest.tools import tool_drafts
from forebay.ingest.transcripts import MessageList
from forebay.schemas import exact_json
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.continuity import Origins
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.limits import MAX_LINKS, MAX_MESSAGES, MAX_NAME_CHARS
from forebay.streams.prices import model_terms

# What the model is shown beside the messages and tools is counted as one tool that is always sent.
_ALSO_SHOWN_NAME = "forebay_also_sent"
_BYTES_A_MESSAGE, _BYTES_A_TOKEN = 3000, 5
# A tool is kept as the caller gave it, as a draft's text and value, and in the bundle.
_COPIES_OF_A_TOOL = 4


class _Altered(NamedTuple):
    """A message that is not the caller's own: the caller's that it draws on, and its pickle, for making copies."""

    places: list[int]
    pickled: bytes


@dataclass
class LastBody:
    """What a conversation's last step read and gave back. It has its own copies, since a caller may edit in place."""

    format: str = ""
    messages: list[Any] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    apart: int = 0
    leading: int = 0
    question: int | None = None
    # What the question asks, and the id of the piece that has those words.
    query: str = ""
    asked: str | None = None
    tools: list[Any] | None = None
    tool_drafts: list[PutDraft] = field(default_factory=list)
    # By id, of each message and tool.
    digests: dict[str, str] = field(default_factory=dict)
    tool_bytes: int = 0
    bundle: Bundle | None = None
    # For each message that was sent: the caller's that it came from, and the same with 0 for an altered one.
    sources: list[int | None] = field(default_factory=list)
    picks: list[int] = field(default_factory=list)
    altered: dict[int, _Altered] = field(default_factory=dict)
    # The last message that was sent cleared.
    boundary: int | None = None

    @property
    def nbytes(self) -> int:
        """An altered message has a second copy of its images, and the bundle has one of all that was shown."""
        own = _BYTES_A_MESSAGE * len(self.sizes) + 2 * sum(self.sizes) + _COPIES_OF_A_TOOL * self.tool_bytes
        return own + (_BYTES_A_TOKEN * self.bundle.tokens if self.bundle else 0)


class Body:
    """`changed` has the digests, by id, of the messages and tools that may differ from the last body's."""

    def __init__(
        self, request: Mapping[str, Any], origin: ContentOwner, format: str | None, last: LastBody | None = None
    ) -> None:
        if not isinstance(request, Mapping):
            raise InvalidRecord("`request`: expected the body of a request, with its `messages` or `input`")
        self._request, self.format = request, _format_of(request, format, last)
        api = FORMATS[self.format]
        self._key, given, tools = api.key, api.messages_in(dict(request)), request.get("tools") or []
        if not isinstance(given, list | tuple) or not isinstance(tools, list | tuple):
            raise InvalidRecord(f"`request`: `{self._key}` and `tools` must be lists")
        if len(given) > MAX_MESSAGES or len(tools) >= MAX_LINKS:
            raise InvalidRecord(f"`request`: over the limit of {MAX_MESSAGES:,} messages or {MAX_LINKS - 1:,} tools")
        self.given, self.given_tools = list(given), list(tools)
        instructions = request.get(api.instructions_key)
        self.messages = MessageList([instructions] if instructions else [], given, origin, self.format, is_light=True)
        apart = self.messages.apart
        last = self.last = last if last and (last.format, last.apart) == (self.format, apart) else LastBody()
        self.seen = LastBody(self.format, apart=apart, digests=last.digests.copy())
        self.changed: dict[str, str] = {}
        self._read_messages(last)
        self._read_tools(last, origin)
        self.seen.digests |= self.changed
        self.tools = self.seen.tool_drafts
        self.tool_ids: list[str] = [draft.fields["id"] for draft in self.tools]

    def _read_messages(self, last: LastBody) -> None:
        messages, seen, known = self.messages, self.seen, len(last.messages)
        places = [*compress(count(), map(ne, messages.given, last.messages)), *range(known, len(messages))]
        if places[:1] > [last.leading] or (not places and last.leading < len(messages)):
            messages.leading = last.leading
        seen.leading = messages.leading
        seen.messages, seen.sizes = last.messages[: len(messages)], last.sizes[: len(messages)]
        if messages.leading != last.leading or len(messages) < known:  # Ids have moved, or gone.
            seen.digests, places = {}, list(range(len(messages)))
        self._places = set(places)
        for at in places:
            self.changed[messages.id(at)] = messages.digest(at)
            seen.messages[at : at + 1] = [_copy_of(messages.given[at], messages.value(at))]
            seen.sizes[at : at + 1] = [messages.sizes[at]]
        if last.question is None or (last.question < len(messages) and last.question not in self._places):
            later = (at for at in reversed(places) if last.question is None or at > last.question)
            seen.question = next(filter(messages.is_users, later), last.question)
        else:
            seen.question = next(filter(messages.is_users, reversed(range(len(messages)))), None)
        if (at := seen.question) is not None:
            is_same = at == last.question and at not in self._places
            seen.query, seen.asked = (last.query, last.asked) if is_same else self._question_at(at)

    def _question_at(self, at: int) -> tuple[str, str]:
        said = {piece.id: piece.message for piece in self.messages.pieces(at) if piece.message.role == "user"}
        typed = "\n".join(map(typed_words, said.values())).strip()
        return question_in(typed or "\n".join(as_text(each.parts) for each in said.values())), next(iter(said))

    def _read_tools(self, last: LastBody, origin: ContentOwner) -> None:
        also = shown_beside_tools(self._request)
        tools = [*self.given_tools, *([{"type": _ALSO_SHOWN_NAME, "schema": also}] if also else [])]
        if tools == last.tools and self.seen.digests:
            self.seen.tools, self.seen.tool_drafts, self.seen.tool_bytes = last.tools, last.tool_drafts, last.tool_bytes
            return
        self.seen.tools = _copy_of(tools, values := plain(tools))
        self.seen.tool_bytes = len(exact_json.dumps(values))
        self.seen.tool_drafts = tool_drafts(values, origin, self.format, is_light=True)
        self.changed |= {draft.fields["id"]: draft.fields["native"]["digest"] for draft in self.seen.tool_drafts}

    @property
    def model(self) -> str | None:
        return model[-MAX_NAME_CHARS:].strip() or None if isinstance(model := self._request.get("model"), str) else None

    def cache_terms(self) -> dict[str, float] | None:
        """None for a model whose prices are unknown."""
        if not (terms := model_terms(self.model) if self.model else None):
            return None
        seconds = FORMATS[self.format].cache_seconds({**self._request, self._key: self.given})
        return {"read": terms.read, "write": terms.hour_write if seconds >= 3600 else terms.write, "seconds": seconds}

    @property
    def must_call_a_tool(self) -> bool:
        return forces_a_call(plain(self._request.get(TOOL_CHOICE)))

    def needed_tools(self, names: set[str]) -> list[str]:
        """The ids of these tools, of those that `tool_choice` names, and of the schemas."""
        wanted = {*names, _ALSO_SHOWN_NAME, *names_chosen(plain(self._request.get(TOOL_CHOICE)))}
        return [id for id in self.tool_ids if id.rpartition(":")[0] in wanted]

    def place_of(self, id: str) -> int | None:
        """Where the message with this id, or of which it is a piece, stands in `messages`."""
        thread, _, number = id.rpartition(":")
        messages, digits = self.messages, number.removeprefix("system").partition(".")[0]
        if not (len(messages) and digits.isdecimal() and thread == messages.id(0).rpartition(":")[0]):
            return None
        at = int(digits) - 1 + (0 if number.startswith("system") else messages.leading)
        return at if 0 <= at < len(messages) else None

    def whole(self, reply: Bundle) -> Bundle:
        return apply_to_bundle(self.last.bundle, reply) if reply.edit and self.last.bundle else reply

    def step(self, bundle: Bundle, kept: int, recall: dict[str, Any]) -> Step:
        """The caller's own objects go back wherever the bundle did not change them.

        Its first `kept` messages are those of the last body's bundle.
        """
        origins, seen = bundle.origins or Origins(), self.seen
        self._trace_messages(bundle, origins, kept)
        seen.bundle, sources, altered = bundle, seen.sources, seen.altered
        tools, tool_sources = self._tools(bundle, origins)
        blocks = zip(bundle.system if isinstance(bundle.system, list) else (), origins.system, strict=True)
        others = [dict(block) for block, ids in blocks if self.place_of(ids[0]) is None]
        has_all = not altered and len(sources) == len(set(sources)) == len(self.given)
        has_all_tools = len(tools) == len(set(self.tool_ids[: len(self.given_tools)])) and all(
            source is not None and tool is self.given_tools[source]
            for tool, source in zip(tools, tool_sources, strict=True)
        )
        request = dict(self._request)
        if has_all:
            sources = list(range(len(self.given)))
        else:
            messages = request[self._key] = list(map((self.given or [None]).__getitem__, seen.picks))
            for at, each in altered.items():
                messages[at] = pickle.loads(each.pickled)
        if has_all_tools:
            tool_sources = list(range(len(self.given_tools)))
        elif tools:
            sent = set(tool_sources)
            left_out = [tool for at, tool in enumerate(self.given_tools) if at not in sent]
            request["tools"] = with_lost_tool_mark(tools, left_out)
        else:
            request = without_tools(request)
        if others:
            request = FORMATS[self.format].with_instructions(request, others)
        changed = list(altered)
        if boundaries := [] if has_all else self._boundaries(bundle, origins):
            unmarked = request[self._key]
            request = reduce(FORMATS[self.format].with_boundary_mark, boundaries, request)
            changed = sorted({*changed, *compress(count(), map(is_not, unmarked, request[self._key]))})
        return Step.model_construct(
            request=request,
            bundle=bundle,
            is_changed=not (has_all and has_all_tools) or bool(others),
            sources=tuple(sources),
            altered=tuple(changed),
            tool_sources=tuple(tool_sources),
            tool_names=origins.names,
            recall=recall,
        )

    def _trace_messages(self, bundle: Bundle, origins: Origins, kept: int) -> None:
        """Find which of the caller's messages each of the bundle's is, and restore what was left out of the others."""
        last, seen, apart, given = self.last, self.seen, self.messages.apart, bundle.messages or []
        # The last bundle's own list of messages is the caller's, who may have added to it.
        traced = last.bundle.origins if last.bundle else None
        if traced is None or kept <= self.messages.leading or self.messages.leading != last.leading:
            # Anthropic's bundle has all leading instructions in `system`, also those that came as messages.
            seen.picks = list(range(self.messages.leading - apart)) if bundle.system is not None else []
            seen.sources, kept = [*seen.picks], 0
        else:
            shift = len(last.sources) - len(traced.messages)
            seen.sources, seen.picks = last.sources[: kept + shift], last.picks[: kept + shift]
            for at, each in last.altered.items():
                if at < kept + shift:
                    is_same = self._places.isdisjoint(each.places)  # A cache mark may have moved.
                    seen.altered[at] = each if is_same else self._restored(given[at - shift], each.places)
        changed, as_data = set(origins.altered), set(origins.as_data)
        for number in range(kept, len(given)):
            ids = origins.messages[number]
            places = [at for at in dict.fromkeys(map(self.place_of, ids)) if at is not None]
            if places and places[0] < apart:
                continue
            is_whole = len(places) == 1 and (
                not FORMATS[self.format].has_result_blocks or len(ids) == len(self.messages.pieces(places[0]))
            )
            if number in changed or not is_whole:
                seen.altered[len(seen.picks)] = self._restored(given[number], places)
            seen.picks.append(0 if len(seen.picks) in seen.altered else places[0] - apart)
            # Old turns that were recalled as data make a message of Forebay's own.
            is_own = places and places[0] == self.place_of(ids[0]) and ids[0] not in as_data
            seen.sources.append(places[0] - apart if is_own else None)

    def _boundaries(self, bundle: Bundle, origins: Origins) -> list[int]:
        """Where the cleared part ends, for a cache mark. The step that extends it reads the cache up to its old end."""
        seen, old = self.seen, self.last.boundary
        shift, seen.boundary = len(seen.picks) - len(origins.messages), old
        if cleared := set(bundle.continuity.cleared if bundle.continuity else ()):
            places = (at + shift for at, ids in enumerate(origins.messages[:-2]) if not cleared.isdisjoint(ids))
            seen.boundary = max(places, default=old)
        return [at for at in dict.fromkeys([seen.boundary, old]) if at is not None and at < len(seen.picks) - 1]

    def _restored(self, message: Json, places: list[int]) -> _Altered:
        for value in map(self.messages.value, places):
            message = copy_cache_mark(value, reattach_media(message, detach_media(without_cache_marks(value))[1]))
        return _Altered(places, pickle.dumps(message))

    def _tools(self, bundle: Bundle, origins: Origins) -> tuple[list[Any], list[int | None]]:
        places = {id: at for at, id in reversed(list(enumerate(self.tool_ids)))}
        tools, sources = [], []
        for definition, ids in zip(bundle.tools or (), origins.tools, strict=True):
            at = places.get(ids[0]) if ids else None
            if at is None or at < len(self.given_tools):
                is_own = at is not None and self.tools[at].fields["native"]["format"] == self.format
                tools.append(
                    self.given_tools[at] if is_own and at is not None else pickle.loads(pickle.dumps(definition))
                )
                sources.append(at)
        return tools, sources


def _copy_of(given: Any, value: Any) -> Any:
    """A copy that equals what the caller gave for as long as that stays the same. `value` is its plain JSON."""
    with suppress(TypeError):  # An iterator cannot be copied, and so is read again at each step.
        return value if value == given else deepcopy(given)
    return value


def _format_of(request: Mapping[str, Any], format: str | None, last: LastBody | None) -> str:
    if format is not None:
        if (name := str(format).strip().lower()) not in FORMATS:
            raise InvalidRecord(f"`format`: must be one of {', '.join(FORMATS)}")
        return name
    if (name := format_of(request).name) != CHAT:
        return name
    messages, tools = (own if isinstance(own := request.get(key), list) else [] for key in ("messages", "tools"))
    known = last if last and last.messages[:1] == messages[:1] else LastBody(CHAT)
    shown = _formats_shown(messages[len(known.messages) :], [] if tools == known.tools else tools)
    return next((each for each in shown if each not in (COMMON, MCP, RESPONSES)), known.format)


def _formats_shown(messages: Sequence[Any], tools: list[Any]) -> Iterator[str]:
    """Yield the format of each message and then each tool, lazily, so that a long history is not read to its end."""
    yield from (format_shown_by(as_parameter(each)) for each in map(plain, messages) if isinstance(each, dict))
    with suppress(Unreadable):  # It is reported, with its number, when the tools are converted.
        yield from (read_tool(each).format for each in plain(tools) if isinstance(each, dict))
