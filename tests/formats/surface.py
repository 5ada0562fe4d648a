"""Describes the public surface as named facts, and finds where a newer description breaks an older one."""

import inspect
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from typing import get_args

import typer
from pydantic import BaseModel

from forebay.cli.main import COMMANDS
from forebay.streams.settings import Settings
from support.gateway import serving

# The names under Compatibility in docs/reference/python.md. A class is listed with its public attributes.
_CLIENT = """publish publish_many put publish_messages revoke erase end_task feedback review wait admit ask watch
    bundles verdicts graduates dead_letters reviews why history funnel replay export status close"""
PYTHON = {
    "forebay.client": {
        "connect": "",
        "connect_async": "",
        "Client": f"{_CLIENT} __enter__ __exit__",
        "AsyncClient": f"{_CLIENT} __aenter__ __aexit__",
        "Subscription": "get close __iter__ __aiter__ __enter__ __exit__",
        **dict.fromkeys(["Bundle", "ForebayError", "InvalidRecord", "Refused", "SetupError", "Unavailable"], ""),
    },
    "forebay.integrations": {"remember": ""},
    "forebay.integrations.openai_agents": {"ForebayRunner": "__init__ run run_sync run_streamed"},
    "forebay.integrations.langchain": {"ForebayMiddleware": "__init__ task admit aadmit"},
    "forebay.integrations.pydantic_ai": {"ForebayCapability": "__init__"},
    "forebay.integrations.mem0": {"Mem0Source": "__init__ sync search take"},
    "forebay.ingest.convert": {"to_events": ""},
    "forebay.ingest.files": dict.fromkeys(["read_records", "read_values", "read_text"], ""),
    "forebay.core.write_gate": {"Case": "", "Ruling": "__init__", "WriteGate": "judge"},
    "forebay.stack": {"running": ""},
}
INPUTS = {
    "forebay.schemas.events": "Put Revoke Erase EndTask Review Feedback Watch Unwatch Event",
    "forebay.schemas.candidate": "Candidate",
    "forebay.schemas.request": "Request Confirm",
}
OUTPUTS = {
    "forebay.schemas.bundle": "Bundle Item Dropped Conflict Problem PolicyStamp WatchChange",
    "forebay.schemas.outputs": "Outcome Confirmation Verdict DeadLetter Origin",
    "forebay.schemas.reports": "Explanation Story History Funnel Replayed Remembered PipelineStatus",
    "forebay.schemas.codes": "ErrorCode Reason GateReason",
}
# The model whose fields a method takes as keywords. They must stay keywords if `**fields` is spelt out.
_KEYWORDS_OF = {
    "put": "Put",
    "revoke": "Revoke",
    "erase": "Erase",
    "end_task": "EndTask",
    "feedback": "Feedback",
    "review": "Review",
    "watch": "Watch",
    "admit": "Request",
}
_UPPER_LIMITS = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")


def describe():
    return dict([*_python(), *_models(), *_commands(), *_routes(), *_settings()])


def breaks(old, new):
    """A sentence for each way in which a program written against `old` could fail on `new`. Additions pass."""
    return [
        f"{name}: {fault}"
        for name, before in old.items()
        for fault in (_faults(before, new[name]) if name in new else ["is gone"])
    ]


def _faults(old, new):
    for fact, before in old.items():
        now = new.get(fact)
        if fact == "has":
            yield from (f"lost {each!r}" for each in before if each not in (now or ()))
        elif fact == "needs":
            yield from (f"now needs {each!r}" for each in now or () if each not in before)
        elif fact == "order":
            if (now or [])[: len(before)] != before:
                yield f"takes {now} by position, and took {before}"
        elif fact == "defaults":
            yield from (f"changed the default of {key}" for key in before if now.get(key, before[key]) != before[key])
        elif fact == "keywords":
            lost = [] if new.get("any_keyword") else [each for each in before if each not in now]
            yield from (f"lost the keyword {each!r}" for each in lost)
        elif fact == "limits":
            for key, limit in now.items():
                if key not in before or (limit < before[key] if key in _UPPER_LIMITS else limit > before[key]):
                    yield f"has a tighter {key}"
        elif fact != "any_keyword" and now != before:
            yield f"{fact} is {now!r}, and was {before!r}"


def _python():
    for module, names in PYTHON.items():
        for name, attributes in names.items():
            if (value := getattr(import_module(module), name, None)) is None:
                continue
            yield f"{module}.{name}", _class(value) if inspect.isclass(value) else _function(value, name)
            for attribute in attributes.split():
                if method := getattr(value, attribute, None):
                    yield f"{module}.{name}.{attribute}", _function(method, attribute if "Client" in name else "")


def _class(kind):
    bases = [base.__name__ for base in kind.__mro__] if issubclass(kind, Exception) else []
    return {"has": [field.name for field in fields(kind)] if is_dataclass(kind) else bases}


def _function(function, name):
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    keywords = {each.name for each in named if each.kind != each.POSITIONAL_ONLY}
    needs = {each.name for each in named if each.default is each.empty}
    if any_keyword := any(each.kind == each.VAR_KEYWORD for each in given):
        keywords |= _passed_on(name)
    if name == "put":  # Its model refuses a put without these, however the signature spells them.
        needs |= {"id", "source", "text"}
    is_private = name.startswith("__") or function.__name__.endswith("exit__")
    return {
        "order": [] if is_private else [each.name for each in named if each.kind != each.KEYWORD_ONLY],
        "keywords": [] if is_private else sorted(keywords),
        "any_keyword": any_keyword,
        "needs": sorted(needs),
        "defaults": {each.name: each.default for each in named if type(each.default) in (bool, int, float, str)},
        "is_async": inspect.iscoroutinefunction(function),
    }


def _passed_on(name):
    if name in ("connect", "connect_async"):
        return set(Settings.model_fields)
    if name == "publish_messages":
        return set(inspect.signature(import_module("forebay.ingest.convert").to_events).parameters)
    if name in _KEYWORDS_OF:
        module = import_module("forebay.schemas.request" if name == "admit" else "forebay.schemas.events")
        return set(getattr(module, _KEYWORDS_OF[name]).model_fields) - {"type"}
    return set()


def _models():
    for modules in (INPUTS, OUTPUTS):
        for module, names in modules.items():
            for name in names.split():
                value = getattr(import_module(module), name, None)
                if inspect.isclass(value) and issubclass(value, BaseModel):
                    schema = value.model_json_schema()
                    yield from _fields(f"{module}.{name}", schema, schema.get("$defs", {}), modules is INPUTS)
                elif inspect.isclass(value) and issubclass(value, Enum):
                    yield f"{module}.{name}", {"has": [f"{code.name}={code.value}" for code in value]}
                elif value is not None:
                    yield f"{module}.{name}", {"has": [kind.__name__ for kind in get_args(value)]}


def _fields(path, schema, definitions, is_input, above=()):
    """The facts of a JSON Schema and of all within it. A public model inside another is described once, by itself."""
    branches, has, facts = [schema], set(), {"needs": [], "limits": {}} if is_input else {}
    if is_input and schema.get("default") not in (None, [], {}):
        facts["default"] = schema["default"]
    for branch in branches:
        branches += branch.get("anyOf", [])
        if name := branch.get("$ref", "").rpartition("/")[2]:
            if name in above or name in " ".join([*INPUTS.values(), *OUTPUTS.values()]).split():
                has.add(name)
            else:
                branches.append(definitions[name])
                above = (*above, name)
        has |= {branch.get("type"), branch.get("const"), *branch.get("enum", ())} - {None}
        if is_input:
            facts["needs"] += branch.get("required", [])
            facts["limits"] |= {key: branch[key] for key in (*_UPPER_LIMITS, *_LOWER_LIMITS) if key in branch}
        members = {f".{name}": member for name, member in branch.get("properties", {}).items()}
        for step, member in (members | {"[]": branch.get("items"), "{}": branch.get("additionalProperties")}).items():
            if isinstance(member, dict):
                yield from _fields(path + step, member, definitions, is_input, above)
    yield path, {"has": sorted(has), **facts}


def _commands():
    for name in (name for group in COMMANDS.values() for name in group):
        command = import_module(f"forebay.cli.{name.replace('-', '_')}{'_' * (name == 'import')}").command
        if not isinstance(app := command, typer.Typer):
            app = typer.Typer(add_completion=False)
            app.command()(command)
        yield from _command(f"forebay {name}", typer.main.get_command(app))


def _command(path, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    needs = [f"argument {place}" for place, each in enumerate(arguments, 1) if each.required]
    yield path, {"needs": needs + [each.opts[0] for each in options if each.required]}
    for place, each in enumerate(arguments, 1):
        yield f"{path} argument {place}", _parameter(each)
    for each in options:
        for flag in (*each.opts, *each.secondary_opts):
            yield f"{path} {flag}", {**_parameter(each), "is_flag": each.is_flag}
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def _parameter(parameter):
    has = [*map(str, parameter.type_descriptor.choices or ()), *filter(None, [parameter.envvar])]
    return {"has": [*has, "many values"] if parameter.multiple or parameter.nargs < 0 else has}


def _routes():
    with serving() as served:
        paths = served.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            given = {f"{each['in']} {each['name']}": each.get("required") for each in operation.get("parameters", ())}
            answers = [
                f"{status} {media}"
                for status, response in operation["responses"].items()
                for media in response.get("content", [""])
                if status.startswith("2")
            ]
            takes = [f"body {media}" for media in operation.get("requestBody", {}).get("content", ())]
            facts = {"has": [*given, *takes, *answers], "needs": [name for name in given if given[name]]}
            yield f"{method.upper()} {path}", facts | {"operation": operation["operationId"]}


def _settings():
    schema = Settings.model_json_schema()
    for name, facts in _fields("setting", schema, schema.get("$defs", {}), is_input=True):
        # A better model may become the default, as scores may change between releases.
        yield name, {fact: value for fact, value in facts.items() if (name, fact) != ("setting.encoder", "default")}
