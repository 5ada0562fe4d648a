import pytest

from forebay.streams.encoder import Encoder, load_encoder
from forebay.streams.settings import Settings


@pytest.fixture(scope="session")
def encoder() -> Encoder:
    loaded = load_encoder(Settings().encoder)
    assert loaded is not None
    return loaded
