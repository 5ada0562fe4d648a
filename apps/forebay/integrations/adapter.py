"""The options that the frameworks' adapters share."""

from collections.abc import Callable, Collection
from dataclasses import replace

from forebay.client import AsyncClient, Client, Step
from forebay.core.scopes import Labels
from forebay.integrations.options import AdapterOptions, Fail
from forebay.integrations.run import AgentRun
from forebay.schemas.limits import DEFAULT_DEADLINE_MS


class Adapter:
    """The base of the frameworks' adapters. It keeps no state of a run, so any number of runs may share one."""

    def __init__(
        self,
        client: Client | AsyncClient,
        space: str,
        *,
        budget: int,
        scope: Labels | None = None,
        fail: Fail = "closed",
        deadline: float = DEFAULT_DEADLINE_MS / 1000,
        pin_tools: Collection[str] = (),
        choose_tools_above: int = 8,
        policy: str | None = None,
        tokenizer: str | None = None,
        recall: bool = True,
        conversation: str | None = None,
        on_step: Callable[[Step], object] | None = None,
    ) -> None:
        """`deadline` is the seconds that one step may take. Past it, `fail` decides: go on without Forebay, or raise.

        Up to `choose_tools_above` tools are always sent. Of more, some may be held back when the window is full.
        Runs that name one `conversation` continue one task. `on_step` is called with each step, which has its id.
        """
        blocking = client.blocking if isinstance(client, AsyncClient) else client
        pinned = [pin_tools] if isinstance(pin_tools, str) else pin_tools
        self._options = AdapterOptions(
            *(blocking, space, budget, dict(scope or {}), fail, deadline, pinned, choose_tools_above),
            *(policy, tokenizer, recall, conversation, on_step),
        )

    def _run(self, scope: Labels | None = None, conversation: str | None = None) -> AgentRun:
        own = self._options
        return AgentRun(
            self, replace(own, scope={**own.scope, **(scope or {})}, conversation=conversation or own.conversation)
        )
