"""Finds the user's own sentences behind a note that a model wrote after it had read a tool's output.

Only those sentences are stored, verbatim. So the matching here decides how useful a note is, and never how safe: a
wrong match stores something else that the user said, and nothing that a tool said.
"""

from collections.abc import Sequence

import regex

from forebay.core.relevance.terms import count_terms

# A full stop after a title or an initial ends no sentence.
_SENTENCE_END = regex.compile(r"(?<=[.!?؟])(?<!\b(?:Dr|Mrs?|Ms|St|No|\p{L})\.)\s+|(?<=[。！？])|\n\s*\n")
_QUESTION_MARKS = ("?", "？", "؟")
# The words that a model adds when it reports what somebody said.
_REPORTING = "user customer client caller prefer preference want like ask say request wish rather instead now"
_LEAST_SHARE = 1 / 3
_MOST_SENTENCES, _MOST_CHARS = 3, 600


def own_words(note: str, said: Sequence[str], outside: Sequence[str], known: str = "") -> str | None:
    """The sentences of `said` that the note restates, or None if it draws more on `outside` than on them.

    `said` is oldest first. The words of `known`, such as the note's subject, count for neither side.
    """
    wanted = _terms(note) - _terms(f"{_REPORTING} {known}") or _terms(note)
    split = (sentence.strip() for text in said for sentence in _SENTENCE_END.split(text))
    sentences = [(sentence, _terms(sentence) & wanted) for sentence in split if len(sentence) <= _MOST_CHARS]
    # A question is usually what the tool answered, so it counts only where it holds the whole note.
    usable = {
        at: shared
        for at, (sentence, shared) in enumerate(sentences)
        if shared == wanted or not sentence.endswith(_QUESTION_MARKS)
    }
    chosen, missing = list[int](), set(wanted)
    while usable and len(chosen) < _MOST_SENTENCES:
        best = max(usable, key=lambda at: (len(usable[at] & missing), at))
        if usable[best].isdisjoint(missing):
            break
        chosen.append(best)
        missing -= usable.pop(best)
    if not chosen or len(wanted - missing) < _LEAST_SHARE * len(wanted):
        return None
    read = {term for text in (outside if missing else ()) for term in _terms(text) & wanted}
    borrowed, users_alone = missing & read, wanted - missing - read
    if len(borrowed) > len(users_alone) or any(char.isdigit() for term in borrowed for char in term):
        return None
    return " ".join(sentences[at][0] for at in sorted(chosen))


def _terms(text: str) -> set[str]:
    """Without the prefixes that the index adds to an unknown word, which would count that word twice."""
    return {term for term in count_terms(text) if not term.endswith("-")}
