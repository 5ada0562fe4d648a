"""The closed sets of result codes. Each member's value is its wire name; MEANINGS feeds the docs."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a visible candidate was left out. The first that holds, but `superseded` if its successor entered."""

    REVOKED = auto()
    AUDIT = auto()
    DISPUTED = auto()
    EXPIRED = auto()
    NOT_YET_VALID = auto()
    CONFLICT_LOST = auto()
    IRRELEVANT = auto()
    SUPERSEDED = auto()
    REQUIREMENT_MISSING = auto()
    REDUNDANT = auto()
    SOURCE_CAP = auto()
    OVER_BUDGET = auto()


class ErrorCode(StrEnum):
    """Why a request got no bundle, or an event was refused."""

    INVALID_RECORD = auto()
    UNKNOWN_TOKENIZER = auto()
    UNKNOWN_POLICY = auto()
    PIN_UNAVAILABLE = auto()
    PINS_EXCEED_BUDGET = auto()
    BUNDLE_TOO_LARGE = auto()
    DEPENDENCY_REJECTED = auto()
    DEADLINE_EXCEEDED = auto()
    TABLES_NOT_READY = auto()
    OVERLOADED = auto()
    UNAVAILABLE = auto()
    SCOPE_CHANGE = auto()
    VERSION_CONFLICT = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    INTERNAL = auto()


class NoticeCode(StrEnum):
    """Why an event that was accepted did not do all that its sender may expect."""

    OUTDATED = auto()
    REVOKED = auto()
    ERASED = auto()
    TASK_ENDED = auto()
    AFTER_UNMET = auto()
    UNKNOWN_ID = auto()
    EMPTY_SPACE = auto()


class GateReason(StrEnum):
    """Why the write gate decided as it did. The default gate gives the first that holds."""

    NOT_RETAINED = auto()
    NOT_CURRENT = auto()
    LOW_CONFIDENCE = auto()
    RECALLED = auto()
    DUPLICATE = auto()
    NO_CONSENT = auto()
    SECRET = auto()
    STEERS_TASKS = auto()
    FROM_OUTSIDE = auto()
    MIXES_SCOPES = auto()
    WIDENS_SCOPE = auto()
    REVIEW_ASKED = auto()
    RETAINED = auto()
    CUSTOM = auto()
    GATE_FAILED = auto()
    REVIEWED = auto()


class BreakCause(StrEnum):
    """Why a task's bundle does not begin with its last one. The first that holds is given."""

    RESTART = auto()
    POLICY = auto()
    WITHDRAWN = auto()
    REPLACED = auto()
    INSTRUCTIONS = auto()
    BUDGET = auto()
    OVERFLOW = auto()
    SAVING = auto()
    TOOLS = auto()
    LATE = auto()


MEANINGS: dict[type[StrEnum], dict[str, str]] = {
    BreakCause: {
        BreakCause.RESTART: "The request asked to start afresh.",
        BreakCause.POLICY: "The policy changed.",
        BreakCause.WITHDRAWN: "Something shown was revoked, erased, expired, superseded, hidden or taken back.",
        BreakCause.REPLACED: "Something shown has new text, or a new status.",
        BreakCause.INSTRUCTIONS: "The instructions or the pins changed.",
        BreakCause.BUDGET: "The budget changed.",
        BreakCause.OVERFLOW: "The window was full, and was compacted.",
        BreakCause.SAVING: "Old results were cleared, because that costs less than reading them at every step.",
        BreakCause.TOOLS: "A tool that is needed was missing, or the tools changed.",
        BreakCause.LATE: "A turn or a result arrived after what follows it had been shown.",
    },
    Reason: {
        Reason.REVOKED: "It was withdrawn, or derives from something that was.",
        Reason.AUDIT: "Audit material is never shown to a model.",
        Reason.DISPUTED: "A correction of it is held for review.",
        Reason.EXPIRED: "`expires_at` has passed.",
        Reason.NOT_YET_VALID: "`valid_from` has not come.",
        Reason.CONFLICT_LOST: "The policy resolves conflicts, and another claim won.",
        Reason.IRRELEVANT: "Its probability of being needed is below the policy's floor.",
        Reason.SUPERSEDED: "It is historical, and its successor did not enter.",
        Reason.REQUIREMENT_MISSING: "Something that must come with it cannot enter.",
        Reason.REDUNDANT: "The same text is already in the bundle.",
        Reason.SOURCE_CAP: "Its source has used up its share of the budget.",
        Reason.OVER_BUDGET: "No allowed form of it fitted in what was left.",
    },
    ErrorCode: {
        ErrorCode.INVALID_RECORD: "The record is malformed or past a limit; the message names the field.",
        ErrorCode.UNKNOWN_TOKENIZER: "The tokenizer is not configured, or cannot be loaded.",
        ErrorCode.UNKNOWN_POLICY: "No configured policy has that name.",
        ErrorCode.PIN_UNAVAILABLE: "A pinned id, or something it requires, is unknown, hidden or not admissible.",
        ErrorCode.PINS_EXCEED_BUDGET: "The pins do not fit, even in their shortest allowed forms.",
        ErrorCode.BUNDLE_TOO_LARGE: "The bundle is over the size limit of its topic.",
        ErrorCode.DEPENDENCY_REJECTED: "An event in `after` was refused.",
        ErrorCode.DEADLINE_EXCEEDED: "The deadline passed first.",
        ErrorCode.TABLES_NOT_READY: "Redis was unreachable or being rebuilt until the deadline.",
        ErrorCode.OVERLOADED: "The request was shed; try again later.",
        ErrorCode.UNAVAILABLE: "The client could not reach the service, or got no answer.",
        ErrorCode.SCOPE_CHANGE: "The put would change an id's scope without a higher `version`.",
        ErrorCode.VERSION_CONFLICT: "The id's version is not the put's `expected_version`; the message gives it.",
        ErrorCode.FORBIDDEN: "The caller may not do this.",
        ErrorCode.NOT_FOUND: "There is no such request, candidate, held item or shared space.",
        ErrorCode.INTERNAL: "Forebay failed on this record; the worker's log has the place.",
    },
    NoticeCode: {
        NoticeCode.OUTDATED: "A newer version of the id stands, so this changed nothing.",
        NoticeCode.REVOKED: "A revocation of the id, or of what it derives from, holds against this put.",
        NoticeCode.ERASED: "An erasure stopped this put or has taken it since, so its content is not stored.",
        NoticeCode.TASK_ENDED: "The put's task had ended, so it went straight to the write gate.",
        NoticeCode.AFTER_UNMET: "The task ended although an event in `after` was refused, or did not come in time.",
        NoticeCode.UNKNOWN_ID: "`supersedes` names an id that the space does not have, so the old fact may stand.",
        NoticeCode.EMPTY_SPACE: "The grant names a space that holds no candidate.",
    },
    GateReason: {
        GateReason.NOT_RETAINED: "Discarded: it did not ask to be kept, or is audit material.",
        GateReason.NOT_CURRENT: "Discarded: revoked, expired, superseded or past its validity.",
        GateReason.LOW_CONFIDENCE: "Discarded: its confidence is below the policy's minimum.",
        GateReason.RECALLED: "Discarded: it is recalled memory.",
        GateReason.DUPLICATE: "Discarded: memory already holds this text.",
        GateReason.NO_CONSENT: "Discarded: consent was refused, or demanded and not given.",
        GateReason.SECRET: "Discarded: it holds what looks like a credential or a payment card number.",
        GateReason.STEERS_TASKS: "Held: it would steer later tasks.",
        GateReason.FROM_OUTSIDE: "Held: it is, or derives from, a tool's output or a document.",
        GateReason.MIXES_SCOPES: "Held: it and what it derives from have labels that no one reader shares.",
        GateReason.WIDENS_SCOPE: "Held: the whole space would see it, and the policy asks for a review of that.",
        GateReason.REVIEW_ASKED: "Held: it has `hold`, as an export gives to an item that awaited a review.",
        GateReason.RETAINED: "Graduated: it asked to be kept, and may be.",
        GateReason.CUSTOM: "A replacement gate's own rule.",
        GateReason.GATE_FAILED: "Held: a replacement gate raised an exception.",
        GateReason.REVIEWED: "An operator approved or rejected it.",
    },
}
