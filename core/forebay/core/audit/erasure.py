"""Which ledger records hold erased content: every version of what an erasure took, and the requests in its scope."""

from forebay.core.answers import whole_answers
from forebay.core.audit.survey import Survey
from forebay.core.scopes import Canonical, Labels, canonical, carries
from forebay.core.tables.records import labels_of
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.withdrawal import fence_keys, is_erased_ask
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import Erase, Feedback, Watch
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.request import Ask


class ErasedRecords:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        # Under each key that a put would look under: the scopes that were erased, and where each last was.
        self._scopes: dict[str, dict[Canonical, int]] = {}
        for offset, entry in survey.records:
            event = entry.body
            if isinstance(event, Erase) and event.id is None and survey.outcomes.get(offset) == "applied":
                scope = event.scope or {}
                for key in fence_keys(scope)[bool(scope) :]:
                    self._scopes.setdefault(key, {})[canonical(scope)] = offset

    def puts(self) -> set[int]:
        survey = self._survey
        erased = set(survey.stopped)
        for versions in survey.puts.values():
            taken = [offset for offset, put in versions if self._takes(offset, put)]
            # What an erased version had replaced goes too, or it would stand again in a rebuild.
            last = max(survey.won.intersection(taken) - survey.undone, default=-1)
            replaced = (at for at, _ in versions if at < last and (at in survey.left or at not in survey.won))
            erased.update(taken, replaced)
        return erased

    def answers(self) -> dict[int, Entry]:
        """For each answer that holds erased content, a copy that holds none."""
        return {
            offset: _emptied(entry, answer)
            for offset, entry, answer in self._survey.answers
            if not answer.erased
            and (
                self._takes_ask(min(offset, answer.position), answer.request)
                or self._quotes_erased_turn(answer)
                or (answer.watch and is_erased_ask(self._survey.tables, answer.request))
            )
        }

    def others(self) -> set[int]:
        """Watches and feedback, whose queries and `meta` are content too."""
        answers = {answer.request.id: answer for _, _, answer in self._survey.answers}
        # Only feedback with `meta` is judged by the items that it is about, for which a step's edits must be applied.
        if any(isinstance(entry.body, Feedback) and entry.body.meta for _, entry in self._survey.records):
            stored = [answer for _, _, answer in self._survey.answers]
            answers = {answer.request.id: answer for answer in whole_answers(stored)}
        taken = set()
        for offset, entry in self._survey.records:
            match entry.body:
                case Watch() as watch if self._takes_ask(offset, watch) or is_erased_ask(self._survey.tables, watch):
                    taken.add(offset)
                case Feedback() as feedback if self._takes_feedback(offset, feedback, answers.get(feedback.request)):
                    taken.add(offset)
        return taken

    def _quotes_erased_turn(self, answer: Answer) -> bool:
        """A step's query is the user's turn. The step that discovers an erasure sends it after that erasure."""
        if (transcript := answer.request.transcript) is None:
            return False
        if transcript.asked is not None and self._takes_id(answer.position, transcript.asked):
            return True
        last_turn = f"{transcript.thread}:{transcript.turns}"
        return last_turn in self._survey.taken["erased"] and self._survey.tables.head(last_turn) is None

    def _takes_feedback(self, offset: int, feedback: Feedback, answer: Answer | None) -> bool:
        if self._takes_scope(offset, answer.request.scope if answer else {}):
            return True
        if not feedback.meta:
            return False
        if answer is None or answer.kept:  # Nothing tells whose request it was, or what its first items were.
            return self._survey.tables.latest_erasure().position > offset
        about = {*feedback.used, *(item.id for item in answer.items)}
        return answer.erased or any(self._takes_id(offset, id) for id in about)

    def _takes(self, offset: int, candidate: Candidate) -> bool:
        """Whether an erasure at or past this offset takes it."""
        ids = (candidate.id, *candidate.derived_from)
        return any(self._takes_id(offset, id) for id in ids) or self._takes_scope(offset, labels_of(candidate))

    def _takes_ask(self, offset: int, ask: Ask) -> bool:
        return self._takes_scope(offset, ask.scope) or any(self._takes(offset, inline) for inline in ask.candidates)

    def _takes_id(self, offset: int, id: str) -> bool:
        return (taken := self._survey.taken["erased"].get(id)) is not None and taken.offset >= offset

    def _takes_scope(self, offset: int, labels: Labels) -> bool:
        return bool(self._scopes) and any(
            later >= offset and carries(labels, dict(scope))
            for key in fence_keys(labels)
            for scope, later in self._scopes.get(key, {}).items()
        )


def may_hold_erased(tables: SpaceReader, entry: Entry) -> bool:
    """Whether `ErasedRecords` might take a request, watch or feedback that follows the space's erasures."""
    match entry.body:
        case Answer(request=request) as answer:
            turn = request.transcript and f"{request.transcript.thread}:{request.transcript.turns}"
            quotes_erased = bool(turn and tables.mark(turn).erased is not None)
            return answer.position < tables.latest_erasure().position or quotes_erased or is_erased_ask(tables, request)
        case Watch() as watch:
            return is_erased_ask(tables, watch)
    return isinstance(entry.body, Feedback) and bool(entry.body.meta)


def _emptied(entry: Entry, answer: Answer) -> Entry:
    # The ids of inline candidates stay, so that a past bundle which showed one can be told from the others.
    bare = tuple(Candidate(id=each.id, source=each.source, text="") for each in answer.request.candidates)
    blank: dict[str, object] = {"query": "", "candidates": bare, "meta": {}, "vector": None, "encoder": None}
    emptied = answer.model_copy(update={"request": answer.request.model_copy(update=blank), "erased": True})
    return entry.model_copy(update={"body": emptied.model_copy(update={"watch": None}), "embeddings": {}})
