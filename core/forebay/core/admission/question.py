"""The inputs of an admission, other than the space's rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.schemas.continuity import Manifest
from forebay.schemas.ledger import Embedding
from forebay.schemas.request import Request


@dataclass(frozen=True)
class Question:
    """A request with its vectors, policy and tokenizer.

    The request's `at` and the times of its inline candidates are filled in. `previous` is the manifest of the last
    bundle that the same reader got.
    """

    request: Request
    embeddings: Mapping[str, Embedding]
    policy: Policy
    counter: Counter
    previous: Manifest | None = None
