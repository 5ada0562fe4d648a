"""Publishes a file's events in batches, and reports each refusal and warning by its line."""

import threading
from typing import Self

from forebay.client import Client, Unavailable
from forebay.schemas.codes import ErrorCode
from forebay.schemas.events import Event
from forebay.terminal.output import progress, say

_BATCH = 500
_MOST_UNCONFIRMED = 5000
# A slow pipe may never fill a batch.
_LINGER_SECONDS = 0.25


class Feeder:
    """As a context manager, it also sends what lingers, and settles all at the end."""

    def __init__(self, client: Client, confirms: bool = True) -> None:
        self.faults = self.sent = self.ignored = 0
        self._client, self._confirms = client, confirms
        self._batch: list[tuple[int, Event]] = []
        self._lines: dict[str, dict[str, int]] = {}
        self._unconfirmed = 0
        self._has_puts: set[str] = set()
        self._turn, self._closed = threading.RLock(), threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_what_lingers, daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        if kind is None:
            self.settle()

    def add(self, line: int, event: Event) -> None:
        with self._turn:
            self._raise_failure()
            # A refused line must not keep the task from ending, and later lines must find it ended.
            if (is_end := event.type == "end_task") or (event.type == "erase" and event.space in self._has_puts):
                self.settle(event.space)
            elif event.type == "put":
                self._has_puts.add(event.space)
            self._batch.append((line, event))
            if is_end:
                self.settle(event.space)
            elif len(self._batch) >= _BATCH:
                self.settle() if self._unconfirmed >= _MOST_UNCONFIRMED else self._flush()

    def fault(self, line: int, cause: str) -> None:
        self.faults += 1
        say(f"line {line}: {cause}")

    def settle(self, space: str | None = None) -> None:
        """Wait for the space's events, or for all, for as long as the pipeline keeps making progress."""
        with self._turn, progress("events applied") as report:
            self._flush()
            for name in list(self._lines) if space is None else [space]:
                lines = self._lines.pop(name, {})
                self._has_puts.discard(name)
                while lines:
                    self._confirm_some(name, lines)
                    report(self.sent - self._unconfirmed, self.sent)

    def _confirm_some(self, space: str, lines: dict[str, int]) -> None:
        outcomes = self._client.wait(space, list(lines)[:_BATCH])
        resolved = {id: outcome for id, outcome in outcomes.items() if outcome.status != "pending"}
        if not resolved:
            message = f"line {min(lines.values())} was sent, but is not applied yet; are all roles running?"
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, message)
        self._unconfirmed -= len(resolved)
        for receipt, outcome in resolved.items():
            line = lines.pop(receipt)
            if outcome.error:
                self.fault(line, f"{outcome.error.code}: {outcome.error.message}")
            elif warning := outcome.warning:
                verdict = f" It was {outcome.decision}." if outcome.decision else ""
                say(f"line {line}: warning: {warning.code}: {warning.message}{verdict}")
                # Only puts count, and they have no `count`: an export rightly repeats outdated revocations.
                self.ignored += outcome.had_no_effect and outcome.count is None

    def _flush(self) -> None:
        self._raise_failure()
        batch, self._batch = self._batch, []
        try:
            receipts = self._client.publish_many(event for _, event in batch)
        except Unavailable as error:
            raise Unavailable(
                error.code, f"{error}. From line {batch[0][0]} on, events may not have been sent"
            ) from None
        self.sent += len(batch)
        for (line, event), receipt in zip(batch, receipts, strict=True) if self._confirms else ():
            lines = self._lines.setdefault(event.space, {})
            self._unconfirmed += receipt not in lines
            lines.setdefault(receipt, line)

    def _send_what_lingers(self) -> None:
        while not self._closed.wait(_LINGER_SECONDS) and not self._failure:
            with self._turn:
                try:
                    self._flush()
                except Exception as error:  # The reading thread reports it.
                    self._failure = error

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure
