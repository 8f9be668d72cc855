"""What can be checked of the shipped flows without Flowise."""

import json
import subprocess

import pytest

from tests.integrations.flowise.flows import DOCS, DOCS_VARIABLES, FLOWS, NODE, gives_both_variables
from tests.support.backends import require_program

every_flow = pytest.mark.parametrize("path", sorted(FLOWS.glob("*.json")), ids=lambda path: path.stem)


@every_flow
def test_every_edge_joins_handles_that_exist(path):
    flow = json.loads(path.read_text())
    nodes = {node["id"]: node["data"] for node in flow["nodes"]}
    for edge in flow["edges"]:
        assert edge["sourceHandle"] in [anchor["id"] for anchor in nodes[edge["source"]]["outputAnchors"]]
        inputs = [anchor["id"] for anchor in nodes[edge["target"]]["inputAnchors"]]
        assert edge["targetHandle"] in [*inputs, edge["target"]]


@every_flow
def test_no_flow_carries_a_credential(path):
    assert "FLOWISE_CREDENTIAL_ID" not in path.read_text()
    for node in json.loads(path.read_text())["nodes"]:
        assert "credential" not in node["data"]
        assert not node["data"]["inputs"].get("headers")


@every_flow
def test_a_flow_that_the_deny_list_can_block_gives_the_docs_two_variables(path):
    assert list(DOCS_VARIABLES) == ["HTTP_SECURITY_CHECK", "HTTP_DENY_LIST"]
    nodes = [node["data"] for node in json.loads(path.read_text())["nodes"]]
    [note] = [node["inputs"]["note"] for node in nodes if "note" in node["inputs"]]
    hints = [field.get("description", "") for node in nodes for field in node["inputParams"]]
    assert gives_both_variables(note) or path.stem.startswith("proxy")
    assert all(gives_both_variables(text) for text in [note, *hints] if "HTTP_SECURITY_CHECK" in text)


def test_the_dockerfile_gives_the_docs_variables_for_a_docker_network():
    local = "0.0.0.0,127.0.0.0/8,::1"
    assert f"`{local}` in place of `172.16.0.0/12`" in DOCS.read_text()
    dockerfile = (FLOWS.parent / "Dockerfile").read_text()
    assert local in dockerfile and gives_both_variables(dockerfile.replace(local, "172.16.0.0/12"))


def test_the_chatflow_shows_the_nodes_current_form():
    script = "JSON.stringify(require(process.argv[1]).FIELDS)"
    fields = json.loads(
        subprocess.check_output([require_program("node"), "-p", script, FLOWS.parent / "node/fields.js"])
    )
    nodes = json.loads((FLOWS / "guarded-chatflow.json").read_text())["nodes"]
    saved = next(node["data"] for node in nodes if node["data"]["name"] == NODE)
    form = saved["inputAnchors"] + saved["inputParams"][1:]
    assert [{k: v for k, v in field.items() if k not in ("id", "display")} for field in form] == fields
