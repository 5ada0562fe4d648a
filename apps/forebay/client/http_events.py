"""A gateway's server-sent events, as a subscription."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Generic, TypeVar

import httpx

from forebay.client.http_calls import Calls, lines_of
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Unavailable

T = TypeVar("T")
_BUFFERED = 100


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
