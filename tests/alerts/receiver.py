"""Stands in for Slack, PagerDuty or a user's webhook, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.backends import wait_until

SECRET_PATH = "/services/T000/B000/s3cr3tpath"
HANG = "hang"  # until `release` is set, and then 200


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Each request takes the next of `answers`, and 200 after the last.

    An answer is a status, a status with headers, HANG, or bytes to send in place of HTTP.
    """

    def __init__(self, *answers, tls=None):
        self.answers = list(answers)
        self.requests = []
        self.release = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self._server.handle_error = lambda *_: None  # a sender that hangs up is part of the tests
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}{SECRET_PATH}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def ids(self):
        return [request.headers["webhook-id"] for request in self.requests]

    def wait_for(self, count):
        wait_until(lambda: len(self.requests) >= count, what=f"request {count}")
        return self.requests[count - 1]

    def close(self):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = receiver.answers.pop(0) if receiver.answers else 200
        receiver.requests.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        if isinstance(answer, bytes):
            self.wfile.write(answer)
            return
        if answer == HANG:
            receiver.release.wait()
            answer = 200
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        page = f"Cannot POST {self.path}".encode()  # as Express does, which would leak the URL
        self.send_response(status, page.decode())
        for name, value in ({"Content-Length": len(page)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page)
        self.wfile.flush()
        if "Content-Length" in headers:
            receiver.release.wait()

    do_GET = do_POST

    def log_message(self, *_):
        pass
