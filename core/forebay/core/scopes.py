"""How sets of labels relate. A label's value is one name, or a list that means any of them."""

from collections.abc import Mapping, Sequence

Labels = Mapping[str, str | Sequence[str]]
Canonical = tuple[tuple[str, tuple[str, ...]], ...]
TASK = "task"


def values(scope: Labels, label: str) -> Sequence[str]:
    value = scope.get(label, ())
    return (value,) if isinstance(value, str) else value


def carries(scope: Labels, wanted: Labels) -> bool:
    """Whether `scope` matches every label of `wanted`. A request sees a candidate if it carries its scope."""
    return all(not set(values(wanted, label)).isdisjoint(values(scope, label)) for label in wanted)


def is_owned(scope: Labels, owner: Labels | None) -> bool:
    """Whether `scope` has every label of `owner`, with nobody else's values. With no owner, every scope does."""
    return not owner or all(
        label in scope and set(values(scope, label)) <= set(values(owner, label)) for label in owner
    )


def canonical(scope: Labels) -> Canonical:
    """One spelling for all the ways to write a scope."""
    return tuple((label, tuple(sorted(set(values(scope, label))))) for label in sorted(scope))


def without_task(scope: Labels) -> dict[str, str | tuple[str, ...]]:
    return {label: v if isinstance(v, str) else tuple(v) for label, v in scope.items() if label != TASK}
