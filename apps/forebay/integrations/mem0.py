"""Mem0 as a source of candidates and a home for graduates. Mem0 decides what is remembered; Forebay, what enters."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from forebay.client import Client, Refused, SetupError
from forebay.core.scopes import carries
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode
from forebay.schemas.events import Put, Revoke
from forebay.schemas.reports import Remembered

if TYPE_CHECKING:
    from mem0 import Memory

Record = Mapping[str, Any]
# A run is not mapped to `task`: that would send Mem0's memories through the write gate, which discards them.
_LABELS = {"user_id": "user", "agent_id": "agent", "run_id": "run"}
_SYSTEM = "mem0"
_FIRST_PAGE = 1000


class Mem0Source:
    """Joins one `Memory` to one space. It blocks, as `Memory` does; use it from one thread at a time."""

    def __init__(self, memory: "Memory", client: Client, space: str) -> None:
        self._memory, self._client, self._space = memory, client, space
        self._published: dict[str, Put] | None = None

    def sync(self, *, force: bool = False, **ids: str) -> list[str]:
        """Publish what was added, changed or deleted for a `user_id`, `agent_id` or `run_id`. Gives the receipts.

        Without `force`, it raises SetupError if all their memories are gone and Mem0's history shows no deletion.
        """
        scope, published = _scope(_checked(ids)), self._already_published()
        current = {put.id: put for put in map(self._put, self._all(ids))}
        changed = [put for id, put in current.items() if published.get(id) != put]
        deleted = [put for id, put in published.items() if id not in current and carries(put.scope, scope)]
        if deleted and not (current or force or any(map(self._was_deleted, deleted))):
            raise SetupError(
                f"Mem0 has none of the {len(deleted):,} memories that were synced for these ids, and no record of "
                "deleting one. Is it the right store? To revoke them all, pass force=True"
            )
        # A graduate goes with its copy, unless a copy of a later version has taken that one's place.
        copied = {id for put in current.values() for id in put.derived_from}
        gone = [id for put in deleted for id in (put.id, *put.derived_from) if id not in copied]
        receipts = self._client.publish_many([*changed, *(Revoke(space=self._space, id=id) for id in gone)])
        published.update(current)
        for put in deleted:
            del published[put.id]
        return receipts

    def search(self, query: str, top_k: int = 20, **ids: str) -> list[Candidate]:
        """Mem0's own hits with their scores, for a request's `candidates`. Nothing is stored."""
        filters = _checked(ids)
        hits = self._memory.search(query, top_k=top_k, filters=filters)["results"] if query.strip() else []
        return [
            Candidate(**self._fields(hit), score=min(max(hit["score"], 0), 1))
            for hit in hits
            if not self._is_plain_copy(hit)
        ]

    def take(self, graduate: Remembered) -> str | None:
        """Copy a graduate into Mem0, once, and give its id there. None if Mem0's ids cannot express its scope."""
        candidate = graduate.candidate
        ids = {key: value for key, label in _LABELS.items() if isinstance(value := candidate.scope.get(label), str)}
        if graduate.verdict.space != self._space or not ids or len(ids) < len(candidate.scope):
            return None
        origin = {"forebay_space": self._space, "forebay_id": candidate.id}
        copies = self._all(ids | origin)
        copy = next((c for c in copies if c["metadata"]["forebay_verdict"] == graduate.verdict.verdict_id), None)
        if copy is None:
            added = self._memory.add(
                [{"role": "user" if candidate.authority == "user" else "assistant", "content": candidate.text}],
                **ids,
                metadata=origin | {"forebay_verdict": graduate.verdict.verdict_id},
                expiration_date=candidate.expires_at and candidate.expires_at.date() - timedelta(days=1),
                infer=False,
            )
            copy = self._memory.get(added["results"][0]["id"])
            for earlier in copies:
                self._memory.delete(earlier["id"])
        if (published := self._already_published()).get((link := self._put(copy)).id) != link:
            self._client.publish(link)
            published[link.id] = link
        return str(copy["id"])

    def _all(self, filters: Record) -> list[Record]:
        """List every matching memory. Mem0 has no cursor, and a cut list would look like deletions."""
        most = _FIRST_PAGE
        while len(found := self._memory.get_all(filters=filters, top_k=most, show_expired=True)["results"]) >= most:
            most *= 4
        return list(found)

    def _was_deleted(self, put: Put) -> bool:
        """A store that was lost, as Mem0's default one in a temporary folder can be, leaves no such entry."""
        return any(change["event"] == "DELETE" for change in self._memory.history(put.id.removeprefix(f"{_SYSTEM}/")))

    def _already_published(self) -> dict[str, Put]:
        """Read from the space once, so that a deletion is noticed after a restart too."""
        if self._published is None:
            published = {}
            try:
                for event in self._client.export(self._space):
                    if event["type"] == "put" and event.get("provenance", {}).get("system") == _SYSTEM:
                        published[event["id"]] = Put.model_validate(event)
                    elif event["type"] == "revoke":
                        published.pop(event["id"], None)
            except Refused as refusal:
                if refusal.code is not ErrorCode.NOT_FOUND:
                    raise
            self._published = published
        return self._published

    def _put(self, record: Record) -> Put:
        fields = self._fields(record)
        if self._is_plain_copy(record):
            # The graduate is in the space already. This link, which no request sees, only records that it has a copy.
            hidden = fields["scope"] | {_SYSTEM: "link"}
            fields |= {"kind": "audit", "text": "", "version": 0, "scope": hidden, "supersedes": []}
        return Put(space=self._space, **fields)

    def _fields(self, record: Record) -> dict[str, Any]:
        graduate = [*filter(None, [self._graduate_of(record)])]
        last_day = record.get("expiration_date")
        return {
            "id": f"{_SYSTEM}/{record['id']}",
            "source": "memory",
            "text": record["memory"],
            "time": record.get("updated_at") or record.get("created_at"),
            "expires_at": last_day and str(date.fromisoformat(last_day) + timedelta(days=1)),
            "scope": _scope(record),
            "producer": record.get("actor_id"),
            "provenance": {"system": _SYSTEM, "reference": record["id"]},
            "derived_from": graduate,
            "supersedes": graduate,
        }

    def _graduate_of(self, record: Record) -> str | None:
        metadata = record.get("metadata") or {}
        return metadata.get("forebay_id") if metadata.get("forebay_space") == self._space else None

    def _is_plain_copy(self, record: Record) -> bool:
        return self._graduate_of(record) is not None and record.get("updated_at") in (None, record.get("created_at"))


def _checked(ids: dict[str, str]) -> dict[str, str]:
    if not ids or ids.keys() - _LABELS.keys():
        raise TypeError(f"name whose memories are meant, by one or more of {', '.join(_LABELS)} and nothing else")
    return ids


def _scope(record: Record) -> dict[str, str]:
    return {label: record[key] for key, label in _LABELS.items() if record.get(key)}
