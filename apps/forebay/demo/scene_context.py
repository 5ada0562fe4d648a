"""What the scenes act with: agents that share one space, and the check that a scene came out."""

from dataclasses import dataclass, field
from typing import Any

from forebay.client import Bundle, Client
from forebay.demo.screen import Screen
from forebay.schemas.bundle import Item
from forebay.schemas.fields import ExactSource

TASK = "orders-migration"


class SceneFailed(Exception):
    """The results are not what the scene is about to say."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise SceneFailed(f"expected {what}")


def admitted(bundle: Bundle, id: str) -> Item:
    for item in bundle.items:
        if item.id == id:
            return item
    raise SceneFailed(f"expected {id} in the bundle")


@dataclass
class SceneContext:
    client: Client
    screen: Screen
    space: str
    bundles: list[Bundle] = field(default_factory=list)

    def put(self, agent: str, id: str, text: str, source: ExactSource = "state", **fields: Any) -> None:
        """An agent adds to the task's working state."""
        self.client.put(self.space, id=id, source=source, text=text, producer=agent, scope={"task": TASK}, **fields)

    def ask(self, agent: str, id: str, query: str, budget: int, task: str = TASK) -> Bundle:
        """Each question stands alone, so it extends no earlier bundle."""
        self.screen.act(agent, "asks", query)
        scope = {"task": task, "agent": agent}
        return self.show(self.client.admit(self.space, query, budget, id=id, scope=scope, continuity="off"))

    def show(self, bundle: Bundle) -> Bundle:
        self.bundles.append(bundle)
        self.screen.bundle(bundle)
        return bundle
