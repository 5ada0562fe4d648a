"""Real multi-agent logs and MCP tools, under a scoped agent's token with the default caps."""

import gzip
import json


def test_the_multi_agent_logs(ana, space, shared_dir):
    with gzip.open(shared_dir / "samples/who-and-when.jsonl.gz") as lines:
        logs = [json.loads(line) for line in lines]
    for task, log in enumerate(logs):
        receipts = ana.publish_messages(space, str(task), log["history"])
        assert [outcome.status for outcome in ana.wait(space, receipts).values()] == ["applied"] * len(log["history"])
        bundle = ana.admit(space, log["question"], 3000, scope={"task": task}, format="openai-chat")
        assert bundle.messages and bundle.tokens <= 3000
        assert all(item.id.startswith(f"{task}:") for item in bundle.items)
    assert len(logs) == 30


def test_the_mcp_tools(ana, space, shared_dir):
    catalogue = json.loads((shared_dir / "samples/github-mcp-tools.json").read_text(encoding="utf-8"))
    receipts = ana.publish_messages(space, None, catalogue)
    assert [outcome.status for outcome in ana.wait(space, receipts).values()] == ["applied"] * 117
    bundle = ana.admit(space, "Merge the pull request.", 3000, format="anthropic")
    assert "merge_pull_request" in [tool["name"] for tool in bundle.tools] and bundle.tokens <= 3000
