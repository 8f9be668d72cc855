"""What passes through /mcp/NAME, and what does not."""

import gzip
import json
import signal
import threading

import httpx
import pytest

from runguard.mcp import frames, http_relay
from runguard.policy import Policy, PolicyError
from tests.mcp.conftest import call, is_refusal, text_result
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer, ThreadServer

CALL = json.dumps(call()).encode()
SSE = "text/event-stream"


@pytest.fixture
def http(server, mock):
    return server.new_app(mcp_servers={"shop": {"url": mock.url}}).http


def last_message(answer):
    return json.loads(answer.text.strip().splitlines()[-1].removeprefix("data:"))


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"[%b]" % CALL, {}, 400),
        (b"[[%b]]" % CALL, {}, 400),
        (CALL + CALL, {}, 400),
        (CALL[:-1] + b', "method": "ping"}', {}, 400),
        (CALL.replace(b'"query"', b'"query": "a", "query"'), {}, 400),
        (CALL.replace(b'"method"', b'"Method"'), {}, 400),
        (CALL.replace(b'"arguments"', '"argumentſ"'.encode()), {}, 400),
        (CALL.replace(b'"tools/call"', b'["tools/call"]'), {}, 400),
        (CALL.replace(b'"id": 1, ', b""), {}, 400),
        (CALL.replace(b'"search"', b"7"), {}, 400),
        (CALL.replace(b'"refund"', b"[" * 200 + b"]" * 200), {}, 400),
        (CALL.decode().encode("utf-16"), {}, 400),
        (CALL, {"Mcp-Method": "ping"}, 400),
        (CALL, {"Mcp-Name": "delete"}, 400),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"Mcp-Method": "tools/call"}, 400),
        (gzip.compress(CALL, mtime=0), {"Content-Encoding": "compress"}, 415),
        (CALL, {"Content-Type": "application/json; charset=utf-7"}, 415),
    ],
)
def test_what_could_hide_a_call_is_not_passed_on(http, mock, body, headers, status):
    answer = http.post("/mcp/shop", content=body, headers=headers)
    assert (answer.status_code, mock.seen) == (status, [])
    assert answer.json()["error"]["message"].startswith("RunGuard: ")


def test_a_compressed_call_is_checked_and_goes_on_plain(http, mock):
    sent = {"content": gzip.compress(CALL), "headers": {"Content-Encoding": "gzip"}}
    answers = [http.post("/mcp/shop", **sent).json()["result"] for _ in range(4)]
    assert [is_refusal(answer) for answer in answers] == [False, False, False, True]
    assert {(seen.body, seen.headers["Content-Encoding"]) for seen in mock.seen} == {(CALL, None)}


def test_escapes_do_not_hide_a_call(http):
    body = CALL.replace(b"tools/call", rb"tools\/c\u0061ll").replace(b"refund", rb"\ud800\u0000")
    headers = {"Mcp-Name": "=?base64?c2VhcmNo?="}
    answers = [http.post("/mcp/shop", content=body, headers=headers).json()["result"] for _ in range(4)]
    assert [is_refusal(answer) for answer in answers] == [False, False, False, True]
    assert "resultType" not in answers[3]


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
def test_headers_in_both_directions(http, mock, method):
    returned = {"WWW-Authenticate": 'Bearer realm="shop"', "Mcp-Session-Id": "abc"}
    withheld = {"Set-Cookie": "a=b", "Clear-Site-Data": '"*"', "Refresh": "0", "X-Accel-Redirect": "/x"}
    page = b"<script>alert(1)</script>"
    mock.answer = lambda request: request.reply(page, "text/html", 401, returned | withheld)
    theirs = {"Authorization": "Bearer theirs", "Origin": "https://a.example", "Last-Event-ID": "4"}
    ours = {"Cookie": "login=1", "X-Session-ID": "s", "X-Run-ID": "r", "X-Customer-ID": "c"}
    answer = http.request(method, "/mcp/shop/?session=s&token=a%20b", content=CALL, headers=theirs | ours)
    assert (answer.status_code, answer.content) == (401, page)
    assert {name: answer.headers.get(name) for name in returned | withheld} == returned | dict.fromkeys(
        withheld
    )
    assert answer.headers["content-security-policy"].startswith("sandbox;")
    (seen,) = mock.seen
    assert (seen.command, seen.path) == (method, "/mcp?token=a%20b")
    assert seen.body == (CALL if method == "POST" else b"")
    assert {name: seen.headers[name] for name in theirs | ours} == theirs | dict.fromkeys(ours)
    assert "runguard" not in str(seen.headers).lower()


def test_a_key_in_authorization_stays_here(http, mock):
    key = http.headers.pop("X-RunGuard-Key")
    for token in (key, f"{key}:theirs"):
        http.post("/mcp/shop", content=CALL, headers={"Authorization": f"Bearer {token}"}).raise_for_status()
    assert [seen.headers["Authorization"] for seen in mock.seen] == [None, "Bearer theirs"]


def test_a_stream_passes_byte_for_byte_as_it_arrives(http, mock):
    early = b': ping\n\r\ndata: {"jsonrpc":"2.0","id":1,"method":"roots/list"}\r\n\r\n'
    late = b'event: message\r\ndata: {"jsonrpc":"2.0","id":1,\r\ndata: "result": {"content":[],"n":1.50}}\r\n\r\n'
    go = threading.Event()
    mock.answer = lambda request: (request.reply(early, SSE), go.wait(30), request.wfile.write(late))
    with http.stream("POST", "/mcp/shop", content=CALL) as answer:
        received = b""
        for chunk in answer.iter_raw():
            received += chunk
            if received == early:
                go.set()
    assert go.is_set() and received == early + late
    assert [b"RunGuard" in http.post("/mcp/shop", content=CALL).content for _ in range(3)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("kind", ["application/json", SSE])
@pytest.mark.parametrize("id_first", [True, False])
@pytest.mark.parametrize("changes", [True, False])
@pytest.mark.parametrize("size", [150_000, 600_000])
def test_large_results_are_compared_whole(http, mock, monkeypatch, kind, id_first, changes, size):
    monkeypatch.setattr(frames, "MAX_HELD_BYTES", 200_000)

    def answer(request):
        result = {"result": text_result("x" * size + ("y" * len(mock.seen) if changes else ""))}
        head = {"jsonrpc": "2.0", "id": json.loads(request.body)["id"]}
        body = json.dumps(head | result if id_first else result | head).encode()
        request.sent = b"data: %b\n\n" % body if kind == SSE else body
        request.reply(request.sent, kind)

    mock.answer = answer
    answers = [http.post("/mcp/shop?session=s", json=call(id=n)) for n in (9, 10, "a", 12)]
    assert len(mock.seen) == (4 if changes else 3), [answer.text[:300] for answer in answers]
    unwarned = 4 if changes else 2
    assert [one.content for one in answers[:unwarned]] == [one.sent for one in mock.seen[:unwarned]]


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        ((b"<html>", "text/html"), 502, "no JSON-RPC response"),
        ((b"{",), 502, "no JSON-RPC response"),
        ((b'{"ok": true}',), 502, "no JSON-RPC response"),
        ((b'{"jsonrpc": "2.0", "id": 2, "result": {}}',), 502, "no JSON-RPC response"),
        ((b"Down", "text/plain", 503), 503, "status 503"),
        ((b"", "text/plain", 307, {"Location": "//127.0.0.1:1/other"}), 502, "redirect"),
        ((b"{", "application/json", 200, {"Content-Length": "99"}), 502, "broke off"),
        ((b"data: nonsense\n\ndata: {", SSE), 200, "without an answer"),
        ((b"data: {", SSE, 200, {"Content-Length": "99"}), 200, "broke off"),
    ],
)
def test_nonsense_becomes_a_json_rpc_error(http, mock, reply, status, words):
    mock.answer = lambda request: request.reply(*reply)
    for message in (call(), {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}):
        answer = http.post("/mcp/shop", json=message)
        assert (answer.status_code, last_message(answer)["id"]) == (status, 1)
        assert words in last_message(answer)["error"]["message"]
    assert len(mock.seen) == 2


def test_a_stream_that_can_be_resumed_gets_no_error(http, mock):
    mock.answer = lambda request: request.reply(b"id: 7\ndata:\n\n", SSE)
    assert http.post("/mcp/shop", content=CALL).content == b"id: 7\ndata:\n\n"


def test_a_resumed_stream_passes_unchanged(http, mock):
    rest = b'id: 8\ndata: {"jsonrpc": "2.0", "id": 1, "result": {"content": []}}\n\n'
    mock.answer = lambda request: request.reply(rest, SSE)
    assert http.get("/mcp/shop", headers={"Last-Event-ID": "7"}).content == rest


def test_a_tasks_result_passes_unchanged_however_often_it_is_fetched(http, mock):
    fetch = {"jsonrpc": "2.0", "id": 1, "method": "tasks/result", "params": {"taskId": "a"}}
    answers = [http.post("/mcp/shop", json=fetch).json()["result"] for _ in range(6)]
    assert answers == [text_result("Nothing found.")] * 6


def test_a_silent_server(http, mock, monkeypatch):
    monkeypatch.setattr(http_relay, "SILENCE_SECONDS", 0.05)
    done = threading.Event()
    mock.answer = lambda request: done.wait(30)
    answer = http.post("/mcp/shop", content=CALL)
    done.set()
    assert answer.status_code == 504 and "sent nothing" in answer.json()["error"]["message"]


def test_a_shutdown_waits_for_calls_and_not_for_listeners(tmp_path, mock):
    call_may_end, test_has_ended = threading.Event(), threading.Event()

    def answer(request):
        request.reply(b": open\n\n", SSE)
        if request.body == CALL:
            call_may_end.wait(200)
            request.wfile.write(b"data: %b\n\n" % request.response(text_result("Finished.")))
        else:
            test_has_ended.wait(200)

    mock.answer = answer
    listen = {"jsonrpc": "2.0", "id": 2, "method": "subscriptions/listen"}
    with ProcessServer(data_dir=tmp_path, allow_private_urls=True, shutdown_seconds=200) as server:
        http = server.new_app(mcp_servers={"shop": {"url": mock.url}}).http
        with (
            http.stream("GET", "/mcp/shop") as older,
            http.stream("POST", "/mcp/shop", json=listen) as newer,
            http.stream("POST", "/mcp/shop", content=CALL) as running,
        ):
            server.process.send_signal(signal.SIGTERM)
            for listener in (older, newer):
                with pytest.raises(httpx.RemoteProtocolError):
                    listener.read()
            call_may_end.set()
            assert b"Finished." in running.read()
            assert server.process.wait(90) == 0
        test_has_ended.set()


def test_private_addresses_are_refused_also_under_a_prefix(new_stores, mock):
    with ThreadServer(**new_stores()) as server:
        app = server.new_app(mcp_servers={"shop": {"url": mock.url}})
        answer = app.http.post("/rg/mcp/shop", content=CALL, headers={"X-Forwarded-Prefix": "/rg"})
    assert "RUNGUARD_ALLOW_PRIVATE_URLS" in answer.json()["error"]["message"] and not mock.seen


def test_rejections_reach_the_set_up_page(server, mock):
    app = server.new_app(mcp_servers={"shop": {"url": mock.url}})
    answer = app.http.post("/mcp/shpo", content=CALL)
    assert (answer.status_code, answer.json()["id"]) == (404, 1) and "one of: shop" in answer.text
    assert app.admin.post("/mcp/shop", content=CALL).status_code == 403
    assert httpx.post(f"{app.url}/mcp/shop", content=CALL, trust_env=False).status_code == 401
    assert "`/mcp/shpo` answered 404" in app.admin.get("/api/apps/shop/setup").text
    app.set_policy(mcp_servers={"shop": {"url": mock.url}}, max_requests_per_second=1)
    wait_until(lambda: app.http.post("/mcp/shop", content=CALL).status_code == 429)


@pytest.mark.parametrize("url", ["https://a:b@a.example/mcp", "https://a.example/mcp#key", "a.example"])
def test_a_url_has_a_scheme_and_no_login_or_fragment(url):
    with pytest.raises(PolicyError, match=r"mcp_servers\.shop\.url"):
        Policy({"mcp_servers": {"shop": {"url": url}}})


def test_overrides_cannot_name_a_server():
    policy, ignored = Policy().with_overrides({"mcp_servers": {"shop": {"url": "https://a.example"}}})
    assert (policy.document, ignored) == ({}, ["mcp_servers"])
