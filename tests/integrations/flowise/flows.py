"""Loads the shipped flows and fills in what a user would: URLs and credentials."""

import json
import re
from pathlib import Path

FLOWS = Path(__file__).parents[3] / "deploy" / "flowise" / "flows"
NODE = "runGuardCircuitBreaker"
DEFAULT_URL = "http://127.0.0.1:8000"
DOCS = FLOWS.parents[2] / "docs" / "integrations" / "flowise.md"
# What the docs' first command sets, for a RunGuard on the same machine.
DOCS_VARIABLES = dict(re.findall(r"^(HTTP_\w+)=(\S+) \\$", DOCS.read_text(), re.MULTILINE))


def gives_both_variables(text):
    return dict(re.findall(r"(HTTP_[A-Z_]+)=(\S+)", text)) == DOCS_VARIABLES


def load(name, *, guard_url, model_url, credentials, edit=None, **breaker_inputs):
    """`credentials` maps each kind of credential to its id. `edit` may change the nodes, given by id."""
    text = (FLOWS / f"{name}.json").read_text()
    flow = json.loads(text.replace(DEFAULT_URL, guard_url).replace("https://api.example.com", model_url))
    nodes = {node["id"]: node["data"] for node in flow["nodes"]}
    if edit:
        edit(nodes)

    def set_up(kind, inputs):
        if kind == "chatOpenAI":
            inputs["basepath"] = inputs.get("basepath") or f"{model_url}/v1"
            return credentials["openAIApi"]
        if kind == NODE:
            if inputs.get("modelProvider"):
                inputs["modelCredential"] = credentials["openAIApi"]
                inputs["modelSettings"] = json.dumps({"basepath": f"{model_url}/v1"})
            inputs.update(breaker_inputs)
            return credentials["runGuardApi"]
        if kind == "httpAgentflow" and inputs["url"].endswith("/api/guard"):
            return credentials["httpBearerToken"]
        return None

    for data in nodes.values():
        data["credential"] = set_up(data["name"], data["inputs"])
        for field in ("agentModel", "llmModel"):
            if config := data["inputs"].get(f"{field}Config"):
                config["FLOWISE_CREDENTIAL_ID"] = set_up(data["inputs"][field], config)
    return flow
