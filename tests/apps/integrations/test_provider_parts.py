"""What only providers understand: error statuses, images, signed thinking, hosted tools and response schemas."""

import asyncio
import base64

import agents
import pydantic_ai
import pytest
from agents.mcp import MCPServer
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from mcp import types as mcp
from pydantic import BaseModel, Field
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.toolsets import ExternalToolset

from support.frameworks import LangChain, OpenAIAgents, PydanticAI

LOG = "\n".join(f"copying file {number}" for number in range(3000))
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
# About 300 tokens.
LONG = "word " * 300
SECRET = "hunter2hunter2"
# Nothing connects to it: only the provider would, and the models are scripted.
URL = "https://mcp.example.invalid/sse"


class Answer(BaseModel):
    text: str = Field(description=LONG)


def first_tokens(scripted):
    return scripted.steps[0].bundle.tokens


def assert_is_not_stored_or_shown(client, scripted):
    assert not any(SECRET in entry.model_dump_json() for _, entry in client._backend.ledger.records("s"))
    assert SECRET not in scripted.received[0].text and SECRET not in scripted.steps[0].bundle.model_dump_json()


def test_langchain_shortened_result_keeps_its_status_and_image(local):
    picture = {"type": "image", "base64": PNG, "mime_type": "image/png"}
    result = ToolMessage([{"type": "text", "text": LOG}, picture], tool_call_id="c", status="error", artifact=7)
    history = [HumanMessage("Deploy."), AIMessage("", tool_calls=[{"name": "deploy", "args": {}, "id": "c"}]), result]
    shown = LangChain(local, "s", [], budget=3000).adapter.admit(history)[-1]
    assert (shown.status, shown.artifact) == ("error", 7) and picture in shown.content
    assert "copying file 2999" in shown.text and len(shown.text) < len(LOG) / 3


def test_pydantic_shortened_result_keeps_its_outcome_and_image(local):
    picture = ai.BinaryImage(base64.b64decode(PNG), media_type="image/png")
    history = [
        ai.ModelRequest.user_text_prompt("Deploy."),
        ai.ModelResponse([ai.ToolCallPart("deploy", {}, "c")]),
        ai.ModelRequest([ai.ToolReturnPart("deploy", [LOG, picture], "c", outcome="failed")]),
    ]
    scripted = PydanticAI(local, "s", ["Done."], budget=3000)
    scripted.agent.run_sync(message_history=history)
    shown = scripted.received[0].raw[-1].parts[0]
    assert shown.outcome == "failed" and shown.files == [picture]
    assert "copying file 2999" in shown.model_response_str() and len(shown.model_response_str()) < len(LOG) / 3
    assert shown.model_response_str().count('"error') <= 1


def test_openai_shortened_result_keeps_its_status_and_image(local):
    picture = {"type": "input_image", "detail": "low", "image_url": f"data:image/png;base64,{PNG}"}
    output = [{"type": "input_text", "text": LOG}, picture]
    items = [
        {"role": "user", "content": "Deploy."},
        {"type": "function_call", "call_id": "c", "name": "deploy", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": output, "status": "incomplete"},
    ]
    scripted = OpenAIAgents(local, "s", ["Done."], budget=3000)
    asyncio.run(scripted.adapter.run(scripted.agent, items))
    shown = scripted.received[0].raw[-1]
    assert shown["status"] == "incomplete" and picture in shown["output"] and len(str(shown)) < len(LOG) / 3


def assert_thinking_has_its_prefix(sent):
    """Each request is a list of (content, signature). Answer N was signed over request N, as that was sent."""
    kept = 0
    for request in sent:
        for at, (_, signature) in enumerate(request):
            if signature:
                assert request[:at] == sent[int(signature)]
                kept += 1
    assert 0 < kept < sum(range(len(sent))), "some thinking must have been kept, and some dropped"


def test_langchain_signed_thinking_is_dropped_after_a_break(local):
    adapter, history, sent = LangChain(local, "s", [], budget=1500).adapter, [HumanMessage("Read them.")], []
    with adapter.task():
        for n in range(10):
            sent.append(
                [
                    (m.text, "".join(b["signature"] for b in m.content if isinstance(b, dict) and "signature" in b))
                    for m in adapter.admit(history)
                ]
            )
            thinking = {"type": "thinking", "thinking": "Next.", "signature": str(n)}
            history.append(AIMessage([thinking], tool_calls=[{"name": "read", "args": {}, "id": f"c{n}"}]))
            history.append(ToolMessage(f"{n} {LONG}", tool_call_id=f"c{n}"))
    assert_thinking_has_its_prefix(sent)


def test_pydantic_signed_thinking_is_dropped_after_a_break(local):
    sent = []

    def read() -> str:
        return f"{len(sent)} {LONG}"

    def respond(messages, info):
        parts = (part for message in messages for part in message.parts)
        sent.append([(str(getattr(part, "content", "")), getattr(part, "signature", None)) for part in parts])
        thinking = ai.ThinkingPart("Next.", signature=str(len(sent) - 1), provider_name="anthropic")
        return ai.ModelResponse([thinking, ai.ToolCallPart("read", {}) if len(sent) < 10 else ai.TextPart("Done.")])

    model, adapter = pydantic_ai.models.function.FunctionModel(respond), PydanticAI(local, "s", [], budget=1500).adapter
    pydantic_ai.Agent(model, tools=[read], capabilities=[adapter]).run_sync("Read them.")
    assert_thinking_has_its_prefix(sent)


def test_openai_reasoning_stays_with_its_call_after_a_break(local):
    items = [{"role": "user", "content": "Read them."}]
    for n in range(10):
        items += [
            {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "sealed"},
            {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": "read", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": f"{n} {LONG}"},
        ]
    scripted = OpenAIAgents(local, "s", ["Done."], budget=1500)
    asyncio.run(scripted.adapter.run(scripted.agent, items))
    shown = [item for item in scripted.received[0].raw if "id" in item]
    assert scripted.steps[0].is_changed and all(item in items for item in shown)
    assert [item["id"][3:] for item in shown[::2]] == [item["id"][3:] for item in shown[1::2]] != []


class OneToolServer(MCPServer):
    name = "files"
    connect = cleanup = call_tool = list_prompts = get_prompt = None

    async def list_tools(self, *_):
        return [mcp.Tool(name="search", description=LONG, inputSchema={"type": "object", "properties": {}})]


def hosted_mcp():
    own = {"type": "mcp", "server_label": "crm", "server_url": f"{URL}?key={SECRET}", "server_description": LONG}
    return {**own, "authorization": SECRET, "headers": {"X-Key": SECRET}}


@pytest.mark.parametrize("part", ["mcp_servers", "tools", "output_type"])
def test_openai_counts_all_that_it_sends(local, part):
    scripted = OpenAIAgents(local, "s", ['{"text": "Hi."}'])
    values = {"mcp_servers": [OneToolServer()], "tools": [agents.HostedMCPTool(hosted_mcp())], "output_type": Answer}
    setattr(scripted.agent, part, values[part])
    scripted.run("Hello.")
    assert 300 < first_tokens(scripted) <= 600
    assert_is_not_stored_or_shown(local, scripted)
    assert part != "tools" or scripted.agent.model.calls[0].tools[0].tool_config == hosted_mcp()


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [hosted_mcp()]},
        {"tools": [{"name": "search", "description": LONG, "input_schema": {"type": "object", "properties": {}}}]},
        {"response_format": ProviderStrategy(Answer)},
        {"response_format": ToolStrategy(Answer)},
        {"response_format": Answer},
    ],
)
def test_langchain_counts_all_that_it_sends(local, options):
    is_a_tool = options.get("response_format") and not isinstance(options["response_format"], ProviderStrategy)
    scripted = LangChain(local, "s", [("Answer", {"text": "Hi."}) if is_a_tool else '{"text": "Hi."}'])
    bound = []
    type(scripted.model).bind_tools = lambda model, tools, **_: bound.extend(tools) or model
    create_agent(scripted.model, middleware=[scripted.adapter], **options).invoke({"messages": ["Hello."]})
    assert 300 < first_tokens(scripted) <= 600
    assert_is_not_stored_or_shown(local, scripted)
    assert "tools" not in options or bound == options["tools"]


SEARCH = pydantic_ai.ToolDefinition(name="search", description=LONG)
CRM = MCPServerTool(id="crm", url=f"{URL}?key={SECRET}", description=LONG, authorization_token=SECRET)


@pytest.mark.parametrize(
    "options",
    [
        {"toolsets": [ExternalToolset([SEARCH])]},
        {"capabilities": [NativeTool(CRM)]},
        {"output_type": pydantic_ai.NativeOutput(Answer)},
        {"output_type": pydantic_ai.PromptedOutput(Answer)},
        {"output_type": Answer},
    ],
)
def test_pydantic_counts_all_that_it_sends(local, options):
    is_a_tool = options.get("output_type") is Answer
    scripted = PydanticAI(local, "s", [("final_result", {"text": "Hi."}) if is_a_tool else '{"text": "Hi."}'])
    scripted.agent.run_sync("Hello.", **options)
    assert 300 < first_tokens(scripted) <= 600
    assert_is_not_stored_or_shown(local, scripted)
