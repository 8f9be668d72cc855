import pytest

from tests.dashboard import stories


def refusal(app, session_id="s"):
    return app.guard(session_id, tool_name="read").json().get("reason")


def test_a_session_is_stopped_and_resumed_from_its_page(any_app, sign_in):
    session_id = "chat/7 ü&x=1#\nend"
    any_app.guard(session_id, usage={"cost_usd": 3})
    admin = sign_in(any_app)
    page = admin.submit(admin.open("/sessions", id=session_id), "Stop session")
    assert page.url.path == "/sessions" and "The session is stopped" in page.text
    assert (refusal(any_app, session_id), refusal(any_app, "other")) == ("stopped", None)
    for path in ("/", "/runs", "/stops", "/apps/shop/keys"):
        assert "chat/7 ü&x=1# end of shop was stopped" in admin.open(path).texts(".stop-sign")[0], path
    assert "1 session stopped" in admin.open("/apps").text

    page = admin.submit(page, "Resume session")
    assert "The session is resumed" in page.text and page.all(".stop-sign") == []
    assert page.stats["Spent"] == "$3.00" and refusal(any_app, session_id) is None


def test_an_app_is_stopped_from_the_list_and_resumed_from_the_overview(any_app, sign_in):
    admin = sign_in(any_app)
    page = admin.submit(admin.open("/apps"), "Stop app")
    assert page.url.path == "/apps" and "Stopped" in page.texts(".badge")
    assert refusal(any_app, "never seen") == "stopped"
    assert "All agents of shop" in admin.open("/apps/shop/policy").text
    page = admin.submit(admin.open("/", days=7), "Resume app")
    assert (page.url.path, page.url.params["days"], page.all(".stop-sign")) == ("/", "7", [])
    assert refusal(any_app, "never seen") is None


def test_a_resume_that_is_not_enough_says_so_and_offers_more_budget(app, admin):
    stories.spent_budget(app)
    page = admin.submit(admin.open("/sessions", id="s"), "Resume session")
    assert "has spent $12.00 of its $10.00 budget" in page.texts(".stop-sign")[0]
    page = admin.submit(page, "Resume session", {"add_usd": "5"})
    assert (page.stats["Spent"], page.stats["Left"]) == ("$12.00", "$3.00")
    assert page.texts(".limit-key") == ["limit $15.00"]
    assert refusal(app) is None


def test_a_session_of_a_stopped_app_needs_the_app_resumed_too(app, admin):
    admin.post("/sessions/stop?app_id=shop&id=s")
    admin.post("/apps/shop/stop")
    page = admin.post("/sessions/resume?app_id=shop&id=s")
    assert refusal(app) == "stopped"
    admin.submit(page, "Resume app")
    assert refusal(app) is None


@pytest.mark.parametrize("amount", ["-1", "lots", "NaN", "sNaN", "Infinity", "1e99"])
def test_a_bad_amount_resumes_nothing(app, admin, amount):
    admin.post("/sessions/stop?app_id=shop&id=s")
    page = admin.post("/sessions/resume?app_id=shop&id=s", add_usd=amount)
    assert page.status == 422 and "such as 2.50" in page.text
    assert refusal(app) == "stopped"


def test_a_missing_session_id_does_not_stop_the_whole_app(app, admin):
    assert admin.post("/sessions/stop?app_id=shop&id=").status == 404
    assert refusal(app) is None


@pytest.mark.parametrize("elsewhere", ["//127.0.0.1:1", "http://127.0.0.1:1/", "/\\127.0.0.1:1"])
def test_a_button_returns_only_to_this_server(app, admin, elsewhere):
    assert admin.post(f"/apps/shop/stop?next={elsewhere}").url == f"{app.url}/runs?done=app_stopped"


def test_many_stopped_sessions_fold_into_a_link(app, admin):
    for number in range(5):
        admin.post(f"/sessions/stop?app_id=shop&id=s{number}")
    page = admin.open("/")
    assert len(page.all(".stop-sign")) == 3
    assert len(admin.open(page.link("All 5 stopped sessions")).all(".stop-sign")) == 5


def test_a_stranger_neither_sees_nor_lifts_a_stop(server, sign_in):
    owner = server.new_app("shop", "controls-owner")
    sign_in(owner).post("/apps/shop/stop")
    stranger = sign_in(server.new_app("shop"))
    assert stranger.open("/").all(".stop-sign") == []
    stranger.post("/apps/shop/resume")
    assert refusal(owner) == "stopped"


@pytest.mark.parametrize(
    ("path", "button", "second"),
    [
        ("/sessions?id=s", "Stop session", "it was stopped already"),
        ("/apps", "Stop app", "it was stopped already"),
        ("/sessions?id=s", "Reset session", "the session is no longer live"),
        ("/apps/shop/keys", "Revoke", "the key was revoked already"),
    ],
)
def test_a_button_that_a_colleague_has_just_pressed_says_so(app, sign_in, path, button, second):
    app.guard(tool_name="read")
    visitors = sign_in(app), sign_in(app)
    pages = [visitor.open(path) for visitor in visitors]
    first, late = (visitor.submit(page, button) for visitor, page in zip(visitors, pages, strict=True))
    assert "Nothing was" not in first.texts(".notice")[0]
    assert second in late.texts(".notice")[0] and "warn" in late.all(".notice")[0]["class"]


def test_a_resume_of_what_is_not_stopped_says_so(app, admin):
    assert "neither stopped nor live" in admin.post("/sessions/resume?app_id=shop&id=gone").text
    assert "the app was not stopped" in admin.post("/apps/shop/resume").text
