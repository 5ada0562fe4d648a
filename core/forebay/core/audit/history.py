"""One candidate's life: its versions, what withdrew it, its verdicts and the bundles that carried it."""

from forebay.core.audit.space_audit import SpaceAudit
from forebay.core.row import candidate_data
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import from_micros
from forebay.schemas.reports import Carriage, Happening, History, Version


def history(audit: SpaceAudit, id: str, now: int) -> History | None:
    archive, survey, states = audit.archive, audit.archive.survey(), audit.inventory.states(id, now)
    superseding = {row.offset for row in audit.inventory.superseders(id, now)}
    versions = [
        Version(
            offset=offset,
            appended=from_micros(survey.entries[offset].appended),
            outcome="applied" if offset in survey.won else survey.outcomes[offset],
            candidate=Candidate.model_validate(candidate_data(put)),
            state=states.get(offset),
        )
        for offset, put in survey.puts.get(id, ())
    ]
    happenings = [
        Happening(
            what="superseded",
            time=from_micros(survey.entries[offset].appended),
            by=put.id,
            in_force=offset in superseding,
        )
        for puts in survey.puts.values()
        for offset, put in puts
        if id in put.supersedes and put.id != id and offset in survey.won
    ]
    for how, holds in survey.taken.items():
        if taken := holds.get(id):
            cause = survey.entries.get(taken.offset)
            time = from_micros(cause.appended if cause else taken.time)
            in_force = not states or how in states.values()
            told = {"what": how, "time": time, "by": cause and cause.event_id, "in_force": in_force}
            happenings.append(Happening.model_validate(told))
    bundles = [
        Carriage(
            request=answer.request.id,
            answer=entry.event_id,
            time=from_micros(entry.appended),
            scope=answer.request.scope,
            version=item.version,
            form=item.form,
            status=item.status,
        )
        for entry, answer in archive.answers()
        for item in answer.items
        if item.id == id
    ]
    if not (versions or happenings or bundles):
        return None
    return History(
        space=archive.space,
        id=id,
        versions=tuple(versions),
        happenings=tuple(sorted(happenings, key=lambda happening: happening.time)),
        verdicts=tuple(verdict for _, verdict in survey.verdicts if verdict.id == id),
        bundles=tuple(bundles),
    )
