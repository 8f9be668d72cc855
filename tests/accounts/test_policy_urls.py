"""A policy's URLs are secrets, and its routing changes only when it is named."""

import contextlib
import re

import pytest
from aiohttp import web
from sqlalchemy import select

from runguard.accounts.audit import RETENTION
from runguard.accounts.key_rotation import rotate_secrets
from runguard.accounts.tables import policy_urls
from runguard.history.all_tables import metadata
from runguard.jobs import Jobs
from tests.support.servers import DEAD_URL, TestApp, ThreadServer, run_cli
from tests.support.upstream import Say, Upstream

POLICY = "/api/apps/shop/policy"
CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
NEW = "n" * 32


@pytest.fixture
def upstream():
    with Upstream(lambda request: Say() if request.format else web.json_response({})) as upstream:
        yield upstream


def routing(url):
    return {
        "openai_upstream": f"{url}/hush-a/v1",
        "upstreams": {"own": {"url": f"{url}/hush-b?code=hush%2Bc", "free": True}},
        "mcp_servers": {"crm": {"url": f"{url}?code=hush-d"}},
    }


ROUTED = ["/hush-a/v1/chat/completions", "/hush-b/v1/chat/completions?code=hush%2Bc", "/?code=hush-d"]


def relay_all(app, query=""):
    chats = [app.http.post(f"{root}/chat/completions{query}", json=CHAT) for root in ("/v1", "/to/own")]
    return [*chats, app.http.get(f"/mcp/crm{query}")]


def paths_reached(app, upstream, query=""):
    upstream.requests.clear()
    assert [answer.status_code for answer in relay_all(app, query)] == [200] * 3
    return [request.path for request in upstream.requests]


def read(app, path=""):
    return app.admin.get(POLICY + path).raise_for_status().json()


def restore(app, version):
    return app.admin.post(f"{POLICY}/restore", json={"version": version["version"]}).raise_for_status().json()


def all_that_is_stored(server):
    with server.services.database.transaction() as sql:
        rows = [sql.execute(select(table)).all() for table in metadata.sorted_tables]
    copy = server.run(server.services.state.copies.get("directory"))
    return repr([[*map(tuple, each)] for each in rows]) + copy.decode()


def test_urls_are_used_and_neither_stored_nor_shown(any_server, upstream):
    app = any_server.new_app()
    saved = app.admin.put(POLICY, json=routing(upstream.url) | {"gemini_upstream": f" {upstream.url}/ "})
    assert re.fullmatch(rf"{upstream.url}/\(hidden-[0-9a-f]{{8}}\)", saved.json()["openai_upstream"])
    assert saved.json()["gemini_upstream"] == f"{upstream.url}/"
    assert paths_reached(app, upstream) == ROUTED
    shown = [saved.json(), *(read(app, path) for path in ("", "?effective=true", "/history"))]
    assert "hush" not in f"{shown} {app.admin.get('/api/audit').text} {all_that_is_stored(any_server)}"


def test_a_client_adds_to_a_query_and_cannot_replace_it(server, upstream):
    reached = paths_reached(server.new_app(**routing(upstream.url)), upstream, "?c%6Fde=x&page=2")
    assert reached == [f"{ROUTED[0]}?c%6Fde=x&page=2", f"{ROUTED[1]}&page=2", f"{ROUTED[2]}&page=2"]


def test_sending_a_policy_again_changes_nothing(server, upstream):
    app = server.new_app(**routing(upstream.url))
    for same in (read(app), routing(upstream.url), {}, {"openai_upstream": ""}):
        app.set_policy(**same)
    assert len(app.admin.get("/api/audit?action=policy").json()["entries"]) == 1
    app.set_policy(**read(app, "?effective=true"))
    assert paths_reached(app, upstream) == ROUTED


def test_only_what_is_named_changes(any_server, upstream):
    app = any_server.new_app(**routing(upstream.url), proxy_warnings=True)
    routed = {name: value for name, value in read(app).items() if name != "proxy_warnings"}
    budget = {"budget": {"max_usd": "2"}}
    assert app.admin.put(POLICY, json=budget).json() == read(app) == routed | budget
    assert paths_reached(app, upstream) == ROUTED
    app.set_policy(openaiUpstream=None, mcp_servers=None)
    assert read(app) == {"upstreams": routed["upstreams"]}


def test_a_new_path_is_a_version_and_restoring_brings_back_the_old(any_server, upstream):
    app = any_server.new_app(**routing(upstream.url))
    app.set_policy(openai_upstream=f"{upstream.url}/other", proxy_warnings=True)
    assert paths_reached(app, upstream)[0] == "/other/v1/chat/completions"
    second, first, empty = read(app, "/history")["versions"]
    assert second["policy"]["openai_upstream"] != first["policy"]["openai_upstream"]
    assert restore(app, first) == first["policy"]
    assert restore(app, empty) == first["policy"]  # it names no routing
    assert paths_reached(app, upstream) == ROUTED


def test_a_placeholder_holds_only_unedited_and_in_its_own_app(server):
    app, other = server.new_app(**routing(DEAD_URL)), server.new_app()
    before = read(app)
    shown = before["openai_upstream"]
    edits = [
        shown.replace("127.0.0.1", "localhost"),
        shown.replace("http:", "https:"),
        shown.replace("(", "%28").upper(),
        f"{shown}/v1",
        shown[:-3],
    ]
    for sender, url in [(other, shown), *((app, edit) for edit in edits)]:
        refused = sender.admin.put(POLICY, json={"mcp_servers": {"crm": {"url": url}}})
        assert refused.status_code == 422
        assert refused.json()["detail"].startswith("mcp_servers.crm.url: this placeholder stands for no URL")
    assert (read(app), read(other)) == (before, {})


@pytest.mark.parametrize("url", ["http://localhost:hush/", "http://[hush]/", "http://a:hush@localhost/"])
def test_an_error_does_not_quote_the_url(app, url):
    refused = app.admin.put(POLICY, json={"openai_upstream": url})
    assert (refused.status_code, "hush" in refused.text) == (422, False)


def test_a_url_is_kept_as_long_as_the_history_has_it(tmp_path):
    with ThreadServer(data_dir=tmp_path) as server:
        server.new_app(**routing(DEAD_URL)).set_policy(upstreams=None)
        for seconds, kept in ((RETENTION.total_seconds() - 3600, 3), (7200, 2)):
            server.clock.advance(seconds)
            server.run(Jobs(server.services).prune())
            with server.services.database.transaction() as sql:
                assert len(sql.execute(select(policy_urls)).all()) == kept


def test_a_server_without_the_key_relays_nowhere_until_the_key_is_shared(new_stores, upstream):
    stores = new_stores("redis+postgres") | {"allow_private_urls": True, "openai_upstream": upstream.url}
    with ThreadServer(**stores) as first:  # it generates a key in its own folder
        made = first.new_app(**routing(upstream.url))
    with (
        ThreadServer(**stores | new_stores(), secret_key=NEW) as second,
        contextlib.closing(TestApp(second.url, "shop", made.key, made.admin_key)) as app,
    ):
        app.set_policy(**read(app), proxy_warnings=True)
        for refused in relay_all(app):
            assert refused.status_code == 503 and "RUNGUARD_SECRET_KEY" in refused.text
        assert upstream.requests == []
        with ThreadServer(**stores, secret_key=NEW) as first:
            first.run(rotate_secrets(first.services.database, first.services.keyring))
        second.run(second.services.keys.poll())
        assert paths_reached(app, upstream) == ROUTED


def test_a_move_encrypts_the_urls_with_the_new_key(new_stores, upstream):
    trial, production = new_stores(), new_stores("redis+postgres") | {"secret_key": NEW}
    with ThreadServer(**trial) as server:
        made = server.new_app(**routing(upstream.url))
    moved = run_cli("move", **production | trial)
    assert moved.returncode == 0, moved.stderr
    with (
        ThreadServer(**production, allow_private_urls=True) as server,
        contextlib.closing(TestApp(server.url, "shop", made.key, made.admin_key)) as app,
    ):
        assert paths_reached(app, upstream) == ROUTED
        assert "hush" not in all_that_is_stored(server)
