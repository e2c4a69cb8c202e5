"""The deployment's files, and the tools that can check them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = DEPLOY / "grafana/dashboards/stream-alp.json"
ALERTS = DEPLOY / "prometheus/alerts.yml"


def find_tool(*commands):
    """Return the first of these commands that is installed. CI must never pass by skipping."""
    for command in map(str.split, commands):
        if shutil.which(command[0]):
            probe = subprocess.run([*command, "--help"], capture_output=True, text=True)
            # Docker prints its own help for a plug-in that it lacks.
            if len(command) == 1 or " ".join(command[:2]) in probe.stdout:
                return command
    abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return abort(f"needs `{'` or `'.join(commands)}`")


def check_output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def read_alerts():
    return [rule for group in read_yaml(ALERTS)["groups"] for rule in group["rules"]]


def read_panel_queries():
    """Return the title, legend and expression of every line on the dashboard."""
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [
        (panel["title"], target["legendFormat"], target["expr"])
        for panel in panels
        if panel["type"] != "row"
        for target in panel["targets"]
    ]
