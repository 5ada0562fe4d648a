"""Bundles and candidates, for people: what the model sees, and the account of it."""

from collections import Counter
from unicodedata import category

import orjson

from forebay.schemas import exact_json
from forebay.schemas.bundle import Bundle
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import Reason
from forebay.terminal.output import counted, one_line, quoted

_NO_ROOM = {Reason.OVER_BUDGET, Reason.SOURCE_CAP}


def content(bundle: Bundle) -> str:
    if bundle.format == "text":
        return bundle.text
    parts = bundle.model_dump(include={"system", "messages", "tools"}, exclude_none=True)
    return exact_json.dumps(parts, option=orjson.OPT_INDENT_2).decode()


def drop_reasons(bundle: Bundle) -> Counter[Reason]:
    return Counter(drop.reason for drop in bundle.dropped) + Counter(bundle.dropped_counts)


def headline(bundle: Bundle) -> str:
    if bundle.error:
        return f"error {bundle.error.code}: {one_line(bundle.error.message)}"
    if bundle.items:
        about = "" if bundle.exact else "about "
        return f"{counted(len(bundle.items), 'item')}, {about}{bundle.tokens:,} of {bundle.budget or 0:,} tokens"
    reasons = drop_reasons(bundle).keys()
    if reasons & _NO_ROOM:
        return f"nothing that was relevant fitted in {counted(bundle.budget or 0, 'token')}"
    if not reasons:
        return "nothing was relevant: no candidate is visible in this space and scope"
    return "nothing was relevant" if reasons == {Reason.IRRELEVANT} else "nothing was both relevant and admissible"


def step_summary(bundle: Bundle) -> list[str]:
    """Describe how a task's bundle relates to the last one. It is empty for a bundle without a task."""
    if (step := bundle.continuity) is None:
        return []
    parts = [f"{step.step:,}", f"{step.reused:,} of {counted(bundle.tokens, 'token')} reused"]
    parts += [f"the prefix broke ({step.cause})"] if step.cause else []
    parts += [f"{counted(len(step.cleared), 'item')} cleared"] if step.cleared else []
    return parts + ([counted(step.recalls, "recall")] if step.recalls else [])


def account(bundle: Bundle) -> list[str]:
    change = bundle.watch
    rows = {
        "step": step_summary(bundle),
        "entered": change.entered if change else [item.id for item in bundle.items],
        "left": change.left if change else [],
        "changed": change.changed if change else [],
        "shares": [f"{section} {tokens:,}" for section, tokens in bundle.shares.items()],
        "dropped": [f"{reason} {count:,}" for reason, count in drop_reasons(bundle).most_common()],
        "conflicts": [f"{conflict.key} ({' against '.join(conflict.ids)})" for conflict in bundle.conflicts],
        "warnings": bundle.warnings,
    }
    return [f"  {name:<10}{one_line(', '.join(parts))}" for name, parts in rows.items() if parts]


def describe_candidate(candidate: Candidate, heading: list[str]) -> str:
    """The heading's lines, which must give its id and scope, and then every other field and form."""
    shown_apart = {"id", "version", "time", "scope", "text", "forms", "vector"}
    rest = candidate.model_dump(mode="json", exclude=shown_apart, exclude_defaults=True)
    lines = [*heading, f"  fields: {one_line(exact_json.dumps(rest).decode())}"]
    for form, text in [("text", candidate.text), *candidate.forms.items()]:
        lines += [f"  {form}:", quoted(text)]
    # A model reads invisible characters, such as Unicode tags, so the reader must see them too.
    return "".join(ascii(char)[1:-1] if category(char) == "Cf" else char for char in "\n".join(lines))
