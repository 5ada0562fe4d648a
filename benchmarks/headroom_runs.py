"""`forebay eval runs`, with Headroom's proxy as two more methods.

HEADROOM=PATH python -m benchmarks.headroom_runs FILE [the options of `forebay eval runs`]
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from uuid import uuid4

import httpx

from benchmarks.proxy_servers import HEADROOM, Servers
from forebay.cli.main import main as forebay
from forebay.core.formats import Json
from forebay.evaluation.runs.methods import METHODS, Method, Setup
from forebay.evaluation.runs.prompts import PromptMeter, RunPrompt, tokens_of
from forebay.evaluation.runs.recorded import Run


class Headroom(Method):
    """Its prompt is what the upstream gets. Headroom has no budget."""

    url: ClassVar[str]
    asking: ClassVar["Headroom"]

    def __init__(self, run: Run, meter: PromptMeter, setup: Setup) -> None:
        super().__init__(run, meter, setup)
        headers = {"authorization": "Bearer benchmark", "x-headroom-session-id": uuid4().hex}
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
        self._sent, self._reply = RunPrompt([], []), Json()

    def prompt(self, history: list[Json]) -> RunPrompt:
        Headroom.asking, self._reply = self, self.run.messages[len(history)]
        body = {"model": "gpt-4o", "messages": history, "tools": self.run.tools}
        self._http.post("/v1/chat/completions", json=body).raise_for_status()
        return self._sent

    def answer(self, body: Json) -> Json:
        """The recorded reply, with a prompt cache's figures, from which Headroom learns what it must not change."""
        before, self._sent = self._sent, RunPrompt(body.get("tools") or [], body["messages"])
        pairs = zip(before.messages, self._sent.messages, strict=False)
        same = next((at for at, (old, new) in enumerate(pairs) if old != new), len(before.messages))
        blocks, tools = self.meter.blocks(self._sent.messages), self.meter.tools(self._sent.tools)[1]
        cached = tools + tokens_of(blocks[:same]) if before.messages and before.tools == self._sent.tools else 0
        usage = {"prompt_tokens": tools + tokens_of(blocks), "prompt_tokens_details": {"cached_tokens": cached}}
        reason = "tool_calls" if self._reply.get("tool_calls") else "stop"
        choice = {"index": 0, "message": self._reply, "finish_reason": reason}
        return {"object": "chat.completion", "choices": [choice], "usage": {**usage, "completion_tokens": 1}}

    def close(self) -> None:
        self._http.close()


class _Upstream(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(Headroom.asking.answer(body)).encode())

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    if not HEADROOM:
        sys.exit("Install headroom-ai[proxy] in an environment of its own, and name its `headroom` in HEADROOM.")
    with Servers() as servers, ThreadingHTTPServer(("127.0.0.1", 0), _Upstream) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        for mode in ("cache", "token"):
            url = servers.headroom(f"http://127.0.0.1:{upstream.server_port}", mode)
            METHODS[f"headroom-{mode}"] = type(mode, (Headroom,), {"url": url, "title": f"Headroom, {mode} mode"})
        sys.argv[1:1] = ["eval", "runs"]
        forebay()


if __name__ == "__main__":
    main()
