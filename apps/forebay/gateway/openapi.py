"""The OpenAPI document. Bodies are read by the wire format's codec, not by FastAPI, so routes declare them here."""

import json
import re
from collections.abc import Sequence
from typing import Any, get_args

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from forebay.gateway.answers import JSON, Access, Failure, Health, Published
from forebay.gateway.bodies import RecallCall, Recalled, StepCall
from forebay.gateway.heartbeat import Heartbeat
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.events import Event
from forebay.schemas.listings import CandidatePage, RequestPage, SpacePage
from forebay.schemas.outputs import Confirmation, DeadLetter, MemoryChange, Verdict
from forebay.schemas.queries import ReplayOrder, TuneOrder
from forebay.schemas.reports import (
    Explanation,
    Funnel,
    History,
    PipelineStatus,
    Remembered,
    Replayed,
    SharedSpaces,
    Tuning,
)
from forebay.schemas.request import Confirm, Request

Schema = dict[str, Any]
_REF = "#/components/schemas/{model}"
_INPUTS: list[type[BaseModel]] = [*get_args(Event), Request, Confirm, ReplayOrder, TuneOrder, StepCall, RecallCall]
_MODELS: list[type[BaseModel]] = [
    *_INPUTS, SpacePage, CandidatePage, RequestPage, Step, Recalled,
    Published, Confirmation, Bundle, Verdict, Remembered, DeadLetter, Explanation, History, Funnel, Replayed,
    MemoryChange, SharedSpaces, Tuning, PipelineStatus, Access, Health, Heartbeat, Failure,
]  # fmt: skip
_FAILURES = {
    "400": "The body or a parameter is malformed; the message names the field.",
    "401": "The token is missing or unknown.",
    "403": "The token may not do this.",
    "429": "Over a limit; try again after `Retry-After` seconds.",
    "default": "Any other failure. `error.code` is from a closed set.",
}


def ref(model: type[BaseModel]) -> Schema:
    return {"$ref": _REF.format(model=model.__name__)}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


ANY_EVENT: Schema = {"oneOf": [{"allOf": [ref(model), {"required": ["type"]}]} for model in get_args(Event)]}


def documented(
    gives: Schema,
    takes: Schema | None = None,
    *,
    media: str = JSON,
    also: Sequence[tuple[str, str]] = (),
    query: type[BaseModel] | None = None,
) -> dict[str, Any]:
    """A route's keywords. `also` names other statuses that carry the same body as 200, and `query` the parameters."""
    failure = ref(Failure)
    responses = {status: _content(text, failure) for status, text in _FAILURES.items()}
    responses["200"] = _content("Done." if media == JSON else "The schema is that of each item.", gives, media)
    for status, text in also:
        responses[status] = _content(text, gives if status < "3" else {"anyOf": [gives, failure]})
    extra: Schema = {"x-responses": dict(sorted(responses.items()))}
    if takes:
        extra["requestBody"] = {"required": True, "content": {JSON: {"schema": takes}}}
    if query:
        schema = query.model_json_schema()
        required = schema.get("required", ())
        extra["parameters"] = [
            _parameter(name, field, name in required) for name, field in schema["properties"].items()
        ]
    return {"openapi_extra": extra}


def document(app: FastAPI) -> Schema:
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    schemas = models_json_schema([(model, "validation") for model in _MODELS], ref_template=_REF)[1]["$defs"]
    schemas["Request"]["required"].remove("id")
    schemas["Watch"]["required"].remove("id")
    _keep_optional_fields_optional(schemas)
    spec["components"] = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    spec["security"] = [{"token": []}]
    for path in spec["paths"].values():
        for operation in path.values():
            operation["responses"] = operation.pop("x-responses")
    spec["paths"]["/health"]["get"]["security"] = []
    return spec


def _keep_optional_fields_optional(schemas: dict[str, Schema]) -> None:
    """Code generators read a field with a `default` as always present.

    That is true only of an output's field whose default is not null. Any other default moves into the description.
    """
    inputs = [model.__name__ for model in _INPUTS]
    for name in inputs:
        inputs += set(re.findall(_REF.format(model=r"(\w+)"), json.dumps(schemas[name]))).difference(inputs)
    for name, schema in schemas.items():
        for field in schema.get("properties", {}).values():
            is_optional = "default" in field and (name in inputs or field["default"] is None)
            if is_optional and (default := field.pop("default")) not in (None, [], {}):
                field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def _parameter(name: str, field: Schema, is_required: bool) -> Schema:
    """An object, such as a scope, is sent as JSON text."""
    if field.get("type") == "object":
        field = {"type": "string", "description": f"A JSON object. {field['description']}"}
    return {"name": name, "in": "query", "required": is_required, "description": field["description"], "schema": field}


def _content(description: str, schema: Schema, media: str = JSON) -> Schema:
    return {"description": description, "content": {media: {"schema": schema}}}
