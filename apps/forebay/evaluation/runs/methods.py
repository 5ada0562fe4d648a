"""The ways of making a prompt from a history. To compare another, subclass `Method` and add it to `METHODS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar

from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.core.formats import FORMATS, Json, can_replace_text, with_text
from forebay.evaluation.runs.prompts import Block, PromptMeter, RunPrompt, opening_length, tokens_of
from forebay.evaluation.runs.recorded import Run
from forebay.evaluation.runs.sessions import ModelCall
from forebay.streams.settings import Settings

_CLEARED = "[cleared]"


@dataclass(frozen=True)
class Setup:
    settings: Settings
    offer_recall: bool = False


class Method(ABC):
    """One is made for each run, and is given that run's history before each of the model's answers, in order."""

    title: ClassVar[str]

    def __init__(self, run: Run, meter: PromptMeter, setup: Setup) -> None:
        self.run, self.meter, self.setup = run, meter, setup
        # In a session, the call that the next prompt is for.
        self.call: ModelCall | None = None

    @abstractmethod
    def prompt(self, history: list[Json]) -> RunPrompt:
        """It must not change the messages that it is given. It may raise a ForebayError to refuse the step."""

    def close(self) -> None:  # noqa: B027
        """Release what the run needed."""


class Forebay(Method):
    """`Client.step`, as the adapters call it. With `other_tools`, it must find the run's tools in two catalogues."""

    title = "Forebay"

    def __init__(self, run: Run, meter: PromptMeter, setup: Setup) -> None:
        super().__init__(run, meter, setup)
        self._client, self._began = Client(LocalBackend(setup.settings)), datetime.now(UTC)
        if run.other_tools:
            for server, tools in enumerate((run.other_tools, run.tools)):
                self._client.publish_messages("runs", None, {"tools": tools}, producer=f"server-{server}")

    def prompt(self, history: list[Json]) -> RunPrompt:
        run, key = self.run, FORMATS[self.run.format].key
        request: Json = {key: history, "tools": [] if run.other_tools else run.tools}
        at = None
        if self.call:  # A session's pauses decide whether a break of the cache is free.
            request["model"] = self.call.model
            at = self._began + timedelta(seconds=self.call.time - run.calls[0].time)
            last = [FORMATS[run.format].with_cache_request(message, run.cache_seconds) for message in history[-1:]]
            request[key] = history[:-1] + last
        sent = self._client.step(
            "runs",
            "run",
            request,
            run.budget,
            format=run.format,
            catalogue=bool(run.other_tools),
            offer_recall=self.setup.offer_recall or bool(self.call),
            at=at,
        ).request
        system = [{"role": "system", "content": sent["system"]}] if sent.get("system") else []
        return RunPrompt(sent.get("tools") or [], [*system, *sent[key]])

    def close(self) -> None:
        self._client.close()


class WholeHistory(Method):
    """It ignores the budget. Its cost is the unit for all the others."""

    title = "whole history"

    def prompt(self, history: list[Json]) -> RunPrompt:
        return RunPrompt(self.run.tools, history)


class NewestFirst(Method):
    """Keeps the opening, and as many of the newest turns as fit."""

    title = "newest-first"

    def prompt(self, history: list[Json]) -> RunPrompt:
        room = self.run.budget - self.meter.tools(self.run.tools)[1]
        kept = _cut_to_fit(_without_oldest(self.meter.blocks(history), room), room, self.meter)
        return RunPrompt(self.run.tools, [block.value for block in kept])


class BatchMasking(Method):
    """Appends until the budget is passed. Then it clears old results in one batch, down to two thirds of the budget."""

    title = "batch masking"

    def __init__(self, run: Run, meter: PromptMeter, setup: Setup) -> None:
        super().__init__(run, meter, setup)
        self._window: list[Block] = []
        self._seen = 0

    def prompt(self, history: list[Json]) -> RunPrompt:
        self._window += self.meter.blocks(history[self._seen :])
        self._seen = len(history)
        budget, tools = self.run.budget, self.meter.tools(self.run.tools)[1]
        if tokens_of(self._window) + tools > budget:
            self._clear_results(budget * 2 // 3 - tools)
            # If that freed too little, the next batch would follow at once. So whole turns go too.
            if tokens_of(self._window) + tools > budget * 5 // 6:
                fewer = _without_oldest(self._window, budget * 2 // 3 - tools)
                self._window = _cut_to_fit(fewer, budget - tools, self.meter)
        return RunPrompt(self.run.tools, [block.value for block in self._window])

    def _clear_results(self, room: int) -> None:
        excess = tokens_of(self._window) - room
        for at, block in enumerate(self._window[:-1]):
            if excess > 0 and block.role == "tool":
                self._window[at] = _rewritten(block, _CLEARED, self.meter)
                excess -= block.tokens - self._window[at].tokens


METHODS: dict[str, type[Method]] = {
    "forebay": Forebay,
    "whole": WholeHistory,
    "newest": NewestFirst,
    "masking": BatchMasking,
}
DEFAULT_METHODS = ("forebay", "whole", "newest", "masking")


def _without_oldest(blocks: list[Block], room: int) -> list[Block]:
    """A call goes with its results. The opening and the last exchange stay, even if they do not fit."""
    opening = start = opening_length(blocks)
    excess = tokens_of(blocks) - room
    for at in range(opening + 1, len(blocks)):
        starts_exchange = blocks[at].role != "tool" and not blocks[at].role == blocks[at - 1].role == "assistant"
        if excess > 0 and starts_exchange:
            excess, start = excess - tokens_of(blocks[start:at]), at
    return blocks[:opening] + blocks[start:]


def _cut_to_fit(blocks: list[Block], room: int, meter: PromptMeter) -> list[Block]:
    """Takes a quarter off the longest result or turn after the opening, until all fits or nothing more can go."""
    blocks = list(blocks)
    places = [at for at in range(opening_length(blocks), len(blocks)) if blocks[at].role != "assistant"]
    while places and tokens_of(blocks) > room:
        block = blocks[at := max(places, key=lambda at: blocks[at].tokens)]
        blocks[at] = _rewritten(block, block.text[: len(block.text) * 3 // 4], meter)
        if blocks[at].tokens >= block.tokens:
            places.remove(at)
    return blocks


def _rewritten(block: Block, text: str, meter: PromptMeter) -> Block:
    return meter.blocks([with_text(block.value, text, False)])[0] if can_replace_text(block.value) else block
