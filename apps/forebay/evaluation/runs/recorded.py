"""Reads recorded agent runs: any file that `forebay import` reads, and the session files of agents."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, tee
from pathlib import Path
from typing import Any

from forebay.core.formats import (
    ANTHROPIC,
    CHAT,
    FORMATS,
    RESPONSES,
    Json,
    Unreadable,
    calls_of,
    format_shown_by,
    is_same_response,
    read_tool,
)
from forebay.evaluation.runs.sessions import ModelCall, Session, agent_format, read_sessions
from forebay.ingest.drafts import ContentOwner
from forebay.ingest.files import read_lines, values_in
from forebay.ingest.shapes import JoinedLines, is_message, is_run, is_tool, read_runs, take_apart
from forebay.ingest.tools import tool_drafts
from forebay.ingest.transcripts import MessageList
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.limits import MAX_BUDGET
from forebay.streams.prices import model_terms

DEFAULT_BUDGET = 8000
_NEWEST_FILES, _LINES_TO_TELL = 20, 20
_UNLISTED_WINDOW = 200_000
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
    # A session has the call that gave each of `replies`.
    calls: list[ModelCall] = field(default_factory=list)
    cache_seconds: int = 0


def load_runs(
    path: str,
    format: str | None = None,
    budget: int | None = None,
    limit: int | None = None,
    warn: Callable[[str], None] = lambda warning: None,
) -> list[Run]:
    """`budget` replaces each run's own. Of a folder, the session files are read, the newest first."""
    found = _folder(Path(path), budget, limit, warn) if Path(path).is_dir() else _file(path, format, budget, warn)
    runs = list(islice(found, limit))
    if not any(run.replies for run in runs):
        raise SetupError(f"{path}: it holds no transcript in which a model answers, so there is nothing to replay")
    return runs


def _folder(folder: Path, budget: int | None, limit: int | None, warn: Callable[[str], None]) -> Iterator[Run]:
    files = sorted(filter(Path.is_file, folder.rglob("*.jsonl")), key=lambda file: (-file.stat().st_mtime, file))
    billed, read = set[str](), 0
    for file in files:
        if read == _NEWEST_FILES and not limit:
            warn(f"Only the newest {read} session files were read. Give --limit for more runs.")
            return
        format, lines = _opened(str(file))
        runs = list(_sessions(str(file), lines, format, budget, billed, warn)) if format else []
        read += bool(runs)
        yield from runs


def _opened(path: str) -> tuple[str | None, Iterator[str]]:
    """The file's lines, and the format that its agent speaks if it is a session file."""
    head, lines = tee(read_lines(path))
    values = values_in(islice(head, _LINES_TO_TELL), unpack_arrays=False)
    return next(filter(None, (agent_format(value) for _, value in values)), None), lines


def _file(path: str, format: str | None, budget: int | None, warn: Callable[[str], None]) -> Iterator[Run]:
    """A bad transcript raises SetupError, since leaving it out would change the figures."""
    agents, lines = _opened(path)
    if agents:
        yield from _sessions(path, lines, agents, budget, set(), warn)
        return
    for number, (line, data) in enumerate(read_runs(path, None, lines), 1):
        if isinstance(data, JoinedLines) and any(map(is_message, data)):
            data = {"messages": list(filter(is_message, data)), "tools": list(filter(is_tool, data))}
        try:
            if not is_run(data):
                raise data if isinstance(data, InvalidRecord) else InvalidRecord(_NOT_A_RUN)
            yield _run(data, f"run {number}", format, budget)
        except InvalidRecord as error:
            raise SetupError(f"{path}, line {line}: {error}") from None


def _sessions(
    path: str, lines: Iterator[str], format: str, budget: int | None, billed: set[str], warn: Callable[[str], None]
) -> Iterator[Run]:
    """An agent may be writing the file, or have been killed while it did. So a bad line is only reported."""

    def entries() -> Iterator[Json]:
        for line, value in values_in(lines, unpack_arrays=False):
            if isinstance(value, dict):
                yield value
            else:
                warn(f"{path}, line {line} is left out: {value if isinstance(value, InvalidRecord) else 'no object'}")

    try:
        for number, session in enumerate(read_sessions(entries(), format, billed), 1):
            if (run := _session_run(session, f"{Path(path).stem}, part {number}", budget)).replies:
                yield run
    except (InvalidRecord, Unreadable) as error:
        warn(f"{path} is left out from here on: {error}")


def _session_run(session: Session, name: str, budget: int | None) -> Run:
    """A session lacks the definitions of its tools, so those that it calls get stand-ins."""
    writer = FORMATS[session.format]
    called = {call.name for call in calls_of(session.messages)}
    tools = [writer.function(tool, "", {"type": "object"}, False) for tool in sorted(filter(None, called))]
    terms = model_terms(next(iter(session.calls.values())).model)
    # The window was at least large enough for what the provider took.
    largest = max(call.prompt_tokens for call in session.calls.values())
    budget = budget or min(max((terms and terms.window) or _UNLISTED_WINDOW, largest * 5 // 4), MAX_BUDGET)
    run = _run({"messages": session.messages, "tools": tools}, name, session.format, budget)
    own = {places: [session.calls[at] for at in places if at in session.calls] for places in run.replies}
    calls = [replace(each[0], prompt_tokens=max(call.prompt_tokens for call in each)) for each in own.values() if each]
    seconds = 3600 if session.is_cached_for_an_hour else writer.cache_seconds({})
    return replace(run, replies=[places for places in own if own[places]], calls=calls, cache_seconds=seconds)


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
    return next((format for format in shown if format in FORMATS), by_shape)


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
