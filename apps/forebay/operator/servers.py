"""The connections that an operator's command holds while it runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from forebay.client.connecting import file_at, is_gateway
from forebay.client.transports.sqlite import FileBackend
from forebay.schemas.errors import SetupError
from forebay.streams.broker import Admin, KafkaSender
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Partition, Tables
from forebay.streams.settings import Settings, load_settings

# Is told how much is done, and of how much if that is known.
Progress = Callable[[int, int | None], None]


@dataclass(frozen=True)
class Servers:
    admin: Admin
    sender: KafkaSender
    ledger: Ledger
    tables: Tables

    @property
    def partitions(self) -> list[Partition]:
        return [self.tables.partition(number) for number in range(self.ledger.partitions)]


def kafka_settings(address: str) -> Settings:
    if file_at(address):
        raise SetupError("a sqlite: file has no topics or workers, and its tables are rebuilt whenever it is opened")
    if is_gateway(address):
        raise SetupError("this works on Kafka and Redis themselves; give their kafka:// address, not a gateway's")
    return load_settings(address)


def existing_file(path: Path) -> closing[FileBackend]:
    if not path.exists():
        raise SetupError(f"there is no store at {path}")
    return closing(FileBackend(load_settings(), path))


@contextmanager
def reach(address: str) -> Iterator[Servers]:
    settings = kafka_settings(address)
    with Admin(settings) as admin, KafkaSender(settings) as sender, closing(Tables(settings)) as tables:
        yield Servers(admin, sender, Ledger(admin), tables)
