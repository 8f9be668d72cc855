"""LiteLLM's generic guardrail protocol. test_litellm_real.py runs LiteLLM itself."""

import uuid

import pytest

from runguard.proxy.admission import Admission
from runguard.state.base import StoreBusyError
from tests.proxy.agents import turn, user
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ThreadServer

PATH = "/api/hooks/litellm/beta/litellm_basic_guardrail_api"
STOPPED = ["NONE"] * 4 + ["BLOCKED"]


def post(app, messages, key=None, **more):
    body = {"input_type": "request", "litellm_trace_id": str(uuid.uuid4()), "structured_messages": messages}
    headers = {"X-RunGuard-Key": "", "x-api-key": app.key if key is None else key}
    return app.http.post(PATH, json=body | more, headers=headers)


def play(app, rounds, opening=(), **more):
    histories = [
        [*opening, user(), *(m for found in rounds[:n] for m in found)] for n in range(len(rounds) + 1)
    ]
    return [post(app, history, **more).json()["action"] for history in histories]


def loop():
    return [turn("chat", uuid.uuid4()) for _ in range(4)]


@pytest.mark.parametrize(
    "more",
    [
        {"request_headers": {"x-litellm-session-id": "s", "X-Session-ID": "[present]"}},
        {"request_headers": {"X-Session-ID": "s"}},
        {"litellm_trace_id": "s"},
        {"opening": [{"role": "system", "content": "Be brief. [runguard-session: s]"}]},
    ],
)
def test_a_loop_is_blocked_in_its_session(app, more):
    assert play(app, loop(), **more) == STOPPED
    assert [(event["session_id"], event["reason"]) for event in wait_until(app.events)] == [("s", "spiral")]
    assert app.session()["checks"]["budget"]["holds"] == 0


def test_a_conversation_that_names_no_session_is_recognised(app):
    rounds = loop()
    assert play(app, rounds, request_headers={"x-session-id": "[present]"}) == STOPPED
    retry = post(app, [user(), *(message for found in rounds for message in found)])
    assert retry.json()["blocked_reason"].startswith(
        'RunGuard stopped this run. "search" has returned the same'
    )
    assert [event["session_id"] for event in wait_until(app.events)] == [retry.headers["X-RunGuard-Session"]]


def test_recognised_conversations_stay_apart_and_can_be_stopped(app):
    def session(history, key="one"):
        answer = post(app, history, request_data={"user_api_key_hash": key})
        return answer.headers["X-RunGuard-Session"], answer.json()["action"]

    opened = {session([user()]) for _ in range(2)}
    histories = [[user(), *turn("chat", uuid.uuid4())] for _ in range(2)]
    assert session(histories[0], "another") not in opened
    first, second = map(session, histories)
    assert len(opened) == 2 and {first, second} == opened
    app.admin.post(f"/api/sessions/{first[0]}/stop", params={"app_id": app.app_id}).raise_for_status()
    later = [session([*history, *turn("chat", uuid.uuid4(), page=2)]) for history in histories * 2]
    assert later == [(first[0], "BLOCKED"), second] * 2


def test_paging_passes(app):
    rounds = [turn("chat", n, f"Order {n}: item {n * 7}", "orders", page=n) for n in range(12)]
    assert play(app, rounds, litellm_trace_id="s") == ["NONE"] * 13


def test_a_spent_app_budget_blocks(server):
    if -server.clock() % 86400 < 600:  # the day must not end during the test
        server.clock.advance(600)
    app = server.new_app(budget={"app_daily_usd": 1})
    app.guard(usage={"cost_usd": 1})
    assert "spent $1.00" in post(app, [user()]).json()["blocked_reason"]


def test_responses_and_requests_with_no_conversation_pass(app):
    looped = [user(), *(message for found in loop() for message in found)]
    assert post(app, looped, input_type="response").json() == {"action": "NONE"}
    assert post(app, None, texts=["to embed"], request_headers=None).json() == {"action": "NONE"}


def test_mistakes_in_the_set_up_are_reported(app):
    assert [post(app, [user()], key).status_code for key in ("", "rg_wrong", app.admin_key)] == [
        401,
        401,
        403,
    ]
    assert app.http.post(PATH, content=b"{").status_code == 400
    answer = post(app, [user()], request_headers={"x-litellm-session-id": "{{id}}"}).json()
    assert answer["action"] == "BLOCKED"
    assert "x-litellm-session-id: {{id}} is a template" in answer["blocked_reason"]


def test_with_redis_down_each_app_gets_what_its_policy_says(tmp_path):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        strict, lax, local = (server.new_app(on_store_failure=name) for name in ("deny", "allow", "local"))
        redis.stop()
        answer = post(strict, [user()], litellm_trace_id="s")
        assert (answer.status_code, answer.json()["action"]) == (200, "BLOCKED")
        assert "state store is unavailable" in answer.json()["blocked_reason"]
        assert play(lax, loop(), litellm_trace_id="s") == ["NONE"] * 5
        assert play(local, loop(), litellm_trace_id="s") == STOPPED


@pytest.mark.parametrize(("error", "status"), [(StoreBusyError(), 429), (RuntimeError("A fault."), 503)])
def test_a_busy_session_is_retried_a_fault_passes_and_deny_blocks_both(server, monkeypatch, error, status):
    async def fail(request):
        raise error

    monkeypatch.setattr(server.services.guard, "decide", fail)
    assert post(server.new_app(), [user()]).status_code == status
    assert post(server.new_app(on_store_failure="deny"), [user()]).json()["action"] == "BLOCKED"


def test_deny_blocks_what_is_over_the_rate(server):
    app = server.new_app(on_store_failure="deny", max_requests_per_second=1)
    reason = wait_until(lambda: post(app, [user()]).json().get("blocked_reason"))
    assert "max_requests_per_second" in reason


def test_a_session_marker_is_no_part_of_the_conversation(app, monkeypatch):
    seen, decide = [], Admission.decide

    def noting(admission):
        seen.append((admission.request.agent, admission.request.tokens))
        return decide(admission)

    monkeypatch.setattr(Admission, "decide", noting)
    for session in ("a", "a much longer name"):
        post(app, [{"role": "system", "content": f"Be brief. [runguard-session: {session}]"}, user()])
    first, second = seen
    assert first == second


@pytest.mark.parametrize("more", [{"litellm_trace_id": "s"}, {}])
def test_calls_are_judged_by_their_arguments_when_litellm_hides_the_results(app, more):
    def hidden(rounds):
        return [[message for message in found if message["role"] != "tool"] for found in rounds]

    paging = [turn("chat", uuid.uuid4(), tool="orders", page=n) for n in range(12)]
    assert play(app, hidden(paging), **more) == ["NONE"] * 13
    assert play(app, hidden(loop()[:3]), **more) == ["NONE"] * 3 + ["BLOCKED"]
