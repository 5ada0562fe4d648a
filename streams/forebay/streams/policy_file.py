"""Writes a policy as TOML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Table

from forebay.core.policy import Policy
from forebay.schemas.errors import SetupError


def save_policy(path: Path, values: Mapping[str, Any]) -> None:
    try:
        path.write_text(f"# Written by `forebay tune`.\n\n{tomlkit.dumps(values)}", encoding="utf-8")
    except OSError as error:
        raise SetupError(f"policy {path}: {error.strerror}") from None


def default_toml() -> str:
    """Every default value, with its description as a comment."""
    policy, document = Policy(), tomlkit.document()
    heading = "Forebay's default policy. Keep only what you change: the rest keeps its default."
    document.add(tomlkit.comment(heading)).add(tomlkit.nl())
    _fill(document, policy.model_dump(mode="json"), policy)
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
