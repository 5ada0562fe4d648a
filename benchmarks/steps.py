"""How the time of an agent's appending step grows from turn 100 to turn 1,000. A turn is a call and its result."""

import gc
import json
from collections.abc import Callable
from statistics import median
from time import process_time
from typing import Any

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import Corpus
from benchmarks.timing import summary
from forebay.client import Bundle, connect

_BUDGET = 8000
_TIMED_TURNS = 60
# To save time, the history is played in strides, but for the last turns before the timed ones.
_STRIDE, _SINGLE_TURNS = 20, 30
_TURNS_A_QUESTION = 25
_TOOL = {"name": "search", "description": "Search the archive.", "parameters": {"type": "object"}}


class _Agent:
    """It has a store of its own, with no encoder, whose fixed cost for each step would hide the growth."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._client = corpus, connect(encoder="none")
        self._messages: list[dict[str, Any]] = [{"role": "system", "content": "Answer from the archive."}]
        self._body = {"tools": [{"type": "function", "function": _TOOL}], "messages": self._messages}
        self._turn, self._published, self._query = 0, 0, ""

    def add_turn(self) -> None:
        number, questions = self._turn, self._corpus.questions
        self._turn += 1
        question = questions[number % len(questions)].text
        if number % _TURNS_A_QUESTION == 0:
            self._query = question
            self._messages.append({"role": "user", "content": question})
        function = {"name": "search", "arguments": json.dumps({"query": question})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        self._messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self._messages.append(
            {"role": "tool", "tool_call_id": call["id"], "content": self._corpus.put("s", number).text}
        )

    def publish_and_admit(self) -> Bundle:
        self._client.publish_messages("s", "t", self._body, skip=self._published)
        self._published = len(self._messages)
        return self._client.admit("s", self._query, _BUDGET, scope={"task": "t"}, format="openai-chat")

    def step(self) -> Bundle:
        return self._client.step("s", "t", self._body, _BUDGET).bundle


def steps(bench: Bench) -> Figures:
    ways = {"admit": _Agent.publish_and_admit, "step": _Agent.step}
    found = {name: _growth(bench, way) for name, way in ways.items()}
    return {"steps": found, "step_growth": max(each["growth"] for each in found.values())}


def _growth(bench: Bench, take_step: Callable[[_Agent], Bundle]) -> Figures:
    """The two agents are timed alternately and by CPU time, so that noise hits both."""
    agents, timed_turns = {"early": _Agent(bench.corpus), "late": _Agent(bench.corpus)}, bench.sized(_TIMED_TURNS)
    for agent, turn in zip(agents.values(), (bench.sized(100), bench.sized(1000)), strict=True):
        for to_go in reversed(range(turn - timed_turns // 2)):
            agent.add_turn()
            if to_go < _SINGLE_TURNS or to_go % _STRIDE == 0:
                take_step(agent)
    gc.collect()
    gc.freeze()
    appending: dict[str, list[float]] = {name: [] for name in agents}
    breaking: dict[str, list[float]] = {name: [] for name in agents}
    tokens: dict[str, list[int]] = {name: [] for name in agents}
    for _ in range(timed_turns):
        for name, agent in agents.items():
            agent.add_turn()
            start = process_time()
            bundle = take_step(agent)
            seconds = process_time() - start
            assert bundle.continuity
            (breaking if bundle.continuity.cause else appending)[name].append(seconds)
            tokens[name].append(bundle.tokens)
    found = {
        name: summary(appending[name])
        | {"median_tokens": median(tokens[name]), "breaks_ms": [round(each * 1000, 1) for each in breaking[name]]}
        for name in agents
    }
    return found | {"growth": round(median(appending["late"]) / median(appending["early"]), 2)}
