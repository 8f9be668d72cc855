import asyncio
import csv
import io
from types import SimpleNamespace

import pytest

from runguard.accounts.audit import Actor, Target, audit_entries
from runguard.accounts.audit_log import AuditLog
from runguard.jobs import Jobs
from tests.dashboard.visitor import policy_of
from tests.support.backends import LocalPostgres, LocalRedis, wait_until
from tests.support.servers import DEAD_URL, ThreadServer

DAY = 86_400


def audit(app, **filters):
    return app.admin.get("/api/audit", params=filters).raise_for_status().json()["entries"]


def told(entry):
    return entry["action"], entry["target"], entry["before"], entry["after"]


def test_each_change_is_recorded_with_who_before_and_after(any_app, member):
    admin = member(any_app, "admin", "Platform")
    admin.post("/api/apps", json={"app_id": "billing"})
    key = admin.post("/api/apps/billing/keys", json={"name": "prod"}).json()
    admin.delete(f"/api/apps/billing/keys/{key['id']}")
    admin.put("/api/apps/billing/policy", json={"budget": {"max_calls": 5}})
    admin.put("/api/apps/billing/customers/a/b", json={"daily_usd": 2})
    admin.post("/api/apps/billing/stop")
    admin.post("/api/apps/billing/resume")

    uncapped = {"daily_usd": None, "monthly_usd": None}
    assert [told(entry) for entry in reversed(audit(any_app, actor="Platform"))] == [
        ("app.created", "apps/billing", None, {"app_id": "billing"}),
        ("key.created", f"apps/billing/keys/{key['id']}", None, {"name": "prod"}),
        ("key.revoked", f"apps/billing/keys/{key['id']}", {"name": "prod"}, None),
        ("policy.changed", "apps/billing", {}, {"budget": {"max_calls": 5}}),
        ("customer.caps_changed", "apps/billing/customers/a/b", uncapped, uncapped | {"daily_usd": "2"}),
        ("app.stopped", "apps/billing", {"stopped": False}, {"stopped": True}),
        ("app.resumed", "apps/billing", {"stopped": True}, {"stopped": False}),
    ]
    assert {entry["actor_key_id"] for entry in audit(any_app, actor="Platform")} == {admin.key_id}


def test_a_sessions_stop_resume_and_reset_show_its_state(any_app, member):
    any_app.set_policy(budget={"max_usd": 1})
    assert any_app.guard(usage={"cost_usd": 1}, tool_name="search").json()["halt"]
    operator = member(any_app, "operator")
    operator.post("/api/sessions/s/stop")
    operator.post("/api/sessions/s/resume", json={"add_usd": 2})
    operator.delete("/api/sessions/s")

    reset, resumed, stopped = audit(any_app, action="session")
    assert told(stopped) == ("session.stopped", "apps/shop/sessions/s", {"stopped": False}, {"stopped": True})
    assert resumed["before"] == {"stopped": True, "halted_runs": 1, "spent_usd": "1", "budget_usd": "1"}
    assert resumed["after"] == {"stopped": False, "halted_runs": 0, "spent_usd": "1", "budget_usd": "3"}
    assert (reset["action"], reset["before"], reset["after"]) == (
        "session.reset",
        resumed["after"],
        {"stopped": False},
    )


def test_what_changes_nothing_is_not_recorded(app, member):
    viewer = member(app, "viewer")
    app.admin.post("/api/apps/shop/stop")
    before = audit(app)
    viewer.post("/api/apps/shop/resume")
    app.admin.post("/api/apps/shop/stop")
    app.admin.post("/api/apps", json={"app_id": "shop"})
    app.admin.put("/api/apps/shop/policy", json={})
    app.admin.put("/api/apps/shop/policy", json={"budget": {"max_usd": "much"}})
    app.admin.put("/api/apps/shop/customers/acme", json={})
    app.admin.post("/api/sessions/absent/resume")
    assert audit(app) == before


def test_the_dashboards_changes_are_recorded_too(app, member, sign_in):
    visitor = sign_in(url=app.url)
    visitor.sign_in(member(app, "admin", "Platform").key)
    trip = f"/trips/{app.trip()['event_id']}"
    visitor.submit(visitor.open(trip), "Exempt this tool")
    visitor.post(f"{trip}/reset")
    visitor.post("/apps/shop/stop")
    actions = [entry["action"] for entry in reversed(audit(app, actor="Platform"))]
    assert actions == ["policy.changed", "session.resumed", "session.reset", "app.stopped"]


def test_the_log_holds_no_secret(any_server, any_app, member):
    channel = {"kind": "webhook", "url": f"{DEAD_URL}/hook/path-secret?token=query-secret"}
    made = any_app.admin.post("/api/apps/shop/channels", json=channel).json()
    any_app.admin.delete(f"/api/apps/shop/channels/{made['id']}")
    pager = {"kind": "pagerduty", "url": DEAD_URL, "routing_key": "routingsecret"}
    any_app.admin.post("/api/apps/shop/channels", json=pager)
    keys = [member(any_app, "viewer").key, any_app.admin.post("/api/apps/shop/keys").json()["key"]]

    assert len(audit(any_app, action="channel")) == 3
    with any_server.services.database.transaction() as connection:
        stored = str(connection.execute(audit_entries.select()).all())
    for secret in ("path-secret", "query-secret", "routingsecret", made["secret"], *keys, any_app.admin_key):
        assert secret not in stored


def test_the_log_pages_and_filters(any_server, any_app):
    for calls in range(1, 6):
        any_app.set_policy(budget={"max_calls": calls})
    any_server.clock.advance(DAY)
    any_app.admin.post("/api/apps", json={"app_id": "billing"})

    seen, query = [], {"limit": 2, "action": "policy.changed"}
    while query.get("cursor", "") is not None:
        page = any_app.admin.get("/api/audit", params=query).json()
        seen += [entry["after"]["budget"]["max_calls"] for entry in page["entries"]]
        query["cursor"] = page["next_cursor"]
    assert seen == [5, 4, 3, 2, 1]
    assert [entry["action"] for entry in audit(any_app, since=any_server.clock() - 60)] == ["app.created"]
    assert len(audit(any_app, until=any_server.clock() - 60)) == len(audit(any_app, app_id="shop")) == 5
    assert audit(any_app, action="%") == audit(any_app, actor="\0") == audit(any_app, action="\0") == []
    assert any_app.admin.get("/api/audit?cursor=x").json()["detail"].startswith("cursor: ")


def test_entries_are_kept_for_400_days(stores):
    with ThreadServer(**stores) as server:
        app = server.new_app(store_previews=False)
        for days, kept in ((399, 1), (2, 0)):
            server.clock.advance(days * DAY)
            server.run(Jobs(server.services).prune())
            with server.services.database.transaction() as connection:
                assert len(connection.execute(audit_entries.select()).all()) == len(audit(app)) == kept


def test_a_clock_that_leaps_ahead_for_a_moment_prunes_nothing(stores):
    with ThreadServer(**stores) as server:
        app, jobs = server.new_app(store_previews=False), Jobs(server.services)
        app.trip()
        assert len(app.events()) == 1
        server.clock.advance(500 * DAY)
        server.run(jobs.prune_unless_clock_leapt())
        server.clock.offset = 0
        assert (len(audit(app)), len(app.events())) == (1, 1)


def test_a_reset_works_while_the_database_is_down_and_is_recorded_afterwards(tmp_path):
    with (
        LocalRedis() as redis,
        LocalPostgres() as postgres,
        ThreadServer(data_dir=tmp_path, database_url=postgres.url, redis_url=redis.url) as server,
    ):
        app = server.new_app()
        app.guard(tool_name="search")
        postgres.stop()
        assert app.admin.delete("/api/sessions/s").status_code == 204
        postgres.start()
        entries = wait_until(lambda: app.admin.get("/api/audit").json().get("entries"))
        assert [entry["action"] for entry in entries] == ["session.reset"]


async def test_a_flush_waits_for_the_entry_that_another_is_writing():
    may_finish, written = asyncio.Event(), []

    async def write(_, *entry):
        await may_finish.wait()
        written.append(entry)

    log = AuditLog(SimpleNamespace(write=write), SimpleNamespace(is_ongoing=True))
    await log.record(Actor(1, "Ann", 0), "session.reset", Target(None))
    background = asyncio.create_task(log.flush())
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(may_finish.set)
    await log.flush()
    assert len(written) == 1
    await background


def test_a_resume_goes_by_the_budget_that_the_request_set(any_app):
    any_app.guard(usage={"cost_usd": 1}, overrides={"budget": {"max_usd": 1}})
    answer = any_app.admin.post("/api/sessions/s/resume").json()
    assert [obstacle["code"] for obstacle in answer["obstacles"]] == ["max_usd"]
    assert audit(any_app)[0]["after"]["budget_usd"] == "1"


def test_a_policy_version_is_restored_and_holds(any_app):
    any_app.set_policy(budget={"max_calls": 1})
    any_app.set_policy(budget={"max_calls": 9}, store_previews=False)
    versions = any_app.admin.get("/api/apps/shop/policy/history").json()["versions"]
    assert [version["policy"] for version in versions[1:]] == [{"budget": {"max_calls": 1}}, {}]

    restored = any_app.admin.post("/api/apps/shop/policy/restore", json={"version": versions[1]["version"]})
    assert restored.json() == policy_of(any_app) == {"budget": {"max_calls": 1}}
    assert [any_app.guard(tool_name=name).status_code for name in "ab"] == [200, 409]
    assert told(audit(any_app)[0]) == ("policy.restored", "apps/shop", versions[0]["policy"], restored.json())
    assert (
        any_app.admin.post("/api/apps/shop/policy/restore", json={"version": versions[2]["version"]}).json()
        == {}
    )


@pytest.mark.parametrize("version", ["latest", "9" * 30, "-before", "another app's", "a stop"])
def test_only_a_version_of_this_policy_can_be_restored(any_app, version):
    any_app.admin.post("/api/apps", json={"app_id": "billing"})
    any_app.admin.put("/api/apps/billing/policy", json={"store_previews": False})
    any_app.admin.post("/api/apps/shop/stop")
    ids = dict(zip(("a stop", "another app's"), (entry["id"] for entry in audit(any_app)), strict=False))
    answer = any_app.admin.post("/api/apps/shop/policy/restore", json={"version": ids.get(version, version)})
    assert (answer.status_code, policy_of(any_app)) == (404, {})


def test_the_history_page_shows_changes_and_restores(app, sign_in):
    app.set_policy(budget={"max_calls": 5})
    app.set_policy(budget={"max_calls": 7})
    admin = sign_in(app)
    history = admin.open("/apps/shop/policy/history")
    assert "budget.max_calls 5 → 7" in history.text
    assert "That version is restored" in admin.submit(history, "Restore").text
    assert policy_of(app) == {"budget": {"max_calls": 5}}


def test_names_stay_text_in_the_page_and_the_export(app, member, sign_in):
    name = '=HYPERLINK("x") <script>'
    member(app, "operator", name).post("/api/apps/shop/stop")
    admin = sign_in(app)
    page = admin.open("/audit", actor=name)
    assert (page.texts("bdi")[-1], len(page.all("tr"))) == (name, 2)
    rows = list(
        csv.DictReader(io.StringIO(admin.http.get(page.link("Export CSV")).content.decode("utf-8-sig")))
    )
    assert [(row["actor"], row["action"], row["after"]) for row in rows] == [
        (f"'{name}", "app.stopped", '{"stopped":true}')
    ]
