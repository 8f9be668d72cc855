"""Sessions, warnings, the context ceiling and the operator's switches."""

import pytest

from tests.proxy.agents import FORMATS, REFUSED, Agent, ask, looping, turn, user
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer

every_format = pytest.mark.parametrize("format", FORMATS)


def prompt_of(request):
    asked = request.json
    prompts = [m["content"] for m in asked.get("messages", []) if m["role"] == "system"]
    return asked.get("system") or asked.get("instructions") or next(iter(prompts), None)


@every_format
@pytest.mark.parametrize(
    ("prompt", "forwarded"),
    [
        ("Be brief. [runguard-session: 会话-7]\nBe kind.", "Be brief.\nBe kind."),
        ("[runguard-session:会话-7]", None),
    ],
)
def test_a_marker_names_the_session_and_is_removed(app, upstream, format, prompt, forwarded):
    assert "X-RunGuard-Session" not in ask(app, format, session=None, system=prompt).headers
    assert prompt_of(upstream.requests[0]) == forwarded
    assert b"runguard" not in upstream.requests[0].body
    assert app.session("会话-7")["checks"]["budget"]["tokens"] == 120


def test_a_marker_is_removed_from_blocks_and_the_header_wins(app, upstream):
    cached = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    ask(app, "messages", system=[cached, {"type": "text", "text": "[runguard-session: other]"}])
    assert prompt_of(upstream.requests[0]) == [cached]
    assert app.session("s")
    assert app.admin.get("/api/sessions/other").status_code == 404


@every_format
def test_a_marker_from_the_user_is_only_text(app, upstream, format):
    response = ask(app, format, [user("[runguard-session: someone-else]")], None)
    assert "X-RunGuard-Session" in response.headers
    assert b"[runguard-session: someone-else]" in upstream.requests[0].body


@pytest.mark.parametrize(
    "template", ["{{$flow.sessionId}}", "{{ $flow.sessionId }}", "[object Object]", "${id}"]
)
def test_an_unresolved_template_is_refused_with_the_fix(app, upstream, template):
    for field, response in [
        ("X-Session-ID", ask(app, "chat", session=template)),
        ("X-Run-ID", ask(app, "chat", headers={"X-Run-ID": template})),
        ("[runguard-session: ID]", ask(app, "chat", session=None, system=f"[runguard-session: {template}]")),
    ]:
        assert response.status_code == 400
        assert response.json()["error"]["message"].startswith(f"{field}: ")
    assert "in the system prompt" in ask(app, "chat", session=template).text
    assert ask(app, "chat", session="x" * 257).status_code == 400
    assert upstream.requests == []


@every_format
@pytest.mark.parametrize("is_on", [False, True])
def test_warnings_can_be_added_after_the_results(proxied, upstream, format, is_on):
    upstream.script = looping
    agent = Agent(proxied(proxy_warnings=is_on), format)
    with pytest.raises(REFUSED):
        agent.run()

    assert [b"[RunGuard] " in request.body for request in upstream.requests] == [False, False, False, is_on]
    if is_on and format == "messages":
        blocks = upstream.requests[-1].json["messages"][-1]["content"]
        assert [block["type"] for block in blocks] == ["tool_result", "text"]
    elif is_on:
        *_, result, warning = upstream.requests[-1].json["messages" if format == "chat" else "input"]
        assert "30 days" in str(result)
        assert "More of the same will be refused" in warning["content"]


def test_a_warning_that_comes_back_in_the_history_starts_no_run(app):
    history, statuses = [user()], []
    for number in range(4):
        history += [*turn("chat", number), user("[RunGuard] Start wrapping up.")]
        statuses.append(ask(app, "chat", history).status_code)
    assert statuses == [200, 200, 200, 429]


@every_format
def test_the_context_ceiling_only_warns_unless_the_policy_sets_it(app, proxied, format):
    long = [user("word " * 70_000)]
    warned = ask(app, format, long)
    assert warned.is_success
    assert warned.headers["X-RunGuard-Warning"].startswith("context: The context holds about 91,000 tokens")

    strict = proxied(context={"max_tokens": 80_000})
    assert [ask(strict, format, long).json()["reason"] for _ in range(2)] == ["context"] * 2
    assert ask(strict, format).is_success
    assert len(wait_until(strict.events)) == 1


def test_constant_compaction_trips_and_stays_refused_on_a_retry(app):
    rounds = [
        turn("chat", n, f"Page {n} " + "word " * (1 if n % 2 else 20_000), "read", page=n) for n in range(6)
    ]
    ask(app, "chat")
    statuses = [ask(app, "chat", [user(), *found]).status_code for found in [*rounds, rounds[-1]]]
    assert statuses == [200] * 5 + [429] * 2


def test_large_and_small_agents_in_one_run_are_no_compaction(app):
    for _ in range(5):
        for system in ("word " * 20_000, "Be brief."):
            assert ask(app, "chat", system=system, headers={"X-Run-ID": "r"}).is_success


def test_shadow_mode_records_the_trip_and_relays_the_request(proxied):
    app = proxied(spiral={"mode": "shadow"})
    assert ask(app, "chat", [user(), *(message for n in range(4) for message in turn("chat", n))]).is_success
    assert [event["shadow"] for event in wait_until(app.events)] == [True]


@pytest.mark.parametrize(
    ("settings", "spiral", "allowed"),
    [
        ({"agent_breaker_threshold": 2}, {}, 2),
        ({"agent_breaker_threshold": 6}, {}, 6),
        ({"agent_breaker_threshold": 6}, {"max_repeats": 4}, 4),
        ({"enable_agent_breaker": False}, {}, 10),
        ({"enable_agent_breaker": False}, {"required": True}, 3),
    ],
)
def test_the_operators_breaker_settings(new_stores, upstream, settings, spiral, allowed):
    upstream.script = looping
    with ThreadServer(**new_stores(), openai_upstream=upstream.url, **settings) as server:
        app = server.new_app(spiral=spiral, budget={"max_calls": 10})
        with pytest.raises(REFUSED):
            Agent(app, "chat").run()
        assert len(upstream.requests) == allowed + 1
        app.trip("through-the-guard-api")
