"""The `[relevance]` table of a policy: everything that decides a score."""

from functools import cache
from importlib.resources import files
from tomllib import loads
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from forebay.core.relevance.signals import ADDED_SIGNALS, CALIBRATION_SIGNALS, CANDIDATE_SIGNALS, REQUEST_SIGNALS
from forebay.schemas.fields import Model, Name, Share

Weight = Annotated[float, Field(ge=-1000, le=1000)]


@cache
def _shipped() -> dict[str, Any]:
    return dict(loads(files(__package__).joinpath("weights.toml").read_text("utf-8"))["relevance"])


class Weights(Model):
    """One fitted model. A signal that is absent has no weight."""

    candidate: dict[str, Weight] = Field({}, description="Of the signals that tell which candidates are needed.")
    request: dict[str, Weight] = Field({}, description="Of the signals that tell whether anything is needed.")

    @model_validator(mode="after")
    def _names_are_signals(self) -> Self:
        unknown = self.candidate.keys() - CANDIDATE_SIGNALS.keys() - CALIBRATION_SIGNALS.keys()
        if unknown := unknown | self.request.keys() - REQUEST_SIGNALS.keys():
            raise ValueError(f"there is no signal {min(unknown)[:80]!r}; docs/reference/scoring.md lists them")
        return self


class RelevancePolicy(Model):
    floor: Share = Field(0.006, description="Below this probability nothing enters.")
    price: Share = Field(
        0.05, description="The probability that an item needs to take all the room left; a smaller one needs its share."
    )
    step_floor: Share = Field(
        0.2, description="The probability that a candidate needs if only the latest call or result asks for it."
    )
    need_floor: Share = Field(0.35, description="A request less likely than this to need anything gets nothing.")
    share_of_best: Share = Field(
        0.15, description="The share of the best probability that a candidate needs. It falls past 20 visible."
    )
    cost_exponent: Share = Field(
        0.7, description="Packing ranks by probability, divided by tokens raised to this power."
    )
    shortlist: int = Field(48, ge=3, le=10_000, description="How many candidates each way of searching puts forward.")
    score_midpoint: Share = Field(0.85, description="The producer's `score` that alone gives a probability of a half.")
    score_slope: Weight = Field(14, description="The log-odds that a whole unit of the producer's `score` is worth.")
    centred_encoders: tuple[Name, ...] = Field(
        ("Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"),
        description="Encoders that give unrelated texts a cosine near 0. The cosines of others are rescaled.",
    )
    with_vectors: Weights = Field(
        default_factory=lambda: Weights(**_shipped()["with_vectors"]),
        description="For a candidate whose vector can be compared with the query's.",
    )
    words_only: Weights = Field(
        default_factory=lambda: Weights(**_shipped()["words_only"]), description="For any other candidate."
    )

    @field_validator("with_vectors", "words_only", mode="before")
    @classmethod
    def _over_the_shipped(cls, given: object, info: ValidationInfo) -> object:
        """A file that sets one weight keeps the others. A whole model of an earlier release gains no new signal."""
        if not isinstance(given, dict) or not all(isinstance(table, dict) for table in given.values()):
            return given
        shipped = _shipped()[str(info.field_name)]
        merged = {table: shipped.get(table, {}) | given.get(table, {}) for table in shipped | given}
        for table, weights in given.items():
            if table in shipped and weights.keys() == shipped[table].keys() - ADDED_SIGNALS:
                merged[table] = weights
        return merged
