import contextlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn

from tests.mcp import tools
from tests.support.backends import wait_until

PAGE = (Path(__file__).parents[2] / "docs/integrations/mcp.md").read_text()

# Python's arguments for `runguard`. A slow test machine must not make it fail open.
PATIENT_RUNGUARD = [
    "-c",
    "import runpy, runguard.mcp.remote_gate as gate; gate._TIMEOUT_SECONDS *= 60;"
    "runpy.run_module('runguard', run_name='__main__')",
]


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def call(tool="search", arguments=None, id=1, **params):
    params = {"name": tool, "arguments": {"query": "refund"} if arguments is None else arguments, **params}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def is_refusal(result):
    return bool(result.get("isError")) and result["content"][0]["text"].startswith("RunGuard: ")


@pytest.fixture(scope="module")
def _sdk_server():
    server, ran = tools.build()
    listener = socket.create_server(("127.0.0.1", 0))
    web = server.streamable_http_app()
    runner = uvicorn.Server(uvicorn.Config(web, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
    thread.start()
    wait_until(lambda: runner.started, what="the MCP server")
    yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", ran=ran)
    runner.should_exit = True
    thread.join(30)


@pytest.fixture
def sdk(_sdk_server):
    _sdk_server.ran.clear()
    return _sdk_server


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_DELETE = do_POST

    def reply(self, body, kind="application/json", status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def response(self, result):
        return json.dumps({"jsonrpc": "2.0", "id": json.loads(self.body)["id"], "result": result}).encode()

    def log_message(self, *_):
        pass


@pytest.fixture
def mock():
    """An MCP server whose `answer` a test replaces. `seen` has its requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        server.answer = lambda request: request.reply(request.response(text_result("Nothing found.")))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
