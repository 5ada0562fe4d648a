"""Which shared spaces each space draws on."""

from collections.abc import Collection

import orjson

from forebay.core.tables.records import FOREVER, Receipt
from forebay.core.tables.space import Space
from forebay.core.tables.store import GRANTS, Store
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import GrantAccess
from forebay.schemas.ledger import NO_SPACE


def grant(space: Space, event: GrantAccess, empty: Collection[str]) -> Receipt:
    """A space may be granted before it is filled, but not in place of another: its name is probably misspelt."""
    names, before = sorted(set(event.shared)), set(granted(space.store, space.name))
    unknown, dropped = _listed(set(empty) - before), _listed(before - set(names))
    if unknown and dropped:
        message = f"`shared`: nothing was found in {unknown}, so the grant of {dropped} stays; check the spelling"
        raise Refused(ErrorCode.NOT_FOUND, f"{message}, or publish to the new space first")
    space.write_batch.set(NO_SPACE, GRANTS, space.name, orjson.dumps(names) if names else None)
    space.write_batch.positions[space.name] = space.offset + 1
    if unknown:
        return Receipt("applied", FOREVER, message=f"nothing was found in {unknown}", notice=NoticeCode.EMPTY_SPACE)
    return Receipt("applied", FOREVER)


def _listed(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


def read_grant(raw: bytes | None) -> tuple[str, ...]:
    return tuple(orjson.loads(raw)) if raw else ()


def granted(store: Store, space: str) -> tuple[str, ...]:
    return read_grant(store.get(NO_SPACE, GRANTS, space))


def drawing_on(store: Store, shared: set[str]) -> list[str]:
    """The store's spaces that draw on any of these."""
    return [space for space, raw in store.scan(NO_SPACE, GRANTS).items() if not shared.isdisjoint(read_grant(raw))]
