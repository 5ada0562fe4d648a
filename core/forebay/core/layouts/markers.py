"""The markers that stand where text was taken out, and the handles by which the model asks for it back."""

from collections.abc import Sequence
from hashlib import blake2b


def handle_of(id: str) -> str:
    """Return an id's handle. It is the first four bytes of the hash in the index's `tie_breaks`."""
    return blake2b(id.encode(), digest_size=8).digest()[:4].hex()


def cut_marker(id: str) -> str:
    return f"[…cut, handle {handle_of(id)}…]"


def cleared_marker(id: str, names: Sequence[str] = ()) -> str:
    return f"[cleared, handle {handle_of(id)}{'; it mentions ' if names else ''}{' '.join(names)}]"
