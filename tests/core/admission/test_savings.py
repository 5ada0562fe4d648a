"""Old results are cleared before the window is full only when that pays, and `lean` thins new ones."""

import json
import re
from datetime import UTC, datetime, timedelta
from time import process_time

import pytest

from forebay.client import connect
from support.loops import Loop, log
from support.provider_rules import check_body

START, MARK = datetime.now(UTC), {"type": "ephemeral"}


@pytest.fixture
def local():
    with connect(encoder="none") as client:
        yield client


def listing(name, first=1, last=120):
    return "\n".join(f"{n:6}→value_{name}_{n} = compute(limit={n * 37}, retry=True)" for n in range(first, last + 1))


class Session(Loop):
    """It marks its newest block for caching, and takes a step every ten seconds."""

    def __init__(self, client, model="claude-opus-4-5"):
        super().__init__(client, "anthropic", 1_000_000)
        self.model, self.seconds = model, 0
        self.say("Audit the timeouts.")

    @property
    def body(self):
        *earlier, last = self.messages
        last = {**last, "content": [{**last["content"][0], "cache_control": MARK}]}
        return {**super().body, "model": self.model, "messages": [*earlier, last]}

    def work(self, result, pause=10, offer_recall=True, policy=None, **arguments):
        self.seconds += pause
        at = START + timedelta(seconds=self.seconds)
        step = self.call(result, **arguments).step(offer_recall=offer_recall, at=at, policy=policy)
        check_body("anthropic", step.request["messages"], step.request["tools"], [], types=False)
        assert json.dumps(step.request).count("cache_control") <= 4
        return step


def causes(session):
    return [(bundle.continuity.step, bundle.continuity.cause) for bundle in session.bundles if bundle.continuity.cause]


def test_a_long_run_clears_the_file_that_it_left_and_keeps_the_one_in_use(local):
    session = Session(local)
    for name in ("left", "also_left", "used"):
        session.work(listing(name, last=400), path=f"src/{name}.py")
    for _ in range(60):
        step = session.work("Done.", command="pytest src/used.py")
    sent = json.dumps(step.request)
    assert "value_left_7 =" not in sent and "value_used_7 =" in sent and 1 <= len(causes(session)) <= 2
    assert {cause for _, cause in causes(session)} == {"saving"}
    handle = re.search(r"handle (\w{8})", sent)[1]
    assert "value_left_7 =" in local.recall("s", {"handle": handle}, **step.recall)
    # The cleared part ends in a cache mark, and what carries it is reported as altered.
    marked = [at for at, message in enumerate(step.request["messages"]) if "cache_control" in json.dumps(message)]
    assert marked == [6, len(session.messages) - 1] and 6 in step.altered
    assert {each.result for each in local.replay("s")} == {"identical"}


@pytest.mark.parametrize(("pause", "expected"), [(290, []), (310, [(13, "saving")])])
def test_a_break_that_would_not_pay_is_taken_once_the_cache_has_lapsed(local, pause, expected):
    session = Session(local)
    for number in range(12):
        session.work(log(number, 150))
    session.work("Done.", pause)
    assert causes(session) == expected


@pytest.mark.parametrize("options", [{"model": "a-model-of-our-own"}, {"offer_recall": False}])
def test_nothing_is_cleared_without_prices_or_a_way_to_recall(local, options):
    session = Session(local, options.get("model", "claude-opus-4-5"))
    for number in range(14):
        step = session.work(log(number, 150), 400, options.get("offer_recall", True))
    assert step.request["messages"] == session.body["messages"]


def test_cheaper_reads_put_off_clearing(local):
    def first_break(model):
        session = Session(local, model)
        session.task = model
        for number in range(70):
            session.work(log(number, 100 if number < 8 else 1))
        return min((step for step, _ in causes(session)), default=71)

    assert first_break("claude-opus-4-5") < first_break("claude-fable-5-1")


def test_an_old_file_keeps_the_passage_that_the_agent_works_on_and_names_from_the_rest(local):
    def function(name):
        return [f"def {name}(order):", *(f"    order.add(the {n} part of {name}, with care)" for n in range(20)), ""]

    lines = [line for n in range(40) for line in function(f"charge_kind_{n}")]
    source = "\n".join(f"{number:6}→{line}" for number, line in enumerate(lines, 1))
    session = Session(local)
    session.work(source, path="src/billing.py")
    for _ in range(30):
        session.work("Done.", command="pytest -k charge_kind_17")
    step = session.work("Done.", 400)
    [kept] = (block["content"] for block in step.request["messages"][2]["content"])
    assert "\n".join(function("charge_kind_17")) in re.sub(r"\d+→", "", kept) and "380→" in kept
    assert "part of charge_kind_30" not in kept and "charge_kind_30" in kept.splitlines()[-1]
    assert "part of charge_kind_30" in local.recall("s", {"query": "charge_kind_30"}, **step.recall)
    assert {each.result for each in local.replay("s")} == {"identical"}


def old_result(client, result):
    """What is left of a result some steps later, when a break is free."""
    session = Session(client)
    session.work(result)
    for number in range(9):
        session.work(log(number, 150))
    return session.work("Done.", 400).request["messages"][2]["content"][0]["content"]


def test_a_marker_lists_only_names_that_are_really_there(local):
    reply = json.dumps({"body": f"{log(0)}\nsrc/pay.py\nConsider https://example.org/pull/7 and lib/tax.py."})
    assert old_result(local, reply).partition("mentions ")[2] == "https://example.org/pull/7 lib/tax.py]"


def test_a_long_rule_of_dashes_takes_no_long_time(local):
    session = Session(local)
    session.work("Done.", content="-" * 90_000, other="#." * 45_000)
    began = process_time()
    for number in range(10):
        session.work(log(number, 150), 400)
    assert causes(session) and process_time() - began < 10


def result_of(step):
    return step.request["messages"][-1]["content"][0]["content"]


def test_only_lean_thins_a_new_result_and_it_loses_no_line(local):
    assert result_of(Session(local).work(listing("a"))) == listing("a")
    session = Session(local)
    session.task = "lean"
    first = result_of(step := session.work(listing("a"), policy="lean"))
    assert re.findall(r"(\d+)→", first) == ["1", *map(str, range(10, 121, 10))]
    lines, _, marker = first.rpartition("\n")
    assert re.sub(r"\d+→", "", lines) == re.sub(r" *\d+→", "", listing("a"))
    assert listing("a", 7, 7) in local.recall("s", {"handle": marker[-10:-2]}, **step.recall)
    step = session.work(listing("a", 100, 140), policy="lean")
    assert "same as shown above" in result_of(step) and "_a_110 " not in result_of(step)
    assert "121→value_a_121" in result_of(step) and "value_a_140" in result_of(step) and not causes(session)
    assert {each.result for each in local.replay("s")} == {"identical"}


def test_lean_leaves_numbers_that_are_data(local):
    table = "\n".join(f"{n * 7}\tseats were sold on that day, in all the halls together" for n in range(40))
    assert result_of(Session(local).work(table, policy="lean")) == table
