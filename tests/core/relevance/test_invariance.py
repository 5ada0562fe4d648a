"""A score depends on the set of visible rows alone. Each seed makes a space with every kind of row."""

from datetime import UTC, datetime, timedelta
from random import Random

import numpy as np
import pytest

from forebay.core.relevance import Query, RelevanceIndex, RelevancePolicy
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Embedding

Row = tuple[Candidate, Embedding | None]
WORDS = ["dog", "pet", "cello", "music", "invoice", "export", "harbour", "winter", "Ana", "Ben", "数据库", "yesterday"]
START = datetime(2026, 3, 1, tzinfo=UTC)
# A short list makes even a small space go through every cut.
POLICY = RelevancePolicy(shortlist=6)
SEEDS = range(30)


def some_words(random: Random, most: int) -> str:
    return " ".join(random.choices(WORDS, k=random.randint(1, most)))


def some_embedding(random: Random, encoders: list[str | None]) -> Embedding | None:
    # So few distinct vectors make ties common.
    data = b"".join(Random(random.randrange(20)).randbytes(24) for _ in range(random.choice([1, 1, 1, 3])))
    return Embedding(encoder=name, size=24, data=data) if (name := random.choice(encoders)) else None


def some_rows(random: Random, prefix: str, count: int, encoders: list[str | None]) -> list[Row]:
    rows = []
    for number in range(count):
        title, body = some_words(random, 1), some_words(random, 9)
        texts = [body, f"{body}?", f"{title}\n{body} and {body}", f'{{"name": "{title}", "description": "{body}"}}']
        candidate = Candidate(
            id=f"{prefix}{number}",
            source="state",
            text=random.choice(texts),
            time=START + timedelta(days=random.randrange(40)),
            thread=random.choice([None, "one", "two"]),
            producer=random.choice([None, "user", "Ana" if prefix == "shown" else "Ben"]),
            score=random.choice([None, None, None, 0.4]),
            pin=random.random() < 0.05,
        )
        rows.append((candidate, some_embedding(random, encoders)))
    return rows


def some_queries(random: Random) -> list[Query]:
    texts = [some_words(random, 4), f"When did Ben see my {some_words(random, 3)} in March 2026?", "", "zzz"]
    texts.append(f"Tell me about the {some_words(random, 3)}. Then find the nearest {some_words(random, 3)}.")
    return [Query(text, some_embedding(random, ["a", "a", "b", None]), micros(START)) for text in texts * 2]


class Space:
    def __init__(self, rows: list[Row]) -> None:
        self.held: dict[int, Candidate] = {}
        self.index = RelevanceIndex(self.held.__getitem__)
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        slot = min(set(range(len(self.held) + 1)) - self.held.keys())
        self.held[slot] = row[0]
        self.index.add(slot, *row)

    def remove(self, slot: int) -> None:
        self.index.remove(slot, self.held.pop(slot))

    def outcome(self, query: Query, also: tuple[int, ...] = ()) -> object:
        visible = np.zeros(max(self.held, default=0) + 5, np.bool_)
        visible[[slot for slot, candidate in self.held.items() if candidate.id.startswith("shown")]] = True
        scores = self.index.score(query, visible, POLICY, also)
        assert set(also) <= set(scores.slots.tolist())
        assert visible[scores.slots[scores.shortlisted]].all()
        shortlist = zip(scores.slots[scores.shortlisted].tolist(), scores.probabilities.tolist(), strict=False)
        return scores.warnings, [(self.held[slot].id, chance, scores.signals(slot)) for slot, chance in shortlist]


def shown_rows(random: Random) -> list[Row]:
    encoders = random.choice([["a"], ["a", "a", None], [None]])
    return some_rows(random, "shown", random.choice([0, 1, 5, 30, 150]), encoders)


@pytest.mark.parametrize("seed", SEEDS)
def test_hidden_rows_change_nothing(seed: int) -> None:
    random = Random(seed)
    shown, hidden = shown_rows(random), some_rows(random, "hidden", random.choice([3, 400]), ["a", "b", "c"])
    alone, together = Space(shown), Space(random.sample(shown + hidden, len(shown) + len(hidden)))
    for query in some_queries(random):
        assert together.outcome(query) == alone.outcome(query)


@pytest.mark.parametrize("seed", SEEDS)
def test_slots_and_history_change_nothing(seed: int) -> None:
    random = Random(seed)
    kept, queries = shown_rows(random), some_queries(random)
    worn = Space(some_rows(random, "shown-and-gone", 60, ["a", "b"]))
    for row in random.sample(kept, len(kept)):
        worn.add(row)
        if random.random() < 0.5:
            slot = random.choice(list(worn.held))
            again = [each for each in kept if each[0] is worn.held[slot]]
            worn.outcome(queries[0])
            worn.remove(slot)
            for each in again:
                worn.add(each)
    for slot in [slot for slot, candidate in worn.held.items() if "gone" in candidate.id]:
        worn.remove(slot)
    new = Space(kept)
    for query in queries:
        assert worn.outcome(query) == new.outcome(query)


@pytest.mark.parametrize("seed", SEEDS)
def test_scoring_more_slots_changes_no_other(seed: int) -> None:
    random = Random(seed)
    space = Space(shown_rows(random) + some_rows(random, "hidden", 20, ["a", None]))
    for query in some_queries(random):
        assert space.outcome(query, tuple(random.choices(list(space.held), k=15))) == space.outcome(query)


def test_a_write_reads_no_other_row_and_a_removal_gives_its_room_back() -> None:
    def unreachable(slot: int) -> Candidate:
        raise AssertionError(f"slot {slot} was read")

    index, rows = RelevanceIndex(unreachable), some_rows(Random(0), "shown", 300, ["a"])
    for slot, row in enumerate(rows):
        index.add(slot, *row)
    sizes = set()
    for _ in range(3):
        for slot, row in enumerate(rows[:100]):
            index.remove(slot, row[0])
            index.add(slot, *row)
        sizes.add(index.nbytes)
    assert len(sizes) == 1
