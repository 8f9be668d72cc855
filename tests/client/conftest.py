import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from runguard.client import RunGuard, _background, _backlog

# Nothing may be sent to a tracing service or a model hub.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    HF_HUB_OFFLINE="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING_V2="false",
)


class Relay(ThreadingHTTPServer):
    """Stands before a real server, keeps the requests, and plays the `faults` in order."""

    request_queue_size = 128

    def __init__(self, app):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.app = app
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.bodies, self.keys = [], [], []
        self.closing = threading.Event()

    def sent(self, field):
        return [body[field] for body in self.bodies if body.get(field)]

    def results(self):
        return [result for results in self.sent("results") for result in results]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        relay, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        relay.bodies.append(json.loads(body))
        relay.keys.append(self.headers["Idempotency-Key"])
        fault = relay.faults.pop(0) if relay.faults else None
        if fault == "stall":
            relay.closing.wait()
        elif fault == "drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")
            while not relay.closing.wait(0.02):
                try:
                    self.wfile.write(b" ")
                except OSError:
                    break
        elif isinstance(fault, tuple):
            self._reply(*fault)
        else:
            answer = relay.app.http.post(self.path, content=body, headers={"Idempotency-Key": relay.keys[-1]})
            if fault != "lose the answer":
                self._reply(answer.status_code, answer.content)

    def _reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _no_usage_left_waiting():
    """It would go on being sent to a port that a later test may get."""

    async def discard(_):
        while _backlog._backlogs:
            _backlog._backlogs.popitem()[1]._task.cancel()

    yield
    _background.submit(discard).result()


@pytest.fixture
def relay(app):
    with Relay(app) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.closing.set()
        relay.shutdown()


@pytest.fixture
def guard(relay, app):
    """It fails closed, so that no test passes by going unchecked."""
    return RunGuard(relay.url, app.key, deadline=60, fail_open=False)


@pytest.fixture
def http_error():
    def make(status):
        request = httpx.Request("GET", "http://shop.invalid/stock")
        with pytest.raises(httpx.HTTPStatusError) as raised:
            httpx.Response(status, request=request).raise_for_status()
        return raised.value

    return make


@pytest.fixture
def snippets(app, monkeypatch):
    """The Python blocks of a docs page, with the environment that the page sets up."""
    monkeypatch.setenv("RUNGUARD_URL", app.url)
    monkeypatch.setenv("RUNGUARD_KEY", app.key)
    monkeypatch.setitem(RunGuard.__init__.__kwdefaults__, "deadline", 60)
    folder = Path(__file__).parents[2] / "docs" / "integrations"
    return lambda page: re.findall(r"```python\n(.*?)```", (folder / page).read_text(), re.S)
