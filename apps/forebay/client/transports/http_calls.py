"""Calls to a gateway: the token, retries, streams of events, and the way from a status to a typed exception."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from queue import Empty, Full, Queue
from time import monotonic, sleep
from typing import Generic, TypeVar

import httpx
import orjson

from forebay.client.stamps import new_id
from forebay.client.transports.breaker import Breaker
from forebay.schemas.bundle import Problem
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, InvalidRecord, SetupError, Unavailable, error_for
from forebay.streams.forking import abandon, after_fork, check_not_forked
from forebay.streams.topics import CORRELATION
from forebay.streams.tracing import current_headers

Parameters = Mapping[str, str | bool | None]
_CONNECT_SECONDS = 5
# Just under the wait for a connection, so that one failed attempt is enough to make calls fail fast.
_PATIENCE_SECONDS = 4
# What a connection gives that the other end closed while it was idle.
_STALE = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)
T = TypeVar("T")
_BUFFERED = 100


class Calls:
    def __init__(self, address: str, token: str | None) -> None:
        url = _url(address)
        token = (os.environ.get("FOREBAY_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise SetupError("a gateway's token is printable ASCII")
        self._address = str(url)
        self._new_pool = partial(
            httpx.Client,
            base_url=url,
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {}),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            # A proxy from the environment cannot reach this machine's loopback, and should not see its token.
            mounts={"all://": None, "http://": None, "https://": None} if _is_loopback(url.host) else None,
        )
        self._start()
        after_fork(self._leave_connections)

    def read(self, path: str, timeout: float, query: Parameters | None = None, body: bytes | None = None) -> bytes:
        response = self.open(path, timeout, query, body)
        with self.reading(response):
            return response.read()

    def open(
        self, path: str, timeout: float, query: Parameters | None = None, body: bytes | None = None
    ) -> httpx.Response:
        """Make a call and return its response with the body unread. Retries are safe, since records carry their ids."""
        if self._http.is_closed:
            raise Unavailable(ErrorCode.UNAVAILABLE, "this client is closed")
        params = {name: _text(value) for name, value in (query or {}).items() if value is not None}
        end = monotonic() + timeout
        while True:
            with self._breaker.guard():
                response = self._send(path, params, body, end)
            if response.is_success:
                return response
            with self.reading(response):
                data = _object(response.read())
            if data.get("type") == "bundle":
                return response
            pause = response.headers.get("retry-after", "") if response.status_code == 429 else ""
            if not pause.isdecimal() or monotonic() + int(pause) >= end:
                raise error_in(data) or self.stranger(f"status {response.status_code}")
            sleep(max(int(pause), 0.1))

    @contextmanager
    def reading(self, response: httpx.Response) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        finally:
            response.close()

    def stranger(self, what: str) -> Unavailable:
        return Unavailable(ErrorCode.UNAVAILABLE, f"{self._address} answered with {what}, and not as a gateway does")

    def close(self) -> None:
        self._http.close()
        self._breaker.reset()

    def _start(self) -> None:
        self._http = self._new_pool()
        self._breaker = Breaker("the gateway", _PATIENCE_SECONDS, self._probe)

    def _leave_connections(self) -> None:
        """Open new connections after a fork. Processes that shared one would read each other's replies."""
        if not self._http.is_closed:
            abandon(self._http)
            self._start()

    def _probe(self) -> None:
        """Check that the gateway answers, with any status."""
        self._send("v1/access", {}, None, monotonic() + _CONNECT_SECONDS).close()

    def _send(self, path: str, params: Mapping[str, str], body: bytes | None, end: float) -> httpx.Response:
        method, is_first = "GET" if body is None else "POST", True
        headers = {name: value.decode() for name, value in current_headers()} | {CORRELATION: new_id()}
        while True:
            left = max(end - monotonic(), 0.01)
            timeout = httpx.Timeout(left, connect=min(left, _CONNECT_SECONDS))
            try:
                request = self._http.build_request(
                    method, path, params=params, content=body, headers=headers, timeout=timeout
                )
                response = self._http.send(request, stream=True)
                break
            except httpx.HTTPError as error:
                if not (is_first and isinstance(error, _STALE)):
                    raise self._unreachable(error) from None
                is_first = False
        # An older gateway, or a proxy's own error page, echoes nothing.
        if response.headers.get(CORRELATION) not in (None, headers[CORRELATION]):
            response.close()
            raise self.stranger("the reply to another call")
        return response

    def _unreachable(self, error: httpx.HTTPError) -> Unavailable:
        if isinstance(error, httpx.ReadTimeout):
            return Unavailable(ErrorCode.DEADLINE_EXCEEDED, f"the gateway at {self._address} did not answer in time")
        return Unavailable(
            ErrorCode.UNAVAILABLE, f"cannot reach the gateway at {self._address}: {error or 'timed out'}"
        )


def error_in(data: Mapping[str, object]) -> ForebayError | None:
    try:
        return error_for(Problem.model_validate(data.get("error")))
    except ValueError:
        return None


def lines_of(response: httpx.Response) -> Iterator[bytes]:
    """Yield the body's lines. `iter_lines` would also break at characters that JSON leaves unescaped, like U+2028."""
    parts: list[bytes] = []
    pid = os.getpid()
    for chunk in response.iter_bytes():
        *ended, rest = chunk.split(b"\n")
        for part in ended:
            yield b"".join([*parts, part])
            check_not_forked(pid)
            parts = []
        parts.append(rest)


def _object(raw: bytes) -> dict[str, object]:
    try:
        return data if isinstance(data := orjson.loads(raw), dict) else {}
    except orjson.JSONDecodeError:
        return {}


def _text(value: str | bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if len(text := str(value)) > 1024:
        raise InvalidRecord("a name is too long")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address.strip())
        if url.host and not (url.userinfo or url.query) and (url.port or 0) < 65536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise SetupError("a gateway's address reads http[s]://HOST[:PORT][/PATH]; its token goes in FOREBAY_TOKEN")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class EventReader(Generic[T]):
    """Reads a stream of events on its own thread, so that a wait can time out without breaking the connection."""

    def __init__(self, calls: Calls, response: httpx.Response, parse: Callable[[bytes], T]) -> None:
        self._calls, self._response, self._parse = calls, response, parse
        self._outputs: Queue[T | ForebayError] = Queue(_BUFFERED)
        self._error: ForebayError | None = None
        self._stopped = threading.Event()
        threading.Thread(target=self._read, name="forebay-events", daemon=True).start()

    def poll(self, timeout: float) -> list[T]:
        if self._error is None:
            try:
                output = self._outputs.get(timeout=timeout)
            except Empty:
                return []
            if not isinstance(output, ForebayError):
                return [output]
            self._error = output
        raise self._error

    def stop(self) -> None:
        self._stopped.set()
        with suppress(OSError):  # Closing it would not wake the thread that reads it.
            if not self._response.is_closed:
                self._response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        try:
            with self._calls.reading(self._response):
                for line in lines_of(self._response):
                    if line.startswith(b"data:"):
                        self._hand_over(self._parse(line[5:].strip()))
            self._hand_over(Unavailable(ErrorCode.UNAVAILABLE, "the gateway ended the stream"))
        except ForebayError as error:
            self._hand_over(error)

    def _hand_over(self, output: T | ForebayError) -> None:
        while not self._stopped.is_set():
            with suppress(Full):
                self._outputs.put(output, timeout=0.2)
                return
