"""What the formats know of providers and agents, asked directly."""

import json
import random

import pytest
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from forebay.core.formats import (
    FORMATS,
    canonical,
    copy_cache_mark,
    governing,
    overflow_in,
    read_message,
    typed_words,
)
from support.loops import Loop
from support.provider_replies import WRITERS as REPLIES
from support.provider_replies import Use
from support.provider_rules import check_body

ANTHROPIC, CHAT, RESPONSES = (FORMATS[name] for name in ("anthropic", "openai-chat", "openai-responses"))
HOUR = {"type": "ephemeral", "ttl": "1h"}


def say(role, content):
    return {"role": role, "content": content}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def exchange(tool, output="ok", is_error=False, **input):
    return [
        say("assistant", [{"type": "tool_use", "id": "c", "name": tool, "input": input}]),
        say("user", [{"type": "tool_result", "tool_use_id": "c", "content": output, "is_error": is_error}]),
    ]


def governed(values, *protected):
    return sorted(governing([read_message(value) for value in values], protected))


@pytest.mark.parametrize(
    "values",
    [
        [{"type": "additional_tools", "role": "developer", "tools": []}],
        [{"type": "configuration_update", "reasoning": {"effort": "low"}}],
        [{"type": "compaction", "encrypted_content": "abc"}],
        [{"type": "mcp_list_tools", "id": "m", "server_label": "a", "tools": []}],
        [{"type": "tool_search_call", "call_id": "s"}, {"type": "tool_search_output", "call_id": "s", "tools": []}],
        [{"type": "dream", "of": "sheep"}],
        [say("assistant", [{"type": "dream"}, text("Hello.")])],
        [say("assistant", [{"content": "Earlier work.", "type": "compaction"}])],
        [say("system", [{"type": "tool_addition", "tool": {"name": f"t{n}"}}]) for n in range(15)],
        [say("developer", "Never push.")],
        [say("user", "Base directory for this skill: /skills/notes\n\nBe brief.")],
        [say("user", "# AGENTS.md instructions for /app\n\nUse tabs.")],
        [{"type": "custom_tool_call", "call_id": "p", "name": "exec", "input": "await tools.update_plan({plan})"}],
        exchange("ToolSearch", [{"type": "tool_reference", "tool_name": "deploy"}]),
        exchange("skill", name="notes") + exchange("mcp__kit__activate_skill", name="review"),
        exchange("exec_command", cmd="cat skills/notes/SKILL.md"),
        exchange("TaskCreate", subject="a") + exchange("TaskCreate", subject="b") + exchange("TaskUpdate", taskId="1"),
        exchange("ExitPlanMode", plan="First this.") + exchange("todo_write", todos=["that"]),
    ],
)
def test_what_governs_is_told_from_the_logs_around_it(values):
    logs = [
        say("user", "Go."),
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "web_search_call", "id": "w"},
        *exchange("Read", [{"type": "directory", "name": "skill"}], path="todo"),
        *exchange("Write", path="SKILL.md", content="Be brief. " * 99),
    ]
    assert governed([*logs, *values, *logs]) == [len(logs) + at for at in range(len(values))]


@pytest.mark.parametrize("name", ["TodoWrite", "todowrite", "write_todos", "update_plan", "ExitPlanMode"])
def test_only_the_latest_list_that_was_accepted_governs(name):
    assert governed(exchange(name, at=1) + exchange(name, at=2) + exchange(name, is_error=True)) == [2, 3]


def test_reminders_that_come_at_every_step_do_not_pile_up():
    values = [say("system", "Use tabs."), *(say("system", f"{n} tokens left") for n in range(50))]
    assert governed([*values, say("system", "Use tabs.")]) == list(range(41, 52))


def test_further_tools_are_protected_by_a_pattern():
    assert governed(exchange("rules_get") + exchange("Read") + exchange("rules_get"), "rules_*") == [0, 1, 4, 5]


@pytest.mark.parametrize(
    ("given", "typed"),
    [
        ("<system-reminder>\nRules.\n</system-reminder>\nAudit it.", "Audit it."),
        ("Audit it.\n<environment_details>cwd</environment_details>", "Audit it."),
        ("# AGENTS.md instructions for /app\n\n<INSTRUCTIONS>\nBe brief.\n</INSTRUCTIONS>", ""),
        ("<environment_context>\n<cwd>/app</cwd>\n</environment_context>", ""),
        ("<command-message>review</command-message>\n<command-name>/review</command-name>", "/review"),
        ("What does <system-reminder> mean in <b>this</b>?", "What does <system-reminder> mean in <b>this</b>?"),
    ],
)
def test_the_users_words_are_told_from_their_agents(given, typed):
    assert typed_words(read_message(say("user", given))) == typed


@pytest.mark.parametrize(
    ("models", "binds"),
    [
        ("claude-fable-5-1 claude-opus-5-5 anthropic/claude-sonnet-5.6 us.anthropic.claude-opus-6-v1:0 opus", True),
        ("claude-haiku-4-5 claude-opus-5 claude-opus-5-20260901 claude-3-7-sonnet-latest claude-opus-4-5@2025", False),
        ("deepseek-v4-pro kimi-k3 glm-5.1 MiniMax-M2 gpt-6", False),
    ],
)
def test_only_the_newest_claude_models_bind_thinking(models, binds):
    assert {ANTHROPIC.rules_for(model).binds_thinking for model in models.split()} == {binds}


@pytest.mark.parametrize("format", FORMATS)
def test_the_rules_agree_with_the_independent_check_when_messages_go_missing(format):
    verdicts = set()
    for seed in range(150):
        rng, loop = random.Random(seed), Loop(None, format).say("Go.")
        for _ in range(4):
            loop.call("ok") if rng.random() < 0.7 else loop.say("Done.", "assistant").say("More.")
        messages = [message for message in loop.messages if rng.random() < 0.88]
        try:
            check_body(format, messages, [], [] if format == "anthropic" else None, types=False, alternates=False)
            is_legal = True
        except (AssertionError, IndexError):
            is_legal = False
        writer = FORMATS[format]
        found = writer.violations({writer.key: messages})
        assert (not found) == is_legal, (seed, found)
        verdicts.add(is_legal)
        for start in range(len(messages)):  # Checking only what is new finds the same, if the rest was legal.
            if writer.rules.results_come_next and not writer.violations({writer.key: messages[:start]}):
                assert writer.violations({writer.key: messages}, start) == found
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("messages", "more", "rule"),
    [
        ([say("system", "Be brief."), say("user", "And?")], {}, "order"),
        ([say("assistant", "Yes."), say("system", "Be brief.")], {}, "order"),
        ([say("assistant", [text(" ")]), say("user", "And?")], {}, "empty"),
        (exchange("Read"), {"model": "deepseek-v4-pro"}, "thinking"),
        ([], {"system": [text("a", cache_control=HOUR)] * 4, "cache_control": HOUR}, "cache_marks"),
        ([say("user", "a" * 21_000_000)], {"model": "us.anthropic.claude-opus-5"}, "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_of_anthropics_rules_is_checked(messages, more, rule):
    assert [each.rule for each in ANTHROPIC.violations({"messages": [say("user", "Go."), *messages], **more})] == [rule]


@pytest.mark.parametrize("before", ["user", "assistant", "system"])
@pytest.mark.parametrize("after", ["user", "assistant", "system"])
def test_any_two_roles_can_be_joined_legally(before, after):
    between = [ANTHROPIC.say(role, "[gap]") for role in ANTHROPIC.rules.between.get((before, after), ())]
    messages = [say("user", "Go."), say(before, "a"), *between, say(after, "b")]
    assert not ANTHROPIC.violations({"messages": messages})


def test_marks_and_stamps_are_no_part_of_what_a_message_says():
    stamp = "x-anthropic-billing-header: cc_version=2.1; cch=fa690;"
    prompts = ["Be brief.", f"{stamp}\nBe brief.", [text(stamp), text("Be brief.", cache_control=HOUR)]]
    assert [canonical(say("system", each)) for each in prompts] == [say("system", "Be brief.")] * 3
    assert canonical(say("user", stamp)) == say("user", stamp)
    block = {"type": "input_text", "text": "ok", "prompt_cache_breakpoint": {"mode": "explicit"}}
    plain = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    assert canonical({**plain, "output": [block]}) == plain
    assert copy_cache_mark({**plain, "output": [block]}, plain) == {**plain, "output": [block]}


@pytest.mark.parametrize("in_system", range(4))
@pytest.mark.parametrize("in_messages", [1, 2])
def test_the_end_of_the_compacted_part_is_marked_within_the_limit(in_system, in_messages):
    messages = [say(("user", "assistant")[at % 2], [text(f"m{at}")]) for at in range(9)]
    for message in messages[-in_messages:]:
        message["content"][0]["cache_control"] = HOUR
    body = {"system": [text(f"s{at}", cache_control=HOUR) for at in range(in_system)], "messages": messages}
    before = json.dumps(body)
    sent = ANTHROPIC.with_boundary_mark(body, 2)
    assert sent["messages"][2]["content"] == [text("m2", cache_control=HOUR)]
    assert sent["messages"][-1] == messages[-1] and sent["system"][-1:] == body["system"][-1:]
    assert json.dumps(sent).count("cache_control") == min(in_system + in_messages + 1, 4)
    assert json.dumps(body) == before


def test_only_a_caller_that_uses_marks_gets_one():
    items = [say("user", "Go."), say("assistant", "Yes."), say("user", "More.")]
    assert CHAT.with_boundary_mark({"messages": items}, 1) == {"messages": items}
    sent = RESPONSES.with_boundary_mark({"input": items, "prompt_cache_options": {"mode": "implicit"}}, 1)["input"]
    assert sent[0]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"} and sent[1:] == items[1:]


@pytest.mark.parametrize(
    ("writer", "body", "seconds"),
    [
        (ANTHROPIC, {"messages": [say("user", "Go.")]}, 300),
        (ANTHROPIC, {"messages": [say("user", [text("Go.", cache_control=HOUR)])]}, 3600),
        (ANTHROPIC, {"messages": [], "cache_control": HOUR}, 3600),
        (CHAT, {"messages": [say("user", [text("Go.", cache_control={"type": "ephemeral"})])]}, 300),
        (RESPONSES, {"input": "Go."}, 1800),
        (RESPONSES, {"input": "Go.", "prompt_cache_options": {"ttl": "12h"}}, 43_200),
    ],
)
def test_the_caches_lifetime_is_read_from_the_request(writer, body, seconds):
    assert writer.cache_seconds(body) == seconds


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_any_named_tools_can_be_hidden_from_the_client(format):
    response, events = REPLIES[format.name](["Noting.", Use("note"), Use("shell")], {"model": "m"}, 9, 0)
    stream = format.stream(True)
    stream.hidden = {"note"}
    shown = [each for event in events for each in stream.take(event)]
    for sent in map(json.dumps, (shown, format.without_recall(response, {"note"}))):
        assert '"note"' not in sent and '"shell"' in sent
    assert '"shell"' in json.dumps(next(filter(format.opens_call, shown)))


@pytest.mark.parametrize("kind", ["custom_tool_call", "apply_patch_call", "shell_call"])
def test_a_call_is_answered_by_an_item_of_its_own_kind(kind):
    (result,) = FORMATS["openai-responses"].with_results([{"type": kind, "call_id": "c"}], {"c": "Refused."}, [])
    assert TypeAdapter(ResponseInputItemParam).validate_python(result)["type"] == f"{kind}_output"


def test_a_tool_is_found_in_a_namespace_among_the_items():
    item = {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "note"}]}]}
    assert [FORMATS["openai-responses"].declares({"input": [item]}, name) for name in ("note", "x")] == [True, False]


LONGEST = "This model's maximum context length is 16000 tokens. However, "


@pytest.mark.parametrize(
    ("error", "read"),
    [
        (LONGEST + "your messages resulted in 30000 tokens.", (16000, 30000)),
        (LONGEST + "you requested 36000 tokens (30000 in the messages, 6000 in the completion).", (10000, 30000)),
        (LONGEST + "you requested about 36000 tokens (30000 of text input, 6000 in the output).", (10000, 30000)),
        (LONGEST + "you requested 6000 output tokens and your prompt has at least 10001 input tokens", (10000, None)),
        (LONGEST + "your request has 12000 input tokens (6000 > 16000 - 12000).", (10000, 12000)),
        ("prompt is too long: 30000 tokens > 16000 maximum", (16000, 30000)),
        ("input length and `max_tokens` exceed context limit: 30000 + 5000 > 16000", (11000, 30000)),
        ("Too many input tokens. Max input tokens: 16000, request input token count: 30000", (16000, 30000)),
        ("This model's maximum prompt length is 16,000 but the request contains 36,000 tokens.", (10000, 30000)),
        ("Your request exceeded model token limit: 16000 (requested: 36000)", (10000, 30000)),
        ("The input token count (30000) exceeds the maximum number of tokens allowed (16000)", (16000, 30000)),
        ("The input (30000 tokens) is longer than the model's context length (16000 tokens).", (16000, 30000)),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":30000,"n_ctx":16000}', (16000, 30000)),
        ("The model is loaded with context length of only 16000 tokens, which is not enough.", (10000, None)),
        ("The number of tokens to keep from the initial prompt is greater than the context length.", (None, None)),
        ("Input is too long for requested model.", (None, None)),
        ("Context size has been exceeded.", (None, None)),
        ("Input token length too long", (None, None)),
        ("total message size 5943865 exceeds limit 2097152", (None, None)),
        ("max_tokens must be at least 1, got -9808.", (None, None)),
        ("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 18500 `inputs` tokens", (None, None)),
        ("max_tokens must be at least 1, got 0.", None),
        ("Too many tokens, please wait before trying again.", None),
        ("max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens", None),
    ],
)
def test_each_servers_overflow_is_read(error, read):
    assert overflow_in(error.encode(), reply=6000) == read


def test_a_compaction_by_the_provider_and_long_cache_writes_are_billed():
    write = {"cache_creation_input_tokens": 70, "cache_creation": {"ephemeral_1h_input_tokens": 50}}
    last = {"type": "message", "input_tokens": 10, "output_tokens": 1, **write}
    usage = {**last, "iterations": [{"type": "compaction", "input_tokens": 900, "output_tokens": 30}, last]}
    format = FORMATS["anthropic"]
    assert list(format.tokens(usage).values()) == [980, 0, 70, 50, 31] and format.context_tokens(usage) == 80
    assert (format.prompt_tokens(usage), format.prompt_tokens(last)) == (None, 80)
