"""A supervisor and two specialists work on one incident. They share findings, and each keeps its own scratch.

The models are scripted, so this runs with no API key.
"""

from agents import Agent, RunConfig, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext

from forebay.client import connect
from forebay.integrations.openai_agents import ForebayRunner

client = connect()
INCIDENT = {"task": "incident-7"}


@function_tool
def share(context: ToolContext, name: str, text: str) -> str:
    """Tell the whole team what you found. It is kept after the incident."""
    finding = {"id": f"finding/{name}", "text": text, "producer": context.agent.name, "retain": True}
    client.put("ops", source="state", kind="decision", scope=INCIDENT, **finding)
    return "Shared."


@function_tool
def scratch(context: ToolContext, name: str, text: str) -> str:
    """Keep a guess that only you see."""
    agent = context.agent.name
    client.put("ops", id=f"scratch/{agent}/{name}", source="state", text=text, scope={**INCIDENT, "agent": agent})
    return "Noted."


def call(tool, **arguments):
    return [function_call(tool, arguments, call_id=f"call_{tool}")]


def to(agent):
    """The SDK passes the history on at a handoff. Without its tool calls, it holds no scratch."""
    return [handoff(agent, input_filter=remove_all_tools)]


FINDING = "Checkout is slow because the orders table lost its index."
GUESS = "Checkout may also be slow because of autovacuum."
RUNBOOK = "When checkout is slow, read pg_stat_activity first."
client.put("ops", id="runbook", source="retrieval", text=RUNBOOK, scope={"team": "dba"})

models = {
    "supervisor": ScriptedModel([call("transfer_to_database")]),
    "database": ScriptedModel(
        [
            call("scratch", name="guess", text=GUESS),
            call("share", name="cause", text=FINDING),
            call("transfer_to_release"),
        ]
    ),
    "release": ScriptedModel([[assistant_message("I will ship the migration that restores the index.")]]),
}
release = Agent("release", model=models["release"], tools=[share, scratch])
database = Agent("database", model=models["database"], tools=[share, scratch], handoffs=to(release))
supervisor = Agent("supervisor", model=models["supervisor"], handoffs=to(database))

runner = ForebayRunner(client, "ops", budget=4000, scope=INCIDENT, agent_scopes={"database": {"team": "dba"}})
runner.run_sync(supervisor, "Why is checkout slow?", run_config=RunConfig(tracing_disabled=True))

for name, model in models.items():
    prompt = str(model.calls[-1].input)
    seen = [what for what, text in {"runbook": RUNBOOK, "guess": GUESS, "finding": FINDING}.items() if text in prompt]
    print(f"{name} saw: {', '.join(seen) or 'nothing'}")

client.wait("ops", [client.end_task("ops", "incident-7")])
print("Memory:", [stored.candidate.text for stored in client.candidates("ops", source="memory").items])
