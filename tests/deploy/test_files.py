"""The files in deploy/ against the product. deploy/README.md lists the tools that check their syntax."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml

from runguard.settings import Settings
from tests.support.servers import DEAD_URL, run_cli

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SHUTDOWN_OVERHEAD_SECONDS = 15


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


SERVICES = load("compose.yaml")["services"]
KUSTOMIZATION = load("kubernetes/kustomization.yaml")
TEMPLATE = load("kubernetes/deployment.yaml")["spec"]["template"]
POD = TEMPLATE["spec"]
(CONTAINER,) = POD["containers"]
RULES = load("prometheus/alerts.yaml")["groups"][0]["rules"]


def docker_command(prefix):
    return json.loads(re.search(rf"^{prefix}CMD (\[.*\])$", DOCKERFILE, re.M)[1])


def get(server, path):
    return httpx.get(server.url + path, trust_env=False)


def test_every_variable_is_a_setting():
    files = [
        DEPLOY / "Dockerfile",
        DEPLOY / "compose.yaml",
        DEPLOY / "README.md",
        *DEPLOY.glob("kubernetes/*"),
    ]
    named = {name.lower() for file in files for name in re.findall(r"RUNGUARD_(\w+)", file.read_text())}
    assert {"redis_url", "database_url", "secret_key", "public_url"} <= named <= set(Settings.model_fields)


def test_the_commands_use_real_options():
    usage = re.sub(r"\x1b\[[\d;]*m", "", run_cli("serve", "--help").stdout)
    for command in (docker_command(""), SERVICES["runguard"]["command"]):
        assert command[:4] == ["runguard", "serve", "--host", "0.0.0.0"]
        assert [option for option in command[2::2] if f"{option} " not in usage] == []
        assert int(command[command.index("--port") + 1]) == CONTAINER["ports"][0]["containerPort"]


def test_the_build_context_holds_all_that_the_wheel_needs():
    kept = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [
        *wheel["packages"],
        *wheel["force-include"],
        project["project"]["readme"],
        "deploy/constraints.txt",
    ]
    assert [path for path in needed if not any(Path(path).is_relative_to(other) for other in kept)] == []


def test_the_image_and_the_pod_run_as_the_same_user_who_is_not_root():
    user = int(re.search(r"^USER (\d+)", DOCKERFILE, re.M)[1])
    assert user == POD["securityContext"]["runAsUser"] != 0


def test_every_probe_is_answered_without_a_key(server):
    paths = [CONTAINER[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "liveness", "readiness")]
    paths.append(TEMPLATE["metadata"]["annotations"]["prometheus.io/path"])
    assert [get(server, path).status_code for path in paths] == [200] * 4


def test_the_images_health_check_tells_up_from_down(server):
    *_, script = docker_command(" +")
    for url, exit_code in ((server.url, 0), (DEAD_URL, 1)):
        aimed = script.replace("8000", url.rpartition(":")[2])
        assert aimed != script
        assert subprocess.run([sys.executable, "-c", aimed], capture_output=True).returncode == exit_code


def test_streams_can_finish_before_the_kill():
    default = Settings.model_fields["shutdown_seconds"].default
    assert (
        int(SERVICES["runguard"]["stop_grace_period"].removesuffix("s"))
        >= default + SHUTDOWN_OVERHEAD_SECONDS
    )
    config = dict(line.split("=", 1) for line in KUSTOMIZATION["configMapGenerator"][0]["literals"])
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    needed = pause + int(config["RUNGUARD_SHUTDOWN_SECONDS"]) + SHUTDOWN_OVERHEAD_SECONDS
    assert POD["terminationGracePeriodSeconds"] >= needed


def test_compose_keeps_its_data_and_has_no_default_secret():
    command = SERVICES["redis"]["command"]
    options = dict(zip(command[1::2], command[2::2], strict=True))
    assert (options["--appendonly"], options["--maxmemory-policy"]) == ("yes", "noeviction")
    assert "--locale=C.UTF-8" in SERVICES["postgres"]["environment"]["POSTGRES_INITDB_ARGS"]
    for store in (SERVICES["redis"], SERVICES["postgres"]):
        assert store.keys() & {"volumes", "healthcheck", "ports"} == {"volumes", "healthcheck"}
    assert set(re.findall(r"\$\{\w*(?:PASSWORD|SECRET)\w*(..)", json.dumps(SERVICES))) == {":?"}


def test_every_manifest_is_applied_and_selects_the_pods():
    names = {path.name for path in DEPLOY.glob("kubernetes/*.yaml")} - {"kustomization.yaml"}
    assert set(KUSTOMIZATION["resources"]) == names
    for name in names:
        selector = load(f"kubernetes/{name}")["spec"]["selector"]
        assert selector.get("matchLabels", selector) == TEMPLATE["metadata"]["labels"]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_a_rule_watches_series_that_a_server_exports_and_has_a_unit_test(server, rule):
    exported = get(server, "/metrics").text
    for name, matchers in re.findall(r"(runguard_\w+)(?:\{(.*?)\})?", rule["expr"]):
        assert f"# TYPE {name.removesuffix('_bucket')} " in exported
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            for value in values.split("|"):
                assert re.search(rf'^{name}{{.*{label}="{value}"', exported, re.M)
    assert f'"{rule["alert"]}"' in (DEPLOY / "prometheus/alerts.test.yaml").read_text()
