"""Input as it really arrives."""

import json
from urllib.parse import urlencode

import pytest

CLEAN = {
    "session_id": "42",
    "guard_types": ["spiral", "budget", "http_failure", "context"],
    "overrides": {"budget": {"max_usd": 7}, "http_failure": {"ignore_statuses": [418, 503]}},
    "tool_name": "search",
    "tool_args": {"q": 'say "hi"\n北京', "maxResults": 3},
    "call_count": 2,
    "usage": {"cost_usd": 0.25},
    "context": {"tokens": 60_000},
}
AS_TEXT = {name: value if isinstance(value, str) else json.dumps(value) for name, value in CLEAN.items()}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def multipart(fields):
    parts = [f'--b\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in fields.items()]
    return "".join([*parts, "--b--\r\n"])


VARIANTS = {
    "numbers as strings": {
        "json": CLEAN | {"call_count": "2", "usage": {"cost_usd": "0.25"}, "context": {"tokens": " 60000"}}
    },
    "numeric session": {"json": CLEAN | {"session_id": 42}},
    "session as a float": {"json": CLEAN | {"session_id": 42.0}},
    "JSON inside strings": {"json": AS_TEXT},
    "the whole body inside a string": {"json": json.dumps(CLEAN)},
    "guard types as text": {"json": CLEAN | {"guard_types": "Spiral, BUDGET,httpFailure,context"}},
    "camel case": {
        "json": {
            "sessionId": "42",
            "guardTypes": CLEAN["guard_types"],
            "overrides": {
                "budget": {"maxUsd": "7"},
                "httpFailure": {"ignoreStatuses": "418, 503", "maxRate": ""},
            },
            "toolName": "search",
            "toolArgs": CLEAN["tool_args"],
            "callCount": 2,
            "usage": {"costUsd": 0.25},
            "context": {"tokens": 60_000},
        }
    },
    "empty optionals": {
        "json": CLEAN | {"run_id": "", "worker": None, "results": "", "delegation_data": {"total": ""}}
    },
    "byte-order mark": {"content": json.dumps(CLEAN, ensure_ascii=False).encode("utf-8-sig")},
    "UTF-16": {"content": json.dumps(CLEAN, ensure_ascii=False).encode("utf-16")},
    "raw line break in a string": {"content": json.dumps(CLEAN).replace("\\n", "\n")},
    "JSON labelled as a form": {"content": json.dumps(CLEAN), "headers": FORM},
    "form": {"content": urlencode(AS_TEXT), "headers": FORM},
    "form with nested names": {
        "content": urlencode(
            [(k, v) for k, v in AS_TEXT.items() if k not in ("usage", "context", "guard_types")]
            + [("usage[cost_usd]", "0.25"), ("context.tokens", "60000")]
            + [("guard_types[]", name) for name in CLEAN["guard_types"]]
        )
    },
    "multipart": {
        "content": multipart(AS_TEXT),
        "headers": {"Content-Type": "multipart/form-data; boundary=b"},
    },
    "multipart labelled as JSON": {
        "content": multipart(AS_TEXT),
        "headers": {"Content-Type": "application/json"},
    },
}


def without_ids(response):
    return {name: value for name, value in response.json().items() if not name.endswith("_id")}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_decisions_as_a_clean_body(server, variant):
    clean, messy = server.new_app(), server.new_app()
    for request in ({"json": CLEAN}, VARIANTS[variant], VARIANTS[variant]):
        expected = clean.http.post("/api/guard", json=CLEAN)
        assert without_ids(messy.http.post("/api/guard", **request)) == without_ids(expected)
    assert expected.status_code == 409


def test_false_as_text_is_no_error(app):
    for n in range(4):
        results = {"output": f"page {n}", "error": "false", "http_error": "False", "status_code": "200"}
        assert app.guard(tool_name="get", tool_args=n, results=results).status_code == 200
    assert not any("error" in result for line in app.session()["timeline"] for result in line["results"])


def test_unknown_fields_are_named_in_a_warning(app):
    (warning,) = app.guard(tool="{{$toolName}}", usage={"cost_usd": 1, "currency": "EUR"}).json()["warnings"]
    assert "tool, usage.currency" in warning["message"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"session_id": ""}, "session_id"),
        ({"session_id": " "}, "session_id"),
        ({"session_id": "x" * 257}, "session_id"),
        ({"session_id": True}, "session_id"),
        ({"session_id": "{{$flow.sessionId}}"}, "session_id"),
        ({"session_id": "flow-{{ $json.id }}"}, "session_id"),
        ({"session_id": "sys.conversation_id"}, "session_id"),
        ({"session_id": "undefined"}, "session_id"),
        ({"toolName": "{{$toolName}}"}, "tool_name"),
        ({"tool_name": "t", "tool_args": "[object Object]"}, "tool_args"),
        ({"tool_name": "t", "tool_args_hash": "{{$toolArgsHash}}"}, "tool_args_hash"),
        ({"call_count": "{{$callCount}}"}, "call_count"),
        ({"results": [{"output": "ok"}, {"output": "{{ output }}"}]}, "results[1].output"),
        ({"tool_calls": [{"tool_args": 1}]}, "tool_calls[0].tool_name"),
        ({"tool_calls": [{"tool_name": "t"}] * 129}, "tool_calls"),
        ({"tool_args": "x"}, "tool_name"),
        ({"guard_types": ["spirall"]}, "guard_types[0]"),
        ({"reserve_usd": -1}, "reserve_usd"),
        ({"reserve_usd": "NaN"}, "reserve_usd"),
        ({"reserve_usd": "1,875"}, "reserve_usd"),
        ({"usage": {"cost_usd": "1e999"}}, "usage.cost_usd"),
        ({"usage": {"model": "gpt-4o"}}, "usage"),
        ({"usage": "{broken"}, "usage"),
        ({"context": {"tokens": 10**30}}, "context.tokens"),
        ({"overrides": {"spirall": {"window": 3}}}, "overrides.spirall"),
        ({"overrides": {"spiral": {"threshold": 7}}}, "overrides.spiral.threshold"),
        ({"overrides": {"spiral": 3}}, "overrides.spiral"),
        ({"overrides": {"spiral": {"polling_tools": "{{$tools}}"}}}, "overrides.spiral.polling_tools"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_wrong_field_is_named_and_nothing_is_recorded(app, body, named):
    response = app.http.post("/api/guard", json={"session_id": "s", **body})
    error = response.json()
    assert (response.status_code, error["allowed"], error["code"]) == (422, False, "invalid_field")
    assert error["detail"].startswith(f"{named}: ")
    assert error["message"] == error["detail"]
    assert app.admin.get("/api/sessions/s").status_code == 404


def test_templates_inside_arguments_are_ordinary_text(app):
    for args in ({"template": "{{name}}"}, "Hello {{name}}", "{{a}} and {{b}}"):
        assert app.guard(tool_name="render", tool_args=args).status_code == 200


def nested(depth):
    return '{"session_id": "s", "tool_name": "t", "tool_args": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("content", "status", "code"),
    [
        ("", 400, "invalid_json"),
        ('{"session_id": "s", "tool_args": "say "hi""}', 400, "invalid_json"),
        ("[]", 400, "invalid_json"),
        (b"\xff\xfe\x00", 400, "invalid_json"),
        ("--x\r\nrubbish", 400, "invalid_form"),
        (nested(128), 200, None),
        (nested(129), 422, "too_deep"),
        ('{"session_id": "s", "x": [' + "[]," * 500_000 + "1]}", 422, "too_deep"),
        ('{"session_id": "s", "x": "\\"' + "[]," * 500_001 + '"}', 200, None),
        (nested(100_000), 422, "too_deep"),
        ('{"session_id": "s", "reserve_usd": Infinity}', 422, "invalid_field"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_bodies(app, content, status, code):
    response = app.http.post("/api/guard", content=content)
    assert (response.status_code, response.json().get("code")) == (status, code)


AWKWARD = {
    "NUL": '"a\\u0000b"',
    "lone surrogate": '"a\\ud800b"',
    "SQL and wildcards": '"\'; DROP TABLE events; -- 100%_\\\\"',
    "long emoji": json.dumps("".join(chr(0x1F300 + n * 7 % 700) for n in range(256))),
}


@pytest.mark.parametrize("text", AWKWARD.values(), ids=AWKWARD)
def test_awkward_text_in_every_field_loses_no_event(any_app, text):
    numbers = f"[1e999, -1e999, NaN, {'9' * 5000}, {2**64}]"
    deep = json.dumps("[" * 5000 + "]" * 5000)
    body = (
        f'{{"session_id": {text}, "run_id": {text}, "tool_name": {text}, "worker": {text}, {text}: 1, '
        f'"tool_args": {{{text}: {text}, "numbers": {numbers}, "deep": {deep}}}, '
        f'"usage": {{"model": {text}, "input_tokens": 1}}, "context": {{"tokens": 1, "agent": {text}}}}}'
    )
    responses = [any_app.http.post("/api/guard", content=body) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 409]
    assert "error" not in responses[-1].json()["checks"].values()
    (event,) = any_app.events()
    assert len(any_app.admin.get(f"/api/events/{event['id']}").json()["timeline"]) == 3
    assert any_app.events(session_id=event["session_id"], q=event["tool_name"][:30]) == [event]
    assert any_app.admin.get("/api/stats").json()["total"] == 1
