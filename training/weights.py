"""Fits what the package ships for scoring: `python -m training.weights SUITES_FOLDER`.

It rewrites `weights.toml` and `self_contained.npy` in the checkout, and prints the cross-validated figures as JSON
Lines. Only data that allows commercial use is read into the fit, which rules out the chats of `conversations` and
`restraint`.
"""

import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import orjson

import forebay.core.relevance
from forebay.core.policy import Policy
from forebay.core.relevance.arrays import Floats
from forebay.core.relevance.meaning import DIRECTION_FILE
from forebay.core.relevance.vectors import unpack
from forebay.core.tuning.fitting import policy_values
from forebay.streams.counters import Counters
from forebay.streams.encoder import Encoder, load_encoder
from forebay.streams.policy_file import save_policy
from forebay.streams.settings import Settings
from forebay.terminal.output import progress
from forebay.tuning.suite import EVERYDAY, Suite, read_suite
from forebay.tuning.tune import Course, tune

HERE, PACKAGE = Path(__file__).parent, Path(forebay.core.relevance.__file__).parent
_OPEN_SUITES = ("documents", "follow-ups", "languages", "off-topic", "preferences", "tools")
_OWN_SUITES = ("chats", "long-chats", "hops", "manuals")
# These chats are model-written. Their questions are closer in meaning to their answers than people's are.
TRUST_IN_WRITTEN_CHATS = 0.05


def open_suites(folder: Path) -> list[Suite]:
    own = {path.name: read_suite(path) for path in [*(HERE / name for name in _OWN_SUITES), EVERYDAY]}
    linked = _as_notes("linked", own["hops"])
    prompts = _asked_of("prompts", own["chats"], read_suite(folder / "restraint"))
    errands = _asked_of("errands", linked, own["everyday"])
    return [*(read_suite(folder / name) for name in _OPEN_SUITES), *own.values(), prompts, linked, errands]


def _as_notes(name: str, documents: Suite) -> Suite:
    """The documents as memories with no titles, which only their names link."""
    notes = [
        each.model_copy(update={"source": "memory", "text": each.text.partition("\n")[2]})
        for each in documents.candidates
    ]
    return Suite(name, notes, documents.requests)


def _asked_of(name: str, store: Suite, prompts: Suite) -> Suite:
    """The prompts that need nothing, asked of the store's spaces in turn."""
    hosts = {labelled.request.space: labelled for labelled in store.requests}.values()
    requests = [
        replace(host, request=host.request.model_copy(update={"query": prompt.request.query}), needed=frozenset())
        for prompt, host in zip((each for each in prompts.requests if not each.needed), cycle(hosts))
    ]
    return Suite(name, store.candidates, requests)


def self_contained_direction(suites: list[Suite], encoder: Encoder) -> Floats:
    """The mean vector of requests that need nothing, less that of requests that depend on who asks."""

    def mean(name: str, needs: bool) -> Floats:
        requests = next(suite for suite in suites if suite.name == name).requests
        queries = [each.request.query for each in requests if bool(each.needed) == needs]
        vectors = np.concatenate([unpack(encoder.embed_query(query))[:1] for query in queries]).astype(np.float64)
        return np.asarray((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).mean(axis=0))

    alone = np.mean([mean(name, False) for name in ("everyday", "everyday", "prompts", "off-topic")], axis=0)
    direction = alone - np.mean([mean(name, True) for name in ("everyday", "preferences", "tools")], axis=0)
    return np.asarray(direction / np.linalg.norm(direction))


def measured(suites: list[Suite]) -> Course:
    settings = Settings()
    count_tokens = Counters(settings.tokenizer, ()).get().count
    return Course(suites, Policy().relevance, load_encoder(settings.encoder), count_tokens, progress)


def main(folder: Path) -> None:
    suites, encoder = open_suites(folder), load_encoder(Settings().encoder)
    assert encoder
    np.save(PACKAGE / DIRECTION_FILE, self_contained_direction(suites, encoder).astype(np.float16))
    tuned = tune(measured(suites), Policy().relevance, progress, fresh=True, trust_in_chats=TRUST_IN_WRITTEN_CHATS)
    save_policy(PACKAGE / "weights.toml", policy_values(Policy(), tuned.policy))
    sys.stdout.buffer.writelines(orjson.dumps(figures) + b"\n" for figures in tuned.after)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
