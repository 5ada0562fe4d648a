"""The figures of the benchmarks in the docs are those of results.json."""

import json
from importlib import import_module

import pytest

from support.pages import ROOT


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.report")


def test_the_pages_hold_the_latest_results(report):
    results = json.loads(report.RESULTS.read_text())
    stale = [page.name for page in report.PAGES if report.rewritten(page.read_text(), results) != page.read_text()]
    assert stale == [], "run `python -m benchmarks.report`"


def test_a_missed_limit_is_marked_and_no_old_figure_outlives_its_measurement(report):
    page = "<!-- measured: cold.read_ms -->289<!-- end -->\n<!-- measured: targets -->old<!-- end -->"
    written = report.rewritten(page, {"cold_vs_read": 4.5, "ingest_vs_encoder": 0.7})
    assert "| **4.5, missed** | ≤ 4 |" in written and "| 0.7 | ≥ 0.6 |" in written
    assert "289" not in written and "-->old" not in written
