"""Checks of the deployment files that need no Docker engine, cluster or Grafana."""

import json
import os
import re
import runpy
import shlex
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from stream_alp_connectors.cli import create_command_group
from tests.deploy.support import (
    ALERTS,
    DASHBOARD,
    DEPLOY,
    ROOT,
    check_output,
    find_tool,
    read_alerts,
    read_yaml,
)

TOKEN = "0123456789abcdef"


def run_compose_config(environment):
    command = [*find_tool("docker-compose", "docker compose"), "--env-file", os.devnull]
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    return subprocess.run(
        [*command, "-f", DEPLOY / "compose.yaml", "config", "--format", "json"],
        env=inherited | environment,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def services():
    result = run_compose_config({"LABEL_TOKEN": TOKEN})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.fixture(scope="module")
def manifests():
    built = check_output(*find_tool("kustomize build", "kubectl kustomize"), DEPLOY / "kubernetes")
    return list(yaml.safe_load_all(built))


@pytest.fixture
def pods(manifests):
    templates = filter(None, (item.get("spec", {}).get("template") for item in manifests))
    return {x["metadata"]["labels"]["app.kubernetes.io/component"]: x["spec"] for x in templates}


def parse_arguments(arguments):
    """Raises if the command or one of its flags does not exist."""
    name, *rest = arguments
    command = create_command_group().commands[name]
    context = command.context_class(command)
    return command.make_parser(context).parse_args(rest)[0]


def test_prometheus_accepts_its_configuration():
    check_output(*find_tool("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_alert_rules_pass_their_unit_tests():
    check_output(*find_tool("promtool"), "test", "rules", ALERTS.with_suffix(".test.yml"))


def test_every_alert_has_both_cases_and_a_runbook_entry():
    tests = read_yaml(ALERTS.with_suffix(".test.yml"))["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test["alert_rule_test"]}
    names = [rule["alert"] for rule in read_alerts()]
    assert cases == {(name, fires) for name in names for fires in (False, True)}
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == names
    for rule in read_alerts():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_dashboard_is_what_the_sdk_builds():
    build = runpy.run_path(DEPLOY / "grafana/dashboard.py")["build_dashboard"]
    assert json.loads(build()) == json.loads(DASHBOARD.read_text())


def test_compose_publishes_ports_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert len(ports) == 5
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_has_no_default_token():
    result = run_compose_config({})
    assert result.returncode != 0
    assert "put LABEL_TOKEN in deploy/.env" in result.stderr


def test_compose_runs_commands_that_exist(services):
    commands = []
    for service in services.values():
        if service.get("entrypoint"):
            commands += map(shlex.split, re.findall(r"stream-alp ([^|>\n]+)", *service["command"]))
        elif "build" in service:
            commands.append(service["command"])
    expected_names = {"init", "run", "serve", "label", "generate", "send", "oracle"}
    assert {name for name, *_ in commands} == expected_names
    for command in commands:
        parse_arguments(command)


def test_compose_connects_its_parts(services):
    [job] = read_yaml(DEPLOY / "prometheus/prometheus.yml")["scrape_configs"]
    [discovery] = job["dns_sd_configs"]
    worker = parse_arguments(services[discovery["names"][0]]["command"])
    assert (worker["metrics_host"], worker["metrics_port"]) == ("0.0.0.0", str(discovery["port"]))

    serve = services[discovery["names"][1]]
    options = parse_arguments(shlex.split(serve["command"][0].rpartition("stream-alp ")[2]))
    assert (options["metrics_port"], options["port"], serve["environment"]["SERVE_TOKEN"]) == (
        str(discovery["port"]),
        str(serve["ports"][0]["target"]),
        TOKEN,
    )

    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"//{services['worker']['environment']['STREAM_ALP_BOOTSTRAP']}," in listeners

    provisioning = DEPLOY / "grafana/provisioning"
    [source] = read_yaml(provisioning / "datasources/prometheus.yaml")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    [provider] = read_yaml(provisioning / "dashboards/stream-alp.yaml")["providers"]
    mounts = {volume["target"]: volume["source"] for volume in services["grafana"]["volumes"]}
    assert mounts[provider["options"]["path"]] == str(DASHBOARD.parent)


def test_manifests_fit_the_kubernetes_schemas(manifests):
    assert len(manifests) == 12
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.37", strict=True)


def test_pods_run_commands_that_exist_without_privileges(pods):
    assert pods.keys() == {"init", "worker", "label", "serve"}
    user = re.search(r"^USER (\d+):", (DEPLOY / "Dockerfile").read_text(), re.M)[1]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for pod in pods.values():
        [container] = pod["containers"]
        parse_arguments(container["args"])
        assert container["image"] == f"stream-alp:{version}"
        assert pod["securityContext"]["runAsUser"] == int(user) > 0
        assert container["securityContext"]["readOnlyRootFilesystem"]


def test_pods_get_variables_that_exist(manifests):
    [settings] = [item["data"] for item in manifests if item["kind"] == "ConfigMap"]
    assert settings.keys() <= {
        option.envvar for option in create_command_group().commands["init"].params
    }


def test_workers_keep_their_names_and_are_probed(pods):
    [worker] = pods["worker"]["containers"]
    options, [variable] = parse_arguments(worker["args"]), worker["env"]
    assert options["worker_name"] == f"$({variable['name']})"
    assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name"
    assert worker["ports"] == [{"name": "metrics", "containerPort": int(options["metrics_port"])}]
    assert worker["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "metrics"}
    assert worker["startupProbe"]["httpGet"] == {"path": "/healthz", "port": "metrics"}


def test_api_pods_get_their_tokens_and_are_probed(pods):
    [container] = pods["serve"]["containers"]
    options = parse_arguments(container["args"])
    ports = {port["name"]: str(port["containerPort"]) for port in container["ports"]}
    assert ports == {"http": options["port"], "metrics": options["metrics_port"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert options["tokens"] == f"{mounts['tokens']}/tokens.toml"
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}


def test_image_gets_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", project["project"]["readme"], *(p.split("/")[0] for p in packages)}
    assert needed == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.M))
    extras = re.search(r"ARG EXTRAS=(.+)", (DEPLOY / "Dockerfile").read_text())[1]
    assert set(extras.split(",")) <= project["project"]["optional-dependencies"].keys()
