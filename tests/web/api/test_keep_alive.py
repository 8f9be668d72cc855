"""Many requests on one connection."""

import json
import socket

import pytest

from tests.support.servers import ProcessServer


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with ProcessServer(data_dir=tmp_path_factory.mktemp("data")) as server:
        yield server


class Connection:
    def __init__(self, server, key):
        self.key = key
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        self._answers = self.socket.makefile("rb")

    def request(self, key=None, **fields):
        body = json.dumps({"session_id": "s", **fields})
        head = f"POST /api/guard HTTP/1.1\r\nContent-Length: {len(body)}\r\nX-RunGuard-Key: {key or self.key}"
        return f"{head}\r\n\r\n{body}".encode()

    def answer(self):
        status = int(self._answers.readline().split()[1])
        headers = dict(line.strip().split(b": ", 1) for line in iter(self._answers.readline, b"\r\n"))
        return status, json.loads(self._answers.read(int(headers[b"content-length"])))

    def ask(self, **fields):
        self.socket.sendall(self.request(**fields))
        return self.answer()


def test_answers_errors_and_keys_on_one_connection(served):
    app = served.new_app()
    connection = Connection(served, app.key)
    search = {"tool_name": "search", "tool_args": "refund policy"}
    steps = [
        search,
        {"reserve_usd": -1},
        {"reserve_usd": -1},
        search,
        search,
        {"key": "rg_" + "0" * 40},
        {},
        {},
    ]
    assert [connection.ask(**step)[0] for step in steps] == [200, 422, 422, 200, 409, 401, 200, 200]

    key_id = app.admin.get("/api/apps/shop/keys").json()["keys"][0]["id"]
    app.admin.delete(f"/api/apps/shop/keys/{key_id}").raise_for_status()
    assert connection.ask()[0] == 401


def test_pipelined_and_split_requests_are_each_answered_once_in_order(served):
    connection = Connection(served, served.new_app().key)
    spend = connection.request(usage={"cost_usd": "0.1"})
    spent = []
    for packets in (
        [spend],
        [spend],
        [spend, spend, spend],
        [spend * 2],
        [spend[:-5], spend[-5:]],
        [spend],
        [spend],
    ):
        for packet in packets:
            connection.socket.sendall(packet)
        spent += [
            connection.answer()[1]["budget"]["spent_usd"] for _ in range(len(b"".join(packets)) // len(spend))
        ]
    assert spent == [f"{n / 10:g}" for n in range(1, 11)]


def test_a_limit_holds_for_every_request_on_a_connection(served):
    connection = Connection(served, served.new_app().key)
    flood = {"tool_name": "search", "results": [{"output": "x"}] * 20_000}
    assert [connection.ask(**step)[0] for step in ({}, {}, flood, flood)] == [200, 200, 422, 422]
