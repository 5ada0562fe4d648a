"""Scores a model's answers from Forebay's bundles, from top-k at the same budget, from the oracle and from nothing.

python -m benchmarks.answers SUITE --limit 250

SUITE is a folder as for `forebay eval`, with `answers.json`, which gives the expected answer by request id.
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from statistics import mean

from forebay.core.row import time_of
from forebay.evaluation.baselines import BM25, DENSE, FUSED
from forebay.evaluation.intervals import paired_rates, rate
from forebay.evaluation.readers import CachedReader, EndpointReader, LocalReader, Prompt
from forebay.evaluation.report.tables import interval
from forebay.evaluation.scene import Context, FrozenStore, Scene
from forebay.evaluation.study import EvaluationTask, load_study
from forebay.streams.settings import load_settings
from forebay.terminal.output import show_table

INSTRUCTION = "Answer the question in a few words, using the context."
_REPLY_TOKENS = 32
_RANKS_TRIED = 50
_FILLER = frozenset("a an and for her his in is it of on the their to with".split())  # noqa: SIM905


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--endpoint", help="an OpenAI-compatible base URL; without one, the model runs in this process")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--limit", type=int, default=100, help="so many questions, at a fixed stride from the first")
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--replies", type=Path, default=Path("forebay-eval/replies.jsonl"), help="the reply cache")
    options = parser.parse_args(arguments)

    answers = json.loads((options.suite / "answers.json").read_bytes())
    store = FrozenStore(load_settings(policies=[options.policy] if options.policy else None))
    tasks, built = zip(*_contexts(options.suite, store, answers, options.limit), strict=True)
    recall = {
        name: mean(mean(map(each[name].holds, task.required)) for task, each in zip(tasks, built, strict=True))
        for name in built[0]
    }
    top_k = max((name for name in (BM25, FUSED, DENSE) if name in recall), key=recall.__getitem__)

    options.replies.parent.mkdir(parents=True, exist_ok=True)
    counter, right, rows = store.toolkit.counters.get(), {}, []
    model = (
        EndpointReader(options.model, options.endpoint, None, _REPLY_TOKENS, counter, INSTRUCTION)
        if options.endpoint
        else LocalReader(options.model, None, _REPLY_TOKENS, INSTRUCTION)
    )
    with closing(model):
        reader = CachedReader(model, options.replies)
        for name in ("Forebay", top_k, "oracle", "nothing"):
            contexts = [each[name] for each in built]
            prompts = [Prompt(f"{c.text}\n\nQuestion: {task.query}") for c, task in zip(contexts, tasks, strict=True)]
            replies = reader.replies(prompts)
            if None in replies:
                raise SystemExit(f"a prompt of {name} exceeds the model's window")
            right[name] = [is_right(reply.text, answers[task.id]) for reply, task in zip(replies, tasks, strict=True)]
            pairs = list(zip(right["Forebay"], right[name], strict=True))
            lead = paired_rates(pairs.count((True, False)), pairs.count((False, True)), len(pairs))
            figures = [f"{mean(c.tokens for c in contexts):.0f}", f"{recall[name]:.3f}"]
            rows.append([name, *figures, interval(rate(right[name]), ".3f"), interval(lead, "+.3f") if rows else ""])
    print(f"{len(tasks)} questions of {options.suite.name}")
    show_table(["context", "tokens", "recall", "right", "Forebay's lead"], rows)


def is_right(reply: str, expected: str) -> bool:
    """Whether the reply has at least half of the expected words. Five letters stand for a word's stem."""
    said, wanted = ({w[:5] for w in re.findall(r"\w+", text.lower()) if w not in _FILLER} for text in (reply, expected))
    return 2 * len(said & wanted) >= max(len(wanted), 1)


def _contexts(
    suite: Path, store: FrozenStore, answers: dict[str, str], limit: int
) -> Iterator[tuple[EvaluationTask, dict[str, Context]]]:
    study = load_study(suite)
    ids = [task.id for task in study.tasks if task.id in answers]
    asked = set(ids[:: max(len(ids) // limit, 1)][:limit])
    for step in study.steps:
        if not isinstance(step, EvaluationTask):
            store.apply(step)
        elif step.id in asked:
            with store.scene(step, []) as scene:
                needed = [alternatives[0] for alternatives in step.required]
                oracle = _context(scene, needed, "\n".join(scene.rows[id].candidate.text for id in needed))
                contexts = {name: _top_k(scene, ranking) for name, ranking in scene.rankings.items()}
                contexts |= {"Forebay": scene.bundle(step.ceiling), "oracle": oracle, "nothing": Context("", 0)}
            yield step, contexts


def _top_k(scene: Scene, ranking: Sequence[str]) -> Context:
    """The best that fit, oldest first under their dates, since a question may name a date that no text has."""
    best = Context("", 0)
    for added in ranking[:_RANKS_TRIED]:
        items = sorted((scene.rows[id].candidate for id in [*best.sizes, added]), key=lambda c: (time_of(c), c.id))
        days = groupby(items, lambda item: item.time.date() if item.time else "undated")
        text = "\n".join(line for day, same in days for line in [f"[{day}]", *(item.text for item in same)])
        if (tried := _context(scene, [item.id for item in items], text)).tokens <= scene.task.ceiling:
            best = tried
    return best


def _context(scene: Scene, ids: Sequence[str], text: str) -> Context:
    return Context(text, scene.counter.count(text), dict.fromkeys(ids, 0))


if __name__ == "__main__":
    main()
