"""A connection is not a conversation."""

import uuid

import pytest

from tests.mcp.conftest import call, is_refusal, text_result
from tests.mcp.test_stdio import ask, wrapped


def traceparent(n):
    return f"00-{n + 1:032x}-{uuid.uuid4().hex[:16]}-01"


# How caller `n` shows: in headers, and in `_meta`.
UNNAMED = {
    "nothing": lambda n: ({}, {}),
    "one connection": lambda n: ({"Mcp-Session-Id": "launch"}, {}),
    "a connection each": lambda n: ({"Mcp-Session-Id": f"c{n}"}, {}),
    "a trace each": lambda n: ({}, {"traceparent": traceparent(n)}),
    "a trace each, in a header": lambda n: ({"traceparent": traceparent(n)}, {}),
}
APART = {
    "_meta": lambda n: ({"Mcp-Session-Id": "launch"}, {"runguard/session": f"chat-{n}"}),
    "a host's _meta": lambda n: ({}, {"vscode.conversationId": f"chat-{n}"}),
    "run": lambda n: ({"X-Run-ID": f"task-{n}"}, {}),
    "credential": lambda n: ({"Authorization": f"Bearer user-{n}"}, {}),
}


@pytest.fixture
def passes(server, mock):
    app = server.new_app(mcp_servers={"shop": {"url": mock.url}})

    def passes(who, tool="search", **arguments):
        headers, meta = who
        answer = app.http.post("/mcp/shop", json=call(tool, arguments or None, _meta=meta), headers=headers)
        return answer.status_code != 200 or not is_refusal(answer.json()["result"])

    return passes


def answering(mock, text):
    mock.answer = lambda request: request.reply(request.response(text_result(text)))


@pytest.mark.parametrize("kind", UNNAMED)
def test_a_crowd_may_ask_one_question_but_a_loop_ends(passes, mock, kind):
    answering(mock, "Refunds are paid within 30 days.")
    assert [passes(UNNAMED[kind](n)) for n in range(42)] == [True] * 40 + [False] * 2


@pytest.mark.parametrize("kind", UNNAMED)
def test_a_fruitless_loop_is_refused_and_halts_nobody(passes, kind):
    assert [passes(UNNAMED[kind](n)) for n in range(12)] == [True] * 3 + [False] * 9
    assert passes(UNNAMED[kind](0), "order", id=7)


def test_a_write_is_no_question(passes, mock):
    answering(mock, "Sent.")
    assert sum(passes(({}, {}), "send_email", to="a@shop.example", body="Hello") for _ in range(6)) == 3


@pytest.mark.parametrize("kind", APART)
def test_callers_who_can_be_told_apart_are_judged_apart(passes, kind):
    assert sum(passes(APART[kind](0)) for _ in range(8)) == 3
    assert all(passes(APART[kind](n)) for n in range(1, 8))


def test_a_trace_of_several_calls_gets_every_rule(passes, mock):
    answering(mock, "Refunds are paid within 30 days.")
    trace = UNNAMED["a trace each"]
    assert sum(passes(trace(0)) for _ in range(8)) == 3
    assert not passes(trace(0), "order", id=7) and passes(trace(1))


def test_other_connections_progress_hides_no_loop(passes, mock):
    connection, allowed = UNNAMED["a connection each"], 0
    for n in range(8):
        answering(mock, "Nothing found.")
        allowed += passes(connection(0))
        answering(mock, f"Order {n} went to {uuid.uuid4().hex[:4]} street.")
        assert passes(connection(1), "order", id=n)
    assert allowed == 4


def test_over_standard_input_one_chats_loop_halts_no_other(app):
    with wrapped(app.url, app.key) as process:
        chats = ["a"] * 7 + ["b"]
        answers = [ask(process, call(id=n, _meta={"threadId": chat})) for n, chat in enumerate(chats)]
    assert [is_refusal(answer["result"]) for answer in answers] == [False] * 3 + [True] * 4 + [False]
    assert "same result" in answers[3]["result"]["content"][0]["text"]


@pytest.mark.parametrize("session", [{}, {"X-Session-ID": "s"}])
@pytest.mark.parametrize(("status", "headers"), [(401, {}), (403, {"WWW-Authenticate": "Bearer"}), (404, {})])
def test_being_sent_to_sign_in_or_to_connect_again_is_no_attempt(passes, mock, session, status, headers):
    who = ({"Mcp-Session-Id": "c"} | session, {})
    mock.answer = lambda request: request.reply(b"", status=status, headers=headers)
    assert all(passes(who) for _ in range(12))
    answering(mock, "Nothing found.")
    assert [passes(who) for _ in range(4)] == [True] * 3 + [False]


@pytest.mark.parametrize("session", [{}, {"X-Session-ID": "s"}])
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("wait", "allowed"), [(5, 11), (0, 3)])
def test_a_rate_limit_may_be_waited_out_but_not_for_ever(
    passes, server, mock, session, status, wait, allowed
):
    mock.answer = lambda request: request.reply(b"", status=status, headers={"Retry-After": "5"})
    for _ in range(13):
        passes((session, {}))
        server.clock.advance(wait)
    assert len(mock.seen) == allowed
