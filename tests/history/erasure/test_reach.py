"""An erasure reaches all the apps that it is asked to, and nothing that only looks like its id."""

from runguard.state.base import StoreUnavailableError
from tests.history.erasure.raw import places_with, rows
from tests.history.erasure.work import add_channel, erase_customer, new_mark, settle, work


def test_a_common_id_takes_nothing_else_with_it(server, receiver):
    app, other = server.new_app(), new_mark()
    add_channel(app, receiver)
    work(app, other)
    app.guard("1", customer_id="bo", usage={"model": "gpt-4o-mini-1", "input_tokens": 1}, x_1=1, tool_nam="a")
    app.admin.post("/api/sessions/1/stop", json={"app_id": "shop"}).raise_for_status()
    app.guard(tool_calls=[{"tool_name": "a"}, 1])
    app.guard(tool_name="ask", tool_args="{{question}}")
    app.guard(customer_id="{{ mary.ann@example.com }}")
    app.http.post("/api/1")
    settle(server)

    def stored():
        found, uid = rows(server), server.services.keys.known(app.key).app.uid
        tables = "rejections", "app_activity", "notifications", "stops", "runs", "audit_entries"
        return {
            name: {repr(row) for row in found[name] if uid in row and "customer.erased" not in row}
            for name in tables
        }

    before = stored()
    assert len(before["rejections"]) == 4
    for name in ("1", "api", "template", "question", "customer_id", "gpt-4o-mini-1", "ann@example.com"):
        erase_customer(app, name)
    assert stored() == before


def test_all_apps_are_covered_and_a_failure_can_be_repeated(server, monkeypatch):
    account, mark = new_mark(), new_mark()
    blog, shop, _ = (server.new_app(name, account) for name in ("blog", "shop", "wiki"))
    strangers = server.new_app()
    for app in (blog, shop):
        app.trip(mark, tool_args=mark, customer_id="a/b")
    strangers.trip(customer_id="a/b")
    assert shop.http.delete("/api/customers/a/b").status_code == 403
    sessions = server.services.guard.sessions
    forget = sessions.forget

    async def fail_in_shop(app, keys):
        if app.app_id == "shop":
            raise StoreUnavailableError("It is down.")
        await forget(app, keys)

    with monkeypatch.context() as patch:
        patch.setattr(sessions, "forget", fail_in_shop)
        assert shop.admin.delete("/api/customers/a/b").status_code == 503
    blog.trip(f"{mark}-again", customer_id="a/b")
    answer = shop.admin.delete("/api/customers/a/b").raise_for_status().json()["apps"]
    assert answer[0] == {"app_id": "blog", "sessions": 1, "runs": 1, "trips": 1}
    assert [(each["app_id"], each["sessions"]) for each in answer[1:]] == [("shop", 1), ("wiki", 0)]
    assert places_with(server, mark) == []
    assert len(strangers.events()) == 1
