import os
import socket
from contextlib import ExitStack
from importlib import import_module

import pytest

from forebay.client import connect

# Set before any framework is imported, and inherited by the examples.
os.environ.update(
    MEM0_TELEMETRY="False",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
)


@pytest.fixture(params=["OpenAIAgents", "LangChain", "PydanticAI"])
def framework(request):
    return getattr(import_module("support.frameworks"), request.param)


@pytest.fixture
def with_policy(tmp_path):
    """Makes an in-process client whose default policy is this TOML."""
    with ExitStack() as clients:

        def make(text):
            (tmp_path / "policy.toml").write_text(text)
            return clients.enter_context(connect(encoder="none", policies=[tmp_path / "policy.toml"]))

        yield make


@pytest.fixture
def local():
    with connect(encoder="none") as client:
        yield client


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
