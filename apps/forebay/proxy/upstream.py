"""A provider's server. A caller's key is sent there, and nowhere else."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import cached_property
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from starlette.requests import Request
from yarl import URL

from forebay.gateway.answers import HttpRefusal
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import SetupError

RawHeaders = list[tuple[bytes, bytes]]
_CONNECT_SECONDS = 30
# These describe one connection, so they are not passed on to the next.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade expect host".split()
)
_OF_THE_BYTES = [b"content-length", b"content-encoding", b"content-digest", b"content-md5"]
_NOT_ADDED = ("User-Agent", "Content-Type", "Accept", "Accept-Encoding")
_VERSION = re.compile(r"v\d[\w.]*")


class Upstream:
    """With a `mount`, it gets the paths below that prefix, which stands for its whole address."""

    def __init__(self, address: str, mount: str = "") -> None:
        self.mount = mount
        try:
            parts = urlsplit(address.strip())
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
            self.base = str(URL(address.strip())).rstrip("/")
        except ValueError:
            is_valid = False
        if not is_valid:
            raise SetupError("--upstream must be an http or https URL, such as https://api.openai.com/v1")
        if parts.username or parts.password or parts.query or parts.fragment:
            raise SetupError("--upstream takes no key, query or fragment; each caller sends its own key")
        is_version = [bool(_VERSION.fullmatch(segment)) for segment in parts.path.rstrip("/").split("/")]
        self._has_version, self._ends_in_version = any(is_version), is_version[-1]
        # Through a tunnel, a company's proxy cannot read the key. Over plain HTTP it could.
        is_tunnelled = parts.scheme == "https" and not proxy_bypass(parts.netloc)
        self._tunnel = getproxies().get("https") if is_tunnelled else None

    def serves(self, request: Request) -> bool:
        return not self.mount or bool(request.scope["raw_path"].startswith(f"{self.mount}/".encode()))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # The gateway's limits bound the calls, and a model may think for as long as its caller waits.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            # One caller's cookies must not go out with another's request.
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_NOT_ADDED,
        )

    @asynccontextmanager
    async def call(
        self, request: Request, body: bytes | AsyncIterable[bytes] | None, decode: bool = False, is_new: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """With `decode`, the answer's body comes uncompressed. Leaving early closes the connection.

        `is_new` says that the body is not the client's own, and so is not compressed.
        """
        stale = _OF_THE_BYTES if is_new else [b"content-length"] if isinstance(body, bytes) else []
        headers = _forwarded(request.headers.raw, drop=stale)
        if decode:  # The caller may accept encodings that this process cannot read.
            headers = [*(pair for pair in headers if pair[0] != b"accept-encoding"), (b"accept-encoding", b"identity")]
        try:
            response = await self._session.request(
                request.method,
                self._url(request),
                headers=[(name.decode(), value.decode(errors="replace")) for name, value in headers],
                data=body,
                allow_redirects=False,
                auto_decompress=decode,
                proxy=self._tunnel,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise broken(error) from None
        async with response:
            # The caller's own client would follow a redirect, with its key.
            if 300 <= response.status < 400 and "location" in response.headers:
                message = "the upstream answered with a redirect, which is not followed; check --upstream"
                raise HttpRefusal(502, ErrorCode.UNAVAILABLE, message)
            yield response

    async def close(self) -> None:
        await self._session.close()

    def _url(self, request: Request) -> URL:
        path, query = request.scope["raw_path"].decode(), request.scope["query_string"].decode()
        if not path.startswith("/") or ".." in re.split(r"[/\\]", unquote(path)):
            raise HttpRefusal(400, ErrorCode.INVALID_RECORD, "the path must begin with `/`, and hold no `..`")
        # OpenAI's clients have the version in their base URL. Anthropic's add it, whatever that URL holds.
        adds_version = "anthropic-version" in request.headers or path.startswith("/v1/messages")
        if self.mount:
            path = path.removeprefix(self.mount)
        elif path.startswith("/v1/") and (self._ends_in_version if adds_version else self._has_version):
            path = path.removeprefix("/v1")
        return URL(f"{self.base}{path}?{query}" if query else f"{self.base}{path}", encoded=True)


def broken(error: Exception) -> HttpRefusal:
    """Make the error for a failed connection. It names only the type, since the message may quote a URL with a key."""
    return HttpRefusal(502, ErrorCode.UNAVAILABLE, f"the connection to the upstream failed ({type(error).__name__})")


def relayed_headers(response: aiohttp.ClientResponse, is_decoded: bool) -> RawHeaders:
    # The proxy's own server adds a date.
    return _forwarded(response.raw_headers, drop=[b"date", *(_OF_THE_BYTES if is_decoded else ())])


def _forwarded(headers: Iterable[tuple[bytes, bytes]], drop: list[bytes]) -> RawHeaders:
    pairs = [(name.lower(), value) for name, value in headers]
    named = [each.strip() for name, value in pairs if name == b"connection" for each in value.lower().split(b",")]
    dropped = _HOP_BY_HOP.union(drop, named)
    return [pair for pair in pairs if pair[0] not in dropped and not pair[0].startswith(b"x-forebay-")]
