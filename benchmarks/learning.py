"""Measures what `forebay tune --space` gains on later requests, with a suite's labels given as feedback.

python -m benchmarks.learning SUITE [--without SIGNAL...]

The suite's spaces become the scopes of one space, and its requests are asked in a shuffled order. The first get
feedback, and those after the 500th get none: they are only replayed with each policy that tuning writes.
"""

import argparse
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from forebay.client import Client, connect
from forebay.core.relevance.policy import MODELS
from forebay.evaluation.study import EvaluationTask, Study, load_study
from forebay.schemas.codec import to_data
from forebay.schemas.events import Put
from forebay.streams.counters import Counters
from forebay.streams.policy_file import save_policy
from forebay.streams.settings import load_settings
from forebay.terminal.output import show_table

SIZES = (50, 200, 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the order of the requests")
    parser.add_argument("--without", nargs="+", default=[], metavar="SIGNAL", help="start with these weights at 0")
    options = parser.parse_args()
    study = load_study(options.suite)
    tasks = Random(options.seed).sample(study.tasks, len(study.tasks))
    if len(tasks) <= SIZES[-1]:
        parser.error(f"the suite needs more than {SIZES[-1]} requests")
    zeros = {"candidate": dict.fromkeys(options.without, 0)}
    with TemporaryDirectory() as folder:
        save_policy(file := Path(folder, "policy.toml"), {"relevance": dict.fromkeys(MODELS, zeros)})
        with connect(local_history_bytes=2**30, policies=[file]) as client:
            rows = [row for names in ("shown", "all") for row in _rows(client, study, tasks, names, file)]
    show_table(["feedback names", "requests", "result", "gain", "margin", "recall", "waste"], rows)


def _rows(client: Client, study: Study, tasks: list[EvaluationTask], space: str, file: Path) -> Iterator[list[object]]:
    """In the space `shown`, feedback names only the labelled items that the bundle held."""
    puts = {f"{put.space}/{put.id}": put for put in study.steps if isinstance(put, Put)}
    client.publish_many(
        to_data(put) | {"space": space, "id": id, "scope": {**put.scope, "part": put.space}} for id, put in puts.items()
    )
    needed = {task.id: {f"{task.space}/{id}" for id in task.decisive} for task in tasks}
    settings, shown, sizes = load_settings(), dict[str, set[str]](), dict[str, int]()
    count = Counters(settings.tokenizer, ()).get().count

    def ask(task: EvaluationTask) -> None:
        scope = {**task.scope, "part": task.space}
        bundle = client.admit(space, task.query, task.ceiling, id=task.id, scope=scope, at=task.at)
        shown[task.id], sizes[task.id] = {item.id for item in bundle.items}, bundle.tokens

    def figures(bundles: list[tuple[str, set[str], int]]) -> list[str]:
        recall = fmean(len(ids & needed[id]) / len(needed[id]) for id, ids, _ in bundles if needed[id])
        waste = fmean(size - sum(count(puts[each].text) for each in ids & needed[id]) for id, ids, size in bundles)
        return [f"{recall:.3f}", f"{waste:.0f}"]

    for task in tasks[: SIZES[-1]]:
        ask(task)
    since = datetime.now(UTC)
    for task in (later := tasks[SIZES[-1] :]):
        ask(task)
    untuned = figures([(task.id, shown[task.id], sizes[task.id]) for task in later])
    yield [space, 0, "", "", "", *untuned]
    for start, size in zip((0, *SIZES), SIZES, strict=False):
        for task in tasks[start:size]:
            used = needed[task.id] & shown[task.id] if space == "shown" else needed[task.id]
            client.feedback(space, task.id, used=sorted(used))
        tuning = client.tune(space, file)
        changed = [
            (each.request, shown[each.request].difference(change.left).union(change.entered), change.tokens_after)
            for each in (client.replay(space, since=since, policy=file) if tuning.policy else ())
            if (change := each.change)
        ]
        yield [space, size, tuning.result, tuning.gain, tuning.margin, *(figures(changed) if changed else untuned)]


if __name__ == "__main__":
    main()
