"""A removed app leaves nothing but its entries in the audit log."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from runguard.accounts.queries import AppRow
from runguard.history.all_tables import metadata
from runguard.history.erasure import portions
from runguard.history.erasure.app_removal import tables_to_empty
from runguard.state.base import StoreUnavailableError
from tests.history.erasure.raw import places_with, rows
from tests.history.erasure.work import add_channel, new_mark, queues_held, settle, usage, work
from tests.support.backends import wait_until
from tests.support.upstream import Say

HOLD_NOTHING_OF_AN_APP = {
    "account_policy_urls",
    "accounts",
    "customer_caps_revision",
    "directory_revision",
    "price_lists",
    "provider_keys",
    "spend_sources",
    "submissions",
    "tombstones",
}


def test_every_table_is_emptied_of_a_removed_app_or_holds_nothing_of_one():
    emptied = {*tables_to_empty(AppRow("uid", 1, "shop", {}, datetime.min)), metadata.tables["apps"]}
    for table in metadata.sorted_tables:  # parents come first
        if any(key.ondelete == "CASCADE" and key.column.table in emptied for key in table.foreign_keys):
            emptied.add(table)
    left = metadata.tables.keys() - {table.name for table in emptied}
    assert left == HOLD_NOTHING_OF_AN_APP | {"audit_entries"}


def uid_of(server, app):
    return server.services.keys.known(app.key).app.uid


def places_of_app(server, uid):
    """Apart from the audit log, and the ledger's amounts and hashes, which expire by themselves."""
    kept = ("table audit_entries", "file ", "state state_ledger")
    return {
        place
        for place in places_with(server, uid)
        if not (place.startswith(kept) or place.endswith(("}:ledger", "}:holds")) or "}:o:" in place)
    }


def test_a_removed_app_leaves_nothing_and_its_name_starts_empty(server, receiver, monkeypatch):
    monkeypatch.setattr(portions, "ROWS", 2)
    account, mark = new_mark(), new_mark()
    neighbour = server.new_app("blog", account)
    namesake = server.new_app("shop")
    for other in (neighbour, namesake):
        work(other, new_mark())
    settle(server)
    app = server.new_app("shop", account, budget={"app_daily_usd": 100})
    before = {name: len(held) for name, held in rows(server).items()}
    add_channel(app, receiver)
    work(app, mark)
    settle(server)
    uid = uid_of(server, app)

    with queues_held(server, monkeypatch):
        app.trip(f"{mark}-queued", tool_args=mark, usage={"cost_usd": 1})
        assert app.admin.delete("/api/apps/shop").status_code == 204

    assert app.guard(tool_name="pay").status_code == 401
    assert (places_with(server, mark), places_of_app(server, uid)) == ([], set())
    after = {name: len(held) for name, held in rows(server).items()}
    for name in (
        "events",
        "event_details",
        "trip_counts",
        "folded_trips",
        "deliveries",
        "runs",
        "spend",
        "stops",
    ):
        assert after[name] == before[name], name
    entry = app.admin.get("/api/audit").json()["entries"][0]
    assert (entry["action"], entry["target"]) == ("app.removed", "apps/shop")
    assert entry["before"] == {"trips": 3, "runs": 4, "keys": 1, "channels": 1}
    assert app.admin.delete("/api/apps/shop").status_code == 404
    assert [len(other.events()) for other in (neighbour, namesake)] == [3, 3]
    again = server.new_app("shop", account)
    assert (again.events(), usage(again), again.admin.get("/api/runs?app_id=shop").json()["runs"]) == (
        [],
        [],
        [],
    )
    assert again.trip()["event_id"] == again.events()[0]["id"]


def test_a_call_in_flight_stores_nothing_for_a_removed_app(server, upstream):
    app, mark, gate = server.new_app(openai_upstream=upstream.url), new_mark(), threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    uid, body = uid_of(server, app), {"model": "gpt-5", "messages": [{"role": "user", "content": mark}]}
    with ThreadPoolExecutor() as pool:
        answers = [
            pool.submit(
                app.http.post, "/v1/chat/completions", json=body, headers={"Authorization": "Bearer k", **own}
            )
            for own in ({"X-Session-ID": mark, "X-Customer-ID": mark}, {})
        ]
        try:
            wait_until(lambda: len(upstream.requests) == 2)
            assert app.admin.delete("/api/apps/shop").status_code == 204
        finally:
            gate.set()
        assert [answer.result().status_code for answer in answers] == [200, 200]
    settle(server)
    assert places_with(server, mark) == []
    assert not [place for place in places_of_app(server, uid) if place.startswith("table")]


def test_a_removal_that_fails_has_revoked_the_keys_and_can_be_repeated(server, monkeypatch):
    app, mark = server.new_app(), new_mark()
    work(app, mark)

    def fail(*_):
        raise StoreUnavailableError("It is down.")

    with monkeypatch.context() as patch:
        patch.setattr(server.services.guard.sessions, "forget", fail)
        assert app.admin.delete("/api/apps/shop").status_code == 503
    assert app.guard(tool_name="pay").status_code == 401
    assert app.admin.delete("/api/apps/shop").status_code == 204
    assert places_with(server, mark) == []
