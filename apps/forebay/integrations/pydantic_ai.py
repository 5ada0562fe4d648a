"""A Pydantic AI capability: each run is a task, and each model request is admitted."""

from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.messages import InstructionPart, ModelResponse
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_jsonable_python

from forebay.client import Step
from forebay.core.layouts.providers.toolbox import RECALL
from forebay.integrations.adapter import Adapter, AgentRun, ModelCall
from forebay.integrations.pydantic_messages import MessageHistory, reply_as_turn


class ForebayCapability(Adapter, AbstractCapability[Any]):
    """Give it to an `Agent`, or to one run for a scope of that run's own."""

    @classmethod
    def get_serialization_name(cls) -> None:
        """A client cannot be written in an agent's spec."""

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _RunCapability(self._run())

    def get_ordering(self) -> CapabilityOrdering:
        return _LAST


# The budget must cover what other capabilities add.
_LAST = CapabilityOrdering(position="innermost")


class _RunCapability(AbstractCapability[Any]):
    def __init__(self, run: AgentRun) -> None:
        self._agent_run = run
        self._last: tuple[ModelCall, Step | None] | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return _LAST

    def get_toolset(self) -> FunctionToolset[Any] | None:
        def recall(**arguments: Any) -> str:
            return self._agent_run.recall(arguments)

        tool = Tool.from_schema(recall, RECALL.name, RECALL.description, RECALL.schema or {})
        return FunctionToolset([tool]) if self._agent_run.options.recall else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._agent_run:
            return await handler()

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Unlike a history processor's, this hook's changes are sent and not stored."""
        parameters = request_context.model_request_parameters
        history = MessageHistory(InstructionPart.join(parameters.instruction_parts or []), request_context.messages)
        tools = [tool for name, tool in parameters.declared_tool_defs.items() if name != RECALL.name]
        chosen = (request_context.model_settings or {}).get("tool_choice")
        forced = getattr(chosen, "function_tools", chosen)
        # The framework's own tools, such as its tool search, have a kind.
        needed = [tool.name for tool in tools if tool.tool_kind or tool in parameters.output_tools]
        output = parameters.output_object if parameters.output_mode in ("native", "prompted") else None
        native = [{"type": tool.kind, "settings": to_jsonable_python(tool)} for tool in parameters.native_tools]
        request = {
            "messages": history.turns,
            "tools": [*map(_described, tools), *native],
            "tool_choice": "required" if chosen == "required" else None,
            "response_format": output and output.json_schema,
        }
        pins = [*needed, *(tool["type"] for tool in native), *(forced if isinstance(forced, list) else [])]
        call = ModelCall(request, pins, history.pinned, can_recall=True, feedback=history.feedback)
        step = await self._agent_run.step_async(call)
        self._last = call, step
        sources = step.tool_sources if step else range(len(tools))
        held_back = {tool.name for at, tool in enumerate(tools) if at not in sources}
        held_back |= set() if None in sources else {RECALL.name}
        kept = [tool for tool in parameters.function_tools if tool.name not in held_back]
        return replace(
            request_context,
            messages=history.rebuilt(step) if step and step.is_changed else request_context.messages,
            model_request_parameters=replace(parameters, function_tools=kept),
        )

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._last:
            self._agent_run.replied(*self._last, [reply_as_turn(response)])
        return response


def _described(tool: ToolDefinition) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters_json_schema}
    return {"type": "function", "function": function}
