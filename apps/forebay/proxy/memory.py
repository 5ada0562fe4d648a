"""`remember` and `forget`, which the proxy gives a model with `--memory` and answers itself."""

from forebay.client.blocking import Client
from forebay.core.formats import Call, Format, Json, parse_object
from forebay.integrations.notes import ERASED, Note, Notebook, evidence_in
from forebay.proxy.callers import Caller
from forebay.schemas.bundle import Step

_TOOLS: dict[str, tuple[str, Json]] = {
    "remember": (
        "Keep a fact for later sessions, when the user asks you to or states a lasting preference. Keep close to what"
        " the user said.",
        {
            "text": {"type": "string", "description": "One statement that makes sense by itself."},
            "subject": {"type": "string", "description": "A few words. It replaces the earlier note on that subject."},
            "standing": {"type": "boolean", "description": "True only if it must be known in every session."},
            "all_projects": {"type": "boolean", "description": "True if it is about the user, not this project."},
        },
    ),
    "forget": (
        "Withdraw a note that is wrong or no longer wanted.",
        {"subject": {"type": "string", "description": "The note's subject, or its whole text."}},
    ),
}


def note_tools(body: Json, format: Format) -> dict[str, Json]:
    """The definitions to add, by name. An agent's own tool of the same name is the agent's to answer."""
    return {
        name: format.function(
            name, description, {"type": "object", "properties": fields, "required": [next(iter(fields))]}, False
        )
        for name, (description, fields) in _TOOLS.items()
        if not format.declares(body, name)
    }


def answer_note(client: Client, caller: Caller, call: Call, request: Json, reply: list[Json], step: Step) -> str:
    """The result of a call of either tool. `request` is all that the model was given, before it was fitted."""
    given = parse_object(call.arguments) or {}
    text, subject = (value if isinstance(value := given.get(key), str) else "" for key in ("text", "subject"))
    here, everywhere = (Notebook(client, caller.space, labels, system="proxy") for labels in caller.note_labels)
    if call.name == "forget":
        withdrawal = here.withdraw(subject)
        return (withdrawal + everywhere.withdraw(subject) if caller.has_project else withdrawal).answer
    if step.is_erased:  # The model may still see traces of the user, and must not store them again.
        return ERASED
    note = Note(text, subject, given.get("standing") is True, evidence_in(request, step, reply=reply))
    return (everywhere if given.get("all_projects") is True else here).remember(note)
