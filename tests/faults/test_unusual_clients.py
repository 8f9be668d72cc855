"""Unusual but honest clients, on one kept connection."""

import pytest

from tests.faults.support import another_app, calls_made, connect, read_answer, request_head
from tests.support.servers import ProcessServer

BODY = b'{"session_id": "s", "tool_name": "search", "tool_args": "refund policy"}'
OFFER = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ProcessServer(data_dir=tmp_path_factory.mktemp("data")) as running:
        yield running
        assert {line for line in running.log.splitlines() if "Refused." not in line} == set()


@pytest.mark.parametrize("offer", [(), OFFER], ids=["plain", "offers HTTP/2"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_may_arrive_in_any_pieces(server, offer, chunked):
    app = another_app(server)
    head = request_head(
        app, *offer, "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(BODY)}"
    )
    request = head + (b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY) if chunked else BODY)
    statuses = []
    with connect(server) as connection:
        for cut in (0, 10, len(head), len(head) + 10):
            connection.sendall(request[:cut])
            app.guard("lets the server read the first piece")
            connection.sendall(request[cut:])
            statuses.append(read_answer(connection)[0])
    assert statuses == [200, 200, 409, 409]
    assert calls_made(app) == 2


def test_a_connection_serves_on_after_a_large_body_that_was_not_read(server):
    app = another_app(server)
    request = request_head(app, f"Content-Length: {len(BODY)}") + BODY
    with connect(server) as connection:
        connection.sendall(b"POST /api/guard HTTP/1.1\r\nContent-Length: 100000\r\n\r\n")
        assert read_answer(connection)[0] == 401
        for piece in (b" " * 100_000, request[:10], request[10:]):
            app.guard("lets the server read the piece before")
            connection.sendall(piece)
        assert read_answer(connection)[0] == 200


def test_what_is_not_http_gets_400(server):
    with connect(server) as connection:
        connection.sendall(b"\x16\x03\x01 a TLS greeting")
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
