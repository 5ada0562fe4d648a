"""Middleware for LangChain's `create_agent`, and admission for a node of a hand-built LangGraph graph."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, MessageLikeRepresentation, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from forebay.client import Step
from forebay.core.formats import Json, chat_call, parse_object, to_json
from forebay.core.layouts.providers.toolbox import RECALL
from forebay.core.scopes import Labels
from forebay.integrations.adapter import Adapter, AgentRun, ModelCall, current_run

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


@tool(RECALL.name, description=RECALL.description)
def _recall(call_id: Annotated[str, InjectedToolCallId], handle: str = "", query: str = "", page: int = 1) -> str:
    run = current_run()
    return run.recall({"handle": handle, "query": query, "page": page}, call_id) if run else "Nothing was left out."


class ForebayMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Applies admission to each model request, and never changes the graph's state.

    List it last among the middleware, so that it sees the final request.
    """

    @property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        return [_recall] if self._options.recall else []

    def task(self, scope: Labels | None = None, conversation: str | None = None) -> AgentRun:
        """The block in which to run the agent: no middleware hook is called when a run raises.

        Outside any block, each model call is a task of its own, unless the middleware names a `conversation`.
        """
        return self._run(scope, conversation)

    def admit(self, messages: Sequence[MessageLikeRepresentation]) -> list[BaseMessage]:
        """What to send to a model in place of these messages."""
        given = convert_to_messages(messages)
        with self._present_run() as run:
            step = run.step(_model_call(given))
        return messages_of(step, given) if step else given

    async def aadmit(self, messages: Sequence[MessageLikeRepresentation]) -> list[BaseMessage]:
        given = convert_to_messages(messages)
        async with self._present_run() as run:
            step = await run.step_async(_model_call(given))
        return messages_of(step, given) if step else given

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        call = self._call(request)
        with self._present_run() as run:
            response = handler(_narrowed(request, step := run.step(call)))
            run.replied(call, step, list(map(as_turn, response.result)))
            return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        call = self._call(request)
        async with self._present_run() as run:
            response = await handler(_narrowed(request, step := await run.step_async(call)))
            run.replied(call, step, list(map(as_turn, response.result)))
            return response

    def _call(self, request: ModelRequest[Any]) -> ModelCall:
        choice = "required" if request.tool_choice in ("any", True) else request.tool_choice
        body = {
            "tools": [_described(each) for each in _own_tools(request)],
            "tool_choice": {"name": choice} if isinstance(choice, str) and choice != "required" else choice,
            "response_format": _schemas(request.response_format),
        }
        # A recall is answered in the run that made the step, so that run must outlast this one call.
        can_recall = current_run(self) is not None and any(each is _recall for each in request.tools)
        return _model_call(_messages(request), can_recall, **body)

    def _present_run(self) -> "AgentRun | nullcontext[AgentRun]":
        return nullcontext(run) if (run := current_run(self)) else self._run()


def _model_call(messages: list[BaseMessage], can_recall: bool = False, **body: Any) -> ModelCall:
    summaries = [at for at, each in enumerate(messages) if each.additional_kwargs.get("lc_source") == "summarization"]
    return ModelCall({"messages": list(map(as_turn, messages)), **body}, can_recall=can_recall, summaries=summaries)


def _messages(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [*([request.system_message] if request.system_message else []), *request.messages]


def _own_tools(request: ModelRequest[Any]) -> list[Any]:
    return [each for each in request.tools if each is not _recall]


def _described(each: Any) -> dict[str, Any]:
    """A dict that is no function is a provider's built-in tool. Some, like Gemini's, have neither type nor name."""
    is_built_in = isinstance(each, dict) and each.get("type") != "function" and ("type" in each or "name" not in each)
    return {"type": "built_in", **each} if is_built_in and "title" not in each else convert_to_openai_tool(each)


def _schemas(strategy: Any) -> list[Any]:
    """The JSON schemas of a response format, whether the provider enforces it or a tool stands for it."""
    specs = getattr(strategy, "schema_specs", None) or filter(None, [getattr(strategy, "schema_spec", None)])
    schema = getattr(strategy, "schema", None)
    return [spec.json_schema for spec in specs] or ([convert_to_openai_tool(schema)] if schema else [])


def _narrowed(request: ModelRequest[Any], step: Step | None) -> ModelRequest[Any]:
    own = _own_tools(request)
    if step is None:
        return request.override(tools=own)
    messages: list[Any] = [each for each in messages_of(step, _messages(request)) if each is not request.system_message]
    return request.override(messages=messages, tools=[_recall if at is None else own[at] for at in step.tool_sources])


def as_turn(message: BaseMessage) -> Json:
    """A message in Chat's shape. Content blocks pass as they are."""
    content: Any = message.content
    if isinstance(content, list):
        content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    turn = {"role": getattr(message, "role", None) or _ROLES.get(message.type, message.type), "content": content}
    if isinstance(message, ToolMessage):
        return {**turn, "role": "tool", "tool_call_id": message.tool_call_id, "status": message.status}
    if isinstance(message, AIMessage):
        # Chat models send the malformed calls too, and the API wants an answer to each.
        calls = [(call["id"], call["name"], to_json(call["args"])) for call in message.tool_calls]
        calls += [(call["id"], call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls]
        listed = [chat_call(id or "", name, arguments) for id, name, arguments in calls]
        turn |= {"tool_calls": listed} if listed else {}
        turn |= {key: value for key, value in message.additional_kwargs.items() if key == "reasoning_content"}
    return {**turn, "name": message.name} if message.name else turn


def messages_of(step: Step, given: Sequence[BaseMessage]) -> list[BaseMessage]:
    pairs = enumerate(zip(step.request["messages"], step.sources, strict=True))
    return [
        convert_to_messages([turn])[0]
        if source is None
        else _altered(given[source], turn)
        if at in step.altered
        else given[source]
        for at, (turn, source) in pairs
    ]


def _altered(message: BaseMessage, turn: Json) -> BaseMessage:
    """A copy keeps all else that the message has, such as its status, its artifact and its provider's metadata."""
    changes: Json = {"content": turn["content"] or ""}
    if isinstance(message, AIMessage) and turn.get("tool_calls"):
        arguments = iter(call["function"]["arguments"] for call in turn["tool_calls"])
        changes["tool_calls"] = [{**call, "args": parse_object(next(arguments)) or {}} for call in message.tool_calls]
        changes["invalid_tool_calls"] = [{**call, "args": next(arguments)} for call in message.invalid_tool_calls]
    if isinstance(message, AIMessage):
        own = {key: turn.get(key, value) for key, value in message.additional_kwargs.items() if key != "tool_calls"}
        changes["additional_kwargs"] = own
    return message.model_copy(update=changes)
