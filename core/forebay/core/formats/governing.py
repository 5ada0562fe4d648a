"""Tells what governs an agent from its logs, and what its user typed from what the agent wrote around that."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from forebay.core.formats.message import (
    Call,
    Message,
    Pairing,
    Part,
    Result,
    Sealed,
    Text,
    as_text,
    calls_in,
    parse_object,
    results_in,
    string,
)

# Types of block and of item. The first change the tools or settings, or stand for earlier history.
_LASTING = re.compile(
    r"additional_tools|tool_(addition|removal|reference|search_output|search_tool_result)|mcp_(list_tools|tool_listing)"
    r"|configuration_update|(context_)?compaction(_summary)?|item_reference|mid_conv_system"
)
_LATEST_ONLY = ("current_time_reminder", "reasoning_deadline")
_LOGS = re.compile(
    r"\w*(_call|_output|_result|_use|text|thinking|reasoning(_content)?)|mcp_approval_\w+"
    r"|program|fallback|container_upload|compaction_trigger"
)
# Names of tools, in lower case and with no server's prefix or separators.
_SKILL_TOOLS = re.compile(r"(activate|load|use|read|get|invoke)?skill(view)?")
_TODO_TOOLS = re.compile(r"(write|update|set|manage)?todo(s|list|write)?|updateplan")
_PLAN_TOOLS = re.compile(r"exitplanmode|(create|write|submit)plan")
# An agent with no tool for skills reads their files. A call that writes one has longer arguments.
_SKILL_FILE, _MOST_READ_CHARS = "SKILL.md", 400
# Agents send a skill, a project's rules and their own situation as the user's text.
_RULES = re.compile(r"Base directory for this skill:|# AGENTS\.md |<(skill|user_instructions|environment_context)>")
# What comes more often than this is a log, such as a reminder of the tokens that are left.
_MOST_ALIKE = 10
_NUMBER = re.compile(r"\d+")
_AGENTS_TAGS = (
    "system[-_]reminder|environment_(?:context|details)|user_instructions|INSTRUCTIONS|turn_aborted|skill"
    r"|local-command-\w+|command-message|bash-std\w+|ide_\w+|task-notification|user-prompt-submit-hook"
)
_BOILERPLATE = re.compile(
    rf"(?:^|(?<=>))[ \t]*<({_AGENTS_TAGS})>.*?(?:</\1>|\Z)|</?(?:command-name|command-args|bash-input)>"
    r"|^(?:# AGENTS\.md instructions|\[Request interrupted by user)[^\n]*"
    r"|\A(?:Base directory for this skill:|This is the (?:Qwen Code|Gemini CLI)\. We are setting up).*",
    re.DOTALL | re.MULTILINE,
)


class _Kind(NamedTuple):
    """Of the messages with one `key`, the `latest` few govern. With None, all of them do."""

    key: Hashable
    latest: int | None = None


def governing(messages: Sequence[Message], protected: Collection[str] = ()) -> set[int]:
    """The places of the messages that must not be cleared like logs. A call comes with its result.

    They are tools and instructions wherever they arrive, a provider's summary, loaded skills, the latest plan and
    to-do list, whatever has an unknown type, and the calls of the tools that match a pattern in `protected`.
    """
    pairing, found = Pairing(), defaultdict[_Kind, list[set[int]]](list)
    calls: dict[tuple[int, int], tuple[_Kind, set[int]]] = {}
    for at, message in enumerate(messages):
        results = results_in(message.parts)
        for kind in set(_kinds(message)):
            openers = map(pairing.opener, (*message.follows, *(result.id for result in results)))
            found[kind].append({at, *(opener for opener in openers if opener is not None)})
        for result in results:
            if (call := pairing.answer(result)) in calls:
                calls[call][1].add(at)
                if result.is_error and calls[call][0].latest:  # A list that was refused replaces no earlier one.
                    del calls[call]
        for number, each in enumerate(calls_in(message.parts)):
            if of_call := _kind_of_call(each, protected):
                calls[at, number] = of_call, {at}
        pairing.expect(at, message)
    for kind, places in calls.values():
        found[kind].append(places)
    return {at for kind, all_places in found.items() for places in all_places[-(kind.latest or 0) :] for at in places}


def typed_words(message: Message) -> str:
    """What the user wrote in a message, without the reminders and context that their agent added to it."""
    texts = (part.text for part in message.parts if isinstance(part, Text) and not part.block)
    return "\n".join(filter(None, (_BOILERPLATE.sub("", text).strip() for text in texts)))


def _kinds(message: Message) -> Iterator[_Kind]:
    for part in message.parts:
        if isinstance(part, Result):
            # A tool's output may have any type in it, so only this one counts.
            if any(_type_of(inner) == "tool_reference" for inner in part.parts):
                yield _Kind("lasting")
        elif _LASTING.fullmatch(type := _type_of(part)):
            yield _Kind("lasting")
        elif type and not _LOGS.fullmatch(type):
            yield _Kind(type, 1 if type in _LATEST_ONLY else _MOST_ALIKE)
        elif message.role == "user" and isinstance(part, Text) and _RULES.match(part.text):
            yield _Kind(part.text, 1)
    if message.role in ("system", "developer"):
        text = as_text(message.parts)
        shape = _NUMBER.sub("0", text)
        yield _Kind(shape, _MOST_ALIKE) if _NUMBER.search(text) else _Kind(text, 1)


def _type_of(part: Part) -> str:
    return string(part.raw, "type") if isinstance(part, Sealed) else part.block if isinstance(part, Text) else ""


def _kind_of_call(call: Call, protected: Collection[str]) -> _Kind | None:
    if any(fnmatchcase(call.name, pattern) for pattern in protected):
        return _Kind("protected")
    name = re.sub(r".*(__|[./:])|[_-]", "", call.name[-128:]).lower()
    if call.raw and "tools.update_plan(" in call.arguments:  # Codex may call its tools from a script.
        name = "updateplan"
    is_read = len(call.arguments) <= _MOST_READ_CHARS and _SKILL_FILE in call.arguments
    if is_read or _SKILL_TOOLS.fullmatch(name) or name == "taskcreate":
        return _Kind((name, call.arguments), 1)
    if name == "taskupdate":  # Claude Code builds its list with one call for each task, and one for each change.
        given = parse_object(call.arguments) or {}
        return _Kind((name, str(given.get("taskId")), *sorted(given)), 1)
    return next((_Kind(tools, 1) for tools in (_TODO_TOOLS, _PLAN_TOOLS) if tools.fullmatch(name)), None)
