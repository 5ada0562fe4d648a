"""Picks out a task's tool calls and results. They are not embedded on arrival, so that its next step need not wait."""

from forebay.core.formats import Text, calls_in, read_native
from forebay.core.index import is_working_state
from forebay.schemas.candidate import Candidate


def is_passing_tool_step(candidate: Candidate) -> bool:
    """Whether it is a task's call, result or reasoning, and does not ask to outlive the task.

    Such a candidate enters bundles as a turn and not by its score, so it is enough to match it by words.
    """
    if candidate.retain or not is_working_state(candidate):
        return False
    if candidate.kind in ("observation", "continuation"):
        return True
    if candidate.kind != "message" and (candidate.kind is not None or candidate.native is None):
        return False  # It is not a turn, so it competes by its score, whatever its source.
    if candidate.source == "tool":
        return True
    message = read_native(candidate)
    if message is None or message.role != "assistant":
        return False
    return bool(calls_in(message.parts)) or not any(isinstance(part, Text) for part in message.parts)
