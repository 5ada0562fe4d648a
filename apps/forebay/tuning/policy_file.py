"""Writes a policy as TOML."""

from collections.abc import Mapping
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Table

from forebay.core.policy import Policy
from forebay.core.relevance import RelevancePolicy


def default_toml() -> str:
    """Every default value, with its description as a comment."""
    policy = Policy()
    heading = "Forebay's default policy. Keep only what you change: the rest keeps its default."
    return _document(heading, policy.model_dump(mode="json"), policy)


def tuned_toml(start: Policy, fitted: RelevancePolicy) -> str:
    """What the starting policy's file said, with the fitted weights."""
    values = start.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    values["relevance"] = values.get("relevance", {}) | fitted.model_dump(
        mode="json", include={"with_vectors", "words_only"}
    )
    return _document("Written by `forebay tune`.", values, None)


def _document(heading: str, values: Mapping[str, Any], model: BaseModel | None) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment(heading)).add(tomlkit.nl())
    _fill(document, values, model)
    return tomlkit.dumps(document)


def _fill(table: tomlkit.TOMLDocument | Table, values: Mapping[str, Any], model: object) -> None:
    """Add the values. If `model` is the pydantic model that they came from, its descriptions become comments."""
    fields = type(model).model_fields if isinstance(model, BaseModel) else {}
    # Plain values go before the subtables, so that each comment stays beside its value.
    for name, value in sorted(values.items(), key=lambda pair: isinstance(pair[1], Mapping)):
        description = fields[name].description if name in fields else None
        comments = [description] if description else []
        inner = tomlkit.table() if isinstance(value, Mapping) else table
        for comment in [*comments, f'{name} = "..."'] if value is None else comments:  # TOML has no null.
            inner.add(tomlkit.comment(comment))
        if inner is not table:
            _fill(inner, value, getattr(model, name, None))
            table.add(name, inner)
        elif value is not None:
            table.add(name, value)
