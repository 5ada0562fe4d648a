"""The tables in docs/wire.md and docs/policy.md come from the models. Run this file as a script to rewrite them."""

import json
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from forebay.core import policy
from forebay.schemas import asyncapi, bundle, candidate, codes, continuity, events, limits, outputs, request

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["wire.md", "policy.md"]
MARKED = re.compile(r"(<!-- table: (\w+)(?: less (\w+))? -->\n).*?(<!-- end -->)", re.DOTALL)
NAMED = {
    name: v
    for module in (policy, bundle, candidate, codes, continuity, events, outputs, request)
    for name, v in vars(module).items()
}
LIMITS = {
    "MAX_TEXT_BYTES": "Bytes of UTF-8 in a `text`, a form or a `query`",
    "MAX_RECORD_BYTES": "Bytes in a record: 4 MiB, and room for the client's stamps",
    "MAX_DEPTH": "Levels of nesting, the record included",
    "MAX_NAME_CHARS": "Characters in an id, a label or any other name",
    "MAX_LABELS": "Labels in a scope",
    "MAX_LINKS": "Names in a list, and inline candidates",
    "MAX_VECTOR_SIZE": "Numbers in a `vector`",
    "MAX_BUDGET": "Tokens in a budget",
    "MAX_BUNDLE_BYTES": "Bytes in a bundle",
    "MAX_DEADLINE_MS": "`deadline_ms`",
    "MAX_LEASE_SECONDS": "`lease_seconds`",
    "MAX_SHARED_SPACES": "Shared spaces in a grant",
}


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(type_of(each) for each in schema["anyOf"] if each.get("type") != "null"))
    if options := schema.get("enum") or [schema[key] for key in ["const"] if key in schema]:
        return ", ".join(f"`{option}`" for option in options)
    if schema["type"] == "array":
        return f"list of {type_of(schema['items'])}"
    return "time" if schema.get("format") == "date-time" else schema["type"]


def field_rows(model, inherited):
    properties = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if name != "type" and name not in inherited and not isinstance(default, BaseModel):
            shown = (
                "required"
                if field.is_required()
                else ""
                if default in (None, (), {}, "")
                else f"`{json.dumps(default)}`"
            )
            yield f"`{name}`", type_of(properties[name]), shown, field.description or ""


def table(name, less):
    if name == "limits":
        rows = [("limit", "at most"), *((what, f"{getattr(limits, key):,}") for key, what in LIMITS.items())]
    elif name == "topics":
        rows = [("topic", "carries"), *((f"`forebay.{t.name}`", t.description) for t in asyncapi.TOPICS)]
    elif (model := NAMED[name]) in codes.MEANINGS:
        rows = [("code", "meaning"), *((f"`{code}`", codes.MEANINGS[model][code]) for code in model)]
    else:
        inherited = {*(NAMED[less].model_fields if less else ())}
        rows = [("field", "type", "default", "meaning"), *field_rows(model, inherited)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def current(page):
    return MARKED.sub(lambda found: found[1] + table(found[2], found[3]) + found[4], (DOCS / page).read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_the_tables_are_current(page):
    assert MARKED.search(text := (DOCS / page).read_text("utf-8"))
    assert text == current(page), "run: python tests/schemas/test_reference.py"


def test_every_limit_is_listed():
    assert LIMITS.keys() == {name for name in vars(limits) if name.startswith("MAX_")}


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(current(name), "utf-8")
