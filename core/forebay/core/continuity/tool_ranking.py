"""Measures how well a tool's name and description match the words of a task."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import log

from forebay.core.formats import Tool
from forebay.core.relevance.terms import count_terms, split_identifier

_DESCRIPTION_CHARS = 300


def terms_in(text: str) -> set[str]:
    return set(count_terms(split_identifier(text)))


def is_general(tool: Tool, words: Iterable[str]) -> bool:
    """Whether the tool suits any task although it matches no query, like a shell or one that the provider runs."""
    own = split_identifier(tool.name).lower().split()
    return tool.raw is not None or tool.is_deferred or any(word in own for word in words)


def coverage(tools: Mapping[int, Tool], text: str) -> dict[int, float]:
    """For each tool, the share of its name's and description's words that the text has. Rarer words count for more."""
    spoken = terms_in(text)
    names = {slot: terms_in(tool.name) for slot, tool in tools.items()}
    terms = {slot: names[slot] | terms_in(tool.description[:_DESCRIPTION_CHARS]) for slot, tool in tools.items()}
    uses = Counter(term for own in terms.values() for term in own)
    shares = {}
    for slot, own in terms.items():
        weights = {term: log(1 + len(tools) / uses[term]) * (3 if term in names[slot] else 1) for term in sorted(own)}
        found = sum(weight for term, weight in weights.items() if term in spoken)
        shares[slot] = round(found / (sum(weights.values()) or 1), 6)
    return shares
