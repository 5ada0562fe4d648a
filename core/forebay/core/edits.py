"""A task's bundles and manifests as edits: keep the start of the last one, and append the rest.

The worker, the ledger's readers and the client all apply edits with these functions.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count
from operator import ne
from typing import Any, TypeVar

from pydantic import ValidationError

from forebay.schemas.bundle import Bundle, Item
from forebay.schemas.continuity import Manifest, Origins

T = TypeVar("T")
_USUAL_TAIL = 16


def common_prefix(old: Sequence[Any], new: Sequence[Any]) -> int:
    """How many elements at the start are equal. Shared objects compare at once, so a long prefix costs little."""
    size = min(len(old), len(new))
    start = max(size - _USUAL_TAIL, 0)
    start = start if old[:start] == new[:start] else 0
    return next(compress(count(start), map(ne, old[start:], new[start:])), size)


def apply_to_bundle(base: Bundle, bundle: Bundle) -> Bundle:
    """The whole bundle that an edit of `base` stands for. It shares the parts that it keeps with `base`."""
    edit = bundle.edit
    assert edit is not None and edit.base == base.hash
    whole: dict[str, Any] = {"edit": None, "items": base.items[: edit.items] + bundle.items}
    if (old := base.origins) and (new := bundle.origins):
        gone = base.items[edit.items :]
        head = base if edit.messages else bundle
        whole |= {"messages": (base.messages or [])[: edit.messages] + (bundle.messages or [])}
        whole |= {"system": head.system, "tools": head.tools}
        as_data = len(old.as_data) - len({item.id for item in gone}.intersection(old.as_data[-len(gone) :]))
        origins = {
            "messages": old.messages[: edit.messages] + new.messages,
            "altered": old.altered[: bisect_left(old.altered, edit.messages)] + new.altered,
            "as_data": old.as_data[:as_data] + new.as_data,
            "digests": by_item(old.digests, gone, new.digests),
        }
        whole["origins"] = (head.origins or Origins()).model_copy(update=origins)
    return bundle.model_copy(update=whole)


def by_item(old: Mapping[str, T], gone: Iterable[Item], new: Mapping[str, T]) -> dict[str, T]:
    """Carry a mapping by item id over an edit."""
    kept = dict(old)
    for item in gone:
        kept.pop(item.id, None)
    kept.update(new)
    return kept


def manifest_edit(base: Manifest, manifest: Manifest) -> Manifest:
    items, segments = common_prefix(base.items, manifest.items), common_prefix(base.segments, manifest.segments)
    tails = {"items": manifest.items[items:], "segments": manifest.segments[segments:]}
    return manifest.model_copy(update={"base": base.id, "kept": (items, segments), **tails})


def apply_to_manifest(base: Manifest, edit: Manifest) -> Manifest:
    items, segments = edit.kept
    whole = {"items": base.items[:items] + edit.items, "segments": base.segments[:segments] + edit.segments}
    return edit.model_copy(update={"base": "", "kept": (0, 0), **whole})


def encode_manifest(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(warnings=False).encode()


def decode_manifest(raw: bytes) -> Manifest | None:
    """Read a checkpoint and its edits, one a line. If they are damaged, the only cost is one prompt cache miss."""
    try:
        manifest, *edits = map(Manifest.model_validate_json, raw.split(b"\n"))
    except ValidationError:
        return None
    for edit in edits:
        if edit.base != manifest.id:
            return None
        manifest = apply_to_manifest(manifest, edit)
    return manifest
