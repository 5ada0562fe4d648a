"""Gives a subscriber whole bundles, although a task's steps are published as edits."""

from collections.abc import Callable
from time import sleep

from cachetools import LRUCache

from forebay.core.edits import apply_to_bundle
from forebay.core.withholding import withheld
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import Refused
from forebay.schemas.queries import Why
from forebay.schemas.reports import Explanation

_MOST_BYTES = 256 << 20
# A bundle can arrive a moment before its ledger record.
_PAUSES = (0, 0.2, 1, 2)


def bundle_bytes(bundle: Bundle) -> int:
    """Estimate what a bundle takes in memory."""
    return 4000 + 600 * len(bundle.dropped) + sum(1500 + 8 * item.tokens for item in bundle.items)


class WholeBundles:
    """Keeps each task's latest bundle. One that began before the subscription is rebuilt from the ledger."""

    def __init__(self, read: Callable[[Why], Explanation]) -> None:
        self._read = read
        self._latest = LRUCache[tuple[str, str | None], Bundle](
            _MOST_BYTES, lambda bundle: min(bundle_bytes(bundle), _MOST_BYTES)
        )

    def __call__(self, bundle: Bundle) -> Bundle:
        """Returns the edit itself only if the ledger can no longer give its bundle."""
        if bundle.edit and (base := self._latest.pop((bundle.space, bundle.edit.base), None)):
            is_withheld = base.format != "text" and base.messages is None and bundle.edit.messages
            bundle = withheld(apply_to_bundle(base, bundle)) if is_withheld else apply_to_bundle(base, bundle)
        elif bundle.edit:
            bundle = self._replayed(bundle)
        if bundle.continuity and not bundle.edit:
            self._latest[bundle.space, bundle.hash] = bundle
        return bundle

    def _replayed(self, edit: Bundle) -> Bundle:
        for pause in _PAUSES:
            sleep(pause)
            try:
                whole = self._read(Why(space=edit.space, request=edit.request, answer=edit.hash)).bundle
            except Refused:
                continue
            return whole.model_copy(update={"warnings": edit.warnings}) if whole and whole.hash == edit.hash else edit
        return edit
