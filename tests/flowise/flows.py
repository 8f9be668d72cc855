"""Loads the shipped flows and fills in what a user would: URLs and credentials."""

import json
from pathlib import Path

FLOWS = Path(__file__).parents[2] / "deploy" / "flowise" / "flows"
NODE = "runGuardCircuitBreaker"
DEFAULT_URL = "http://127.0.0.1:8000"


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
