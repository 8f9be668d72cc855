"""Starts and drives a real n8n."""

import json
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.integrations.flowise.npm_program import NpmProgram
from tests.support.backends import free_port

N8N = NpmProgram("n8n", "2.39.10", compiles="sqlite3")
WORKFLOWS = Path(__file__).parents[3] / "deploy" / "n8n"


class N8n:
    def __init__(self, url):
        self.http = httpx.Client(base_url=url, timeout=120)

    def post(self, path, body):
        response = self.http.post(f"/rest/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["data"]

    def publish(self, name, urls, kind, secret):
        """Imports a shipped workflow with the user's URLs and credential. Returns its chat's path."""
        text = (WORKFLOWS / f"{name}.json").read_text()
        for shipped, ours in urls.items():
            text = text.replace(shipped, ours)
        workflow, webhook = json.loads(text), str(uuid.uuid4())
        del workflow["id"]
        credential = self.post("credentials", {"name": webhook, "type": kind, "data": secret})
        for node in workflow["nodes"]:
            if node["type"].endswith("chatTrigger"):
                node["webhookId"], node["parameters"]["public"] = webhook, True
            if node["parameters"].get("genericAuthType") or node["type"].endswith("lmChatOpenAi"):
                node["credentials"] = {kind: {"id": credential["id"], "name": webhook}}
        saved = self.post("workflows", workflow)
        self.post(f"workflows/{saved['id']}/activate", {"versionId": saved["versionId"]})
        return f"/webhook/{webhook}/chat"

    def chat(self, path, session):
        body = {"action": "sendMessage", "sessionId": session, "chatInput": 'Find "kettle"\nplease'}
        return self.http.post(path, json=body).json()

    def last_execution(self):
        newest = self.http.get("/rest/executions").json()["data"]["results"][0]
        return self.http.get(f"/rest/executions/{newest['id']}").text


@contextmanager
def running_n8n(home):
    port = free_port()
    environment = {
        "N8N_LISTEN_ADDRESS": "127.0.0.1",
        "N8N_PORT": port,
        "N8N_RUNNERS_BROKER_PORT": free_port(),
        "N8N_SECURE_COOKIE": "false",
        "N8N_DIAGNOSTICS_ENABLED": "false",
        "N8N_VERSION_NOTIFICATIONS_ENABLED": "false",
        "N8N_COMMUNITY_PACKAGES_ENABLED": "false",
    }
    url = f"http://127.0.0.1:{port}"
    with N8N.serving("n8n/bin/n8n", environment, home, ready_url=f"{url}/healthz/readiness"):
        n8n = N8n(url)
        owner = {"email": "admin@example.com", "firstName": "Test", "lastName": "Admin"}
        n8n.post("owner/setup", {**owner, "password": "Only-for-tests-1"})
        yield n8n
        n8n.http.close()
