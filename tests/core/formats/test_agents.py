"""Seeded sessions that speak as coding agents do. What governs them stays, and what is left means the same."""

import json
import random
from itertools import pairwise

import pytest

from forebay.client import connect
from support.loops import Loop, log
from support.provider_rules import FORMATS, check_body

MODELS = {"claude-opus-5-5": True, "claude-haiku-4-5": False, "deepseek-v4-pro": False}


@pytest.fixture
def local():
    with connect(encoder="none") as client:
        yield client


def text(words, **more):
    return {"type": "text", "text": words, **more}


def prose(name):
    return f"{name}: " + "keep to the rules of this house, and check each change before you go on. " * 3


class Agent(Loop):
    """`lasting` has the texts that must be in every later request, and `plan` the latest plan."""

    def __init__(self, client, format, seed, budget):
        super().__init__(client, format, budget)
        self.random, self.lasting, self.plan, self.orders = random.Random(seed), [], "", []
        self.model = list(MODELS)[seed % 3] if format == "anthropic" else "gpt-6"
        self.order()

    def order(self):
        self.orders.append(f"Order {len(self.orders)}: restart node {self.random.randrange(999)}.")
        self.say(self.orders[-1])

    def work(self, result, name="shell", **arguments):
        self.call(result, name, thinking=f"Think {len(self.messages)}.", **arguments)

    def act(self):
        draw, words = self.random.random(), prose(f"Mark {len(self.messages)}")
        if draw < 0.2:
            self.say(f"That is done. {log(0, 3)}", "assistant").order()
        elif draw < 0.3:
            self.plan = words
            self.work("Saved.", self.random.choice(["TodoWrite", "update_plan"]), todos=[words])
        elif draw < 0.45 and len(self.lasting) < 5:
            self.lasting.append(words)
            self.govern(words)
        else:
            self.work(log(len(self.messages), self.random.randrange(10, 70)))

    def govern(self, words):
        definition = {"name": "deploy", "description": words}
        kind = self.random.choice(["skill", "instruction", *{"openai-chat": []}.get(self.format, ["tools", "own"])])
        if kind == "skill":
            self.work(words, "skill", skill=words[:8])
        elif kind == "instruction":
            self.work("ok")
            self.say(words, "system")
        elif self.format == "openai-responses":
            tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", **definition}]}
            others = [{"type": "compaction", "encrypted_content": words}, {"type": "charter", "terms": words}]
            self.messages.append(tools if kind == "tools" else self.random.choice(others))
        elif kind == "tools":
            self.work("ok")
            self.say([{"type": "tool_addition", "tool": definition}], "system")
        else:
            self.work("ok")
            block = {"content": words, "type": self.random.choice(["compaction", "charter"])}
            self.messages[-2]["content"].insert(1, block)
        self.work("ok")

    @property
    def body(self):
        """The stamp is new each time, and the cache mark is on the last message."""
        body = {**super().body, "model": self.model}
        if self.format == "anthropic":
            stamp = text(f"x-anthropic-billing-header: cc_version=2.1; cch={len(self.messages):05x};")
            *earlier, last = body["messages"]
            (block,) = [text(last["content"])] if isinstance(last["content"], str) else last["content"]
            last = {**last, "content": [{**block, "cache_control": {"type": "ephemeral"}}]}
            body |= {"system": [stamp, text(self.system)], "messages": [*earlier, last]}
        elif self.format == "openai-responses":
            *earlier, last = body["input"]
            key = "output" if "output" in last else "content"
            block = {"type": "input_text", "text": last[key], "prompt_cache_breakpoint": {"mode": "explicit"}}
            body["input"] = [*earlier, {**last, key: [block]}]
        return body


def check_legal(format, request):
    messages = request.get("input") or request["messages"]
    if format == "anthropic":
        roles = ["start", *(message["role"] for message in messages), "assistant"]
        assert all(roles[at - 1 : at + 2 : 2] == ["user", "assistant"] for at, r in enumerate(roles) if r == "system")
        messages = [message for message in messages if message["role"] != "system"]
    check_body(format, messages, request["tools"], request.get("system"), types=False, alternates=False)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_a_long_session_keeps_what_governs_it_and_stays_legal(local, format, seed):
    agent = Agent(local, format, seed, budget=5000 + 1000 * seed)
    for _ in range(45):
        agent.act()
        request = agent.step(offer_recall=True).request
        messages, sent = request.get("input") or request["messages"], json.dumps(request)
        check_legal(format, request)
        assert all(words in sent for words in [*agent.lasting, agent.plan, agent.orders[-1]])
        # No order runs into the next as if nobody had answered it.
        spoken = [m for m in messages if m.get("role") not in ("system", "developer")]
        counts = [json.dumps(message).count(": restart node") * (message.get("role") == "user") for message in spoken]
        assert max(map(sum, pairwise(counts))) <= 1
        assert ("cache_control" in sent or "prompt_cache_breakpoint" in sent) == (format != "openai-chat")
        if not MODELS.get(agent.model, True):
            assert all('"thinking"' in each for each in map(json.dumps, messages) if '"tool_use"' in each)
    assert sent.count("without trouble") < json.dumps(agent.body).count("without trouble") / 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_new_stamp_and_a_moved_mark_are_no_edit(local, format):
    agent = Agent(local, format, 0, budget=200_000)
    for _ in range(12):
        agent.act()
        step = agent.step()
        assert step.request == agent.body and step.bundle.continuity.cause is None


def test_a_policy_protects_further_tools(tmp_path):
    (tmp_path / "policy.toml").write_text('[window]\nprotect = ["house_*"]\n')
    with connect(encoder="none", policies=[tmp_path / "policy.toml"]) as client:
        loop = Loop(client).say("Go.").call(prose("Rule"), "house_rules").call(prose("Log"), "shell")
        for number in range(25):
            sent = json.dumps(loop.call(log(number)).step().request)
    assert prose("Rule") in sent and prose("Log") not in sent


@pytest.mark.parametrize("format", FORMATS)
def test_one_large_paste_does_not_cost_the_earlier_turns(local, format):
    loop = Loop(local, format).say("I am allergic to nuts.").say("Noted.", "assistant")
    loop.step(offer_recall=True)
    sent = json.dumps(loop.say(log(1, 900)).step(offer_recall=True).request)
    assert "allergic to nuts" in sent and "forebay_recall" in sent
    loop.messages.pop()
    assert "allergic to nuts" in json.dumps(loop.say("Sorry. Suggest a dessert.").step(offer_recall=True).request)


def test_the_turns_that_a_paste_pushed_out_return_when_it_is_edited_away(local):
    loop = Loop(local)
    for number in range(12):
        loop.say(prose(f"Fact {number}") * 3).say("Noted.", "assistant").step()
    assert "Fact 1:" not in json.dumps(loop.say(log(1, 900)).step().request)
    loop.messages.pop()
    assert not loop.say("Sorry, wrong paste.").step().is_changed


def test_after_a_paste_that_fills_the_window_small_results_are_whole_and_break_nothing(local):
    loop = Loop(local).say(log(1, 900))
    loop.step()
    for number in range(2, 6):
        step = loop.call(log(number, 3)).step()
        assert step.request["messages"][-1] == loop.messages[-1] and step.bundle.continuity.cause is None


def test_the_tools_stay_the_same_and_the_latest_reads_stay_whole_through_a_compaction(local):
    loop, offered = Loop(local, "anthropic", budget=8000).say("Audit it."), set()
    for number in range(20):
        request = loop.call(log(number), path=f"part{number}").step(offer_recall=True).request
        offered.add(json.dumps(request["tools"]))
        assert json.dumps(log(max(number - 2, 0))) in json.dumps(request)
    assert len(offered) == 1 and json.dumps(log(0)) not in json.dumps(request)


def test_an_agents_own_tool_outlasts_the_end_of_a_paste(local):
    request = Loop(local, "anthropic", budget=1800).say(log(1, 60)).call(log(2, 8)).step(offer_recall=True).request
    assert request["tools"][0]["name"] == "shell" and json.dumps(log(2, 8)) in json.dumps(request)


def test_an_agent_whose_tools_are_an_item_gets_recall_at_once(local):
    items = [{"type": "additional_tools", "role": "developer", "tools": []}, {"role": "user", "content": "Go."}]
    request = local.step("s", "t", {"input": items}, 8000, offer_recall=True).request
    assert request["input"] == items and request["tools"][0]["name"] == "forebay_recall"


def test_screenshots_go_before_a_request_has_too_many_bytes(local):
    loop = Loop(local, "anthropic", budget=900_000).say("Test the page.")
    for number in range(12):
        source = {"type": "base64", "media_type": "image/png", "data": f"{number:04}" * 800_000}
        loop.call([{"type": "image", "source": source}])
        sent = json.dumps(loop.step().request)
        assert len(sent) <= 32_000_000 and source["data"] in sent
