"""Compares a sync with the last one of its name, so that a slip neither exposes documents nor withdraws them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from forebay.core.row import time_of
from forebay.core.scopes import Labels, canonical
from forebay.ingest.sync_plan import StoredDocument, SyncOptions
from forebay.schemas.errors import SetupError

# Deleting most of a handful of files is an ordinary edit.
_MANY_DOCUMENTS = 5


class FoundFile(NamedTuple):
    """A file that could be read, with its passages' texts."""

    hash: str
    texts: list[str]


def enclosing(key: str, paths: Collection[str]) -> str | None:
    """Return the one of these paths that is the file `key`, or a folder above it."""
    return next((str(path) for path in (key, *PurePosixPath(key).parents) if str(path) in paths), None)


class SyncGuard:
    """Each check raises SetupError. Keys are paths within the folder, and `missing` has those that are gone."""

    def __init__(self, name: str, documents: Mapping[str, StoredDocument]) -> None:
        self._name, self._dropped = name, set[str]()
        self.stored = {key: held for path, held in documents.items() if (key := path.removeprefix(f"{name}/")) != path}
        self._others = {path: held for path, held in documents.items() if not path.startswith(f"{name}/")}
        self._live = {key: held for key, held in self.stored.items() if held.live}
        records = [held.record for held in self.stored.values() if held.record]
        last = max(records or [held.erased for held in self.stored.values() if held.erased], key=time_of, default=None)
        meta = last.meta if last else {}
        self._last = SyncOptions(last.scope if last else {}, meta.get("exclude", ()), meta.get("folder"))

    def options(
        self, folder: Path, scope: Labels, exclude: Sequence[str], labels_off: Sequence[str], globs_off: Sequence[str]
    ) -> SyncOptions:
        """Complete this run's options from the last run's. A label or a pattern goes only when it is named."""
        self._dropped = set(labels_off)
        scopes = {canonical(held.candidates[id].scope) for held in self._live.values() for id in held.live}
        if not scope and len(scopes) > 1:
            raise _refusal(f"the documents of {self._name!r} have different labels. Give the right ones with --scope")
        scope = scope or {label: value for label, value in self._last.scope.items() if label not in labels_off}
        had = {*self._last.scope, *(label for labels in scopes for label, _ in labels)}
        if lost := sorted(had - scope.keys() - self._dropped):
            raise _refusal(
                f"the documents of {self._name!r} have the label {lost[0]!r}, and without it more people would see "
                f"them. Give it with --scope, or take it off with --drop-label {lost[0]}"
            )
        globs = sorted({*self._last.exclude, *exclude} - set(globs_off))
        return SyncOptions(scope, globs, _path_text(folder.resolve()))

    def check_not_exposed(self, found: Mapping[str, FoundFile], options: SyncOptions) -> None:
        """A restricted file must not become public under a new name, as after its folder was renamed."""
        new = {key: file for key, file in found.items() if key not in self._live and file.texts and not options.scope}
        hashes, paths = {file.hash for file in new.values()}, {f"{options.folder}/{key}" for key in new}
        for path, held in self._others.items():
            if not (held.live and held.record and (labels := sorted(held.record.scope.keys() - self._dropped))):
                continue
            if held.file_hash in hashes or f"{held.record.meta.get('folder')}/{path.partition('/')[2]}" in paths:
                raise _refusal(
                    f"the folder has a file that is stored as {path!r} with the label {labels[0]!r}, and everyone "
                    f"would see it. Give --scope or --exclude, or allow it with --drop-label {labels[0]}"
                )

    def check_same_folder(self, found: Mapping[str, FoundFile], missing: Sequence[str], options: SyncOptions) -> None:
        """A folder at another path may replace documents only if it is the same one, moved or on another machine."""
        edited = [key for key in found.keys() & self._live if found[key].hash != self._live[key].file_hash]
        if options.folder == (before := self._last.folder) or not (edited or missing):
            return
        gone = self._not_moved(found, missing)
        rewritten = [key for key in edited if not _resembles((p.text for p in self._live[key].passages), found[key])]
        moved = len(missing) - len(gone)
        same = len(found.keys() & self._live) - len(rewritten) + moved
        replaced = len(rewritten) + min(len(gone), max(len(found.keys() - self._live) - moved, 0))
        if (replaced and same <= replaced) or (before and any(_is_file(before, key) for key in self._live)):
            raise _refusal(
                f"the documents of {self._name!r} came from {before or 'a folder with other content'}, and this "
                f"folder would replace or withdraw {len(edited) + len(missing):,} of them. Give it its own --name, or "
                "pass --force if it is the same folder"
            )

    def check_not_emptied(self, found: Mapping[str, FoundFile], missing: Sequence[str], empty: Collection[str]) -> None:
        """A mount or a checkout that failed leaves a folder, or its files, empty or nearly so."""
        blank = [
            key for key, file in found.items() if not file.texts and key in self._live and self._live[key].passages
        ]
        gone = self._not_moved(found, missing) + blank
        left = len(self._live) - len(gone)
        emptied = Counter(filter(None, (enclosing(key, empty) for key in gone)))
        if (gone and not left) or len(gone) >= max(left + 1, _MANY_DOCUMENTS) or max(emptied.values(), default=0) > 1:
            raise _refusal(
                f"the folder has lost {len(gone):,} of the {len(self._live):,} documents of {self._name!r}, such as "
                f"{gone[0]!r}. Is it the right folder, and is all of it mounted? To withdraw them, pass --force"
            )

    def _not_moved(self, found: Mapping[str, FoundFile], missing: Sequence[str]) -> list[str]:
        hashes = {file.hash for key, file in found.items() if key not in self._live}
        return [key for key in missing if self._live[key].file_hash not in hashes]


def _resembles(before: Iterable[str], now: FoundFile) -> bool:
    """Whether the shorter of two texts shares half of its pairs of adjacent words with the other."""
    old, new = (
        {pair for text in texts for pair in pairwise(re.findall(r"\w+", text))} for texts in (before, now.texts)
    )
    return 2 * len(old & new) >= min(len(old), len(new))


def _is_file(folder: str, key: str) -> bool:
    with suppress(OSError):
        return Path(folder, key).is_file()
    return False


def _path_text(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _refusal(cause: str) -> SetupError:
    return SetupError(f"{cause}. Nothing was sent")
