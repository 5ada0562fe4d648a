"""Limits by the provider's count, what the agent is told of its context, and the bill with and without Forebay."""

import json

import pytest
from aiohttp import web

from forebay.client.connecting import open_backend
from forebay.core.formats import format_at
from forebay.proxy.budgets import room_in_window
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.streams.counters import Counters
from forebay.streams.prices import cost
from support.provider_replies import Use
from support.provider_rules import FORMATS
from support.proxy import Agent, log_part, proxying
from support.servers import eventually

MODEL = "claude-sonnet-4-6"


def claude(steps, opening="Fix the build."):
    messages = [{"role": "user", "content": opening}]
    for step in range(steps):
        use = {"type": "tool_use", "id": f"toolu_{step}", "name": "read", "input": {"part": step}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": log_part(step)}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [{"name": "read", "input_schema": {"type": "object"}}]
    return {"model": MODEL, "max_tokens": 100, "system": "You edit code.", "tools": tools, "messages": messages}


class Provider:
    """It counts one and a half tokens for each of ours, and caches the blocks that begin its last prompt."""

    def __init__(self):
        self.count, self.last, self.sizes, self.bill = Counters("o200k_base", ()).get().count, [], [], 0

    def tokens(self, blocks):
        def strings(value):
            inner = list(value.values()) if isinstance(value, dict) else value
            return [s for each in inner for s in strings(each)] if isinstance(inner, list) else [str(value)]

        return int(1.5 * sum(map(self.count, strings(blocks))))

    def usage(self, body):
        blocks = [body["tools"], body["system"], *body["messages"]]
        blocks = json.loads(json.dumps(blocks), object_hook=lambda o: {k: o[k] for k in o if k != "cache_control"})
        shared = next((at for at, old in enumerate(self.last) if blocks[at : at + 1] != [old]), len(self.last))
        self.last, whole, read = blocks, self.tokens(blocks), self.tokens(blocks[:shared])
        self.sizes.append(whole)
        self.bill += cost(MODEL, {"input_tokens": whole, "cached_tokens": read, "cache_write_tokens": whole - read})
        return {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": whole - read}

    async def handle(self, request, seen):
        usage = self.usage(seen.body)
        if request.path.endswith("count_tokens"):
            return web.json_response({"input_tokens": self.sizes[-1]})
        return web.json_response({"content": [{"type": "text", "text": "Done."}], "usage": usage})


@pytest.fixture
def provider(upstream):
    upstream.handler = (provider := Provider()).handle
    return provider


def test_the_budget_holds_by_the_providers_count_also_for_the_next_conversation(upstream, provider):
    with proxying(upstream.url, budget=12_000) as proxy:
        for steps in range(20):
            proxy.post(claude(steps), "anthropic")
        proxy.post(claude(20, "Another task."), "anthropic")
    assert 6000 < max(provider.sizes) <= 12_000


@pytest.mark.parametrize(
    ("steps", "budget", "verdict"), [(40, 15_000, "saving"), (40, 10_000, "loss"), (3, None, None)]
)
def test_the_bill_without_forebay_is_what_the_agents_own_requests_cost(upstream, provider, steps, budget, verdict):
    direct = Provider()
    with proxying(upstream.url, budget=budget) as proxy:
        for step in range(steps):
            proxy.post(claude(step), "anthropic")
            direct.usage(claude(step))
            if verdict == "loss" and provider.sizes[-1] < direct.sizes[-1]:  # It ends before its compaction pays.
                break
    assert proxy.metric("cost_dollars_total") == pytest.approx(provider.bill)
    assert proxy.metric("cost_without_dollars_total") == pytest.approx(direct.bill, rel=0.05)
    stored = sum(past.usage.cost_without for past in proxy.client.requests("default").items)
    assert stored == pytest.approx(proxy.metric("cost_without_dollars_total"))
    if verdict:
        assert verdict == ("saving" if provider.bill < direct.bill else "loss")
        assert f"a {verdict} of" in proxy.service.metrics.summary()


def test_a_recall_is_billed_to_forebay(upstream):
    upstream.script([Use("forebay_recall", {"query": "zone1r30"})], ["Done."])
    with proxying(upstream.url, budget=3000) as proxy:
        proxy.post(claude(6), "anthropic")
    answer, recall = (past.usage for past in proxy.client.requests("default").items if past.usage)
    assert recall.cost > 0 == recall.cost_without
    assert answer.cost_without > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_after_a_recall_the_agent_is_told_the_size_of_its_context(proxy, upstream, space, format, stream):
    agent = Agent(proxy.url, format, stream, space=space, budget=1500)
    for number in range(3):
        agent.say(log_part(number))
    upstream.script([Use("forebay_recall", {"query": "zone1r30"})], ["Done."])
    agent.say("Go on.")
    told, last = agent.reply.usage.model_dump(), upstream.responses[-1]["usage"]
    key = "prompt_tokens" if format == "openai-chat" else "input_tokens"
    assert (told[key], told.get("cache_read_input_tokens")) == (last[key], last.get("cache_read_input_tokens"))
    assert told.get("total_tokens") == (last[key] + 20 if "total_tokens" in last else None)


def test_count_tokens_gives_the_size_of_what_would_be_sent(upstream, provider):
    def count(body):
        return proxy.http.post("/v1/messages/count_tokens", json=body, headers={"authorization": "Bearer key-1"})

    with proxying(upstream.url, budget=8000) as proxy:
        for steps in range(12):
            task = proxy.post(claude(steps), "anthropic").headers["x-forebay-task"]
        counted = count(claude(12)).json()["input_tokens"]
        assert count({**claude(12), "system": "Another prompt."}).json()["input_tokens"] <= 8000
        file = claude(0, "\n".join(map(log_part, range(12))))
        assert count(file).json()["input_tokens"] > 8000
        assert proxy.post(claude(12), "anthropic").headers["x-forebay-task"] == task
        assert provider.sizes[-1] == counted <= 8000
        eventually(
            lambda: not proxy.client.candidates("default", search="Another prompt").total, "a count's copy to go"
        )


@pytest.mark.parametrize(
    ("body", "betas", "room"),
    [
        ({"model": "claude-haiku-4-5", "max_tokens": 32_000}, "", 168_000),
        ({"model": "claude-sonnet-4-5", "max_tokens": 32_000}, "context-1m-2025-08-07", 968_000),
        ({"model": "gpt-4o"}, "", 115_200),
        ({"model": "gpt-4o", "max_completion_tokens": 10**30}, "", 64_000),
        ({"model": ["unlisted"]}, "", 100_000),
    ],
)
def test_with_no_budget_the_limit_is_the_models_window_less_its_reply(body, betas, room):
    assert (
        room_in_window(body, format_at("/v1/messages"), [("anthropic-beta", "other"), ("anthropic-beta", betas)])
        == room
    )


def test_when_forebay_fails_what_goes_through_still_fits(upstream, provider):
    def fail(*_):
        raise Unavailable(ErrorCode.UNAVAILABLE, "it is down")

    with proxying(upstream.url, backend=(backend := open_backend(encoder="none")), budget=8000) as proxy:
        proxy.post(claude(3), "anthropic")
        backend.send = fail
        response = proxy.post(claude(20), "anthropic")
    assert "it is down" in response.headers["x-forebay-warning"]
    assert provider.sizes[-1] <= 8000
    sent = upstream.seen[-1]
    assert all(text in sent.raw for text in (b"You edit code.", b"Fix the build.", b"secret19r59x"))
    assert b"forebay_recall" not in sent.raw
