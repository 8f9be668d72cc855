"""What can be checked of the shipped workflows without n8n."""

import json
import re

import pytest

from tests.integrations.recipes.real_n8n import WORKFLOWS


@pytest.mark.parametrize("path", sorted(WORKFLOWS.glob("*.json")), ids=lambda path: path.stem)
def test_a_workflow_names_only_its_own_nodes_and_no_credential(path):
    text = path.read_text()
    workflow = json.loads(text)
    named = {
        *workflow["connections"],
        *re.findall(r'"node": "(.*?)"', text),
        *re.findall(r"\$\('(.*?)'\)", text),
    }
    assert named <= {node["name"] for node in workflow["nodes"]}
    assert not any("credentials" in node for node in workflow["nodes"])
