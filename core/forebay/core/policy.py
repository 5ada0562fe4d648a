"""A policy: every number and rule that decides admission and graduation."""

import tomllib
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Literal

import orjson
from pydantic import Field, ValidationError

from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.policy import MODELS, ignored_weights
from forebay.core.row import digest
from forebay.schemas.bundle import PolicyStamp
from forebay.schemas.codec import describe
from forebay.schemas.errors import SetupError
from forebay.schemas.fields import AnyCase, Kind, Model, Name, Share, Source

Positive = Annotated[float, Field(gt=0)]


class FormWorth(Model):
    """What each shorter form is worth beside the full one."""

    structured: Share = Field(0.9, description="The `structured` form.")
    summary: Share = Field(0.6, description="The `summary` form.")
    excerpt: Share = Field(0.5, description="An excerpt.")
    anchor: Share = Field(0.25, description="The `anchor` form.")


class Packing(Model):
    worth: FormWorth = Field(FormWorth(), description="What each shorter form is worth beside the full one.")
    caps: dict[Source, Share] = Field(
        {}, description="The largest share of the budget that each source may take, not counting pins."
    )
    standing_share: Share = Field(
        0.25, description="The share of the budget for facts with an `importance` of 1, which enter whatever the query."
    )
    historical_worth: Share = Field(0.5, description="What a historical item is worth, as a share of a current one.")
    excerpt_from: int = Field(96, ge=1, description="Only a text of at least this many tokens is excerpted.")
    excerpt_least: int = Field(16, ge=4, description="The fewest tokens in an excerpt.")
    excerpt_share: Share = Field(0.5, description="The largest share of the free budget that one excerpt takes.")
    provider_margin: float = Field(
        0.1, ge=0, lt=1, description="The share of the budget kept free where only a provider's framing is unknown."
    )
    foreign_margin: float = Field(
        0.25, ge=0, lt=1, description="The share kept free where the provider's tokenizer is unknown too."
    )
    block_tokens: int = Field(1600, ge=0, description="The cost of an image or file block that declares none.")


class TaskPolicy(Model):
    recency: Share = Field(0.9, description="The minimum probability that the task's newest working state gets.")
    recency_halves_after: Positive = Field(12, description="That minimum is halved after this many newer items.")
    most_recent: int = Field(1000, ge=0, description="Only this many of the newest items get that minimum.")
    new_tool_floor: Share = Field(
        0.15, description="The probability that a tool needs if the task's goal and user did not call for it."
    )


class WindowPolicy(Model):
    low_water: Share = Field(0.35, description="Compaction leaves this share of the room that pins and tools leave.")
    high_water: Share = Field(0.78, description="Results in use, and the user's words, may stay up to this share.")
    result_share: Share = Field(0.7, description="When room is short, the newest results get this share of it.")
    recall_share: Share = Field(
        0.5, description="The largest share of the free room that one step gives to recalled data."
    )
    recall_floor: Share = Field(
        0.3, description="The probability that data needs to enter in mid-turn, or to have room made for it."
    )
    tool_share: Share = Field(0.5, description="A catalogue within this share of the budget is offered whole.")
    general_tools: tuple[Name, ...] = Field(
        ("bash", "shell", "terminal", "exec", "execute", "command", "editor", "python", "browser", "finish"),
        description="A tool with such a word in its name serves any task, so it is chosen first.",
    )
    protect: tuple[Name, ...] = Field(
        (), description="The calls and results of these tools are never cleared. A name may have `*` in it."
    )
    clear_early: bool = Field(True, description="Clear old results before the window is full, when that pays.")
    thin_results: bool = Field(False, description="Thin a result's line numbers, and cut lines that are shown above.")
    recalled_as: Annotated[Literal["block", "call"], AnyCase] = Field(
        "block", description="In a provider's format, recalled data is a labelled block, or a made-up call's result."
    )


class WriteGateRules(Model):
    plugin: Name | None = Field(None, description="An entry point in the group `forebay.gates` that decides instead.")
    min_confidence: Share = Field(0.5, description="Below this, an item is discarded.")
    require_consent: bool = Field(False, description="Discard unless `consent` is true.")
    hold_kinds: tuple[Kind, ...] = Field(
        ("instruction", "constraint", "procedural", "capability"), description="Kinds that would steer later tasks."
    )
    hold_outside: bool = Field(True, description="Hold tools' output, documents, and what derives from them.")
    hold_unscoped: bool = Field(False, description="Hold what the whole space would see.")
    unattended: bool = Field(False, description="Nobody reviews, so discard whatever these rules would hold.")


class Policy(Model):
    format: Literal[1] = Field(1, description="The version of this file's format.")
    name: Name = Field("default", description="What a request's `policy` names.")
    version: int = Field(1, ge=0, description="Your own version number for this policy. Every bundle carries it.")
    conflicts: Annotated[Literal["mark", "resolve"], AnyCase] = Field(
        "mark", description="`mark` shows both claims; `resolve` keeps the higher authority, then the newer."
    )
    confidence_half_life_days: Positive = Field(365, description="How fast a stated confidence decays.")
    nearest_misses: int = Field(20, ge=20, le=10_000, description="How many misses a bundle lists by id.")
    relevance: RelevancePolicy = Field(default_factory=RelevancePolicy)
    packing: Packing = Packing()
    task: TaskPolicy = TaskPolicy()
    window: WindowPolicy = WindowPolicy()
    gate: WriteGateRules = WriteGateRules()

    def built_in(self) -> list["Policy"]:
        """This policy as `lean`, which thins new results, and as `fast`, which matches by words alone."""
        own = self.model_dump()
        changes = ("lean", "window", {"thin_results": True}), ("fast", "relevance", {"embed_requests": False})
        return [
            Policy.model_validate({**own, "name": name, table: own[table] | values}) for name, table, values in changes
        ]

    @cached_property
    def stamp(self) -> PolicyStamp:
        content = orjson.dumps(self.model_dump(mode="json"), option=orjson.OPT_SORT_KEYS)
        return PolicyStamp(name=self.name, version=self.version, hash=digest(content))


def parse_policy(text: str, on_ignored: Callable[[str], None] = lambda _: None) -> Policy:
    """Check a policy file's TOML. What it leaves out keeps its default.

    If it has weights of an earlier scorer, `on_ignored` is called with the name of one.
    """
    try:
        policy = Policy.model_validate(values := tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"not TOML: {error}") from None
    except RecursionError:
        raise SetupError("not a policy: nested too deeply") from None
    except ValidationError as error:
        raise SetupError(describe(error, Policy)) from None
    if ignored := set().union(*(ignored_weights(values.get("relevance", {}).get(model, {})) for model in MODELS)):
        on_ignored(min(ignored))
    return policy
