"""Limits what a token may claim for a candidate: its authority, a pin, its version and its time."""

from datetime import datetime

from forebay.core.row import AUTHORITIES, authority_of
from forebay.core.scopes import TASK
from forebay.gateway.token_scope import forbidden
from forebay.gateway.tokens import Grant
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import micros

# The highest (version, time) wins, so these leave an operator room to outrank whatever a lesser token wrote.
MAX_VERSION = 2**32
CLOCK_SKEW_SECONDS = 60


def capped_authority(grant: Grant, candidate: Candidate, is_inline: bool) -> str | None:
    """Return the authority to store. A declared one over the token's cap is refused, and an implied one lowered."""
    cap: str = grant.authority
    # Authority settles conflicts between claims, so a claim never gets the higher cap meant for transcripts.
    if _is_passing(candidate, is_inline) and candidate.claim is None:
        cap = min(cap, grant.task_authority, key=AUTHORITIES.index)
    if AUTHORITIES.index(authority_of(candidate)) >= AUTHORITIES.index(cap):
        return candidate.authority
    if candidate.authority is not None:
        raise forbidden(f"`authority`: the highest that this token may declare for this candidate is `{cap}`")
    return cap


def check_pin(grant: Grant, candidate: Candidate, is_inline: bool) -> None:
    if not candidate.pin or grant.pins == "any":
        return
    if grant.pins == "none":
        raise forbidden("`pin`: this token may not pin a candidate")
    # Graduation takes a pin off, so one with a task never outlasts it.
    if not (is_inline or TASK in candidate.scope):
        raise forbidden("`pin`: this token may pin only what has a `task` label")


def check_version(grant: Grant, version: int) -> None:
    if version > MAX_VERSION and not grant.is_unbounded:
        raise forbidden(f"`version`: this token may give at most {MAX_VERSION:,}")


def check_time(grant: Grant, time: datetime | None, now: int) -> None:
    if time and micros(time) > now + CLOCK_SKEW_SECONDS * 1_000_000 and not grant.is_unbounded:
        raise forbidden(f"`time`: over {CLOCK_SKEW_SECONDS} s ahead of the gateway's clock; use `valid_from` for that")


def _is_passing(candidate: Candidate, is_inline: bool) -> bool:
    return is_inline or (TASK in candidate.scope and not candidate.retain)
