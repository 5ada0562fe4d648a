"""Past bundles and dead letters without their content, for a space that has had an erasure since.

Kafka keeps them until their retention ends. A bundle does not record enough to tell whether it held what was erased,
so all of the space's earlier ones are withheld. Their ids and figures stay, so that none vanishes silently.
"""

from collections.abc import Callable

from forebay.schemas.bundle import Bundle
from forebay.schemas.outputs import DeadLetter, LatestErasure

WITHHELD = "withheld: the space has had an erasure since this bundle was made, so its content is not shown"
# A list of what stays, so that a new field is withheld until somebody has decided that it holds no content.
_WITHOUT_CONTENT = (
    *("space", "request", "status", "error", "tokens", "budget", "tokenizer", "format", "exact", "margin"),
    *("items", "dropped", "dropped_counts", "shares", "position", "shared_positions", "policy", "hash", "watch"),
)


def screened_bundle(bundle: Bundle, erasure_of: Callable[[str], LatestErasure]) -> Bundle:
    """Remove the bundle's content if its space, or a shared space that it drew on, has had an erasure since."""
    positions = {bundle.space: bundle.position or 0, **(bundle.shared_positions or {})}
    if not bundle.items or all(position >= erasure_of(space).position for space, position in positions.items()):
        return bundle
    return Bundle(**{name: getattr(bundle, name) for name in _WITHOUT_CONTENT}, warnings=(WITHHELD,))


def screened_letter(letter: DeadLetter, erasure: LatestErasure) -> DeadLetter:
    if letter.time > erasure.time or not (letter.text or letter.base64):
        return letter
    return letter.model_copy(update={"text": None, "base64": None, "withheld": True})
