"""Answering a request, for every back end: the bundle's bytes, its ledger record, and the reader's next manifest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

from pydantic import ValidationError

from forebay.core.admission.account import error_bundle
from forebay.core.admission.admit import Admission, Question, admit
from forebay.core.index import SpaceIndex
from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.core.waiting import with_write_warnings
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import Manifest
from forebay.schemas.ledger import LEDGER_FORMAT, Answer, Body, Entry, encode_entry
from forebay.schemas.limits import MAX_BUNDLE_BYTES
from forebay.schemas.outputs import Outcome


@dataclass(frozen=True)
class Answered:
    """A bundle, with its encoded `value` and what must be stored about it.

    A bundle that is too large becomes an error bundle, which has no ledger `entry` and no `manifest`.
    """

    bundle: Bundle
    value: bytes
    entry: Entry | None = None
    record: bytes | None = None
    manifest: bytes | None = None


def answer(
    index: SpaceIndex,
    question: Question,
    manifest: bytes | None,
    outcomes: Mapping[str, Outcome],
    now: int,
    most_bytes: int = MAX_BUNDLE_BYTES,
) -> Answered:
    """Admit, extending the reader's stored manifest if it has one. `outcomes` are those of the request's `after`."""
    question = replace(question, previous=_read_manifest(manifest))
    admission = admit(index, question)
    return seal_answer(
        question, replace(admission, bundle=with_write_warnings(admission.bundle, outcomes)), now, most_bytes
    )


def seal_answer(question: Question, admission: Admission, now: int, most_bytes: int = MAX_BUNDLE_BYTES) -> Answered:
    """Encode the bundle and its ledger record, or give an error bundle if either is over `most_bytes`."""
    entry = record_answer(question, admission, now)
    value, record = encode_output(admission.bundle), encode_entry(entry)
    if (size := max(len(value), len(record))) <= most_bytes:
        manifest = admission.manifest.model_dump_json(warnings=False).encode() if admission.manifest else None
        return Answered(admission.bundle, value, entry, record, manifest)
    message = f"the bundle has {size:,} bytes, over the limit of {most_bytes:,}; lower the budget"
    problem = Problem(code=ErrorCode.BUNDLE_TOO_LARGE, message=message)
    bundle = error_bundle(question.request.space, question.request.id, problem, watch=admission.bundle.watch)
    return Answered(bundle, encode_output(bundle))


def _read_manifest(raw: bytes | None) -> Manifest | None:
    """Return None for a manifest that this release cannot read. The only cost is one prompt cache miss."""
    try:
        return Manifest.model_validate_json(raw) if raw else None
    except ValidationError:
        return None


@cache
def code_version() -> str:
    return version("forebay")


def entry_of(space: str, event_id: str, now: int, body: Body) -> Entry:
    return Entry(format=LEDGER_FORMAT, space=space, event_id=event_id, appended=now, body=body)


def record_answer(question: Question, admission: Admission, now: int) -> Entry:
    request, bundle = question.request, admission.bundle
    answer = Answer(
        # Replay needs no receipts, because the ledger position already includes their events.
        request=request.model_copy(update={"after": ()}) if request.after else request,
        position=bundle.position or 0,
        shared_positions=bundle.shared_positions or {},
        policy_hash=question.policy.stamp.hash,
        code_version=code_version(),
        bundle_hash=bundle.hash or "",
        tokens=bundle.tokens,
        error=bundle.error,
        items=bundle.items,
        offsets=admission.offsets,
        shortlisted=admission.shortlisted,
        watch=bundle.watch,
        shares=bundle.shares,
        continuity=bundle.continuity,
        previous=question.previous,
    )
    return Entry(
        format=LEDGER_FORMAT,
        space=request.space,
        event_id=request.event_id or request.id,
        appended=now,
        body=answer,
        embeddings=dict(question.embeddings),
    )


def question_of(entry: Entry, answer: Answer, policy: Policy, counter_for: Callable[[str | None], Counter]) -> Question:
    return Question(answer.request, entry.embeddings, policy, counter_for(answer.request.tokenizer), answer.previous)
