"""Gives a subscriber whole bundles, although a task's steps are published as edits."""

from collections.abc import Callable, Sequence
from time import sleep

from forebay.core.caches import BytesLRU
from forebay.core.edits import apply_to_bundle
from forebay.core.withholding import withheld
from forebay.schemas import exact_json
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import Refused
from forebay.schemas.queries import Why
from forebay.schemas.reports import Explanation

_MOST_BYTES = 256 << 20
# A bundle can arrive a moment before its ledger record.
_PAUSES = (0, 0.2, 1, 2)


def bundle_bytes(bundle: Bundle) -> int:
    """Estimate what a bundle takes in memory. Tokens would not do, since an image has few of them."""
    output = len(bundle.text) + len(exact_json.dumps([bundle.tools, bundle.system, bundle.messages]))
    return 4000 + 600 * len(bundle.dropped) + 1500 * len(bundle.items) + 2 * output


class WholeBundles:
    """Keeps each task's latest bundle. One that began before the subscription is rebuilt from the ledger."""

    def __init__(self, read: Callable[[Why], Explanation]) -> None:
        self._read = read
        self._latest = BytesLRU[tuple[str, str | None], Bundle](_MOST_BYTES, bundle_bytes)

    def __call__(self, bundle: Bundle) -> Bundle:
        """Returns the edit itself only if the ledger can no longer give its bundle."""
        base = self._latest.pop((bundle.space, bundle.edit.base), None) if bundle.edit else None
        if bundle.edit and base and not base.edit:
            is_withheld = base.format != "text" and base.messages is None and bundle.edit.messages
            bundle = withheld(apply_to_bundle(base, bundle)) if is_withheld else apply_to_bundle(base, bundle)
        elif bundle.edit:
            # Once the ledger has failed a task, waiting again at each of its steps would hold up all other bundles.
            bundle = self._replayed(bundle, _PAUSES[:1] if base else _PAUSES)
        if bundle.continuity:
            self._latest[bundle.space, bundle.hash] = bundle
        return bundle

    def _replayed(self, edit: Bundle, pauses: Sequence[float]) -> Bundle:
        for pause in pauses:
            sleep(pause)
            try:
                whole = self._read(Why(space=edit.space, request=edit.request, answer=edit.hash)).bundle
            except Refused:
                continue
            return whole.model_copy(update={"warnings": edit.warnings}) if whole and whole.hash == edit.hash else edit
        return edit
