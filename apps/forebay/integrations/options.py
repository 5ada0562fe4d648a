"""What a caller chooses once, for every run of an agent."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from forebay.client import Client, InvalidRecord, Step
from forebay.core.scopes import Labels
from forebay.schemas.codec import check
from forebay.schemas.limits import MAX_DEADLINE_MS

Fail = Literal["open", "closed"]


@dataclass(frozen=True)
class AdapterOptions:
    """An adapter's options. They are validated at once, so that a mistake does not first show during an outage."""

    client: Client
    space: str
    budget: int
    scope: Labels
    fail: Fail
    deadline: float
    pin_tools: Collection[str]
    choose_tools_above: int
    policy: str | None
    tokenizer: str | None
    recall: bool
    conversation: str | None
    on_step: Callable[[Step], object] | None

    def __post_init__(self) -> None:
        if self.fail not in ("open", "closed"):
            raise InvalidRecord("`fail`: must be `open` or `closed`")
        if not 0 < self.deadline <= MAX_DEADLINE_MS / 1000:
            raise InvalidRecord(f"`deadline`: give seconds, above 0 and up to {MAX_DEADLINE_MS // 1000}")
        own = {name: getattr(self, name) for name in ("space", "budget", "scope", "policy", "tokenizer")}
        check({"type": "request", "id": "-", "query": "", **own})
        if self.conversation is not None and not 0 < len(str(self.conversation)) <= 400:
            raise InvalidRecord("`conversation`: give a name of up to 400 characters")
