"""Follows documents that mention one another by title, and notes that share a name, for questions of several steps."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np
import regex

from forebay.core.relevance.arrays import Floats, Mask, Slots, highest
from forebay.core.relevance.outline import outline
from forebay.core.relevance.postings import COUNT_BITS
from forebay.core.relevance.rows import Rows, Shape, title_terms
from forebay.core.relevance.terms import split_words
from forebay.core.relevance.words import titled
from forebay.schemas.candidate import Candidate

_CHARS_READ = 1500
_MOST_STEPS = 3
_FOLLOWED_A_STEP = 4
_MOST_SHARING_A_NAME = 3
# A word with a capital that does not open a sentence, or a number of several digits.
_NAME = regex.compile(r"(?<=[\w,] )\p{Lu}\p{L}+|\b\d{3,}\b")


class Link(NamedTuple):
    """The documents that `source` mentions by title. `steps` is 1 if `source` is itself one of the best matches."""

    source: int
    targets: Slots
    steps: int


class Links:
    def __init__(self, rows: Rows, candidate_at: Callable[[int], Candidate], visible: Mask, most: int) -> None:
        self._rows, self._candidate_at, self._visible, self._most = rows, candidate_at, visible, most

    def titled_in(self, words: list[str]) -> Slots:
        """The visible documents whose titles occur in these words."""
        slots = titled(self._rows, title_terms(words))
        slots = slots[self._visible[slots]]
        if len(slots) <= self._most:
            return slots
        return highest(self._rows.lengths[slots], slots, self._rows.tie_breaks, self._most)

    def follow(self, named: Slots, leaders: Slots, scores: Floats) -> list[Link]:
        """Follow mentions for up to three steps, each from the documents of the last step with the best `scores`.

        Only the chains that start from a document that the request names go further than one step.
        """
        starts = np.concatenate([named, leaders])
        details = self._rows.details.take(starts)
        # Turns of a chat and tools seldom cite a document, and reading them is slow.
        in_chat = (details["thread"] != 0) & (details["producer"] != 0)
        read = dict.fromkeys(starts[~in_chat & (details["shape"] & Shape.CAPABILITY == 0)].tolist())
        links = [self._link(source, 1) for source in read]
        last = [link for link in links if link.source in named]
        followed = {link.source for link in last}
        for step in range(2, _MOST_STEPS + 1) if last else ():
            fresh = np.array(list({slot for link in last for slot in link.targets.tolist()} - followed), np.intp)
            sources = highest(scores[fresh], fresh, self._rows.tie_breaks, _FOLLOWED_A_STEP).tolist()
            followed.update(sources)
            last = [self._link(source, step) for source in sources]
            links = links + last
        return links

    def by_rare_names(self, leaders: Slots, asked: Container[str]) -> list[Link]:
        """A note has no title, so it leads to the few that share a name with it: a team, a plan, a ticket's number."""
        details, links = self._rows.details.take(leaders), []
        for source in dict.fromkeys(leaders[(details["thread"] == 0) & (details["shape"] == 0)].tolist()):
            names = title_terms(_NAME.findall(self._candidate_at(source).text))
            postings, sizes = self._rows.postings.gather(name for name in names if name not in asked)
            slots, of_name = (postings >> COUNT_BITS).astype(np.intp), np.arange(len(sizes)).repeat(sizes)
            others = self._visible[slots] & (slots != source)
            is_rare = np.bincount(of_name, others, len(sizes)) <= _MOST_SHARING_A_NAME
            links.append(Link(source, slots[others & is_rare[of_name]], 1))
        return links

    def _link(self, source: int, steps: int) -> Link:
        words = split_words(outline(self._candidate_at(source).text).body[:_CHARS_READ])
        # "Errors" may be a title, but text that speaks of errors does not cite it.
        mentioned = self.titled_in([word for word in words if not word.islower()])
        return Link(source, mentioned[mentioned != source], steps)
