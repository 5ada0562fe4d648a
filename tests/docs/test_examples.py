"""The docs' Python runs, and their records and policies are valid."""

import json
import re

from forebay.client import Client
from forebay.core.policy import parse_policy
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import decode
from forebay.schemas.outputs import Confirmation, DeadLetter, Verdict
from support.pages import blocks, for_each_block, for_each_page

OUTPUTS = {model.model_fields["type"].default: model for model in (Bundle, Confirmation, DeadLetter, Verdict)}
RUNNABLE = [block for block in blocks("python") if block.title != "sketch"]
QUOTED_RECORD = re.compile(r"""'(\{"type".*?\})'""")


def compiled(block):
    # Padded, so that a traceback names the page's own line.
    return compile("\n" * block.line + block.text, str(block.page), "exec")


@for_each_page(sorted({block.page for block in RUNNABLE}))
def test_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for block in RUNNABLE:
            if block.page == page:
                exec(compiled(block), namespace)
    finally:
        if isinstance(client := namespace.get("client"), Client):
            client.close()


def test_the_readme_prints_a_bundle_in_five_lines(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = RUNNABLE[0]
    exec(compiled(block), namespace := {})
    namespace["client"].close()
    assert block.page.name == "README.md"
    assert len([line for line in block.text.splitlines() if line]) == 5
    assert "PostgreSQL" in capsys.readouterr().out


@for_each_block([block for block in blocks("python") if block.title == "sketch"])
def test_a_sketch_is_at_least_python(block):
    compiled(block)


@for_each_block(blocks("json"))
def test_json_is_in_the_wire_format(block):
    data = json.loads(block.text)
    if "type" in data:
        OUTPUTS[data["type"]].model_validate(data) if data["type"] in OUTPUTS else decode(block.text.encode())


@for_each_block([block for block in blocks("sh") if QUOTED_RECORD.search(block.text)])
def test_records_in_shell_lines_are_in_the_wire_format(block):
    for record in QUOTED_RECORD.findall(block.text):
        decode(record.encode())


@for_each_block([block for block in blocks("toml") if block.title == "policy"])
def test_policies_are_valid(block):
    parse_policy(block.text)
