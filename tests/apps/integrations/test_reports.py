"""Each script in reports/ shows a fault that Forebay once had, and asserts that it is gone."""

import runpy
from pathlib import Path

import pytest

REPORTS = sorted((Path(__file__).parent / "reports").glob("*.py"))


@pytest.mark.parametrize("script", REPORTS, ids=lambda path: path.stem)
def test_a_reported_fault_stays_fixed(script, monkeypatch):
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    runpy.run_path(str(script), run_name="__main__")
