"""The dashboard and the alert rules name only what the workers and the gateway export."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.metrics import MetricWrapperBase

from forebay.agents import metrics as worker_metrics
from forebay.gateway.state import GatewayMetrics
from forebay.schemas.codes import ErrorCode

DEPLOY = Path(__file__).resolve().parents[3] / "deploy"
PANELS = json.loads((DEPLOY / "grafana/forebay.json").read_text())["panels"]
(GROUP,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
SUFFIXES = {"counter": "_total", "histogram": "_bucket", "gauge": ""}


def exported():
    """Each series' name, with its labels."""
    declared = [*vars(worker_metrics).values(), *vars(GatewayMetrics(lambda: 0)).values()]
    return {
        metric._name + SUFFIXES[metric._type]: {*metric._labelnames, "job", "le"}
        for metric in declared
        if isinstance(metric, MetricWrapperBase)
    }


def test_every_metric_label_and_code_exists():
    series = exported()
    for query in [*QUERIES, *(rule["expr"] for rule in GROUP["rules"])]:
        labels = set(re.findall(r'(\w+)(?:=~?|![=~])"', query))
        labels.update(label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", "))
        names = re.findall(r"forebay_\w+", query)
        assert names and all(labels <= series[name] for name in names), query
        for codes in re.findall(r'code\W+"(.*?)"', query):
            assert set(codes.split("|")) <= {"ok", "empty", *ErrorCode}, query


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_takes_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(QUERIES)]
    (tmp_path / "panels.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "panels.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", DEPLOY / "prometheus/alerts_test.yml"], check=True)
