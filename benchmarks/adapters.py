"""Something to time for each adapter. An agent's run has a scripted model that calls `remember`, and then answers."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from pathlib import Path
from typing import Any

from forebay.client import Client
from forebay.integrations import remember

Calls = dict[str, Callable[[], object]]
_QUESTION, _BUDGET, _MEMORIES = "When did Melanie go camping?", 2000, 20
_serials = count()


@contextmanager
def runs(client: Client, address: str, space: str, folder: Path) -> Iterator[Calls]:
    agents = {"OpenAI Agents SDK": _openai_agents, "LangChain": _langchain, "Pydantic AI": _pydantic_ai}
    calls: Calls = {f"{name}: a run of two model calls": make(client, space) for name, make in agents.items()}
    for call in calls.values():
        call()  # A framework imports more of itself at its first run.
    with ExitStack() as stack:
        yield calls | _mcp(address, space, stack) | _mem0(client, space, folder, stack)


def _note() -> dict[str, Any]:
    return {"text": f"Locker {next(_serials)} holds the tent."}


def _openai_agents(client: Client, space: str) -> Callable[[], object]:
    from agents import Agent, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    from forebay.integrations.openai_agents import ForebayRunner

    set_tracing_disabled(True)
    runner = ForebayRunner(client, space, budget=_BUDGET)

    def run() -> None:
        model = ScriptedModel([[function_call("remember", _note(), call_id="1")], [assistant_message("Done.")]])
        runner.run_sync(Agent(name="agent", model=model, tools=[function_tool(remember)]), _QUESTION)

    return run


def _langchain(client: Client, space: str) -> Callable[[], object]:
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langsmith import configure

    from forebay.integrations.langchain import ForebayMiddleware

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_: Any, **__: Any) -> Any:
            return self

    configure(enabled=False)
    replies = (
        AIMessage("", tool_calls=[{"name": "remember", "args": _note(), "id": "1"}]) if calls else AIMessage("Done.")
        for calls in cycle([True, False])
    )
    forebay = ForebayMiddleware(client, space, budget=_BUDGET)
    agent: Any = create_agent(Model(messages=replies), [remember], middleware=[forebay])

    def run() -> None:
        with forebay.task():
            agent.invoke({"messages": [_QUESTION]})

    return run


def _pydantic_ai(client: Client, space: str) -> Callable[[], object]:
    import pydantic_ai
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from forebay.integrations.pydantic_ai import ForebayCapability

    pydantic_ai.BANNER_ENABLED = False
    pydantic_ai.Agent.instrument_all(False)
    parts = (ToolCallPart("remember", _note()) if calls else TextPart("Done.") for calls in cycle([True, False]))
    model, forebay = (
        FunctionModel(lambda *_: ModelResponse([next(parts)])),
        ForebayCapability(client, space, budget=_BUDGET),
    )
    agent = pydantic_ai.Agent(model, tools=[remember], capabilities=[forebay])
    return lambda: agent.run_sync(_QUESTION)


def _mcp(address: str, space: str, stack: ExitStack) -> Calls:
    import mcp
    from anyio.from_thread import start_blocking_portal

    arguments = ["-m", "forebay.cli", "mcp", "--url", address, "--space", space, "--allow-memory"]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    portal, latest = stack.enter_context(start_blocking_portal()), dict[str, Any]()

    def start() -> None:
        latest["session"] = stack.enter_context(portal.wrap_async_context_manager(mcp.Client(server)))

    def call(tool: str, **given: Any) -> None:
        if (result := portal.call(latest["session"].call_tool, tool, given)).is_error:
            raise RuntimeError(f"{tool}: {result.content}")
        latest[tool] = result.structured_content

    return {
        "forebay mcp, until it answers": start,
        "MCP: admit": lambda: call("admit", query=_QUESTION),
        "MCP: explain, as the first to read the ledger": lambda: call("explain", request=latest["admit"]["request"]),
        "MCP: publish": lambda: call("publish", **_note()),
        "MCP: remember": lambda: call("remember", subject="tent", **_note()),
        "MCP: forget": lambda: call("forget", subject="tent"),
        "MCP: end_task": lambda: call("end_task"),
    }


def _mem0(client: Client, space: str, folder: Path, stack: ExitStack) -> Calls:
    os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(folder)}  # It reads them when it is imported.
    logging.getLogger("mem0").setLevel(logging.ERROR)
    from mem0 import Memory

    from forebay.integrations.mem0 import Mem0Source

    class Embedder:
        def embed(self, text: str, _action: str | None = None) -> list[float]:
            return [1.0, len(text)]

    never_called = {"provider": "openai", "config": {"api_key": "unused"}}
    store = {"provider": "qdrant", "config": {"path": str(folder / "qdrant"), "embedding_model_dims": 2}}
    history = str(folder / "history.db")
    memory = Memory.from_config(
        {"vector_store": store, "llm": never_called, "embedder": never_called, "history_db_path": history}
    )
    memory.embedding_model = Embedder()
    stack.callback(memory.vector_store.client.close)
    for _ in range(_MEMORIES):
        memory.add(_note()["text"], user_id="ana", infer=False)
    return {
        f"Mem0: a new source's sync of {_MEMORIES} memories": lambda: Mem0Source(memory, client, space).sync(
            user_id="ana"
        ),
        "Mem0: search": lambda: Mem0Source(memory, client, space).search("tent", user_id="ana"),
    }
