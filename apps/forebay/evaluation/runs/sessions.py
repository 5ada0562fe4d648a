"""Reads the session files that Claude Code and Codex keep, as the conversations that their models saw.

A file may hold several: a compaction, a rewind and a subagent each begin another.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from forebay.core.formats import ANTHROPIC, FORMATS, RESPONSES, Json, member, objects, read_message, typed_words

# Codex keeps these among the items, and sends them to no model.
_CODEX_ONLY = ("ghost_snapshot", "other")


@dataclass
class ModelCall:
    """`time` is in seconds since 1970, and `prompt_tokens` is the provider's count, or 0 if none was recorded."""

    time: float
    model: str
    prompt_tokens: int = 0


@dataclass
class Session:
    """`calls` has an entry at the place of each answer, but for those that it took over from another session."""

    format: str
    messages: list[Json] = field(default_factory=list)
    calls: dict[int, ModelCall] = field(default_factory=dict)
    is_cached_for_an_hour: bool = False


def agent_format(value: Any) -> str | None:
    """The format that the agent speaks, if this is a line of a session file."""
    if not isinstance(value, dict):
        return None
    if value.get("type") in ("session_meta", "response_item") and "payload" in value:
        return RESPONSES
    return ANTHROPIC if "type" in value and not value.keys().isdisjoint(("sessionId", "parentUuid")) else None


def read_sessions(entries: Iterable[Json], format: str, billed: set[str]) -> list[Session]:
    """`billed` has the ids of the answers in other files, since a resumed session may begin with a copy of them."""
    sessions = _claude_code(entries, billed) if format == ANTHROPIC else _codex(entries, billed)
    return [session for session in sessions if session.calls]


def _claude_code(entries: Iterable[Json], billed: set[str]) -> list[Session]:
    """Each line names its parent, and holds one block of an answer, one result, or what the user or the agent added."""
    sessions = [Session(ANTHROPIC)]
    # By a line's id, its session and that session's length after it. By an answer's id, its place.
    after: dict[str, tuple[Session, int]] = {}
    answers: dict[str, tuple[Session, int]] = {}
    for entry in entries:
        if not isinstance(line_id := entry.get("uuid"), str) or line_id in after:
            continue
        message, parent = member(entry, "message"), entry.get("parentUuid")
        blocks = _blocks(message.get("content"))
        blocks += [block for each in objects(entry.get("rendered")) for block in _blocks(each.get("content"))]
        session, length = after.get(str(parent), (sessions[-1], len(sessions[-1].messages)))
        is_typed = entry.get("type") == "user" and all(block.get("type") != "tool_result" for block in blocks)
        if parent is None and (is_typed or entry.get("subtype") == "compact_boundary"):
            sessions.append(session := Session(ANTHROPIC))
        elif is_typed and any(later["role"] == "assistant" for later in session.messages[length:]):
            sessions.append(session := Session(ANTHROPIC, session.messages[:length]))
        if entry.get("type") != "assistant":
            _add_users_blocks(session.messages, blocks)
        elif blocks and message.get("model") != "<synthetic>":  # That is the agent's own note of an error.
            answer_id = str(message.get("id") or line_id)
            if answer_id not in answers:
                answers[answer_id] = session, len(session.messages)
                session.messages.append({"role": "assistant", "content": []})
                _note_claudes_call(session, entry, answer_id in billed)
            session, at = answers[answer_id]
            content = session.messages[at]["content"]
            content += [block for block in blocks if block not in content]
        after[line_id] = session, len(session.messages)
    billed.update(answers)
    return sessions


def _blocks(content: object) -> list[Json]:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
    return [block for block in blocks if block.get("type") != "text" or str(block.get("text")).strip()]


def _add_users_blocks(messages: list[Json], blocks: list[Json]) -> None:
    """All that comes between two answers is one message, with the results first."""
    if blocks:
        earlier = messages.pop()["content"] if messages and messages[-1]["role"] == "user" else []
        content = sorted([*earlier, *blocks], key=lambda block: block.get("type") != "tool_result")
        messages.append({"role": "user", "content": content})


def _note_claudes_call(session: Session, entry: Json, is_copy: bool) -> None:
    format, usage = FORMATS[ANTHROPIC], member(entry["message"], "usage")
    session.is_cached_for_an_hour |= format.tokens(usage)["cache_write_1h_tokens"] > 0
    if not is_copy:
        call = ModelCall(_time(entry, session), str(entry["message"].get("model")), format.prompt_tokens(usage) or 0)
        session.calls[len(session.messages) - 1] = call


def _codex(entries: Iterable[Json], billed: set[str]) -> list[Session]:
    """Each line is an item of the conversation, or an event. A call's usage follows its answer."""
    sessions, model, own_ids = [Session(RESPONSES)], "", set[str]()
    latest: ModelCall | None = None
    for entry in entries:
        session, kind, payload = sessions[-1], entry.get("type"), member(entry, "payload")
        if kind == "turn_context":
            model = str(payload.get("model") or model)
        elif kind == "compacted":
            summary = [{"role": "user", "content": str(payload.get("message") or "[summary]")}]
            sessions.append(Session(RESPONSES, objects(payload.get("replacement_history")) or summary))
        elif kind == "response_item" and payload.get("type") not in (None, *_CODEX_ONLY):
            own_ids.add(id := str(payload.get("call_id") or payload.get("id") or entry.get("timestamp")))
            if read_message(payload).role == "assistant" and id not in billed:
                latest = session.calls[len(session.messages)] = ModelCall(_time(entry, session), model)
            session.messages.append(payload)
        elif payload.get("type") == "token_count" and latest and not latest.prompt_tokens:
            usage = member(member(payload, "info"), "last_token_usage")
            latest.prompt_tokens = FORMATS[RESPONSES].prompt_tokens(usage) or 0
        elif payload.get("type") == "thread_rolled_back" and isinstance(undone := payload.get("num_turns"), int):
            said = enumerate(map(read_message, session.messages))
            turns = [at for at, message in said if message.role == "user" and typed_words(message)]
            if turns and undone > 0:
                sessions.append(Session(RESPONSES, session.messages[: turns[-undone:][0]]))
    billed.update(own_ids)
    return sessions


def _time(entry: Json, session: Session) -> float:
    """Time never runs backwards, and a line without one follows the last call at once."""
    before = next(reversed(session.calls.values())).time if session.calls else 0.0
    with suppress(ValueError, OverflowError):
        return max(datetime.fromisoformat(str(entry.get("timestamp"))).timestamp(), before)
    return before
