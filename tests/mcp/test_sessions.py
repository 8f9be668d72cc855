"""Shared sessions, named sessions that last for days, and what is not a loop."""

import uuid

import pytest

from runguard.mcp import calls
from tests.mcp.conftest import call, is_refusal, text_result
from tests.support.backends import wait_until
from tests.support.state import take_store_away

NAMED = {"X-Session-ID": "s"}
either_session = pytest.mark.parametrize("headers", [{}, NAMED], ids=["shared", "named"])


@pytest.fixture
def gated(any_server, mock):
    def make(**policy):
        app = any_server.new_app(mcp_servers={name: {"url": mock.url} for name in ("shop", "wiki")}, **policy)

        def passes(message=None, headers=None, path="/mcp/shop"):
            return not is_refusal(
                app.http.post(path, json=message or call(), headers=headers).json()["result"]
            )

        app.passes = passes
        return app

    return make


def answering(mock, result):
    mock.answer = lambda request: request.reply(request.response(result(request)))


def test_a_shared_session_refuses_only_the_looping_call(gated, any_server):
    app = gated(budget={"max_calls": 5})
    assert [app.passes() for _ in range(12)] == [True] * 3 + [False] * 9
    assert all(app.passes(call(arguments={"query": f"refund {'policy ' * n}now"})) for n in range(30))
    assert [app.passes() for _ in range(4)][-1] is False
    any_server.clock.advance(90)
    assert app.passes()
    wait_until(app.events)
    assert not any(trip["halt"] for trip in app.events())


def test_calls_made_now_and_then_are_healthy_when_shared(gated, any_server):
    app = gated()
    for lap in range(60):
        assert app.passes(call(f"lookup_{lap % 3}"))
        any_server.clock.advance(11 if lap < 30 else 200)


def test_a_halt_ends_although_the_client_goes_on_trying(gated, any_server):
    app = gated()
    assert [app.passes(headers=NAMED) for _ in range(6)] == [True] * 3 + [False] * 3
    outcomes = []
    for _ in range(3):
        any_server.clock.advance(110)
        outcomes.append(app.passes(call("other"), NAMED))
    assert outcomes == [False, False, True]


def test_max_calls_counts_an_hour_at_most(gated, any_server, mock):
    answering(mock, lambda request: text_result(f"Order {len(mock.seen)} has shipped."))
    app = gated(budget={"max_calls": 20})
    for n in range(45):
        assert app.passes(call("order", {"id": n}), NAMED)
        any_server.clock.advance(200)
    hurried = {"X-Session-ID": "hurried"}
    assert sum(app.passes(call("order", {"id": n}), hurried) for n in range(25)) == 20


def test_a_named_run_stays_halted(gated, any_server):
    app, headers = gated(), NAMED | {"X-Run-ID": "task"}
    assert sum(app.passes(headers=headers) for _ in range(6)) == 3
    any_server.clock.advance(4000)
    assert not app.passes(call("other"), headers)
    assert app.passes(headers=NAMED | {"X-Run-ID": "next"})


def test_which_name_is_the_session(gated):
    app = gated()
    app.passes(headers={"X-Session-ID": "a", "Mcp-Session-Id": "x"}, path="/mcp/shop?session=y")
    app.passes(call(_meta={"runguard/session": "x"}), path="/mcp/shop?session=b%40")
    app.passes(call(_meta={"threadId": "z", "runguard/session": "c"}), {"Mcp-Session-Id": "x"})
    assert [app.session(name)["runs"][0]["calls"] for name in ("a", "b@", "c")] == [1, 1, 1]


@either_session
def test_a_stop_holds(gated, any_server, headers):
    app = gated()
    assert app.passes(headers=headers)
    wait_until(lambda: app.admin.get("/api/runs").json()["runs"])
    (run,) = app.admin.get("/api/runs").json()["runs"]
    for target in (f"sessions/{run['session_id']}", "apps/shop"):
        app.admin.post(f"/api/{target}/stop").raise_for_status()
        any_server.clock.advance(4000)
        assert not app.passes(headers=headers)
        app.admin.post(f"/api/{target}/resume").raise_for_status()
        assert app.passes(headers=headers)


def test_customers_share_no_session_and_can_be_erased(gated):
    app = gated()
    for customer in ("ann", "bob"):
        assert sum(app.passes(headers={"X-Customer-ID": customer}) for _ in range(4)) == 3
    wait_until(lambda: len(app.events()) == 2)
    app.admin.delete("/api/apps/shop/customers/ann").raise_for_status()
    assert [trip["customer_id"] for trip in app.events()] == ["bob"]
    assert [app.passes(headers={"X-Customer-ID": name}) for name in ("ann", "bob")] == [True, False]


def test_a_result_does_not_bring_an_erased_session_back(gated, mock):
    app = gated()
    answering(mock, lambda _: text_result(str(app.admin.delete("/api/sessions/s?erase=true").status_code)))
    assert app.http.post("/mcp/shop", json=call(), headers=NAMED).json()["result"] == text_result("204")
    assert app.admin.get("/api/sessions/s").status_code == 404


def test_two_servers_have_different_tools(gated):
    app = gated()
    assert [app.passes(path=f"/mcp/{name}") for name in ["shop"] * 4 + ["wiki"]] == [True] * 3 + [False, True]


@pytest.mark.parametrize("setting", ["ignore_tools", "polling_tools"])
@pytest.mark.parametrize(("name", "allowed"), [("search", 6), ("sea*", 6), ("shop/*", 6), ("wiki/search", 3)])
def test_settings_name_a_tool_with_or_without_its_server(gated, setting, name, allowed):
    app = gated(spiral={setting: [name]})
    assert sum(app.passes(headers=NAMED) for _ in range(6)) == allowed


@either_session
@pytest.mark.parametrize(
    ("asks", "params", "allowed"),
    [(True, {"inputResponses": {}}, 13), (False, {"inputResponses": {}}, 3), (True, {}, 3)],
    ids=["endless", "never asked for", "never given"],
)
def test_input_is_no_free_pass(gated, mock, headers, asks, params, allowed):
    if asks:
        answering(mock, lambda _: {"resultType": "input_required", "requestState": uuid.uuid4().hex})
    app = gated()
    assert sum(app.passes(call(**params), headers) for _ in range(20)) == allowed


@either_session
def test_tasks_are_no_loop(gated, mock, headers):
    answering(mock, lambda _: {"task": {"taskId": str(uuid.uuid4()), "status": "working"}})
    app = gated()
    poll = {"jsonrpc": "2.0", "id": 2, "method": "tasks/get", "params": {"taskId": "a"}}
    assert all(app.passes(message, headers) for message in [call(task={}), poll, poll] * 10)


@pytest.fixture(params=["task", "resumed stream"])
def passes_unread(request, server, mock):
    """Calls a server that gives only the results of `write_file` in its answer to the call."""

    def answer(seen):
        if b"write_file" in seen.body:
            seen.reply(seen.response(text_result("Saved.")))
        elif request.param == "task":
            seen.reply(seen.response({"task": {"taskId": "a", "status": "working"}}))
        else:
            seen.reply(b"id: 7\ndata:\n\n", "text/event-stream")

    mock.answer = answer
    http = server.new_app(mcp_servers={"shop": {"url": mock.url}}, spiral={"max_polls": 8}).http
    return lambda *what: b"isError" not in http.post("/mcp/shop", json=call(*what), headers=NAMED).content


def test_a_call_whose_result_is_not_read_may_repeat_as_a_poll_may(passes_unread):
    assert [passes_unread("job_status") for _ in range(9)] == [True] * 8 + [False]


def test_it_may_go_on_repeating_between_edits(passes_unread):
    for n in range(15):
        assert passes_unread("write_file", {"path": "app.py", "text": f"LIMIT = {n}"})
        assert passes_unread("run_tests", {})


@pytest.fixture
def start(app, monkeypatch):
    """Starts a call, as `runguard mcp` does. Returns a function that ends it, or None if it is refused."""
    monkeypatch.setattr(calls, "_BATCH_SECONDS", 600)

    def post(**event):
        answer = app.http.post("/api/hooks/mcp", json={"server": "shop", **event}, headers=NAMED)
        return answer.raise_for_status().json()

    def start(tool, **arguments):
        ticket = post(call={"tool": tool, "arguments": arguments}).get("ticket")
        return ticket and (lambda text: post(ticket=ticket, result={"text": text}))

    return start


def test_equal_calls_in_parallel_are_one_attempt(start):
    for lap in range(3):
        running = [start("draw", subject="a red kettle") for _ in range(5)]
        assert all(running)
        for n, end in enumerate(running):
            end(f"Saved as kettle-{'abcde'[n]}{'xyz'[lap]}.png")


def test_a_batch_has_ten_calls_at_most(start):
    assert [bool(start("search", query="refund")) for _ in range(11)] == [True] * 10 + [False]


def test_a_loop_beside_a_long_call_is_refused(start):
    assert start("build")
    for _ in range(3):
        start("search", query="refund")("No results.")
    assert start("search", query="refund") is None


def test_structured_content_counts(gated, mock):
    answering(mock, lambda _: text_result("Done.") | {"structuredContent": {"left": "a" * len(mock.seen)}})
    app = gated()
    assert all(app.passes(headers=NAMED) for _ in range(8))


def test_a_json_rpc_error_is_a_result(gated, mock):
    mock.answer = lambda request: request.reply(b'{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"No"}}')
    app = gated()
    assert ["error" in app.http.post("/mcp/shop", json=call()).json() for _ in range(4)] == [True] * 3 + [
        False
    ]
    assert "error" in app.http.post("/mcp/shop", json=call(arguments={"id": 2})).json()


@pytest.mark.parametrize("choice", ["allow", "local", "deny"])
def test_on_store_failure(gated, any_server, monkeypatch, choice):
    app = gated(on_store_failure=choice)
    take_store_away(any_server, monkeypatch)
    expected = {"allow": [True] * 4, "local": [True] * 3 + [False], "deny": [False] * 4}
    assert [app.passes() for _ in range(4)] == expected[choice]
