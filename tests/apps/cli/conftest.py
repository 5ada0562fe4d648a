import signal

import pytest

from forebay.client import connect


@pytest.fixture(autouse=True)
def no_default_pipeline(monkeypatch, tmp_path):
    monkeypatch.delenv("FOREBAY_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def live(no_default_pipeline, live_address, monkeypatch):
    """A client of the pipeline that commands reach by default."""
    monkeypatch.setenv("FOREBAY_URL", live_address)
    with connect(live_address) as client:
        yield client
