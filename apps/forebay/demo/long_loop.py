"""The scene of a long agent loop. Its tool's output is made up here; every figure shown comes from a real bundle."""

import json
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from forebay.core.formats import chat_call
from forebay.demo.scene_context import SceneContext, expect
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.step import Step

_BUDGET = 3000
_TASK = "verify-copy"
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


class _Agent:
    def __init__(self, context: SceneContext) -> None:
        self._stage = context
        self.messages: list[dict[str, Any]] = [{"role": "system", "content": "You check database migrations."}]
        self.steps: list[Step] = []

    def step(self, label: str) -> Step:
        context, request = self._stage, {"tools": [{"type": "function", "function": _TOOL}], "messages": self.messages}
        step = context.client.step(context.space, _TASK, request, _BUDGET, offer_recall=True)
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
    context.screen.steps_heading(_BUDGET)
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
