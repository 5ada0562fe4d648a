"""The references for the proxy: `upstream PORT` answers at once, and `proxy PORT URL` only passes bytes through.

The bare proxy uses the same server and client libraries as Forebay's.
"""

import sys
from functools import cache

import aiohttp
import uvicorn
from aiohttp import web
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

_CHUNK = (
    b'data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":%b,"finish_reason":%b}]%b}\n\n'
)
_USAGE = b',"usage":{"prompt_tokens":1,"completion_tokens":1,"total_tokens":2}'
_REPLY = (_CHUNK % (b'{"content":"Done."}', b"null", b""), _CHUNK % (b"{}", b'"stop"', _USAGE), b"data: [DONE]\n\n")


async def _answer(request: web.Request) -> web.StreamResponse:
    await request.read()
    await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
    for chunk in _REPLY:
        await response.write(chunk)
    return response


@cache
def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(sys.argv[3])


async def _pass_through(scope: Scope, receive: Receive, send: Send) -> None:
    async with _session().post(scope["path"], data=await Request(scope, receive).body()) as response:
        headers = [(b"content-type", response.content_type.encode())]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        async for chunk in response.content.iter_any():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    if sys.argv[1] == "upstream":
        (app := web.Application(client_max_size=2**26)).router.add_post("/v1/chat/completions", _answer)
        web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), print=None, access_log=None)
    else:
        uvicorn.run(_pass_through, host="127.0.0.1", port=int(sys.argv[2]), lifespan="off", log_level="warning")
