"""The OpenAI Agents SDK's `Runner`, with admission before each model call."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    Tool,
    handoff,
)
from agents.models.openai_responses import Converter
from agents.run_config import CallModelData, ModelInputData

from forebay.client import AsyncClient, Client, InvalidRecord, SetupError, Step
from forebay.core.formats import Json
from forebay.core.layouts.providers.toolbox import RECALL
from forebay.core.scopes import Labels
from forebay.integrations.adapter import Adapter, AgentRun, ModelCall

R = TypeVar("R", RunResult, RunResultStreaming)
_AGENT = "agent"
_KEPT_BY_THE_PROVIDER = ("previous_response_id", "auto_previous_response_id", "conversation_id")


class ForebayRunner(Adapter):
    """Each call is one run. `scope` adds labels, `conversation` names its task, and the rest are `Runner`'s options."""

    def __init__(
        self,
        client: Client | AsyncClient,
        space: str,
        *,
        agent_scopes: Mapping[str, Labels] | None = None,
        **options: Any,
    ) -> None:
        """With `agent_scopes`, each agent gets the label `agent` with its name, and the labels given for that name."""
        super().__init__(client, space, **options)
        self._agent_scopes = agent_scopes
        for labels in (agent_scopes or {}).values():
            replace(self._options, scope=labels)  # This validates them.
            if _AGENT in labels:
                raise InvalidRecord("`agent_scopes`: the label `agent` is always the agent's name")

    def _labels_of(self, agent: Agent[Any]) -> Labels:
        """Each agent's name is among its labels, so that none sees another's copy of the transcript."""
        return {} if self._agent_scopes is None else {**self._agent_scopes.get(agent.name, {}), _AGENT: agent.name}

    def _run_with(self, options: dict[str, Any]) -> AgentRun:
        """Take this adapter's own options out of `Runner`'s."""
        return self._run(options.pop("scope", None), options.pop("conversation", None))

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        async with self._run_with(options) as run:
            with _InputFilter(run, options, self._labels_of).installed(agent) as hook:
                return hook.finish(await Runner.run(agent, input, **hook.options))

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._run_with(options) as run, _InputFilter(run, options, self._labels_of).installed(agent) as hook:
            return hook.finish(Runner.run_sync(agent, input, **hook.options))

    @asynccontextmanager
    async def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> AsyncIterator[RunResultStreaming]:
        """Read the stream inside the `async with` block. Leaving it early cancels the run."""
        async with self._run_with(options) as run:
            with _InputFilter(run, options, self._labels_of).installed(agent) as hook:
                result = Runner.run_streamed(agent, input, **hook.options)
                try:
                    yield result
                    hook.finish(result)
                finally:
                    if not result.is_complete:
                        result.cancel()


def _recall_tool(run: AgentRun, labels: Labels) -> FunctionTool:
    async def recall(_: object, arguments: str) -> str:
        return await asyncio.to_thread(run.recall, arguments, labels=labels)

    return FunctionTool(RECALL.name, RECALL.description, RECALL.schema or {}, recall, strict_json_schema=False)


# The tool is offered from the first step, which a very small window cannot afford.
_LEAST_BUDGET_FOR_RECALL = 1000
_hook: ContextVar["_InputFilter | None"] = ContextVar("forebay_hook", default=None)
_users: Counter[int] = Counter()
_changing_agents = threading.Lock()


async def _tools_of(agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Tool]:
    """Stands in for an agent's `get_all_tools` while it runs under Forebay. Other runs of it get the same as ever.

    The input hook cannot add a tool, the SDK forbids changing `tools`, and a clone would be another `last_agent`.
    """
    tools, hook = await type(agent).get_all_tools(agent, context), _hook.get()
    return hook.note_tools(agent, tools) if hook else tools


class _InputFilter:
    """The SDK's hook, which changes what is sent and never what the run or its session keeps."""

    def __init__(self, run: AgentRun, options: dict[str, Any], labels_of: Callable[[Agent[Any]], Labels]) -> None:
        if kept := [name for name in _KEPT_BY_THE_PROVIDER if options.get(name)]:
            raise SetupError(f"with `{kept[0]}` the provider keeps the history, beyond any budget; use a `session`")
        given = options.get("run_config") or RunConfig()
        config = RunConfig(**given) if isinstance(given, dict) else given
        self._run, self._earlier_filter = run, config.call_model_input_filter
        self._labels_of = labels_of
        self._last: tuple[ModelCall, Step | None] | None = None
        self._agents: dict[int, Agent[Any]] = {}
        self._tools: dict[int, list[Tool]] = {}
        self.options = {**options, "run_config": replace(config, call_model_input_filter=self)}

    @contextmanager
    def installed(self, agent: Agent[Any]) -> Iterator["_InputFilter"]:
        token = _hook.set(self)
        self._follow(agent)
        try:
            yield self
        finally:
            _hook.reset(token)
            with _changing_agents:
                _users.subtract(self._agents.keys())
                for key in [key for key in self._agents if not _users[key]]:
                    del _users[key], self._agents[key].get_all_tools

    def note_tools(self, agent: Agent[Any], tools: list[Tool]) -> list[Tool]:
        """An agent that ends its run at any tool's result would end it at a recall's."""
        options = self._run.options
        may_recall = options.recall and options.budget >= _LEAST_BUDGET_FOR_RECALL and id(agent) in self._agents
        if may_recall and agent.tool_use_behavior != "stop_on_first_tool":
            tools = [*tools, _recall_tool(self._run, self._labels_of(agent))]
        self._tools[id(agent)] = tools
        return tools

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        own = self._earlier_filter(data) if self._earlier_filter else data.model_data
        own = await own if inspect.isawaitable(own) else own
        request = {"instructions": own.instructions, "input": list(own.input)}
        if (tools := self._tools.get(id(data.agent))) is None:  # A custom handoff has led to an agent not yet met.
            tools = await type(data.agent).get_all_tools(data.agent, RunContextWrapper(data.context))
            self._follow(data.agent)
        call = ModelCall(
            request | _tools_and_schema(data.agent, tools), keep_tools=True, labels=self._labels_of(data.agent)
        )
        self._last = call, (step := await self._run.step_async(call))
        return ModelInputData(input=step.request["input"], instructions=own.instructions) if step else own

    def finish(self, result: R) -> R:
        if self._last and result.raw_responses and result.final_output is not None:
            self._run.replied(*self._last, cast(list[Json], result.raw_responses[-1].to_input_items()))
        return result

    def _follow(self, agent: Agent[Any]) -> None:
        if id(agent) in self._agents:
            return
        with _changing_agents:
            self._agents[id(agent)] = agent
            _users[id(agent)] += 1
            agent.get_all_tools = partial(_tools_of, agent)  # type: ignore[method-assign]
        for other in agent.handoffs:
            # `handoff()` keeps its agent only in this private field.
            target = other._agent_ref() if isinstance(other, Handoff) and other._agent_ref else other
            if isinstance(target, Agent):
                self._follow(target)


def _tools_and_schema(agent: Agent[Any], tools: list[Tool]) -> Json:
    """As the Responses API would get them, with the handoffs, the hosted tools and those of MCP servers."""
    handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
    enabled = [each for each in handoffs if each.is_enabled]
    converted = Converter.convert_tools(tools, enabled, allow_opaque_tool_search_surface=True)
    output = agent.output_type
    schema = output if isinstance(output, AgentOutputSchemaBase) else AgentOutputSchema(output or str)
    return {"tools": converted.tools, "text": Converter.get_response_format(schema) or None}
