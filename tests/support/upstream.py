"""A provider on a loopback port. It refuses a request that breaks its API's rules, and gives scripted replies."""

import asyncio
import json
import threading
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from os.path import commonprefix

from aiohttp import web

from support.provider_replies import WRITERS, signature
from support.provider_rules import check_body

PATHS = {"openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}


@dataclass
class Seen:
    path: str
    headers: object
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]


class Upstream:
    """`model` gets each request, and gives the parts of a reply. `handler`, if set, answers in its place."""

    def __init__(self):
        self.url = ""
        self.reset()

    def reset(self):
        self.seen, self.refused, self.model, self.handler = [], [], lambda seen: ["Done."], None
        self.responses, self._prompt = [], ""

    def script(self, *replies):
        left = list(replies)
        self.model = lambda seen: left.pop(0)

    async def handle(self, request):
        self.seen.append(seen := Seen(request.raw_path, request.headers, await request.read()))
        if self.handler and (response := await self.handler(request, seen)) is not None:
            return response
        format, body = next(name for name, path in PATHS.items() if path == request.path), seen.body
        try:
            _check(format, body)
        except Exception:
            self.refused.append(traceback.format_exc())
            return web.json_response({"error": {"message": self.refused[-1]}}, status=400)
        prompt = json.dumps([body.get("tools"), body.get("system"), seen.messages])
        cached, self._prompt = len(commonprefix([prompt, self._prompt])) // 4, prompt  # noqa: RUF071
        response, events = WRITERS[format](self.model(seen), body, len(prompt) // 4, cached)
        self.responses.append(response)
        if not body.get("stream"):
            return web.json_response(response)
        await (stream := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            await stream.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        await stream.write_eof(b"data: [DONE]\n\n" if format == "openai-chat" else b"")
        return stream


def _check(format, body):
    messages = body.get("messages") or body["input"]
    assert body.get("tools") != []
    assert "tools" in body or "tool_choice" not in body
    if isinstance(messages, str) or "previous_response_id" in body:
        return
    system = body.get("system", []) if format == "anthropic" else None
    system = [{"type": "text", "text": system}] if isinstance(system, str) else system
    if format == "openai-chat":  # The API takes a null where the SDK's types do not.
        messages = [{k: v for k, v in message.items() if v is not None or k == "content"} for message in messages]
    check_body(format, messages, body.get("tools", []), system, types=False)
    for message in messages if format == "anthropic" else ():
        thoughts = [b for b in message["content"] if isinstance(b, dict) and b["type"] == "thinking"]
        assert all(block["signature"] == signature(block["thinking"]) for block in thoughts)
        assert len(thoughts) <= 1, "no reply of this model has two thinking blocks, so this one was altered"


@contextmanager
def running_upstream():
    upstream, loop = Upstream(), asyncio.new_event_loop()
    app = web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", upstream.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    upstream.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield upstream
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join(30)
        loop.close()
