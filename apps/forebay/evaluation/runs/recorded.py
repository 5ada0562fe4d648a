"""Reads recorded agent runs from any file that `forebay import` reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from forebay.core.formats import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    WRITERS,
    Json,
    format_shown_by,
    is_same_response,
    read_tool,
)
from forebay.ingest.drafts import ContentOwner
from forebay.ingest.runs import JoinedLines, read_runs
from forebay.ingest.shapes import is_message, is_run, is_tool, take_apart
from forebay.ingest.tools import tool_drafts
from forebay.ingest.transcripts import MessageList
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.limits import MAX_BUDGET

DEFAULT_BUDGET = 8000
_ORIGIN = ContentOwner("runs", "run")
_NOT_A_RUN = "expected a transcript: a list of messages, or an object with `messages` or `input`"


@dataclass(frozen=True)
class Run:
    """Instructions that were given apart lead `messages`. `replies` has the places of each of the model's answers."""

    name: str
    format: str
    messages: list[Json]
    replies: list[range]
    tools: list[Json]
    other_tools: list[Json]
    budget: int


def load_runs(path: str, format: str | None = None, budget: int | None = None, limit: int | None = None) -> list[Run]:
    """`budget` replaces each run's own. A bad line raises SetupError, since leaving it out would change the figures."""
    runs = []
    for number, (line, data) in enumerate(islice(_transcripts(path), limit), 1):
        try:
            if isinstance(data, InvalidRecord):
                raise data
            runs.append(_run(data, f"run {number}", format, budget))
        except InvalidRecord as error:
            raise SetupError(f"{path}, line {line}: {error}") from None
    if not any(run.replies for run in runs):
        raise SetupError(f"{path}: it holds no transcript in which a model answers, so there is nothing to replay")
    return runs


def _transcripts(path: str) -> Iterator[tuple[int, Any]]:
    for line, data in read_runs(path, None):
        if isinstance(data, JoinedLines) and any(map(is_message, data)):
            data = {"messages": list(filter(is_message, data)), "tools": list(filter(is_tool, data))}
        yield line, data if isinstance(data, InvalidRecord) or is_run(data) else InvalidRecord(_NOT_A_RUN)


def _run(data: Any, name: str, format: str | None, budget: int | None) -> Run:
    content, members = take_apart(data, format), data if isinstance(data, dict) else {}
    given = MessageList(content.instructions, content.messages, _ORIGIN, format)
    messages, other_tools = [given.value(at) for at in range(len(given))], members.get("other_tools") or []
    if not isinstance(other_tools, list):
        raise InvalidRecord("`other_tools`: expected a list")
    for tools in (content.tools, other_tools):
        tool_drafts(tools, _ORIGIN, format)  # It names a tool that cannot be read.
    budget = budget or members.get("budget") or DEFAULT_BUDGET
    if type(budget) is not int or not 0 < budget <= MAX_BUDGET:
        raise InvalidRecord(f"`budget`: expected a whole number of tokens up to {MAX_BUDGET}; or give --budget")
    format = format or _format_of(members, messages, content.tools)
    return Run(str(members.get("id") or name), format, messages, _replies(given), content.tools, other_tools, budget)


def _format_of(members: Mapping[str, Any], messages: list[Json], tools: list[Json]) -> str:
    shown = [*map(format_shown_by, messages), *(read_tool(tool).format for tool in tools)]
    by_shape = RESPONSES if members.get("input") else ANTHROPIC if members.get("system") else CHAT
    return next((format for format in shown if format in WRITERS), by_shape)


def _replies(given: MessageList) -> list[range]:
    """The Responses format spreads one answer over several items. An opening greeting answers no prompt."""
    replies: list[range] = []
    messages = [given.pieces(at)[0].message for at in range(len(given))]
    for at, (before, message) in enumerate(pairwise(messages), 1):
        if message.role != "assistant" or at <= given.leading:
            continue
        if not is_same_response(before, message):
            replies.append(range(at, at + 1))
        elif replies:
            replies[-1] = range(replies[-1].start, at + 1)
    return replies
