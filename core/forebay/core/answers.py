"""Answering a request, for every back end: the bundle's bytes, its ledger record, and the reader's next manifest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

from forebay.core.admission.account import error_bundle
from forebay.core.admission.admit import Admission, Question, admit
from forebay.core.admission.manifest import reader_of
from forebay.core.admission.window import LiveWindow
from forebay.core.edits import apply_to_manifest, by_item, manifest_edit
from forebay.core.formats import FORMATS
from forebay.core.index import SpaceIndex
from forebay.core.policy import Policy
from forebay.core.tables.records import with_write_warnings
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Bundle, Item, Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import Manifest
from forebay.schemas.ledger import LEDGER_FORMAT, Answer, Body, Entry, encode_entry
from forebay.schemas.limits import MAX_BUNDLE_BYTES
from forebay.schemas.outputs import Outcome

# A replay needs every edit since the last checkpoint, so this is how long an answer may outstay the replay window.
_CHECKPOINT_MICROSECONDS = 3600 * 1_000_000
_LEAST_EDITS_A_CHECKPOINT = 64
_BYTES_AN_ENTRY = 500
_VIOLATIONS_TOLD = 3


@dataclass(frozen=True)
class LastStep:
    """A reader's latest manifest, as a back end holds it between steps.

    `logged` is when the ledger last got it whole, and `edits` counts the edits since. It is None if the ledger may
    lack some of them, as when the worker that made one died.
    """

    manifest: Manifest
    logged: int | None = None
    edits: int = 0

    @property
    def nbytes(self) -> int:
        return _BYTES_AN_ENTRY * (len(self.manifest.items) + 2)

    def needs_checkpoint(self, now: int) -> bool:
        is_long = self.edits > max(len(self.manifest.items), _LEAST_EDITS_A_CHECKPOINT)
        return self.logged is None or now - self.logged > _CHECKPOINT_MICROSECONDS or is_long


@dataclass(frozen=True)
class Answered:
    """A bundle as its caller gets it, with its encoded `value` and what must be stored about it.

    A bundle that is too large becomes an error bundle, which has no ledger `entry` and is no `step`.
    """

    bundle: Bundle
    value: bytes
    entry: Entry | None = None
    record: bytes | None = None
    step: LastStep | None = None
    # The step's manifest as it is stored, which is usually an edit of the last one.
    stored: Manifest | None = None


def answer(
    index: SpaceIndex,
    question: Question,
    last: LastStep | None,
    outcomes: Mapping[str, Outcome],
    now: int,
    most_bytes: int = MAX_BUNDLE_BYTES,
) -> Answered:
    """Admit, extending the reader's last step if it has one. `outcomes` are those of the request's `after`."""
    question = replace(_without_erased_query(index, question), previous=last.manifest if last else None)
    reader = reader_of(question.request) or ""
    admission = admit(index, question, _live_window(index, reader, last))
    edit = admission.edit
    reply = edit if edit and edit.edit and edit.edit.base == question.request.since else admission.bundle
    reply = _with_broken_rules(with_write_warnings(reply, outcomes), admission, question.request.model)
    answered = seal_answer(question, admission, now, most_bytes, last, reply)
    if answered.step and admission.live:
        index.windows[reader] = admission.live
    return answered


def _without_erased_query(index: SpaceIndex, question: Question) -> Question:
    """A caller goes on quoting a turn that was erased. Its words must neither be stored again nor recall anything."""
    transcript = question.request.transcript
    if transcript is None or transcript.asked is None or transcript.asked in index.slots:
        return question
    blank = {"query": "", "transcript": transcript.model_copy(update={"asked": None})}
    embeddings = {id: embedding for id, embedding in question.embeddings.items() if id}
    return replace(question, request=question.request.model_copy(update=blank), embeddings=embeddings)


def _with_broken_rules(reply: Bundle, admission: Admission, model: str | None) -> Bundle:
    """Check the new part of a provider's request against its rules. The bundle's hash does not cover the warning."""
    bundle, edit = admission.bundle, admission.edit and admission.edit.edit
    if not bundle.messages or _only_appends_the_callers_own(admission.edit):
        return reply
    writer = FORMATS[bundle.format]
    body = {"model": model, "tools": bundle.tools, "system": bundle.system, writer.key: bundle.messages}
    told = [
        f"the request breaks the provider's rule `{rule}`{'' if at is None else f' at message {at + 1}'}"
        for rule, at in writer.violations(body, edit.messages if edit else 0)[:_VIOLATIONS_TOLD]
    ]
    return reply.model_copy(update={"warnings": (*reply.warnings, *told)}) if told else reply


def _only_appends_the_callers_own(edit: Bundle | None) -> bool:
    if not (edit and edit.edit and edit.edit.messages and edit.origins and edit.continuity):
        return False
    return not (edit.origins.altered or edit.continuity.cause or edit.continuity.cleared)


def _live_window(index: SpaceIndex, reader: str, last: LastStep | None) -> LiveWindow | None:
    live = index.windows.get(reader)
    return live if isinstance(live, LiveWindow) and last and live.manifest.id == last.manifest.id else None


def seal_answer(
    question: Question,
    admission: Admission,
    now: int,
    most_bytes: int = MAX_BUNDLE_BYTES,
    last: LastStep | None = None,
    reply: Bundle | None = None,
) -> Answered:
    """Encode the reply and its ledger record, or give an error bundle if either is over `most_bytes`."""
    follows = last if last and not last.needs_checkpoint(now) else None
    entry, reply = record_answer(question, admission, now, is_checkpoint=follows is None), reply or admission.bundle
    value, record = encode_output(reply), encode_entry(entry)
    if (size := max(len(value), len(record))) > most_bytes:
        message = f"the bundle has {size:,} bytes, over the limit of {most_bytes:,}; lower the budget"
        problem = Problem(code=ErrorCode.BUNDLE_TOO_LARGE, message=message)
        bundle = error_bundle(question.request.space, question.request.id, problem, watch=reply.watch)
        return Answered(bundle, encode_output(bundle))
    if admission.manifest is None or not isinstance(entry.body, Answer) or (stored := entry.body.manifest) is None:
        return Answered(reply, value, entry, record)
    chain = (follows.logged, follows.edits + 1) if follows and stored.base else (now, 0)
    return Answered(reply, value, entry, record, LastStep(admission.manifest, *chain), stored)


@cache
def code_version() -> str:
    return version("forebay")


def entry_of(space: str, event_id: str, now: int, body: Body, **more: Any) -> Entry:
    return Entry(format=LEDGER_FORMAT, space=space, event_id=event_id, appended=now, body=body, **more)


def record_answer(question: Question, admission: Admission, now: int, is_checkpoint: bool = True) -> Entry:
    """A checkpoint holds the manifest that it extended. Any other answer only names it."""
    request, bundle, previous, manifest = question.request, admission.bundle, question.previous, admission.manifest
    kept = 0
    # After a break, the new manifest is stored whole.
    if previous and manifest and not is_checkpoint and not (bundle.continuity and bundle.continuity.cause):
        manifest = manifest_edit(previous, manifest)
        kept = admission.edit.edit.items if admission.edit and admission.edit.edit else 0
    items, offsets = bundle.items[kept:], admission.offsets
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
        kept=kept,
        items=items,
        offsets={item.id: offsets[item.id] for item in items if item.id in offsets},
        shortlisted=admission.shortlisted,
        watch=bundle.watch,
        shares=bundle.shares,
        continuity=bundle.continuity,
        previous=previous if is_checkpoint else None,
        extends=previous.id if previous and not is_checkpoint else "",
        manifest=manifest,
    )
    return entry_of(request.space, request.event_id or request.id, now, answer, embeddings=dict(question.embeddings))


def question_of(entry: Entry, answer: Answer, policy: Policy, counter_for: Callable[[str | None], Counter]) -> Question:
    """The answer must be whole."""
    return Question(answer.request, entry.embeddings, policy, counter_for(answer.request.tokenizer), answer.previous)


class StoredSteps:
    """Answers as they are stored. One of them is made whole without making those before it whole too."""

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self._by_manifest: dict[str, tuple[Answer, Manifest]] = {}
        for answer in answers:
            self.add(answer)

    def add(self, answer: Answer) -> None:
        # Of a step that was delivered twice, a checkpoint is the better copy, as it needs no earlier step.
        if (manifest := answer.manifest) and not (manifest.base and manifest.id in self._by_manifest):
            self._by_manifest[manifest.id] = answer, manifest

    def whole(self, answer: Answer) -> Answer:
        """Give it all its `items` and `offsets`, and its `previous` manifest, unless its chain is gone."""
        chain, wanted = list[tuple[Answer, Manifest]](), answer.extends
        while not chain or chain[-1][1].base:
            if not wanted or wanted not in self._by_manifest:
                return answer
            chain.append(self._by_manifest[wanted])
            wanted = chain[-1][0].extends
        items, offsets, shown, segments = list[Item](), dict[str, int](), list[Any](), list[Any]()
        for step, manifest in reversed(chain):
            for gone in items[step.kept :]:
                offsets.pop(gone.id, None)
            offsets |= step.offsets
            items[step.kept :] = step.items
            shown[manifest.kept[0] :], segments[manifest.kept[1] :] = manifest.items, manifest.segments
        tuples = {"base": "", "kept": (0, 0), "items": tuple(shown), "segments": tuple(segments)}
        whole: dict[str, object] = {"previous": (previous := manifest.model_copy(update=tuples)), "extends": ""}
        if answer.manifest and answer.manifest.base:
            whole["manifest"] = apply_to_manifest(previous, answer.manifest)
            whole["items"], whole["kept"] = (*items[: answer.kept], *answer.items), 0
            whole["offsets"] = by_item(offsets, items[answer.kept :], answer.offsets)
        return answer.model_copy(update=whole)


def whole_answers(stored: Sequence[Answer]) -> Iterator[Answer]:
    """Make each answer whole. The next step then starts from that, and not from its checkpoint."""
    steps = StoredSteps(stored)
    for answer in map(steps.whole, stored):
        steps.add(answer)
        yield answer
