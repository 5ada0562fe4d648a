import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
# In the agents' examples, only what the model received in its second run is printed.
RECALLED = "Ana's event store runs on PostgreSQL 16."
PRINTS = {
    "openai_agent.py": RECALLED,
    "langchain_agent.py": RECALLED,
    "pydantic_agent.py": RECALLED,
    "agent_team.py": "supervisor saw: nothing\ndatabase saw: runbook, guess, finding\nrelease saw: finding\n"
    "Memory: ['Checkout is slow because the orders table lost its index.']\n",
    "mcp_server.py": RECALLED,
    "mem0_source.py": "Mem0 now holds: Ana deploys on Tuesdays.",
}


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_runs(name, tmp_path):
    environment = {**os.environ, "FOREBAY_ENCODER": "none"}
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], capture_output=True, text=True, cwd=tmp_path, env=environment
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert PRINTS[name] in done.stdout.replace("\\'", "'")
