"""A request with all that its answer depends on, other than the space's rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.schemas.continuity import Manifest
from forebay.schemas.ledger import Embedding
from forebay.schemas.request import Request


@dataclass(frozen=True)
class Question:
    """The request has its `at`, and its inline candidates their times. `previous` is its reader's last manifest."""

    request: Request
    embeddings: Mapping[str, Embedding]
    policy: Policy
    counter: Counter
    previous: Manifest | None = None
