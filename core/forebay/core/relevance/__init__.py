"""Scores each visible candidate as the probability that a request needs it. Start with `index.py`."""

from forebay.core.relevance.index import RelevanceIndex
from forebay.core.relevance.model import Scores
from forebay.core.relevance.policy import RelevancePolicy
from forebay.core.relevance.query import Query, Turn

__all__ = ["Query", "RelevanceIndex", "RelevancePolicy", "Scores", "Turn"]
