"""How far behind each role and each partition's tables are."""

from forebay.schemas.errors import Unavailable
from forebay.schemas.reports import PartitionStatus, PipelineStatus, RoleStatus
from forebay.streams.broker import EARLIEST, LATEST
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Tables
from forebay.streams.topics import ROLES, foreign_topics


def pipeline_status(ledger: Ledger, tables: Tables) -> PipelineStatus:
    admin = ledger.admin
    consumed = ROLES | {"source": (*ROLES["source"], *foreign_topics(admin.settings))}
    places = admin.places("dead-letter", *(topic for topics in consumed.values() for topic in topics))
    starts, ends = admin.offsets(places, EARLIEST), admin.offsets(places, LATEST)
    roles = {}
    for role, topics in consumed.items():
        committed = admin.committed(role)
        lags = (ends[place] - max(committed.get(place, 0), starts[place]) for place in places if place[0] in topics)
        roles[role] = RoleStatus(lag=sum(max(lag, 0) for lag in lags), workers=admin.members(role))
    letters = sum(ends[place] - starts[place] for place in places if place[0] == "dead-letter")
    try:
        states = [tables.partition(number).read()[0] for number in range(ledger.partitions)]
    except Unavailable as error:
        return PipelineStatus(roles=roles, dead_letters=letters, problem=error.message)
    partitions = tuple(
        PartitionStatus(
            partition=number,
            ready=state.is_ready and state.ledger == ledger.id,
            behind=max(ends["ledger", number] - state.cursor, 0),
        )
        for number, state in enumerate(states)
    )
    return PipelineStatus(roles=roles, partitions=partitions, dead_letters=letters)
