from uuid import uuid4

import pytest

from support.proxy import proxying
from support.upstream import running_upstream


@pytest.fixture(scope="package")
def shared_upstream():
    with running_upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset()
    yield shared_upstream
    assert not shared_upstream.refused


@pytest.fixture(scope="package")
def proxy(shared_upstream):
    with proxying(shared_upstream.url) as proxied:
        yield proxied


@pytest.fixture
def space():
    return uuid4().hex
