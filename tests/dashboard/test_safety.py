"""Users' text stays text, accounts stay apart, and an outage gets a page that explains it."""

from runguard.dashboard.routes import PAGES
from tests.dashboard.visitor import policy_of
from tests.support.backends import LocalPostgres, LocalRedis, new_database, wait_until
from tests.support.servers import DEAD_URL, ThreadServer

MARKUP = "\"'></title></textarea></code><injected onload=x> <!channel> {% raw %} &amp;"


def add_channel(app, **fields):
    channel = {"kind": "slack", "url": DEAD_URL} | fields
    return app.admin.post(f"/api/apps/{app.app_id}/channels", json=channel).raise_for_status().json()["id"]


def crawl(visitor):
    """Every page that links lead to, by its address."""
    pages, waiting = {}, ["/"]
    while waiting:
        if (
            (path := waiting.pop().partition("#")[0])
            and path not in pages
            and ".json" not in path
            and ".csv" not in path
        ):
            pages[path] = visitor.open(path)
            waiting += [anchor["href"] for anchor in pages[path].all("a")]
    return pages


def test_markup_stays_text_on_every_page_and_no_link_is_dead(any_app, sign_in):
    app = any_app
    add_channel(app, name=MARKUP)
    app.admin.post("/api/apps/shop/keys", json={"name": MARKUP}).raise_for_status()
    app.set_policy(spiral={"polling_tools": [MARKUP + "!"]}, delegation={"max_total": 0})
    app.guard(
        MARKUP, run_id="another", results={"tool_name": MARKUP, "output": MARKUP + "\0", "status_code": 500}
    )
    app.guard(MARKUP, run_id=MARKUP, customer_id=MARKUP, usage={"model": MARKUP, "input_tokens": 10})
    app.trip(MARKUP, MARKUP, {MARKUP: MARKUP}, run_id=MARKUP)
    assert app.guard(MARKUP, worker=MARKUP, tool_args=MARKUP).status_code == 409
    assert app.guard("{{" + MARKUP + "}}").status_code == 422
    admin = sign_in(app)

    pages = crawl(admin) | {
        "search": admin.open("/trips", q=MARKUP, app_id=MARKUP, reason=MARKUP, done=MARKUP)
    }
    for path, page in pages.items():
        assert page.status == 200 and not page.all("injected"), path
        assert not [e for e in page.walk() if {"onload", "style"} & e.attributes.keys()], path
        assert all(
            e[name][0] in "/#" for e in page.walk() for name in {"href", "src"} & e.attributes.keys()
        ), path
    showing = {page.url.path.split("/")[-1] for page in pages.values() if "<injected onload=x>" in page.text}
    assert showing >= {
        "",
        "spend",
        "trips",
        "sessions",
        "keys",
        "alerts",
        "policy",
        "setup",
        *(e["id"] for e in app.events()),
    }


def test_an_account_reaches_nothing_of_anothers(any_server, sign_in):
    owner, stranger = any_server.new_app("shop", "dashboard-owner"), any_server.new_app("shop")
    any_server.new_app("private-app", "dashboard-owner")
    channel_id = add_channel(owner, name="private-channel")
    key_id = owner.admin.get("/api/apps/shop/keys").json()["keys"][0]["id"]
    event_id = owner.trip("private-session", "private-tool")["event_id"]
    owner.guard("private-session", guard_types="private-check")
    visitor = sign_in(stranger)

    for page in PAGES:
        owned = event_id if "trips" in page.path else key_id if "keys" in page.path else channel_id
        paths = [page.path.format(app_id="shop", id=owned)] if "{id}" in page.path else []
        paths += [page.path.format(app_id="private-app", id=owned)] if "{app_id}" in page.path else []
        for path in paths:
            answer = visitor.post(path, setting="mode") if page.method == "POST" else visitor.open(path)
            assert answer.status == 404, path
    visitor.post("/sessions/reset?app_id=shop&id=private-session")

    assert "No live session" in visitor.open("/sessions", id="private-session").text
    texts = [page.text for page in crawl(visitor).values()]
    texts += [visitor.http.get(f"/trips.{kind}").text for kind in ("csv", "jsonl")]
    assert not [text for text in texts if "private-" in text]
    assert owner.session("private-session")["runs"] and policy_of(owner) == {}
    assert len(owner.admin.get("/api/apps/shop/channels").json()["channels"]) == 1


def test_without_redis_the_history_still_works(tmp_path, sign_in):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        app = server.new_app(budget={"app_daily_usd": 5})
        admin, path = sign_in(app), f"/trips/{app.trip()['event_id']}"
        assert admin.open(path).status == 200
        redis.stop()
        assert "Spend cannot be read" not in admin.open("/").text
        assert "what came next is unknown" in admin.open(path).text
        page = admin.open("/sessions", id="s")
        assert page.texts("h2")[0] == "This session cannot be read now"


def test_without_the_database_a_page_says_so_and_the_sign_in_survives(tmp_path, sign_in):
    with (
        LocalPostgres() as postgres,
        ThreadServer(data_dir=tmp_path, database_url=new_database(postgres.url)) as server,
    ):
        app = server.new_app()
        admin = sign_in(app)
        postgres.stop()
        for page in (admin.open("/"), admin.open("/trips.csv")):
            assert (page.status, page.texts("h1")) == (503, ["The database is not answering"])
            assert "127.0.0.1" not in page.text
        page = sign_in(url=app.url).sign_in(app.admin_key)
        assert page.status == 503 and "so you are not signed in" in page.text
        assert app.admin_key not in page.response.text
        postgres.start()
        wait_until(lambda: admin.open("/").texts("h1") == ["Overview"])
