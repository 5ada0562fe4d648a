"""The closed sets of result codes."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    """A member is its name on the wire. Its `meaning` is shown in messages, the console and the docs."""

    meaning: str

    def __new__(cls, code: str, meaning: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_, member.meaning = code, meaning
        return member


class Reason(Code):
    """Why a visible candidate was left out. The first that holds, but `superseded` if its successor entered."""

    REVOKED = "revoked", "It was withdrawn, or derives from something that was."
    AUDIT = "audit", "Audit material is never shown to a model."
    DISPUTED = "disputed", "A correction of it is held for review."
    EXPIRED = "expired", "`expires_at` has passed."
    NOT_YET_VALID = "not_yet_valid", "`valid_from` has not come."
    CONFLICT_LOST = "conflict_lost", "The policy resolves conflicts, and another claim won."
    IRRELEVANT = "irrelevant", "Its probability of being needed is below the policy's floor."
    SUPERSEDED = "superseded", "It is historical, and its successor did not enter."
    REQUIREMENT_MISSING = "requirement_missing", "Something that must come with it cannot enter."
    REDUNDANT = "redundant", "The same text is already in the bundle."
    SOURCE_CAP = "source_cap", "Its source has used up its share of the budget."
    OVER_BUDGET = "over_budget", "No allowed form of it fitted in what was left."


class ErrorCode(Code):
    """Why a request got no bundle, or an event was refused."""

    INVALID_RECORD = "invalid_record", "The record is malformed or past a limit; the message names the field."
    UNKNOWN_TOKENIZER = "unknown_tokenizer", "The tokenizer is not configured, or cannot be loaded."
    UNKNOWN_POLICY = "unknown_policy", "No configured policy has that name."
    PIN_UNAVAILABLE = "pin_unavailable", "A pinned id, or something it requires, is unknown, hidden or not admissible."
    PINS_EXCEED_BUDGET = "pins_exceed_budget", "The pins do not fit, even in their shortest allowed forms."
    BUNDLE_TOO_LARGE = "bundle_too_large", "The bundle is over the size limit of its topic."
    DEPENDENCY_REJECTED = "dependency_rejected", "An event in `after` was refused."
    DEADLINE_EXCEEDED = "deadline_exceeded", "The deadline passed first."
    TABLES_NOT_READY = "tables_not_ready", "Redis was unreachable or being rebuilt until the deadline."
    OVERLOADED = "overloaded", "The request was shed; try again later."
    UNAVAILABLE = "unavailable", "The client could not reach the service, or got no answer."
    SCOPE_CHANGE = "scope_change", "The put would change an id's scope without a higher `version`."
    VERSION_CONFLICT = "version_conflict", "The id's version is not the put's `expected_version`; the message gives it."
    FORBIDDEN = "forbidden", "The caller may not do this."
    NOT_FOUND = "not_found", "There is no such request, candidate, held item or shared space."
    INTERNAL = "internal", "Forebay failed on this record; the worker's log has the place."


class NoticeCode(Code):
    """Why an event that was accepted did not do all that its sender may expect."""

    OUTDATED = "outdated", "A newer version of the id stands, so this changed nothing."
    REVOKED = "revoked", "A revocation of the id, or of what it derives from, holds against this put."
    ERASED = "erased", "An erasure stopped this put or has taken it since, so its content is not stored."
    TASK_ENDED = "task_ended", "The put's task had ended, so it went straight to the write gate."
    AFTER_UNMET = "after_unmet", "The task ended although an event in `after` was refused, or did not come in time."
    UNKNOWN_ID = "unknown_id", "`supersedes` names an id that the space does not have, so the old fact may stand."
    EMPTY_SPACE = "empty_space", "The grant names a space that holds no candidate."


class GateReason(Code):
    """Why the write gate decided as it did. The default gate gives the first that holds."""

    NOT_RETAINED = "not_retained", "Discarded: it did not ask to be kept, or is audit material."
    NOT_CURRENT = "not_current", "Discarded: revoked, expired, superseded or past its validity."
    LOW_CONFIDENCE = "low_confidence", "Discarded: its confidence is below the policy's minimum."
    RECALLED = "recalled", "Discarded: it is recalled memory."
    DUPLICATE = "duplicate", "Discarded: memory already holds this text."
    NO_CONSENT = "no_consent", "Discarded: consent was refused, or demanded and not given."
    SECRET = "secret", "Discarded: it holds what looks like a credential or a payment card number."
    STEERS_TASKS = "steers_tasks", "Held: it would steer later tasks."
    FROM_OUTSIDE = "from_outside", "Held: it is, or derives from, a tool's output or a document."
    MIXES_SCOPES = "mixes_scopes", "Held: it and what it derives from have labels that no one reader shares."
    WIDENS_SCOPE = "widens_scope", "Held: the whole space would see it, and the policy asks for a review of that."
    REVIEW_ASKED = "review_asked", "Held: it has `hold`, as an export gives to an item that awaited a review."
    RETAINED = "retained", "Graduated: it asked to be kept, and may be."
    CUSTOM = "custom", "A replacement gate's own rule."
    GATE_FAILED = "gate_failed", "Held: a replacement gate raised an exception."
    REVIEWED = "reviewed", "An operator approved or rejected it."


class BreakCause(Code):
    """Why a task's bundle does not begin with its last one. The first that holds is given."""

    RESTART = "restart", "The request asked to start afresh."
    POLICY = "policy", "The policy changed."
    WITHDRAWN = "withdrawn", "Something shown was revoked, erased, expired, superseded, hidden or taken back."
    REPLACED = "replaced", "Something shown has new text, or a new status."
    INSTRUCTIONS = "instructions", "The instructions or the pins changed."
    BUDGET = "budget", "The budget changed."
    OVERFLOW = "overflow", "The window was full, and was compacted."
    SAVING = "saving", "Old results were cleared, because that costs less than reading them at every step."
    TOOLS = "tools", "A tool that is needed was missing, or the tools changed."
    LATE = "late", "A turn or a result arrived after what follows it had been shown."
