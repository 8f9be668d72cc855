"""What the fault tests share: apps on a real server, raw sockets, a small load and a faulty network."""

import contextlib
import itertools
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.backends import wait_until
from tests.support.servers import TestApp

_names = itertools.count()


def first_app(server):
    """The app whose keys a first start prints."""
    keys = wait_until(lambda: re.search(r"(?s)(rg_\w+).*(rga_\w+)", server.stdout), what="the first keys")
    return TestApp(server.url, "demo", *keys.groups())


def another_app(server, **policy):
    """Quicker than `server.new_app`, which starts a process."""
    with contextlib.closing(first_app(server)) as first:
        first.app_id = f"app-{next(_names)}"
        first.admin.post("/api/apps", json={"app_id": first.app_id}).raise_for_status()
        first.set_policy(**policy)
        first.key = first.admin.post(f"/api/apps/{first.app_id}/keys").raise_for_status().json()["key"]
    return server.same_app(first)


def is_checked(answer):
    return answer.status_code == 200 and not answer.json().get("degraded")


def is_degraded(answer):
    return answer.status_code == 200 and answer.json().get("degraded") is True


def error_of(answer):
    return answer.status_code, answer.json().get("code")


def calls_made(app, session_id="s"):
    return sum(run["calls"] for run in app.session(session_id)["runs"])


def get(server, path):
    """On a new connection, which any worker may take."""
    return httpx.get(server.url + path, timeout=60, trust_env=False, verify=False)


def readiness(server):
    answer = get(server, "/readyz")
    return answer.status_code, *answer.json().values()


def metric(server, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(get(server, "/metrics").text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def log_lines(server, containing=""):
    return [json.loads(line) for line in server.log.split("\n")[:-1] if containing in line]


def workers(server):
    """The worker processes that are ready to serve."""
    found = []
    for child in psutil.Process(server.process.pid).children():
        with contextlib.suppress(psutil.Error):
            if any(link.laddr.port == server.port for link in child.net_connections()):
                found.append(child)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def at_once(job, items, threads=32):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(job, items))


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def request_head(app, *headers):
    lines = ["POST /api/guard HTTP/1.1", "Host: localhost", f"X-RunGuard-Key: {app.key}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def read_answer(connection):
    """The status and the JSON body."""
    with connection.makefile("rb") as file:
        status = int(file.readline().split()[1])
        headers = dict(line.lower().split(b":", 1) for line in iter(file.readline, b"\r\n"))
        return status, json.loads(file.read(int(headers[b"content-length"])))


class LossyRelay:
    """Passes one local port on to another. After `lose_reply_to`, that command runs but is never answered."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._marker = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)

    def lose_reply_to(self, marker, hang_up):
        self._hangs_up, self._marker = hang_up, marker

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target_port))
                is_losing = threading.Event()
                for direction in (self._forward, self._answer):
                    threading.Thread(target=direction, args=(client, server, is_losing), daemon=True).start()

    def _forward(self, client, server, is_losing):
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 20):
                if self._marker is not None and self._marker in data:
                    self._marker = None
                    is_losing.set()
                server.sendall(data)
        _hang_up(server)

    def _answer(self, client, server, is_losing):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 20):
                if not is_losing.is_set():
                    client.sendall(data)
                elif self._hangs_up:
                    break
        _hang_up(client)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
