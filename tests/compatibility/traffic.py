"""Requests that the freezer begins and the tests carry on, and the webhook that gets their alerts."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiohttp import web

from tests.support.backends import wait_until
from tests.support.upstream import Say

MODEL = "shop-model"
PRICES = {MODEL: {"input_mtok": "100", "output_mtok": "500"}}
SEARCH = {"tool_name": "search", "tool_args": {"query": "refund policy"}}
TASK = {"role": "user", "content": "What is the refund policy?"}
POLICY_TEXT = "Returns are taken for 30 days."


def answer(response):
    assert response.is_success, f"{response.url.path}: {response.status_code} {response.text}"
    return response.json() if response.content else None


def looping_model(request):
    """It always searches again. A background response is ready, at $0.20, when it is retrieved."""
    head = {"object": "response", "model": MODEL, "background": True, "output": []}
    if request.method == "GET":
        usage = {"input_tokens": 1000, "output_tokens": 200}
        return web.json_response(
            head | {"id": request.path.rpartition("/")[2], "status": "completed", "usage": usage}
        )
    if request.json.get("background"):
        return web.json_response(head | {"id": f"resp_{request.json['metadata']['for']}", "status": "queued"})
    return Say(calls=[("search", SEARCH["tool_args"])], input_tokens=100, output_tokens=20)


def spend(app, session_id, cost_usd, customer_id=None, **action):
    usage = {"cost_usd": cost_usd, "model": MODEL, "input_tokens": 100, "output_tokens": 20}
    return app.guard(session_id, customer_id=customer_id, usage=usage, **action)


def deliveries(app, channel_id):
    """The type and status of each, newest first."""
    found = answer(app.admin.get(f"/api/apps/{app.app_id}/channels/{channel_id}/deliveries"))
    return [(delivery["type"], delivery["status"]) for delivery in found["deliveries"]]


def retried_charge(app, cost_usd="0.25"):
    body = {
        "session_id": "retried",
        "customer_id": "acme",
        "usage": {"cost_usd": cost_usd},
        "reserve_usd": "1",
    }
    return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": "first-charge"})


def retried_request(app, cost_usd="0.25"):
    body = {"session_id": "retried", "usage": {"cost_usd": cost_usd}, **SEARCH}
    return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": "first-attempt"})


def hook(app, event, call_number, **fields):
    """One of Claude Code's hook events, for a command that is the same every time."""
    body = {
        "hook_event_name": event,
        "session_id": "coding",
        "prompt_id": "prompt-1",
        "tool_name": "Bash",
        "tool_input": {"command": "cat refunds.txt"},
        "tool_use_id": f"toolu_{call_number}",
    }
    return app.http.post("/api/hooks/claude-code", json=body | fields).raise_for_status().json()


def finish_command(app, call_number):
    return hook(app, "PostToolUse", call_number, tool_response={"stdout": POLICY_TEXT, "stderr": ""})


def chat(app, call_numbers, session_id="with-history", other_tool_at=None):
    """A Chat Completions request whose history holds these rounds of one repeated search."""
    messages = [TASK]
    for number in call_numbers:
        call_id, tool = f"call_{number}", "send_email" if number == other_tool_at else "search"
        function = {"name": tool, "arguments": json.dumps(SEARCH["tool_args"])}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": POLICY_TEXT},
        ]
    return _ask_model(app, "/v1/chat/completions", session_id, messages=messages)


def respond(app, previous=None):
    """A Responses request that holds only the result of the previous response's call."""
    if previous is None:
        return _ask_model(app, "/v1/responses", "chained", input=[TASK])
    result = {
        "type": "function_call_output",
        "call_id": previous["output"][-1]["call_id"],
        "output": POLICY_TEXT,
    }
    return _ask_model(app, "/v1/responses", "chained", input=[result], previous_response_id=previous["id"])


def start_in_background(app, session_id, customer_id):
    body = {"input": [TASK], "background": True, "metadata": {"for": customer_id}}
    return _ask_model(app, "/v1/responses", session_id, safety_identifier=customer_id, **body)


def retrieve(app, customer_id):
    """The response that was started for this customer. The request names no session and no customer."""
    return app.http.get(f"/v1/responses/resp_{customer_id}", headers={"Authorization": "Bearer provider-key"})


def _ask_model(app, path, session_id, **body):
    headers = {"Authorization": "Bearer provider-key"} | ({"X-Session-ID": session_id} if session_id else {})
    return app.http.post(path, json={"model": MODEL, **body}, headers=headers)


@contextlib.contextmanager
def webhook(port):
    """Yields the list of (path, headers, body) that have arrived.

    A stored channel's URL is encrypted, so its port cannot change. No server may open the stored data until
    this holds that port, and tests that run in parallel take turns at it.
    """
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(410 if self.path == "/gone" else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    def listen():
        with contextlib.suppress(OSError):
            return HTTPServer(("127.0.0.1", port), Handler)

    with wait_until(listen, 120, f"port {port}, which the stored channel needs,") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield received
        finally:
            server.shutdown()
