import pytest

from support.gateway import serving

_ALL = ["*"]
GRANTS = {
    "root": {"role": "operator", "spaces": _ALL},
    "viewer": {"role": "reader", "spaces": _ALL},
    "service": {"role": "agent", "spaces": _ALL},
    "importer": {"role": "agent", "spaces": _ALL, "authority": "document", "pins": "any"},
    "ana": {"role": "agent", "spaces": _ALL, "scope": {"user": "ana"}},
    "ana-reader": {"role": "reader", "spaces": _ALL, "scope": {"user": "ana"}},
    "ana-operator": {"role": "operator", "spaces": _ALL, "scope": {"user": "ana"}},
    "ana-open": {"role": "agent", "spaces": _ALL, "scope": {"user": "ana"}, "open_labels": ["task"]},
    "bo": {"role": "agent", "spaces": _ALL, "scope": {"user": "bo"}},
    "one-task": {"role": "agent", "spaces": _ALL, "scope": {"task": "t1"}},
    "north": {"role": "operator", "spaces": ["north-1", "north-2"]},
}


@pytest.fixture(scope="package")
def served():
    """Without tokens."""
    with serving() as gateway:
        yield gateway


@pytest.fixture(scope="package")
def guarded():
    with serving(grants=GRANTS) as gateway:
        yield gateway


@pytest.fixture(scope="package")
def clients(guarded):
    opened = {}
    yield lambda name: opened.get(name) or opened.setdefault(name, guarded.client(name))
    for client in opened.values():
        client.close()


@pytest.fixture
def root(clients):
    return clients("root")


@pytest.fixture
def ana(clients):
    return clients("ana")


@pytest.fixture
def bo(clients):
    return clients("bo")
