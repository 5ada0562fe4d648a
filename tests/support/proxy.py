"""A real proxy in a thread of the test's process, and a small agent on each of the official SDKs."""

import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx

from forebay.client import Client
from forebay.client.connecting import open_backend
from forebay.gateway.server import listen, url_of
from forebay.gateway.state import Gateway
from forebay.gateway.tokens import Grant, Keyring
from forebay.proxy.app import ProxyServer
from forebay.proxy.options import Options
from forebay.proxy.service import ProxyService
from forebay.proxy.upstream import Upstream
from forebay.streams.counters import Counters
from support.gateway import ROOMY
from support.upstream import PATHS

SCHEMA = {"type": "object", "properties": {"part": {"type": "integer"}}}


@dataclass
class Proxied:
    url: str
    service: ProxyService
    backend: object
    client: Client
    http: httpx.Client

    def post(self, body, format="openai-chat", key="key-1", **notes):
        headers = {f"x-forebay-{name.replace('_', '-')}": str(value) for name, value in notes.items()}
        return self.http.post(PATHS[format], json=body, headers={"authorization": f"Bearer {key}", **headers})

    def metric(self, name, **labels):
        return self.service.gateway.metrics.registry.get_sample_value(f"forebay_proxy_{name}", labels) or 0


@contextmanager
def proxying(upstream, grants=None, backend=None, budget=None, limits=ROOMY, **options):
    keyring = grants and Keyring([(name, Grant(name=name, **fields)) for name, fields in grants.items()])
    with listen("127.0.0.1", 0, False) as listener, closing(backend or open_backend(encoder="none")) as backend:
        gateway, options = Gateway(backend, keyring, limits), Options(budget, **{"timeout": 120, **options})
        service = ProxyService(gateway, options, Counters("o200k_base", ()), [Upstream(upstream)])
        server, url = ProxyServer(service, listener), url_of(listener)
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120, verify=False) as http:
                yield Proxied(url, service, backend, Client(backend), http)
        finally:
            server.should_exit = True
            thread.join(30)


def log_part(number):
    return "\n".join(f"the code of zone{number}r{row} is secret{number}r{row}x" for row in range(60))


class Agent:
    """It keeps its transcript as the SDK's documentation does. `call` gives a reply's text and the tools it called."""

    def __init__(self, url, format, stream, **headers):
        import anthropic
        import openai

        headers = {f"x-forebay-{name}": str(value) for name, value in headers.items()}
        kind, base = (anthropic.Anthropic, url) if format == "anthropic" else (openai.OpenAI, f"{url}/v1")
        self.sdk = kind(base_url=base, api_key="key-1", max_retries=0, default_headers=headers)
        self.format, self.stream, self.messages, self.events = format, stream, [], []

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        return self.call()

    def call(self):
        self.events = []
        return getattr(self, f"_{self.format.removeprefix('openai-')}")()

    def _get(self, api, final, **body):
        if not self.stream:
            self.reply = api.create(**body)
        else:
            with api.stream(**body) as stream:
                self.events = list(stream)
                self.reply = getattr(stream, final)()
        return self.reply

    def _chat(self):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA, "strict": True}}]
        messages = [{"role": "system", "content": "You read logs."}, *self.messages]
        more = {"stream_options": {"include_usage": True}} if self.stream else {}
        api = self.sdk.chat.completions
        reply = self._get(api, "get_final_completion", model="gpt-4o", messages=messages, tools=tools, **more)
        message = reply.choices[0].message
        calls = message.tool_calls or []
        assert (message.role, reply.choices[0].finish_reason) == ("assistant", "tool_calls" if calls else "stop")
        self.messages.append(message.model_dump(exclude_none=True) | {"content": message.content})
        self.messages += [{"role": "tool", "tool_call_id": call.id, "content": self._run()} for call in calls]
        return message.content or "", [call.function.name for call in calls]

    def _responses(self):
        body = {"model": "gpt-4o", "instructions": "You read logs.", "input": self.messages}
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}]
        reply = self._get(self.sdk.responses, "get_final_response", **body, tools=tools)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.messages += [item.model_dump(exclude_none=True) for item in reply.output]
        self.messages += [{"type": "function_call_output", "call_id": c.call_id, "output": self._run()} for c in calls]
        return reply.output_text, [call.name for call in calls]

    def _anthropic(self):
        body = {"model": "claude-haiku-4-5", "max_tokens": 100, "system": "You read logs.", "messages": self.messages}
        tools = [{"name": "read", "input_schema": SCHEMA}]
        reply = self._get(self.sdk.messages, "get_final_message", **body, tools=tools)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        self.messages.append({"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in reply.content]})
        if calls:
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": self._run()} for call in calls]
            self.messages.append({"role": "user", "content": results})
        return "".join(block.text for block in reply.content if block.type == "text"), [call.name for call in calls]

    def _run(self):
        self.parts_read = getattr(self, "parts_read", 0) + 1
        return log_part(self.parts_read) if self.parts_read <= 8 else "The end of the log."
