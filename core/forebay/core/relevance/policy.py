"""The `[relevance]` table of a policy: everything that decides a score, and where a bundle stops."""

from functools import cache, cached_property
from importlib.resources import files
from tomllib import loads
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from forebay.core.relevance.rows import Kind
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS
from forebay.schemas.fields import Model, Name, Share

Weight = Annotated[float, Field(ge=-1000, le=1000)]
Factor = Annotated[float, Field(ge=1, le=1000)]
# Two weights belong to no signal: the intercept, and that of the log-sum-exp of the rivals' sums.
BASE, COMPETITION = "base", "competition"
MODELS, _TABLES = ("with_vectors", "words_only"), ("candidate", "request")
# What `forebay policy` printed for the scorer that had one set of weights for all kinds.
_EARLIER_DEFAULTS = {
    "floor": (0.003, 0.006), "price": (0.05,), "need_floor": (0.35,), "shortlist": (48,), "cost_exponent": (0.7,)
}  # fmt: skip


@cache
def _shipped() -> dict[str, Any]:
    return dict(loads(files(__package__).joinpath("weights.toml").read_text("utf-8"))["relevance"])


class Weights(Model):
    """The fitted model for one kind of candidate. A signal that is absent has no weight."""

    candidate: dict[str, Weight] = Field({}, description="Of the signals that tell which candidates are needed.")
    request: dict[str, Weight] = Field({}, description="Of the signals that tell whether any is needed.")

    @model_validator(mode="after")
    def _names_are_signals(self) -> Self:
        unknown = self.candidate.keys() - CANDIDATE_SIGNALS.keys() - {BASE, COMPETITION}
        if unknown := unknown | self.request.keys() - REQUEST_SIGNALS.keys() - {BASE}:
            raise ValueError(f"there is no signal {min(unknown)[:80]!r}; docs/reference/scoring.md lists them")
        return self

    @cached_property
    def signals(self) -> tuple[list[str], list[str]]:
        """The request's signals that have a weight, and the candidates'. Only these are measured."""
        return (
            [name for name in REQUEST_SIGNALS if self.request.get(name)],
            [name for name in CANDIDATE_SIGNALS if self.candidate.get(name)],
        )


class Strictness(Model):
    """How many times `floor` and `price` each kind of candidate needs."""

    tool: Factor = Field(1, description="A missing tool stops a job, and a spare one seldom misleads.")
    turn: Factor = Field(3.7, description="An answer is often spread over several turns of a chat.")
    passage: Factor = Field(4.2, description="A document's passage that nearly answers is likely to mislead.")
    note: Factor = Field(6, description="So is a short fact.")
    follow_up: Factor = Field(
        2.3, description="In place of `passage` after earlier turns, when several are often needed."
    )

    def of(self, kind: Kind, has_earlier_turns: bool) -> float:
        return self.follow_up if kind == "passage" and has_earlier_turns else float(getattr(self, kind))


class RelevancePolicy(Model):
    floor: Share = Field(0.006, description="Below this probability nothing enters, whatever the budget.")
    price: Share = Field(0.038, description="The further probability that an item needs for each 1,000 of its tokens.")
    strictness: Strictness = Field(Strictness(), description="How many times `floor` and `price` each kind needs.")
    step_floor: Share = Field(
        0.2, description="The probability that a candidate needs if only the latest call or result asks for it."
    )
    need_floor: Share = Field(
        0.21,
        description="A request less likely than this to need a kind gets none of it. "
        "Notes need 1.6 times this, tools 0.7 times, and passages 0.4 times.",
    )
    share_of_best: Share = Field(
        0.15, description="The share of the best passage's probability that another needs. It falls past 50 visible."
    )
    cost_exponent: Share = Field(
        0.3, description="After the most likely item, packing ranks by probability over tokens raised to this power."
    )
    embed_requests: bool = Field(
        True, description="If false, a request is matched by words alone, which is quicker. Its own `vector` is unused."
    )
    shortlist: int = Field(40, ge=3, le=10_000, description="How many candidates each way of searching puts forward.")
    score_midpoint: Share = Field(0.85, description="The producer's `score` that alone gives a probability of a half.")
    score_slope: Weight = Field(14, description="The log-odds that a whole unit of the producer's `score` is worth.")
    centred_encoders: tuple[Name, ...] = Field(
        ("Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"),
        description="Encoders that give unrelated texts a cosine near 0. The cosines of others are rescaled.",
    )
    uses: dict[Name, Annotated[int, Field(ge=0, le=10**9)]] = Field(
        {}, description="By a hash of its id, how many requests needed a candidate. `forebay tune --space` writes it."
    )
    with_vectors: dict[Kind, Weights] = Field(
        default_factory=dict,
        validate_default=True,
        description="The weights of each kind, for a candidate whose vector can be compared with the query's.",
    )
    words_only: dict[Kind, Weights] = Field(
        default_factory=dict, validate_default=True, description="The weights for any other candidate."
    )

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, given: object) -> object:
        """A file that the earlier scorer printed has its whole model, and its defaults, which give way to today's."""
        model = given.get("words_only") if isinstance(given, dict) else None
        if not (isinstance(given, dict) and isinstance(model, dict) and COMPETITION in ignored_weights(model)):
            return given
        return {name: value for name, value in given.items() if value not in _EARLIER_DEFAULTS.get(name, ())}

    @field_validator(*MODELS, mode="before")
    @classmethod
    def _over_the_shipped(cls, given: object, info: ValidationInfo) -> object:
        """A file that sets one weight keeps the others. A table that names no kind is for every kind."""
        shipped = _shipped()[str(info.field_name)]
        if not isinstance(given, dict):
            return given
        ignored = ignored_weights(given)
        for_all = {
            kind: {
                table: {name: value for name, value in given[table].items() if name in own and name not in ignored}
                for table, own in tables.items()
                if isinstance(given.get(table), dict)
            }
            for kind, tables in shipped.items()
        }
        by_kind = {key: value for key, value in given.items() if key not in _TABLES or not isinstance(value, dict)}
        return _merged(_merged(shipped, for_all), by_kind)

    def least_chance(self, tokens: int) -> float:
        """The probability at which an item is worth the risk of misleading. The budget plays no part."""
        return self.floor + self.price * tokens / 1000


def ignored_weights(model: dict[str, Any]) -> set[str]:
    """Of the weights that name no kind, those of retired signals, or all if they are the earlier scorer's model."""
    names = {name for table in _TABLES if isinstance(model.get(table), dict) for name in model[table]}
    retired = names - CANDIDATE_SIGNALS.keys() - REQUEST_SIGNALS.keys() - {BASE, COMPETITION}
    return names if retired and COMPETITION in names else retired


def _merged(shipped: object, given: object) -> object:
    if not isinstance(shipped, dict) or not isinstance(given, dict):
        return given
    return shipped | {name: _merged(shipped.get(name), value) for name, value in given.items()}
