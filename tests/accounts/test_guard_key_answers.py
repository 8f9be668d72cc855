"""What a door tells one session holds nothing of another's, though both use the same guard key."""

PRIVATE = {
    "customer_id": "confidential-ann",
    "tool_name": "confidential_tool",
    "tool_args": "confidential words",
}


def test_a_spent_cap_and_a_stop_name_nobody_else(any_app):
    any_app.set_policy(budget={"app_daily_usd": 1})
    any_app.guard("confidential-1", usage={"cost_usd": 2, "model": "confidential-model"}, **PRIVATE)
    assert any_app.guard("confidential-1", **PRIVATE).json()["reason"] == "budget"
    answers = [any_app.guard("other", customer_id="bob", tool_name="search")]
    any_app.admin.post("/api/apps/shop/stop").raise_for_status()
    answers.append(any_app.guard("other", tool_name="search"))
    assert [answer.json()["reason"] for answer in answers] == ["budget", "stopped"]
    assert not any("confidential" in answer.text for answer in answers)


def test_another_sessions_idempotency_key_does_not_fetch_its_answer(any_app):
    def send(**body):
        return any_app.http.post("/api/guard", json=body, headers={"Idempotency-Key": "1"})

    any_app.trip("confidential-1", **PRIVATE)
    assert "confidential" in send(session_id="confidential-1", **PRIVATE).text
    for body in ({"tool_name": "search"}, PRIVATE):
        answer = send(session_id="other", **body)
        assert answer.json()["code"] == "idempotency_conflict" and "confidential" not in answer.text
