from tests.dashboard import stories


def test_a_live_session_is_found_and_reset(any_app, sign_in):
    session_id = "chat/7 ü&x=1#\nend"
    refusal = stories.spent_budget(any_app, session_id)
    admin = sign_in(any_app)
    page = admin.open("/sessions", id=f" {session_id} ")
    assert (page.stats["Spent"], page.stats["Left"]) == ("$12.00", "$0.00")
    assert page.link("See why it was halted") == f"/trips/{refusal['event_id']}"

    page = admin.submit(page, "Reset session")
    assert "The session is reset" in page.text and page.texts(".cover") == ["Budget"]
    assert "No live session has this id" in admin.open("/sessions", id=session_id).text
    assert any_app.guard(session_id, tool_name="read").status_code == 200


def test_an_id_in_two_apps_offers_both(server, sign_in):
    shop, desk = server.new_app("shop", "dashboard-twins"), server.new_app("desk", "dashboard-twins")
    shop.guard(usage={"cost_usd": 1})
    desk.guard(usage={"cost_usd": 2})
    admin = sign_in(shop)
    page = admin.open(admin.open("/sessions", id="s").link("desk"))
    assert page.stats["Spent"] == "$2.00"
    admin.submit(page, "Reset session")
    assert admin.open("/sessions", id="s").stats["Spent"] == "$1.00"


def test_each_checks_state_is_shown(app, admin):
    stories.failing_service(app)
    app.guard(worker="writer", tool_args="Draft it", context={"tokens": 4200})
    facts = " ".join(admin.open("/sessions", id="s").texts(".facts"))
    for fact in ("Host api.example.com", "Open yes", "writer: 1", "Peak 4,200"):
        assert fact in facts
