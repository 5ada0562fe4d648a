"""docs/reference/ keeps up with the code. To rewrite its generated parts, run `python scripts/reference.py`."""

import inspect
import re
import runpy
from importlib import import_module

import forebay.client
from forebay.agents import metrics
from forebay.cli.main import COMMANDS
from support.pages import REFERENCE, ROOT, for_each_page, read

MONITORING, CLIENT = "docs/reference/monitoring.md", "docs/reference/python.md"
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "reference.py"))


@for_each_page([page for page in REFERENCE if "<!-- generated" in read(page)])
def test_the_generated_parts_are_current(page):
    text = read(page)
    assert len(SCRIPT["MARKED"].findall(text)) == text.count("<!-- generated"), "a mark is malformed"
    assert text == SCRIPT["regenerated"](text), "run: python scripts/reference.py"


def test_a_stale_table_is_rewritten_and_the_text_around_it_is_kept():
    page = SCRIPT["regenerated"]("Before.\n<!-- generated: fields Claim -->\n| stale |\n<!-- end -->\nAfter.")
    assert "| `key` | string | required |" in page and "stale" not in page
    assert page.startswith("Before.\n") and page.endswith("<!-- end -->\nAfter.")


def test_everything_that_the_script_can_write_has_a_place():
    marks = {mark for page in REFERENCE for _, mark, _ in SCRIPT["MARKED"].findall(read(page))}
    assert {mark.split()[0] for mark in marks} == SCRIPT["WRITERS"].keys()
    assert {f"command {name}" for group in COMMANDS.values() for name in group} - marks == set()


def test_the_metrics_are_those_that_a_worker_serves():
    declared = re.findall(r'"(forebay_\w+)"', inspect.getsource(metrics))
    assert set(re.findall(r"`(forebay_(?!gateway_)\w+)", read(MONITORING))) == set(declared)


def test_each_client_method_is_listed_with_its_parameters():
    page = read(CLIENT)
    for name, method in inspect.getmembers(forebay.client.Client, inspect.isfunction):
        if not name.startswith("_"):
            listed = re.search(rf"`{name}\((.*?)\)`", page)
            assert listed, name
            parameters = [part.strip(" *").partition("=")[0] for part in listed[1].split(",") if part]
            assert parameters == list(inspect.signature(method).parameters)[1:], name


def test_each_export_of_the_client_is_named():
    assert set(forebay.client.__all__) - set(re.findall(r"`(\w+)", read(CLIENT))) == set()


def test_the_listed_models_exist():
    rows = re.findall(r"^\| `(forebay\.schemas\.\w+)` \|(.*)", read(CLIENT), re.MULTILINE)
    assert rows
    for module, names in rows:
        assert set(re.findall(r"`(\w+)`", names)) <= vars(import_module(module)).keys()
