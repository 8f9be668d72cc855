"""Too many requests, and requests that are too large or too slow, harm nobody else."""

import contextlib
import http.client
import json
import select
import threading
import time

import psutil
import pytest

from runguard.accounts.rate_limit import RateLimiter
from tests.faults.support import (
    another_app,
    at_once,
    connect,
    error_of,
    is_checked,
    read_answer,
    request_head,
)
from tests.support.servers import ProcessServer

MIB = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ProcessServer(data_dir=tmp_path_factory.mktemp("data")) as running:
        yield running
        assert "trace" not in running.log


@pytest.fixture(scope="module")
def app(server):
    return another_app(server)


@contextlib.contextmanager
def growing_less_than(server, limit):
    process, done = psutil.Process(server.process.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    assert max(sizes) - sizes[0] < limit


def send_until_cut_off(connection, piece, most=200 * MIB):
    with pytest.raises(ConnectionError):
        for _ in range(most // len(piece)):
            connection.sendall(piece)


def test_a_flood_is_limited_and_its_neighbour_is_served(server):
    flooder, neighbour = another_app(server, max_requests_per_second=5), another_app(server)
    started = time.monotonic()
    answers = at_once(lambda n: (flooder if n % 10 else neighbour).guard(n, tool_name="t"), range(400))
    seconds = time.monotonic() - started
    assert all(map(is_checked, answers[::10]))
    limited = [answer for answer in answers if answer.status_code != 200]
    assert {(*error_of(answer), answer.headers["retry-after"]) for answer in limited} == {
        (429, "rate_limited", "1")
    }
    assert 5 <= 360 - len(limited) <= 5 + 5 * seconds


def test_the_limit_refills_to_one_seconds_worth():
    now = [0]
    limiter = RateLimiter(lambda: now[0])
    for now[0], expected in ((0, 10), (0.5, 5), (3600, 10), (100, 0), (100.5, 5)):
        assert sum(limiter.allows("app", 10) for _ in range(50)) == expected


def test_a_declared_size_is_refused_before_the_body_is_sent(server, app):
    with connect(server) as connection:
        connection.sendall(request_head(app, f"Content-Length: {10**12}"))
        status, body = read_answer(connection)
    assert (status, body["code"]) == (413, "body_too_large")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_reads_only_after_sending_still_gets_its_413(server, app, chunked):
    body = [b" " * MIB] * 40
    with (
        growing_less_than(server, 32 * MIB),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client,
    ):
        headers = {"X-RunGuard-Key": app.key, "Connection": "close"}
        client.request("POST", "/api/guard", body if chunked else b"".join(body), headers)
        answer = client.getresponse()
        assert (answer.status, json.load(answer)["code"]) == (413, "body_too_large")


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"", b"10000\r\n" + b" " * 0x10000 + b"\r\n"),
        (b"0\r\n", b"Trailer: value\r\n" * 4096),
    ],
    ids=["chunks", "trailers"],
)
def test_an_endless_body_is_cut_off(server, app, start, piece):
    with growing_less_than(server, 32 * MIB), connect(server) as connection:
        connection.sendall(request_head(app, "Transfer-Encoding: chunked") + start)
        send_until_cut_off(connection, piece)


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nName: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
        (b"POST /api/guard HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
    ],
    ids=["path", "one header", "many headers", "trailers without a key"],
)
def test_endless_headers_are_cut_off(server, start, piece):
    with growing_less_than(server, 32 * MIB), connect(server) as connection:
        connection.sendall(start)
        time.sleep(0.05)  # lets an early answer go out first; the test holds either way
        send_until_cut_off(connection, piece * 10_000)


@pytest.mark.parametrize(
    "arguments",
    [
        b"[" * 4 * MIB,
        b"[" * MIB + b"]" * MIB,
        b'{"a":' * MIB,
        b"[" + b"[]," * 2_700_000 + b"[]]",
        b"[" + b"{}," * 2_700_000 + b"{}]",
    ],
    ids=["unclosed", "deep", "deep objects", "many lists", "many objects"],
)
def test_a_body_of_brackets_is_refused(server, app, arguments):
    with growing_less_than(server, 100 * MIB):
        answer = app.http.post(
            "/api/guard", content=b'{"session_id":"s","tool_name":"t","tool_args":%b}' % arguments
        )
    assert answer.status_code in (400, 413, 422)
    assert is_checked(app.guard("next"))


def test_slow_senders_are_dropped_while_others_are_served(server, app):
    body = b'{"session_id": "s"}'
    whole = request_head(app, f"Content-Length: {len(body)}") + body
    with contextlib.ExitStack() as stack:
        slow_headers, second_request, slow_body, no_key, healthy = (
            stack.enter_context(connect(server)) for _ in range(5)
        )
        for connection in (second_request, healthy):
            connection.sendall(whole[:20])
            assert is_checked(app.guard("between the halves"))
            connection.sendall(whole[20:])
            assert read_answer(connection)[0] == 200
        no_key.sendall(b"POST /api/guard HTTP/1.1\r\nContent-Length: 100000\r\n\r\n")
        assert read_answer(no_key)[0] == 401
        slow_body.sendall(request_head(app, "Content-Length: 100000"))
        for connection in (slow_headers, second_request):
            connection.sendall(b"POST /api/guard HTTP/1.1\r\nSlow: ")

        dripping = {slow_headers, second_request, slow_body, no_key}
        deadline = time.monotonic() + 60
        while dripping := dripping - {*select.select(dripping, [], [], 0.3)[0]}:
            assert time.monotonic() < deadline
            for connection in dripping:
                connection.sendall(b"a")
            assert is_checked(app.guard("meanwhile"))

        codes = [
            read_answer(connection)[1]["code"] for connection in (slow_headers, second_request, slow_body)
        ]
        assert codes == ["incomplete_headers", "incomplete_headers", "incomplete_body"]
        healthy.sendall(whole)
        assert read_answer(healthy)[0] == 200
