"""The scenes. Each acts, checks what came back, and returns what may be concluded from it.

Most budgets are small, so that a bundle can be read at a glance.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar
from zlib import crc32

from forebay.client import Bundle, Client, Subscription
from forebay.core.formats import chat_call
from forebay.demo.history import memories
from forebay.demo.screen import Screen
from forebay.schemas.bundle import Item, Step
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.fields import ExactSource
from forebay.schemas.outputs import Verdict
from forebay.terminal.output import counted

TASK = "orders-migration"

T = TypeVar("T")
_PATIENCE_SECONDS = 30

# The long loop.
_LOOP_BUDGET = 3000
_LOOP_TASK = "verify-copy"
_REQUEST = "Compare each table with its copy on pg-1."
_FINDING = "Warning: forty coupons have no currency, so the copy gave them euros."
_QUESTION = "Was there a warning about the coupons?"
_TABLES = (
    "orders coupons customers addresses carts payments refunds invoices shipments parcels carriers returns products "
    "prices stock warehouses suppliers reviews vouchers taxes sessions wishlists"
)
_TOOL = {
    "name": "compare",
    "description": "Compare a table with its copy, shard by shard.",
    "parameters": {"type": "object", "properties": {"table": {"type": "string"}}},
}


class SceneFailed(Exception):
    """The results are not what the scene is about to say."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise SceneFailed(f"expected {what}")


def admitted(bundle: Bundle, id: str) -> Item:
    for item in bundle.items:
        if item.id == id:
            return item
    raise SceneFailed(f"expected {id} in the bundle")


@dataclass
class SceneContext:
    """What the scenes act with: agents that share one space."""

    client: Client
    screen: Screen
    space: str
    bundles: list[Bundle] = field(default_factory=list)

    def put(self, agent: str, id: str, text: str, source: ExactSource = "state", **fields: Any) -> None:
        """An agent adds to the task's working state."""
        self.client.put(self.space, id=id, source=source, text=text, producer=agent, scope={"task": TASK}, **fields)

    def ask(self, agent: str, id: str, query: str, budget: int, task: str = TASK) -> Bundle:
        """Each question stands alone, so it extends no earlier bundle."""
        self.screen.act(agent, "asks", query)
        scope = {"task": task, "agent": agent}
        return self.show(self.client.admit(self.space, query, budget, id=id, scope=scope, continuity="off"))

    def show(self, bundle: Bundle) -> Bundle:
        self.bundles.append(bundle)
        self.screen.bundle(bundle)
        return bundle


def pins_come_first(context: SceneContext) -> str:
    history = list(memories())
    context.client.publish_many({"type": "put", "space": context.space, **memory} for memory in history)
    context.put("lead", "no-downtime", "Never pause checkout for more than 60 seconds.", kind="constraint", pin=True)
    bundle = context.ask("planner", "plan", "Plan the cutover of the orders database.", 110)
    recalled = [item for item in bundle.items if item.source == "memory"]
    expect(admitted(bundle, "no-downtime") == bundle.items[0] and recalled, "the constraint first, and then memory")
    days = (max(times := [memory["time"] for memory in history]) - min(times)).days
    return f"The constraint stands above {len(recalled)} of {len(history)} memories that span {days} days."


def often_no_memory(context: SceneContext) -> str:
    bundle = context.ask("writer", "rewrite", 'Rewrite this more politely: "Stop it, I already replied."', 2000)
    expect(all(item.source != "memory" for item in bundle.items), "no memory in the bundle")
    return (
        f"No memory entered, though {(bundle.budget or 0) - bundle.tokens:,} tokens were free. A budget is a ceiling."
    )


def history_is_marked(context: SceneContext) -> str:
    bundle = context.ask("engineer", "copy", "Do we copy rows by nightly mysqldump, or by streaming?", 85)
    old, new = admitted(bundle, "copy-by-dump"), admitted(bundle, "copy-by-stream")
    expect((old.status, old.form, new.status) == ("historical", "anchor", "current"), "a historical anchor")
    expect(bundle.items.index(new) == bundle.items.index(old) + 1, "the anchor beside its successor")
    return f"The superseded decision is an anchor of {old.tokens} tokens, beside its successor."


def conflict_is_shown(context: SceneContext) -> str:
    reading, claim = "df on pg-1: 40 GB of free disk.", {"key": "pg-1.free_gb", "value": 40}
    context.put("monitor", "disk-observed", reading, "tool", kind="observation", claim=claim)
    bundle = context.ask("engineer", "disk", "How much free disk does the host pg-1 have?", 85)
    expect(admitted(bundle, "disk-remembered").conflict and admitted(bundle, "disk-observed").conflict, "a conflict")
    return f"Memory and a fresh observation disagree on {bundle.conflicts[0].key}. Both are marked."


def a_watch_is_told(context: SceneContext) -> str:
    query, note = "Has the backfill finished?", "The backfill has finished 61% of its batches."
    context.screen.act("reviewer", "watches", query)
    with context.client.watch(context.space, query, 85, id="backfill", scope={"task": TASK}) as watch:
        context.show(_next(watch, "the watch's first bundle"))
        context.screen.act("engineer", "publishes", note)
        context.put("engineer", "backfill-progress", note, kind="progress")
        news = context.show(_next(watch, "a second bundle"))
    entered = news.watch.entered if news.watch else ()
    expect("backfill-progress" in entered, "the note to enter")
    return f"A new bundle came unasked. Entered: {', '.join(entered)}."


def the_task_ends(context: SceneContext) -> str:
    decision = "Backfill in batches of 5,000 rows, or the replica lags."
    context.screen.act("engineer", "asks to keep", decision)
    context.put("engineer", "batch-size", decision, kind="decision", retain=True)
    context.screen.act("lead", "ends the task", TASK)
    with context.client.verdicts(context.space) as stream:
        receipt = context.client.end_task(context.space, TASK)
        outcome = context.client.wait(context.space, [receipt], _PATIENCE_SECONDS)[receipt]
        expect(outcome.status == "applied", "the task to end")
        verdicts: dict[str, Verdict] = {}
        while len(verdicts) < (outcome.count or 0):
            verdict = _next(stream, "a verdict on each item")
            verdicts[verdict.id] = verdict
    context.screen.facts({id: f"{verdict.decision} ({verdict.reason})" for id, verdict in verdicts.items()})
    fates = {id: verdict.decision for id, verdict in verdicts.items()}
    expect(fates.get("backfill-progress") == "discarded", "the progress note to be discarded")
    expect(fates.get("batch-size") == "graduated", "the decision to graduate")
    counts = Counter(fates.values())
    return f"The write gate discarded {counted(counts['discarded'], 'item')}, and {counts['graduated']} became memory."


def a_later_task_remembers(context: SceneContext) -> str:
    bundle = context.ask(
        "planner", "later", "How many rows should a backfill batch have?", 45, task="invoices-migration"
    )
    expect(admitted(bundle, "batch-size").source == "memory", "the decision as memory")
    expect(all(item.source == "memory" for item in bundle.items), "none of the ended task's working state")
    return "Another task gets the decision as memory, and none of the working state."


def replay_verifies(context: SceneContext) -> str:
    replayed = list(context.client.replay(context.space))
    results = Counter(each.result for each in replayed)
    context.screen.facts({result: counted(count, "bundle") for result, count in results.items()})
    expect(results["identical"] == len(replayed) >= len(context.bundles), "every bundle to be reproduced")
    return f"All {len(replayed)} bundles came out of the ledger again, byte for byte."


def _next(subscription: Subscription[T], what: str) -> T:
    if (output := subscription.get(_PATIENCE_SECONDS)) is None:
        raise SceneFailed(f"expected {what} within {_PATIENCE_SECONDS} s")
    return output


class _Agent:
    """The agent of the long loop. Its tool's output is made up here; every figure shown comes from a real bundle."""

    def __init__(self, context: SceneContext) -> None:
        self._stage = context
        self.messages: list[dict[str, Any]] = [{"role": "system", "content": "You check database migrations."}]
        self.steps: list[Step] = []

    def step(self, label: str) -> Step:
        context, request = self._stage, {"tools": [{"type": "function", "function": _TOOL}], "messages": self.messages}
        step = context.client.step(context.space, _LOOP_TASK, request, _LOOP_BUDGET, offer_recall=True)
        self.steps.append(step)
        context.bundles.append(step.bundle)
        context.screen.step(label, step.bundle)
        return step

    def call(self, name: str, arguments: dict[str, str], result: str) -> None:
        id = f"call_{len(self.messages)}"
        call = chat_call(id, name, json.dumps(arguments))
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": id, "content": result})


def a_long_loop_stays_cached(context: SceneContext) -> str:
    agent = _Agent(context)
    context.screen.act("lead", "asks the checker", _REQUEST)
    agent.messages.append({"role": "user", "content": _REQUEST})
    context.screen.steps_heading(_LOOP_BUDGET)
    for table in _TABLES.split():
        agent.call("compare", {"table": table}, "\n".join(_report(table)))
        agent.step(table)
    agent.messages.append({"role": "assistant", "content": "Every table has been compared."})
    context.screen.act("lead", "asks", _QUESTION)
    agent.messages.append({"role": "user", "content": _QUESTION})
    asked = agent.step("question")
    expect(_FINDING not in json.dumps(asked.request), "the old result to have been cleared")
    expect(RECALL_TOOL in json.dumps(asked.request["tools"]), "the recall tool to be offered")
    arguments = {"query": "warning coupons"}
    context.screen.act("checker", f"calls {RECALL_TOOL}", json.dumps(arguments))
    recalled = context.client.recall(context.space, arguments, **asked.recall)
    agent.call(RECALL_TOOL, arguments, recalled)
    expect(_FINDING in json.dumps(agent.step("recall").request), "the recall to bring the warning back")
    context.screen.facts({"recalled": next(line for line in recalled.splitlines() if _FINDING in line)})

    reports = [step.bundle.continuity for step in agent.steps if step.bundle.continuity]
    causes = [report.cause for report in reports if report.cause]
    expect(causes and set(causes) == {"overflow"}, "the prefix to break only when the window was full")
    cached, sent = sum(report.reused for report in reports), sum(step.bundle.tokens for step in agent.steps)
    return (
        f"{len(causes)} of {len(reports)} steps broke the prefix, so a prompt cache could serve {cached / sent:.0%} of "
        f"the {sent:,} tokens sent. What was cleared came back verbatim."
    )


def _report(table: str) -> Iterator[str]:
    for shard in range(1, 13):
        rows = crc32(f"{table} {shard}".encode()) % 900 + 100
        yield f"{table} shard {shard}: {rows} rows in the source, {rows} in the copy, sums match"
    if table in _FINDING:
        yield _FINDING


SCENES: dict[str, Callable[[SceneContext], str]] = {
    "The present pins first": pins_come_first,
    "Often the right amount of memory is none": often_no_memory,
    "An old decision shrinks to one line": history_is_marked,
    "A conflict is shown, not hidden": conflict_is_shown,
    "A watch hears from another agent": a_watch_is_told,
    "The task ends, and little is kept": the_task_ends,
    "A later task remembers": a_later_task_remembers,
    "A long agent loop stays cached": a_long_loop_stays_cached,
    "Every bundle can be replayed": replay_verifies,
}
