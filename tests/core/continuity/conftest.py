import pytest

from forebay.client import connect
from support.loops import Loop


@pytest.fixture
def local():
    with connect(encoder="none") as client:
        yield client


@pytest.fixture(params=["text", "openai-chat", "openai-responses", "anthropic"])
def loop(request, local):
    return Loop(local, request.param)


@pytest.fixture
def chat(local):
    return Loop(local)
