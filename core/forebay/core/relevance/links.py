"""Follows documents that mention one another by title, for questions whose answer takes several steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask, Slots, highest
from forebay.core.relevance.outline import outline
from forebay.core.relevance.rows import Rows, Shape, title_terms
from forebay.core.relevance.terms import split_words
from forebay.core.relevance.words import titled
from forebay.schemas.candidate import Candidate

_CHARS_READ = 1500
_MOST_STEPS = 3
_FOLLOWED_A_STEP = 4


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

    def _link(self, source: int, steps: int) -> Link:
        words = split_words(outline(self._candidate_at(source).text).body[:_CHARS_READ])
        # "Errors" may be a title, but text that speaks of errors does not cite it.
        mentioned = self.titled_in([word for word in words if not word.islower()])
        return Link(source, mentioned[mentioned != source], steps)
