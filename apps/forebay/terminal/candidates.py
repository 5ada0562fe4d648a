"""A candidate in full, for a terminal."""

from unicodedata import category

from forebay.schemas import exact_json
from forebay.schemas.candidate import Candidate
from forebay.terminal.output import one_line, quoted


def describe_candidate(candidate: Candidate, heading: list[str]) -> str:
    """The heading's lines, which must give its id and scope, and then every other field and form."""
    shown_apart = {"id", "version", "time", "scope", "text", "forms", "vector"}
    rest = candidate.model_dump(mode="json", exclude=shown_apart, exclude_defaults=True)
    lines = [*heading, f"  fields: {one_line(exact_json.dumps(rest).decode())}"]
    for form, text in [("text", candidate.text), *candidate.forms.items()]:
        lines += [f"  {form}:", quoted(text)]
    # A model reads invisible characters, such as Unicode tags, so the reader must see them too.
    return "".join(ascii(char)[1:-1] if category(char) == "Cf" else char for char in "\n".join(lines))
