"""How one proxy behaves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Each field is a flag of `forebay proxy`, which describes it."""

    upstream: str
    budget: int
    space: str = "default"
    policy: str | None = None
    timeout: float = 10
    strict: bool = False
    shadow: bool = False
    recalls: int = 3
    conversations: int = 500
    share_context: bool = False
