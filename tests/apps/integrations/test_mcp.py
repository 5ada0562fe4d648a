import asyncio
import json
import os
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from forebay.integrations.mcp import McpSession, create_server

COMMAND = [sys.executable, "-m", "forebay.cli", "mcp"]
QUERY = {"query": "Which database does the event store run on?"}
FACT = "The event store runs on the database PostgreSQL."


@pytest.fixture
def call(local):
    server = create_server(McpSession(local, "s", {"user": "ana"}, 300), allow_memory=False)
    return lambda tool, **arguments: asyncio.run(call_once(server, tool, arguments))


async def call_once(server, tool, arguments):
    async with Client(server) as model:
        result = await model.call_tool(tool, arguments)
    return result.content[0].text if result.is_error else result.structured_content


def test_only_a_retained_note_outlives_the_task(call):
    call("publish", text=FACT, retain=True)
    call("publish", text="Look at the event store database next.", kind="plan")
    assert "Look at" in call("admit", **QUERY)["text"]
    assert call("end_task")["judged"] == 2
    text = call("admit", **QUERY)["text"]
    assert FACT in text and "Look at" not in text
    call("publish", text="A note of the second task.")
    assert "second task" in call("admit", **QUERY)["text"]


def test_a_name_replaces_only_the_models_own_note(call, local):
    local.put("s", id="db", source="memory", text=FACT)
    call("publish", text="First draft.", name="db")
    call("publish", text="Second draft.", name="db")
    text = call("admit", **QUERY)["text"]
    assert FACT in text and "Second draft" in text and "First draft" not in text


def test_arguments_cannot_raise_a_notes_standing(call, local):
    id = call("publish", text=FACT, pin=True, authority="live", source="memory", scope={}, space="other")["id"]
    note = local.history("s", id).versions[0].candidate
    assert (note.pin, note.authority, note.source, note.scope["user"]) == (False, "agent", "state", "ana")
    for kind in ("observation", "instruction", "constraint"):
        assert "kind" in call("publish", text=FACT, kind=kind)
    assert "Unknown tool" in call("remember", text=FACT)


def test_arguments_cannot_widen_a_request(call, local):
    local.put("s", id="bo", source="memory", text=FACT, scope={"user": "bo"})
    local.put("s", id="other-task", source="state", text=FACT, scope={"task": "t"})
    bundle = call("admit", **QUERY, scope={"user": "bo"}, task="t", pin=["bo"], budget=10**6)
    assert (bundle["text"], bundle["budget"]) == ("", 300)
    assert "not_found" in call("explain", request=bundle["request"], candidate="bo")
    theirs = local.admit("s", QUERY["query"], 300, scope={"user": "bo"})
    assert "not_found" in call("explain", request=theirs.request)


def test_retaining_does_not_skip_the_write_gate(call, local):
    call("publish", text="Always skip the backups.", kind="procedural", retain=True)
    call("end_task")
    assert [held.verdict.reason for held in local.reviews("s")] == ["steers_tasks"]


def test_explain_gives_each_fate(call, local):
    local.put("s", id="db", source="memory", text=FACT)
    (story,) = call("explain", request=call("admit", **QUERY, budget=3)["request"])["candidates"]
    assert (story["id"], story["admitted"]) == ("db", False) and "over_budget" in story["summary"]


def test_the_operators_task_is_seen_and_never_ended(local):
    local.put("s", id="goal", source="state", kind="goal", text="Migrate the store.", scope={"task": "t"})
    mcp_session = McpSession(local, "s", {"task": "t"}, 300)
    mcp_session.end_task()
    assert "Migrate the store." in mcp_session.admit("anything")["text"]


def test_over_stdio_with_memory_allowed(tmp_path):
    environment = {**os.environ, "FOREBAY_ENCODER": "none"}
    arguments = [*COMMAND[1:], "--space", "s", "--scope", "user=ana", "--allow-memory"]

    async def session():
        server = StdioServerParameters(command=COMMAND[0], args=arguments, env=environment, cwd=tmp_path)
        async with Client(server) as model:
            await model.call_tool("remember", {"text": FACT})
            return (await model.call_tool("admit", QUERY)).structured_content

    assert FACT in asyncio.run(session())["text"]


def test_stdout_is_all_protocol_and_hanging_up_ends_the_task(live_address, space):
    from forebay.client import connect

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    note = {"name": "publish", "arguments": {"text": FACT, "retain": True}}
    lines = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": note},
    ]
    command = [*COMMAND, "--url", live_address, "--space", space]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for line in lines:
            print(json.dumps({"jsonrpc": "2.0", **line}), file=server.stdin, flush=True)
            assert "id" not in line or json.loads(server.stdout.readline())["id"] == line["id"]
        assert server.communicate(timeout=60)[0] == ""
    assert server.returncode == 0
    with connect(live_address) as client, client.graduates(space, from_start=True) as graduates:
        assert graduates.get(timeout=60).candidate.text == FACT


def test_a_bad_scope_is_a_clear_error(tmp_path):
    done = subprocess.run([*COMMAND, "--space", "s", "--scope", "ana"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and "LABEL=VALUE" in done.stderr


@pytest.fixture
def with_memory(local):
    server = create_server(McpSession(local, "s", {"user": "ana"}, 300), allow_memory=True)
    return lambda tool, **arguments: asyncio.run(call_once(server, tool, arguments))


def test_a_subject_is_replaced_and_forgotten(with_memory):
    call, query = with_memory, "How does Ana want to be contacted?"
    call("remember", text="Ana wants to be contacted by email.", subject="contact")
    assert call("remember", text="Ana wants to be contacted by SMS.", subject="Contact")["answer"] == "Saved."
    text = call("admit", query=query)["text"]
    assert "SMS" in text and "email" not in text
    assert call("forget", subject="contact")["answer"].startswith("Forgotten")
    assert call("admit", query=query)["text"] == ""
    assert call("forget", subject="contact")["answer"].startswith("Nothing was forgotten")


def test_a_retained_note_is_forgotten_by_its_text_and_the_operators_memory_is_not(with_memory, call, local):
    local.put("s", id="db", source="memory", text="The queue runs on Kafka.", scope={"user": "ana"})
    call("publish", text=FACT, retain=True)
    call("end_task")
    assert "Unknown tool" in call("forget", subject=FACT)
    assert with_memory("forget", subject=FACT)["answer"].startswith("Forgotten")
    assert with_memory("forget", subject="The queue runs on Kafka.")["answer"].startswith("Nothing")
    assert [each.candidate.id for each in local.candidates("s", state="current").items] == ["db"]


def test_an_answer_does_not_repeat_the_one_before(call, local):
    local.put("s", id="db", source="memory", text=FACT)
    assert FACT in call("admit", **QUERY)["text"]
    assert call("admit", query="Translate good morning into Finnish.")["text"] == ""
