"""The three frameworks behind one face, each with a scripted model that records what it really received.

A reply is a text, a (tool, arguments) pair, a list of such pairs, an exception, or a function of what was received
that gives one of these. What was received is a list of (role, text, call id).
"""

import asyncio
import json
from itertools import count
from typing import NamedTuple

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel

from forebay.integrations.langchain import ForebayMiddleware
from forebay.integrations.openai_agents import ForebayRunner
from forebay.integrations.pydantic_ai import ForebayCapability

INSTRUCTIONS = "You look after databases. Answer briefly."


class Received(NamedTuple):
    turns: list
    tools: list
    raw: list

    @property
    def text(self):
        return "\n".join(text for _, text, _ in self.turns)

    def said_by(self, role):
        """Without the blocks of recalled data, which are nobody's words."""
        texts = (text for said, text, _ in self.turns if said == role and not text.startswith("<forebay-context>"))
        return [text.partition("\n\n<forebay-context>")[0] for text in texts]

    @property
    def last_result(self):
        return self.said_by("result")[-1]

    def ids(self, role):
        return [id for said, _, id in self.turns if said == role]


class Framework:
    """`run` and `run_async` take earlier (role, text) turns, and give the texts that the framework kept."""

    def __init__(self, client, space, replies, tools=(), **options):
        self.received, self._replies, self._calls = [], iter(replies), count(1)
        self.steps = []
        self.adapter = self.ADAPTER(client, space, **{"budget": 600, "on_step": self.steps.append, **options})
        self.agent = self._agent(list(tools))

    def _reply(self, turns, tools, raw):
        self.received.append(Received(turns, tools, raw))
        if isinstance(reply := next(self._replies), BaseException):
            raise reply
        reply = reply(self.received[-1]) if callable(reply) else reply
        calls = reply if isinstance(reply, list) else [reply]
        return reply if isinstance(reply, str) else [(*call, f"call_{next(self._calls)}") for call in calls]


class OpenAIAgents(Framework):
    ADAPTER = ForebayRunner

    def run(self, question, history=(), scope=None):
        def in_own_loop():
            try:
                return self.adapter.run_sync(self.agent, self._input(question, history), scope=scope, max_turns=60)
            finally:
                asyncio.get_event_loop().close()
                asyncio.set_event_loop(None)

        return self._kept(in_own_loop())

    async def run_async(self, question, history=(), scope=None):
        return self._kept(await self.adapter.run(self.agent, self._input(question, history), scope=scope, max_turns=60))

    def _agent(self, tools):
        model = ScriptedModel([ModelStep.respond(self._respond) for _ in range(60)])
        return agents.Agent("a", instructions=INSTRUCTIONS, model=model, tools=list(map(agents.function_tool, tools)))

    def _respond(self, call):
        turns = [("system", call.system_instructions, None), *map(self._turn, call.input)]
        reply = self._reply(turns, [tool.name for tool in call.tools], call.input)
        if isinstance(reply, str):
            return [assistant_message(reply, item_id=f"msg_{len(self.received)}")]
        return [function_call(name, arguments, call_id=id) for name, arguments, id in reply]

    def _turn(self, item):
        if item.get("type") == "function_call":
            return "call", item["name"] + item["arguments"], item["call_id"]
        if item.get("type") == "function_call_output":
            return "result", str(item["output"]), item["call_id"]
        content = item.get("content", "")
        text = content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
        return item.get("role", item.get("type")), text, None

    def _input(self, question, history):
        return [{"role": role, "content": text} for role, text in [*history, ("user", question)]]

    def _kept(self, result):
        return [self._turn(item)[1] for item in result.to_input_list()]


class LangChain(Framework):
    ADAPTER = ForebayMiddleware

    def run(self, question, history=(), scope=None):
        with self.adapter.task(scope):
            return self._kept(self.agent.invoke({"messages": [*history, ("user", question)]}))

    async def run_async(self, question, history=(), scope=None):
        async with self.adapter.task(scope):
            return self._kept(await self.agent.ainvoke({"messages": [*history, ("user", question)]}))

    def _agent(self, tools):
        respond = self._respond

        class Scripted(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self.bind(tools=[getattr(tool, "name", None) for tool in tools])

            def _generate(self, messages, stop=None, run_manager=None, tools=()):
                return ChatResult(generations=[ChatGeneration(message=respond(messages, list(tools)))])

        self.model = Scripted()
        return create_agent(self.model, tools, system_prompt=INSTRUCTIONS, middleware=[self.adapter])

    def _respond(self, messages, tools):
        reply = self._reply([turn for message in messages for turn in self._turns(message)], tools, messages)
        if isinstance(reply, str):
            return AIMessage(reply)
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": id} for name, args, id in reply])

    def _turns(self, message):
        role = {"human": "user", "ai": "assistant", "tool": "result"}.get(message.type, message.type)
        calls = [("call", c["name"] + json.dumps(c["args"]), c["id"]) for c in getattr(message, "tool_calls", ())]
        return calls or [(role, str(message.text), getattr(message, "tool_call_id", None))]

    def _kept(self, state):
        return [text for message in state["messages"] for _, text, _ in self._turns(message)]


class PydanticAI(Framework):
    ADAPTER = ForebayCapability

    def run(self, question, history=()):
        return self._kept(self.agent.run_sync(question, message_history=self._history(history)))

    async def run_async(self, question, history=()):
        return self._kept(await self.agent.run(question, message_history=self._history(history)))

    def _agent(self, tools):
        model = FunctionModel(self._respond, stream_function=self._stream)
        return pydantic_ai.Agent(model, instructions=INSTRUCTIONS, tools=tools, capabilities=[self.adapter])

    def _respond(self, messages, info):
        turns = [("system", info.instructions, None), *self._turns(messages)]
        reply = self._reply(turns, [tool.name for tool in info.function_tools], messages)
        return ai.ModelResponse(
            [ai.TextPart(reply)] if isinstance(reply, str) else [ai.ToolCallPart(*c) for c in reply]
        )

    async def _stream(self, messages, info):
        yield self._respond(messages, info).text

    def _turns(self, messages):
        roles = {"system-prompt": "system", "user-prompt": "user", "text": "assistant", "tool-return": "result"}
        for part in (part for message in messages for part in message.parts):
            if part.part_kind == "tool-call":
                yield "call", part.tool_name + part.args_as_json_str(), part.tool_call_id
            else:
                yield roles.get(part.part_kind, part.part_kind), str(part.content), getattr(part, "tool_call_id", None)

    def _history(self, history):
        return [
            ai.ModelRequest([ai.UserPromptPart(text)]) if role == "user" else ai.ModelResponse([ai.TextPart(text)])
            for role, text in history
        ]

    def _kept(self, result):
        return [text for _, text, _ in self._turns(result.all_messages())]
