from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

SEARCH = {"tool_name": "search", "tool_args": "refund policy"}


def test_the_shapes_of_both_answers(any_app):
    allowed = any_app.guard("first", **SEARCH).json()
    assert allowed["allowed"] is True
    assert allowed["warnings"] == []
    assert allowed["checks"] == {
        "spiral": "passed",
        "delegation": "skipped",
        "budget": "passed",
        "context": "skipped",
        "http_failure": "skipped",
    }
    refused = any_app.trip()
    assert (refused["allowed"], refused["reason"], refused["halt"]) == (False, "spiral", False)
    assert refused["detail"] == refused["message"]
    assert "do not retry" in refused["detail"].lower()
    assert refused["evidence"]
    assert refused["decision_id"] != allowed["decision_id"]


def test_always_200(app):
    refused = app.trip()
    response = app.http.post("/api/guard?always_200=true", json={"session_id": "s", **SEARCH})
    assert (response.status_code, response.json()["event_id"]) == (200, refused["event_id"])
    assert app.http.post("/api/guard?always_200=true", json={}).status_code == 422


def test_keys(app):
    def post(headers, **body):
        response = httpx.post(f"{app.url}/api/guard", headers=headers, json={"session_id": "s", **body})
        return response.status_code, response.json().get("code")

    assert post({"Authorization": f"bearer {app.key}"}, app_id="shop") == (200, None)
    assert post({}) == (401, "missing_key")
    assert post({"X-RunGuard-Key": app.key + "x"}) == (401, "invalid_key")
    assert post({"X-RunGuard-Key": app.admin_key}) == (403, "guard_key_required")
    assert post({"X-RunGuard-Key": app.key}, app_id="other") == (403, "wrong_app")


def test_a_repeat_with_an_idempotency_key_counts_once(any_app):
    def post(key, **body):
        body = {"session_id": "s", "usage": {"cost_usd": 1}, "reserve_usd": 2, **body}
        return any_app.http.post("/api/guard", json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(6) as pool:
        answers = [response.json() for response in pool.map(post, ["one"] * 6)]
    assert answers == [answers[0]] * 6
    assert post("two").json()["budget"] == {
        "max_usd": "10",
        "spent_usd": "2",
        "held_usd": "4",
        "remaining_usd": "4",
        "app_remaining_usd": "94",
    }
    for other_body in ({"reserve_usd": 3}, {"session_id": "other"}):
        response = post("one", **other_body)
        assert (response.status_code, response.json()["code"]) == (422, "idempotency_conflict")


def test_a_repeated_refusal_does_not_escalate(any_app):
    any_app.trip()
    headers = {"Idempotency-Key": "k"}
    responses = [
        any_app.http.post("/api/guard", json={"session_id": "s", **SEARCH}, headers=headers) for _ in range(4)
    ]
    assert {(r.status_code, r.json()["halt"]) for r in responses} == {(409, False)}


def test_overrides_tune_one_request(app):
    overrides = {"delegation": {"max_per_worker": 1}}
    assert [app.guard(worker="a", overrides=overrides).status_code for _ in range(2)] == [200, 409]
    assert app.guard(worker="a").status_code == 200


@pytest.mark.parametrize(
    ("policy", "overrides"),
    [
        ({}, {"mode": "off"}),
        ({}, {"max_usd": 100}),
        ({}, {"prices": {"gpt-4o": {"input_mtok": 0, "output_mtok": 0}}}),
        ({"required": True}, {"required": False}),
        ({"required": True}, {"hold_seconds": 1}),
    ],
)
def test_overrides_cannot_loosen_the_policy(server, policy, overrides):
    app = server.new_app(budget=policy)
    answer = app.guard(
        usage={"model": "gpt-4o", "input_tokens": 5_000_000}, overrides={"budget": overrides}
    ).json()
    assert answer["reason"] == "budget"
    assert f"budget.{next(iter(overrides))}" in answer["warnings"][0]["message"]


def test_guard_types_cannot_leave_out_a_required_check(server):
    body = {"guard_types": ["spiral"], "context": {"tokens": 90_000}}
    assert server.new_app().guard(**body).json()["checks"]["context"] == "skipped"
    assert server.new_app(context={"required": True}).guard(**body).json()["reason"] == "context"


def test_interleaved_runs_are_judged_apart(any_app):
    statuses = [any_app.guard(run_id=f"run-{n}", **SEARCH).status_code for _ in range(3) for n in range(10)]
    assert statuses == [200] * 20 + [409] * 10


def test_only_the_latest_runs_are_kept(any_app):
    any_app.trip(run_id="old")
    for n in range(64):
        any_app.guard(run_id=f"run-{n}")
    assert any_app.guard(run_id="old", **SEARCH).status_code == 200


def test_a_session_is_forgotten_after_two_idle_hours(any_server, any_app):
    any_app.guard(usage={"cost_usd": 9})
    any_server.clock.advance(7190)
    assert any_app.guard(**SEARCH).json()["budget"]["spent_usd"] == "9"
    any_server.clock.advance(7200)
    assert any_app.admin.get("/api/sessions/s").status_code == 404
    assert any_app.guard(**SEARCH).status_code == 200
    assert len(any_app.session()["timeline"]) == 1


def test_a_hold_id_beside_the_usage_is_named_as_unknown(app):
    hold_id = app.guard(reserve_usd=5).json()["hold_id"]
    answer = app.guard(hold_id=hold_id, usage={"cost_usd": 1}).json()
    assert (answer["budget"]["spent_usd"], answer["budget"]["held_usd"]) == ("1", "5")
    assert "ignored: hold_id" in answer["warnings"][-1]["message"]


def test_context_from_messages(app):
    messages = [{"role": "user", "content": "word " * 62_000}]
    assert app.guard(context={"messages": messages}).json()["evidence"]["tokens"] == 80_600
    assert (
        app.guard("other", context={"messages": messages, "automatic": True}).json()["checks"]["context"]
        == "warned"
    )
