"""Rewrite the generated parts of docs/reference/, and schemas/*.json, from the code: `python scripts/reference.py`.

A page marks each such part with `<!-- generated: KIND ARGUMENTS -->` and `<!-- end -->`. KIND names a function in
`WRITERS`. The text outside the marks is written by hand, and is left alone.
"""

import inspect
import json
import re
import runpy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel, SecretStr

from forebay.cli.main import COMMANDS, load_command
from forebay.core import policy
from forebay.core.relevance import policy as relevance_policy
from forebay.core.relevance import signals
from forebay.core.tables.store import TABLES_FORMAT
from forebay.operator.backup_file import BACKUP_FORMAT
from forebay.schemas import bundle, candidate, codes, continuity, events, limits, outputs, request
from forebay.schemas.ledger import LEDGER_FORMAT
from forebay.streams.settings import Settings

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
WIRE = runpy.run_path(str(Path(__file__).with_name("wire_schemas.py")))
MARKED = re.compile(r"(<!-- generated: ([^>]+) -->\n).*?(<!-- end -->)", re.DOTALL)
MODELS = {
    name: value
    for module in (policy, relevance_policy, bundle, candidate, codes, continuity, events, outputs, request)
    for name, value in vars(module).items()
}
LIMITS = {
    "MAX_TEXT_BYTES": "Bytes of UTF-8 in a `text`, a form or a `query`",
    "MAX_RECORD_BYTES": "Bytes in a record: 4 MiB, and room for the fields that the client adds",
    "MAX_DEPTH": "Levels of nesting, the record included",
    "MAX_NAME_CHARS": "Characters in an id, a label or any other name",
    "MAX_LABELS": "Labels in a scope",
    "MAX_LINKS": "Names in a list, and inline candidates",
    "MAX_VECTOR_SIZE": "Numbers in a `vector`",
    "MAX_MESSAGES": "Messages in the request of a step",
    "MAX_BUDGET": "Tokens in a budget",
    "MAX_BUNDLE_BYTES": "Bytes in a bundle",
    "MAX_DEADLINE_MS": "`deadline_ms`",
    "MAX_LEASE_SECONDS": "`lease_seconds`",
    "MAX_SHARED_SPACES": "Shared spaces in a grant",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def type_name(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(type_name(each) for each in schema["anyOf"] if each.get("type") != "null"))
    if "const" in schema:
        return f"`{schema['const']}`"
    if "enum" in schema:
        return ", ".join(f"`{option}`" for option in schema["enum"])
    if schema["type"] == "array":
        return f"list of {type_name(schema['items'])}"
    return "time" if schema.get("format") == "date-time" else str(schema["type"])


def default_text(default: object) -> str:
    if isinstance(default, SecretStr):
        default = default.get_secret_value()
    if default in (None, (), [], {}, ""):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def field_table(name: str, parent: str = "") -> str:
    """The fields of a model, without those that `parent` has too. A nested policy table is listed by itself."""
    model = MODELS[name]
    properties = model.model_json_schema()["properties"]
    inherited = MODELS[parent].model_fields if parent else {}
    rows = []
    for key, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if key != "type" and key not in inherited and not isinstance(default, BaseModel):
            shown = "required" if field.is_required() else default_text(default)
            rows.append((f"`{key}`", type_name(properties[key]), shown, field.description or ""))
    return table(("field", "type", "default", "meaning"), rows)


def code_table(name: str) -> str:
    enum = MODELS[name]
    return table(("code", "meaning"), ((f"`{code}`", code.meaning) for code in enum))


def limit_table() -> str:
    names = [name for name in vars(limits) if name.startswith("MAX_")]
    return table(("limit", "at most"), ((LIMITS[name], f"{getattr(limits, name):,}") for name in names))


def topic_table() -> str:
    return table(("topic", "carries"), ((f"`forebay.{topic.name}`", topic.description) for topic in WIRE["TOPICS"]))


def signal_table(*groups: str) -> str:
    rows = [
        (f"`{name}`", "all" if signal.kinds == signals.KINDS else ", ".join(signal.kinds), signal.measure.__doc__)
        for group in groups
        for name, signal in getattr(signals, group).items()
    ]
    return table(("signal", "kinds", "meaning"), rows)


def setting_table() -> str:
    rows = [
        (f"`FOREBAY_{name.upper()}`", default_text(field.default), field.description or "")
        for name, field in Settings.model_fields.items()
    ]
    return table(("variable", "default", "meaning"), rows)


def format_table() -> str:
    formats = {
        "Ledger records": LEDGER_FORMAT,
        "Redis tables": TABLES_FORMAT,
        "Policy files": policy.Policy().format,
        "Backups": BACKUP_FORMAT,
    }
    return table(("what is stored", "format version"), ((what, str(version)) for what, version in formats.items()))


def command_index() -> str:
    rows = [(group, f"[`{name}`](#{name})", summary) for group in COMMANDS for name, summary in COMMANDS[group].items()]
    return table(("group", "command", "purpose"), rows)


def command_section(name: str, subcommand: str = "") -> str:
    """The same description and options that `--help` prints."""
    command = load_command(name)
    if subcommand:
        command = command.commands[subcommand]
    summary = next(group[name] for group in COMMANDS.values() if name in group)
    call = f"forebay {name} {subcommand}".strip()
    context = typer.Context(command)
    records = [parameter.get_help_record(context) for parameter in command.params]
    rows = [(f"`{usage}`", " ".join(meaning.split())) for usage, meaning in filter(None, records)]
    options = table(("argument or option", "meaning"), rows)
    return f"`{call}`: {inspect.cleandoc(command.help or summary)}\n\n{options}"


WRITERS: dict[str, Callable[..., str]] = {
    "fields": field_table,
    "codes": code_table,
    "limits": limit_table,
    "topics": topic_table,
    "signals": signal_table,
    "settings": setting_table,
    "formats": format_table,
    "commands": command_index,
    "command": command_section,
}


def regenerated(text: str) -> str:
    def rewrite(part: re.Match[str]) -> str:
        kind, *arguments = part[2].split()
        return part[1] + WRITERS[kind](*arguments) + part[3]

    return MARKED.sub(rewrite, text)


if __name__ == "__main__":
    for page in FOLDER.glob("*.md"):
        page.write_text(regenerated(page.read_text("utf-8")), "utf-8")
    for name, text in WIRE["documents"]().items():
        (FOLDER.parents[1] / "schemas" / name).write_text(text, "utf-8")
