"""Which shared spaces each space draws on."""

import orjson

from forebay.core.tables.records import FOREVER, Receipt
from forebay.core.tables.space import Space
from forebay.core.tables.store import GRANTS, Store
from forebay.schemas.events import GrantAccess
from forebay.schemas.ledger import NO_SPACE


def grant(space: Space, event: GrantAccess) -> Receipt:
    names = sorted(set(event.shared))
    space.write_batch.set(NO_SPACE, GRANTS, space.name, orjson.dumps(names) if names else None)
    space.write_batch.positions[space.name] = space.offset + 1
    return Receipt("applied", FOREVER)


def read_grant(raw: bytes | None) -> tuple[str, ...]:
    return tuple(orjson.loads(raw)) if raw else ()


def granted(store: Store, space: str) -> tuple[str, ...]:
    return read_grant(store.get(NO_SPACE, GRANTS, space))


def drawing_on(store: Store, shared: set[str]) -> list[str]:
    """The store's spaces that draw on any of these."""
    return [space for space, raw in store.scan(NO_SPACE, GRANTS).items() if not shared.isdisjoint(read_grant(raw))]
