"""Installs, starts and drives a real Flowise."""

import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx

from tests.integrations.flowise.npm_program import NpmProgram
from tests.support.backends import free_port

FLOWISE = NpmProgram("flowise", "3.1.4")
ACCOUNT = {"email": "admin@example.com", "password": "Only-for-tests-1"}


@dataclass
class Turn:
    """What the user of a chat saw."""

    session: str
    text: str
    error: str
    tokens: list[str]


class Flowise:
    def __init__(self, url, log):
        self.url, self.log = url, log
        self.http = httpx.Client(
            base_url=f"{url}/api/v1", headers={"x-request-from": "internal"}, timeout=120
        )

    def post(self, path, body):
        return self.http.post(path, json=body).raise_for_status().json()

    def credential(self, kind, **fields):
        return self.post("credentials", {"name": kind, "credentialName": kind, "plainDataObj": fields})["id"]

    def save(self, flow):
        kind = "AGENTFLOW" if flow["nodes"][0]["type"] == "agentFlow" else "CHATFLOW"
        return self.post("chatflows", {"name": "test", "type": kind, "flowData": json.dumps(flow)})["id"]

    def chat(self, flow_id, *, streaming=False, session=None, test_chat=False):
        """As an end user, or with `test_chat` as the builder on the canvas."""
        session = session or str(uuid.uuid4())
        body = {"question": 'Find "kettle"\nplease', "chatId": session, "streaming": streaming}
        route = "internal-prediction" if test_chat else "prediction"
        response = self.http.post(f"{route}/{flow_id}", json=body)
        if not streaming:
            answer = response.json()
            return Turn(session, answer.get("text", ""), answer.get("message", ""), [])
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        events = [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]
        tokens = [event["data"] for event in events if event["event"] == "token" and event["data"]]
        error = "".join(event["data"] for event in events if event["event"] == "error")
        return Turn(session, "".join(tokens), error, tokens)


@contextmanager
def running_flowise(postgres_url, home, **variables):
    port, database = free_port(), urlsplit(postgres_url)
    environment = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "LOG_PATH": home / "logs",
        "SECRETKEY_PATH": home,
        "DATABASE_TYPE": "postgres",
        "DATABASE_HOST": database.hostname,
        "DATABASE_PORT": database.port,
        "DATABASE_USER": database.username,
        "DATABASE_PASSWORD": database.password or "",
        "DATABASE_NAME": database.path[1:],
        "DISABLE_FLOWISE_TELEMETRY": "true",
        "MODEL_LIST_CONFIG_JSON": FLOWISE.folder / "node_modules/flowise-components/models.json",
        **variables,
    }
    url = f"http://127.0.0.1:{port}"
    with FLOWISE.serving("flowise/bin/run", environment, home, ready_url=f"{url}/api/v1/ping") as log:
        flowise = Flowise(url, log)
        user = {"name": "Admin", "email": ACCOUNT["email"], "credential": ACCOUNT["password"]}
        flowise.post("account/register", {"user": user})
        flowise.post("auth/login", ACCOUNT)
        yield flowise
        flowise.http.close()
