"""The typed keywords of the client's methods are exactly the fields of the wire models."""

import inspect
from types import NoneType
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

import pytest

from forebay.client import AsyncClient, Client, connect, connect_async
from forebay.ingest.convert import to_events
from forebay.schemas.events import EndTask, Erase, Feedback, Put, Review, Revoke, Watch
from forebay.schemas.request import Request
from forebay.streams.settings import Settings

MODELS = {
    "put": Put,
    "revoke": Revoke,
    "erase": Erase,
    "end_task": EndTask,
    "feedback": Feedback,
    "review": Review,
    "admit": Request,
    "watch": Watch,
}
REMEDY = "update apps/forebay/client/fields.py"


def keywords(function):
    """The type of each keyword that a function takes, and the names of those that it needs."""
    hints, types, needed = get_type_hints(function), {}, set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            [fields] = get_args(hints[name])
            types |= get_type_hints(fields)
            needed |= fields.__required_keys__
        elif name != "self":
            types[name] = hints[name]
            needed |= {name} if parameter.default is parameter.empty else set()
    return types, needed


def leaves(hint):
    """The plain types and literal values that a hint is made of."""
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    parts = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    return set().union(*map(leaves, parts)) if parts else {hint} - {Ellipsis}


def words(types):
    return {leaf for leaf in types if isinstance(leaf, str)}


@pytest.mark.parametrize("client", [Client, AsyncClient])
@pytest.mark.parametrize("method", MODELS)
def test_a_methods_keywords_are_its_models_fields(client, method):
    types, needed = keywords(getattr(client, method))
    fields = {name: field for name, field in MODELS[method].model_fields.items() if name != "type"}
    assert types.keys() == fields.keys(), REMEDY
    made_up = {"id"} if method in ("admit", "watch") else set()
    assert needed == {name for name, field in fields.items() if field.is_required()} - made_up
    for name, field in fields.items():
        wire, typed = leaves(field.annotation), leaves(types[name])
        assert wire <= typed and words(wire) == words(typed) and (NoneType in wire) == (NoneType in typed), name


def test_publish_messages_takes_the_options_of_to_events():
    assert keywords(Client.publish_messages)[0] == keywords(to_events)[0], REMEDY


@pytest.mark.parametrize("function", [connect, connect_async])
def test_connect_takes_every_setting(function):
    assert keywords(function)[0].keys() - {"address", "token"} == Settings.model_fields.keys(), REMEDY


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_no_method_takes_untyped_keywords(client):
    methods = {name: member for name, member in inspect.getmembers(client) if name[0] != "_" and callable(member)}
    for name, method in methods.items():
        parameters = inspect.signature(method).parameters.values()
        assert all(get_args(each.annotation) for each in parameters if each.kind is each.VAR_KEYWORD), name
    assert methods.keys() >= MODELS.keys()
