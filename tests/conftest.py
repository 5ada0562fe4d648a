"""One real Kafka and one real Redis for the whole run. If either cannot start, the tests that need it fail."""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from forebay.stack import KafkaServer, RedisServer
from forebay.stack.members import without_connection_settings
from forebay.streams.settings import Settings
from support.servers import settings_for

pytest_plugins = ["support.pipeline", "support.inspection"]

CHECKOUT = Path(__file__).resolve().parents[1]

if (vocabularies := CHECKOUT / ".cache" / "tiktoken").is_dir():
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(vocabularies))

# A developer's own servers and credentials must never reach a test.
for name in os.environ.keys() - without_connection_settings(os.environ).keys():
    del os.environ[name]

# Tests run side by side on every core, where an encoder's second thread only spins.
os.environ["FOREBAY_ENCODER_THREADS"] = "1"

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[KafkaServer]:
    server = KafkaServer(tmp_path_factory.mktemp("kafka"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedisServer]:
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def settings(kafka_server: KafkaServer, redis_server: RedisServer) -> Settings:
    return settings_for(kafka_server, redis_server)


@pytest.fixture(scope="session")
def shared_dir() -> Path:
    """The public data that lies beside the checkout."""
    if not (shared := CHECKOUT.parent / "shared").is_dir():
        pytest.skip("there is no ../shared beside the checkout")
    return shared
