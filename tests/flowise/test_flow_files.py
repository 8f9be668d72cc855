"""What can be checked of the shipped flows without Flowise."""

import json
import subprocess

import pytest

from tests.flowise.flows import FLOWS, NODE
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


def test_the_chatflow_shows_the_nodes_current_form():
    script = "JSON.stringify(require(process.argv[1]).FIELDS)"
    fields = json.loads(
        subprocess.check_output([require_program("node"), "-p", script, FLOWS.parent / "node/fields.js"])
    )
    nodes = json.loads((FLOWS / "guarded-chatflow.json").read_text())["nodes"]
    saved = next(node["data"] for node in nodes if node["data"]["name"] == NODE)
    form = saved["inputAnchors"] + saved["inputParams"][1:]
    assert [{k: v for k, v in field.items() if k not in ("id", "display")} for field in form] == fields
