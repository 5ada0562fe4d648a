import json
import random

import pytest

from forebay.client import InvalidRecord, connect
from forebay.ingest.convert import to_events
from forebay.ingest.documents import MOST_CHARS
from support.provider_rules import FORMATS, check_request, said
from support.transcripts import ANTHROPIC, CHAT, MCP_RESULT, RESPONSES, SYSTEM, THINKING, TRANSCRIPTS, damaged


@pytest.fixture
def local():
    with connect(encoder="none") as client:
        yield client


def chat(*texts, system="Be brief."):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns]


def heard(client, space="s"):
    bundle = client.admit(space, "", 9000, scope={"task": "t"}, format="openai-chat")
    return said(bundle, "system", "user", "assistant")


@pytest.mark.parametrize("format", FORMATS)
def test_a_transcript_gets_its_kinds_pins_groups_and_order(format):
    tool, system, *turns = puts = to_events(TRANSCRIPTS[format], "s", "t", scope={"user": "ann"})
    assert (tool.source, tool.kind, json.loads(tool.text)["name"]) == ("tool", "capability", "find_trains")
    assert (system.kind, system.text, [put for put in puts if put.pin]) == ("instruction", SYSTEM, [system])
    assert [(put.kind, put.authority) for put in (turns[0], turns[-1])] == [("message", "user")] * 2
    results = [put for put in turns if put.kind == "observation"]
    calls = [put for put in turns if "find_trains(" in put.text]
    assert [put.text for put in results] == ["09:00", "11:00"]
    assert {put.group for put in calls + results} == {turns[1].id}
    assert all(put.scope == {"user": "ann", "task": "t"} for put in puts)
    assert len({put.thread for put in turns}) == 1
    assert [put.time for put in puts] == sorted({put.time for put in puts})


def test_a_repeated_call_id_starts_a_new_group():
    call, result = CHAT["messages"][2:4]
    puts = to_events([call, result, call, result], "s", "t")
    assert [put.group for put in puts] == [puts[0].id] * 2 + [puts[2].id] * 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_growing_transcript_repeats_its_events(format):
    key = "input" if format == "openai-responses" else "messages"
    whole = TRANSCRIPTS[format][key]
    events = [put.event_id for put in to_events(whole, "growing", format)]
    for count in range(len(whole)):
        head = [put.event_id for put in to_events(whole[:count], "growing", format)]
        assert head + [put.event_id for put in to_events(whole, "growing", format, skip=count)] == events


def test_publishing_again_changes_nothing(local):
    local.publish_messages("s", "t", chat("a", "b"))
    before = list(local.export("s"))
    local.publish_messages("s", "t", chat("a", "b", "c"))
    after = list(local.export("s"))
    assert len(after) == 4
    assert all(event in after for event in before)


def test_an_edit_replaces_in_place_and_may_change_back(local):
    for system, second in [("A", "x"), ("B", "x"), ("A", "y"), ("A", "x"), ("B", "y"), ("B", "y"), ("A", "x")]:
        local.publish_messages("s", "t", chat("first", second, "third", system=system))
        assert heard(local) == [system, "first", second, "third"]


def test_ids_differ_between_tasks_scopes_producers_and_names():
    origins = [{}, {"task": "t"}, {"task": "u"}, {"scope": {"user": "t"}}, {"producer": "t"}, {"name": "t"}]
    ids = [put.id for data in (CHAT, MCP_RESULT, "A text.") for own in origins for put in to_events(data, "s", **own)]
    assert len(set(ids)) == len(ids)


def test_the_sdks_objects_give_what_their_plain_forms_give():
    from anthropic.types import Message
    from mcp.types import CallToolResult, ListToolsResult
    from openai.types.chat import ChatCompletionMessage
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem

    usage = {"input_tokens": 1, "output_tokens": 1}
    answer = {**ANTHROPIC["messages"][1], "id": "m", "type": "message", "model": "m", "usage": usage}
    messages = [
        ChatCompletionMessage.model_validate(CHAT["messages"][2]),
        ResponseReasoningItem.model_validate(RESPONSES["input"][1]),
        ResponseFunctionToolCall.model_validate(RESPONSES["input"][2]),
        ResponseOutputMessage.model_validate(RESPONSES["input"][7]),
        Message.model_validate(answer),
    ]
    call = {key: value for key, value in CHAT["messages"][2].items() if value}
    plain = [call, *(RESPONSES["input"][n] for n in (1, 2, 7)), ANTHROPIC["messages"][1]]
    tools = {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]}
    for models, data in [
        (messages, plain),
        ([message.model_dump(exclude_none=True) for message in messages], plain),
        (ListToolsResult.model_validate(tools), tools),
        (CallToolResult.model_validate(MCP_RESULT), MCP_RESULT),
    ]:
        assert [put.event_id for put in to_events(models, "sdk", "t")] == [
            p.event_id for p in to_events(data, "sdk", "t")
        ]
    assert THINKING in to_events(messages, "s", "t")[-1].native.value["content"]


def test_an_mcp_result_keeps_its_failure_and_structure():
    reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [], "isError": True, "structuredContent": {"code": 7}}}
    [put] = to_events(reply, "s", "t", name="deploy")
    assert (put.kind, put.producer, put.text) == ("observation", "deploy", '[error]\n{"code":7}')


def test_a_document_splits_at_headings_outside_code():
    sections = ["# Guide\n\n## Install\n\n```sh\n# no heading\nmake\n```\n\n", "Use\n===\nRun it.\r\n", "## End\nBye"]
    puts = to_events("".join(sections), "s", name="guide.md")
    assert [put.text for put in puts] == sections
    assert [put.provenance.reference for put in puts] == ["guide.md#Install", "guide.md#Use", "guide.md#End"]
    assert {(put.source, put.thread, len(put.scope)) for put in puts} == {("file", puts[0].thread, 0)}


def test_fuzzed_documents_lose_nothing():
    rng = random.Random(3)
    pieces = ["# ", "\n", "\n\n", "```", "~~~", "===", "\r\n", "word " * 150, "語" * 2500, ". ", " " * 30]
    for _ in range(300):
        text = "x" + "".join(rng.choices(pieces, k=rng.randrange(40)))
        passages = [put.text for put in to_events(text, "s")]
        assert "".join(passages) == text
        assert all(0 < len(passage.rstrip()) <= MOST_CHARS for passage in passages)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ({"foo": 1}, {}, "unknown format"),
        ([1, 2], {}, "unknown format"),
        (None, {}, "unknown format"),
        ({"messages": [], "input": []}, {}, "ambiguous"),
        ({"messages": "hello"}, {}, "`messages`: expected a list"),
        ([*chat("a"), {"content": "b"}], {}, "message 3"),
        ([{"role": "user", "parts": [{"text": "a"}]}], {}, "no `content`"),
        ({"tools": [{"description": "a"}]}, {}, "tool 1: it has no `name`"),
        ([{"name": "a", "description": "b"}, {"name": "a", "description": "c"}], {}, "name of tool 1"),
        ([{"type": "put", "space": "s"}], {}, "wire-format"),
        (chat("a", system="x" * 3_000_000), {}, "message 1: `text`: over the limit"),
        (chat(object()), {}, "not JSON data"),
        (chat("a"), {"format": "gemini"}, "`format`"),
        (chat("a"), {"format": "text"}, "takes text"),
        (chat("a"), {"scope": {"task": "other"}}, "`scope`"),
        (chat("a"), {"skip": -1}, "`skip`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_names_its_cause(data, options, cause):
    with pytest.raises(InvalidRecord, match=cause):
        to_events(data, "s", "t", **options)


@pytest.mark.parametrize("depth", [70, 240, 900, 100_000])
def test_deep_nesting_is_refused(depth):
    deep = {}
    for _ in range(depth):
        deep = {"type": "tool_result", "content": [deep]} if depth == 70 else {"a": deep}
    with pytest.raises(InvalidRecord, match="nested"):
        to_events([{"role": "assistant", "content": [{"type": "tool_use", "input": deep}]}], "s", "t")


def test_fuzzed_data_is_refused_or_renders_validly_everywhere(local):
    rng, rendered = random.Random(4), 0
    for number in range(200):
        own, data = rng.choice([*TRANSCRIPTS.items(), (None, MCP_RESULT)])
        try:
            local.publish_messages(f"s{number}", "t", damaged(data, rng), format=own)
        except InvalidRecord:
            continue
        for format in FORMATS:
            bundle = local.admit(f"s{number}", "trains", 20_000, scope={"task": "t"}, format=format)
            # What goes back as it came is its sender's to get right. All else is Forebay's own writing.
            if len(bundle.origins.altered) == len(bundle.messages) or format != own:
                check_request(bundle, types=format != own)
                rendered += 1
    assert rendered > 200
