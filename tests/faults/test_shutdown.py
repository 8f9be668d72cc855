"""SIGTERM finishes what is in flight, and no worker is left behind."""

import contextlib
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.faults.support import another_app, connect, has_ended, read_answer, request_head, workers
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer

CHAT = {"model": "gpt-4o-mini", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}


def chunk(text):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n".encode()


@pytest.fixture
def provider():
    """Streams one word, and the next once `may_finish` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + chunk("first"))
            mock.may_finish.wait(120)
            with contextlib.suppress(OSError):
                self.wfile.write(chunk("last") + b"data: [DONE]\n\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.may_finish, mock.url = threading.Event(), f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=[0.02], daemon=True).start()
        yield mock
        mock.may_finish.set()
        mock.shutdown()


@contextlib.contextmanager
def open_stream(app):
    """The lines that follow the first word."""
    headers = {"Authorization": "Bearer provider-key", "X-Session-ID": "streaming"}
    with app.http.stream("POST", "/v1/chat/completions", json=CHAT, headers=headers) as answer:
        lines = answer.raise_for_status().iter_lines()
        assert "first" in next(lines)
        yield lines


def refuses_connections(server):
    try:
        connect(server).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_finishes_requests_and_streams(tmp_path, provider, count):
    with ProcessServer("--workers", str(count), data_dir=tmp_path, openai_upstream=provider.url) as server:
        app = another_app(server)
        # Sent in large pieces, each of which buys time, so that a slow machine does not run out of it.
        body = b'{"session_id": "s", "tool_name": "search"' + b" " * 4_000_000 + b"}"
        with open_stream(app) as lines, connect(server) as request, connect(server) as idle:
            request.sendall(request_head(app, f"Content-Length: {len(body)}", "Expect: 100-continue"))
            assert request.recv(100).startswith(b"HTTP/1.1 100")
            request.sendall(body[:-1])

            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: refuses_connections(server), what="the port to close")
            with contextlib.suppress(ConnectionResetError):
                assert idle.recv(1) == b""
            request.sendall(body[-1:])
            assert read_answer(request)[1]["allowed"] is True
            assert server.process.poll() is None
            provider.may_finish.set()
            assert [line for line in lines if line] == [chunk("last").decode().strip(), "data: [DONE]"]
        assert server.process.wait(60) == 0
        assert server.log == ""


def test_a_stream_that_never_ends_does_not_prevent_a_stop(tmp_path, provider):
    with (
        ProcessServer(data_dir=tmp_path, openai_upstream=provider.url, shutdown_seconds=1) as server,
        open_stream(another_app(server)),
    ):
        assert server.stop() == 0


def test_workers_finish_their_streams_and_do_not_outlive_a_killed_parent(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with ProcessServer("--workers", "2", data_dir=tmp_path, openai_upstream=provider.url) as server:
        wait_until(lambda: len(workers(server)) == 2)
        orphans = workers(server)
        try:
            with open_stream(another_app(server)) as lines:
                server.process.kill()
                wait_until(lambda: refuses_connections(server), what="the port to close")
                provider.may_finish.set()
                assert "data: [DONE]" in lines
            wait_until(lambda: all(map(has_ended, orphans)), what="the workers to exit")
        finally:
            for orphan in orphans:
                if not has_ended(orphan):
                    orphan.kill()
    assert not list(tmp_path.glob("runguard-metrics-*"))
