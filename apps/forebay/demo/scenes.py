"""The scenes. Each acts, checks what came back, and returns what may be concluded from it.

Most budgets are small, so that a bundle can be read at a glance.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from forebay.client import Subscription
from forebay.demo.history import memories
from forebay.demo.long_loop import a_long_loop_stays_cached
from forebay.demo.scene_context import TASK, SceneContext, SceneFailed, admitted, expect
from forebay.schemas.outputs import Verdict
from forebay.terminal.output import counted

T = TypeVar("T")
_PATIENCE_SECONDS = 30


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
