"""Secrets go in through every door, and are then sought in everything that RunGuard answers, sends and keeps."""

import json
from contextlib import ExitStack, closing

import pytest
import redis
import sqlalchemy

from tests.alerts.receiver import Receiver
from tests.support.servers import ProcessServer
from tests.support.upstream import Say, Upstream
from tests.web.hooks.test_claude_code import Claude

MARK = "zq7xv"  # in lower case, as a host would be
URL = f"https://bob:{MARK}@{MARK}/{MARK}#{MARK}@api.example/v1?token={MARK}&page=2"
ARGS = {
    "url": URL,
    "headers": [["Authorization", f"Token {MARK}"], f"Cookie: a=b; sessionid={MARK}"],
    "credentials": {"pass": MARK},
    "body": json.dumps({"token": {"value": MARK}}),
}
ERROR = f"HTTP 503 from {URL}\nSet-Cookie: a=b; id={MARK}\nPASSWORD=ab&{MARK} curl -u bob:{MARK}"


def through_the_guard(app):
    for _ in range(2):
        app.guard("guard", tool_name="fetch", tool_args=ARGS)
        answer = app.guard("guard", results=[{"error": ERROR, "status_code": 503}])
    assert answer.json()["evidence"]["host"] == "api.example"
    named = app.trip("named", tool_name=f"GET {URL}", worker=f"agent at {URL}")
    return [answer.text, json.dumps(named)]


def through_the_proxy(app):
    messages = [{"role": "user", "content": "Fetch it."}]
    for _ in range(8):
        answer = app.http.post(
            "/v1/chat/completions",
            json={"model": "gpt-4o", "messages": messages},
            headers={"X-Session-ID": "proxy", "Authorization": f"Bearer {MARK}"},
        )
        if answer.status_code != 200:
            return [answer.text]
        said = answer.json()["choices"][0]["message"]
        messages += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": ERROR}]
    pytest.fail("The proxy never refused.")


def through_a_hook(app):
    claude = Claude(app, session_id="hook")
    for _ in range(3):
        claude.use("WebFetch", ARGS, error=ERROR)
    assert "api.example" in json.dumps(claude.said)
    return [json.dumps(claude.said)]


def raw_contents(stores):
    contents = [path.read_bytes() for path in stores["data_dir"].rglob("*") if path.is_file()]  # logs too
    if "redis_url" in stores:
        with redis.Redis.from_url(stores["redis_url"]) as client:
            readers = {
                b"string": client.get,
                b"hash": client.hgetall,
                b"set": client.smembers,
                b"stream": client.xrange,
                b"list": lambda key: client.lrange(key, 0, -1),
                b"zset": lambda key: client.zrange(key, 0, -1),
                b"none": bytes,
            }
            contents += [(key, readers[client.type(key)](key)) for key in client.scan_iter()]
        engine = sqlalchemy.create_engine(
            sqlalchemy.make_url(stores["database_url"]).set(drivername="postgresql+psycopg")
        )
        with engine.connect() as connection:
            for table in sqlalchemy.inspect(connection).get_table_names():
                contents.append(
                    [tuple(row) for row in connection.exec_driver_sql(f'SELECT * FROM "{table}"')]
                )
        engine.dispose()
    return repr(contents)


def test_no_secret_is_answered_sent_logged_or_stored(stores):
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream(lambda request: Say(calls=[("lookup", ARGS)])))
        server = stack.enter_context(ProcessServer(**stores, allow_private_urls=True, log_level="debug"))
        seen = []
        for previews in (True, False):
            app = server.new_app(openai_upstream=upstream.url, store_previews=previews)
            receivers = {
                kind: stack.enter_context(closing(Receiver())) for kind in ("slack", "pagerduty", "webhook")
            }
            for kind, receiver in receivers.items():
                channel = {"kind": kind, "url": receiver.url, "routing_key": "R" * 32}
                app.admin.post("/api/apps/shop/channels", json=channel).raise_for_status()
            seen += through_the_guard(app) + through_the_proxy(app) + through_a_hook(app)

            events = app.events()
            assert {event["session_id"] for event in events} == {"guard", "named", "proxy", "hook"}
            for event in events:
                session = json.dumps(app.session(event["session_id"]))
                assert ("[masked]" in session) == (previews or event["session_id"] == "named")
                seen += [session, app.admin.get(f"/api/events/{event['id']}").raise_for_status().text]
            seen += [json.dumps(events), app.admin.get("/api/runs").raise_for_status().text]
            for receiver in receivers.values():
                receiver.wait_for(4)
                seen.append(repr([request.body for request in receiver.requests]))
                assert "api.example" in seen[-1]
        seen.append(raw_contents(stores))
        assert "api.example" in seen[-1] and "Refused." in seen[-1]
    for text in seen:
        assert MARK not in text.lower()
