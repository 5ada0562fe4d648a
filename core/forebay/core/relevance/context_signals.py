"""Measures how a candidate matches the turns before the request, and how much the request leans on them.

A request that is short, points back, or matches nothing well by itself leans on its context. One that stands alone
hardly does, which keeps a change of topic from dragging the old topic along.
"""

import numpy as np

from forebay.core.relevance.arrays import Floats
from forebay.core.relevance.context import ContextMatch
from forebay.core.relevance.meaning import MeaningMatch
from forebay.core.relevance.search import ShortlistSearch
from forebay.core.relevance.term_matches import TermMatches

# A request whose terms weigh this much, which is about three rare words, is half vague.
_HALF_VAGUE = 15


def context_signals(
    search: ShortlistSearch,
    context: ContextMatch,
    term_matches: TermMatches,
    meaning: MeaningMatch | None,
    cosines: Floats | None,
) -> tuple[dict[str, Floats], dict[str, float]]:
    """The signals of the candidates, and of the request. `cosines` are those of the request itself."""
    vague = 1 / (1 + (search.words.total_weight / _HALF_VAGUE) ** 2)
    points_back = float(search.wording.points_back)
    scores = context.scores[term_matches.slots]
    best = scores[term_matches.rivals].max(initial=0)
    words = np.minimum(scores / (best + 1), 1)
    values = {"context_words": words * vague}
    request = {"follows_up": vague * points_back}
    if meaning and cosines is not None and context.vector is not None:
        of_context = meaning.cosines(term_matches.slots, context.vector[None])[0][0]
        unanswered = 1 - cosines[term_matches.rivals].max(initial=0)
        values |= {
            "context_meaning": of_context * unanswered * ~(term_matches.is_personal | term_matches.is_turn),
            "referred_meaning": of_context * points_back * ~term_matches.is_personal,
            "personal_context": of_context * vague * term_matches.is_personal,
        }
        both = np.maximum(of_context, 0) * np.maximum(cosines, 0)
        request["shared_meaning"] = both[term_matches.rivals].max(initial=0) ** 0.5
    return values, request
