"""Fits the shipped weights: `python -m forebay.tuning.shipped SUITES_FOLDER OUTPUT.toml`.

Only data that allows commercial use is read into the fit. That rules out the chats of `conversations` and `restraint`.
"""

import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import orjson

from forebay.core.policy import Policy
from forebay.streams.counters import Counters
from forebay.streams.encoder import load_encoder
from forebay.streams.settings import Settings
from forebay.terminal.output import progress
from forebay.tuning.policy_file import tuned_toml
from forebay.tuning.suite import EVERYDAY, Suite, read_suite
from forebay.tuning.tune import tune

_OPEN_SUITES = ("documents", "follow-ups", "languages", "preferences", "tools")


def open_suites(folder: Path) -> list[Suite]:
    chats = read_suite(EVERYDAY.with_name("chats"))
    prompts = _asked_of(chats, read_suite(folder / "restraint"))
    return [
        *(read_suite(folder / name) for name in _OPEN_SUITES),
        read_suite(EVERYDAY),
        read_suite(EVERYDAY.with_name("hops")),
        chats,
        prompts,
    ]


def _asked_of(chats: Suite, restraint: Suite) -> Suite:
    """The self-contained prompts alone, asked of this project's chats in turn."""
    hosts = {labelled.request.space: labelled for labelled in chats.requests}.values()
    requests = [
        replace(host, request=host.request.model_copy(update={"query": prompt.request.query}), needed=frozenset())
        for prompt, host in zip(restraint.requests, cycle(hosts))
    ]
    return Suite("prompts", chats.candidates, requests)


def main(folder: Path, output: Path) -> None:
    """Prints the cross-validated figures as JSON Lines."""
    start, settings = Policy(), Settings()
    count_tokens = Counters(settings.tokenizer, ()).get().count
    tuned = tune(
        open_suites(folder), start.relevance, load_encoder(settings.encoder), count_tokens, progress, fresh=True
    )
    output.write_text(tuned_toml(start, tuned.policy), encoding="utf-8")
    sys.stdout.buffer.writelines(orjson.dumps(figures) + b"\n" for figures in tuned.after)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
