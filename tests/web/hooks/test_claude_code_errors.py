"""Claude Code runs the tool after an error status, so what must not run is denied with a 200."""

from tests.support.backends import wait_until


def hook(app, name="PreToolUse", **fields):
    event = {"hook_event_name": name, "session_id": "s", "tool_name": "Read"}
    return app.http.post("/api/hooks/claude-code", json=event | fields)


def denial(answer):
    return answer.raise_for_status().json().get("hookSpecificOutput", {}).get("permissionDecisionReason", "")


def test_a_call_over_the_rate_is_denied(server):
    app = server.new_app(max_requests_per_second=1)
    wait_until(lambda: "max_requests_per_second" in denial(hook(app)))
    wait_until(lambda: hook(app, "PostToolUse").status_code == 429)


def test_only_an_app_that_fails_closed_denies_what_cannot_be_read(server):
    assert hook(server.new_app(), session_id="").status_code == 422
    assert "session_id" in denial(hook(server.new_app(on_store_failure="deny"), session_id=""))
