"""Forms that are sent twice, sent late, or left unsaved."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from runguard.accounts.logins import LOGIN_SECONDS
from runguard.accounts.submissions import KEPT_SECONDS
from runguard.history.all_tables import metadata
from tests.dashboard.crawler import crawl, furnish, team_key
from tests.dashboard.reverse_proxy import ReverseProxy
from tests.dashboard.visitor import policy_of
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL, ThreadServer

TYPED = {"budget.max_usd": "2.5", "stop_message": 'Sorry, "<b>" & 退', "spiral.ignore_tools": "one\r\ntwo"}
SAVED = {
    "budget": {"max_usd": "2.5"},
    "stop_message": TYPED["stop_message"],
    "spiral": {"ignore_tools": ["one", "two"]},
}
CLICK_AGAIN_ONCE_A_KEY_IS_MADE = """(button, adminKey) => {
  const list = () => fetch("/api/apps/shop/keys", { headers: { "X-RunGuard-Key": adminKey } });
  setTimeout(async () => {
    button.click();
    while ((await (await list()).json()).keys.length < 2);
    button.click();
  }, 50);
}"""


def count(app, path):
    return len(app.admin.get(path).json()[path.rpartition("/")[2]])


def secret_on(page):
    return page.all(".copyable")[0].all("pre")[0].text


def every_row(connection):
    return repr([connection.execute(select(table)).all() for table in metadata.sorted_tables])


def test_a_form_that_reaches_two_servers_at_once_takes_effect_once(stores, sign_in):
    with (
        ThreadServer(**stores, allow_private_urls=True) as one,
        ThreadServer(**stores, allow_private_urls=True) as other,
        ThreadPoolExecutor(4) as pool,
    ):
        app = one.new_app()
        here, there = sign_in(app), sign_in(url=other.url)
        there.http.cookies = here.http.cookies

        def click_often(path, button, fields, listing):
            page, before = here.open(path), count(app, listing)
            answers = list(pool.map(lambda visitor: visitor.submit(page, button, fields), [here, there] * 2))
            assert ([answer.status for answer in answers], count(app, listing)) == ([200] * 4, before + 1)
            return answers

        answers = click_often("/apps", "Create app", {"app_id": "new"}, "/api/apps")
        assert {answer.url.path for answer in answers} == {"/apps/new/keys"}
        for form in (
            ("/apps/shop/alerts", "Add Webhook", {"url": DEAD_URL}, "/api/apps/shop/channels"),
            ("/apps/shop/keys", "Create key", {}, "/api/apps/shop/keys"),
            ("/team", "Create key", {"name": "Support"}, "/api/keys"),
        ):
            [secret] = {secret_on(answer) for answer in click_often(*form)}
            assert secret not in one.run(one.services.database.read(every_row))
        assert app.http.get("/api/keys", headers={"X-RunGuard-Key": secret}).is_success


def test_what_is_no_second_click_takes_effect_again(server, app, admin):
    page = admin.open("/apps/shop/keys")
    keys = [admin.submit(page, "Create key"), admin.submit(page, "Create key", {"name": "other values"})]
    keys.append(admin.submit(keys[0], "Create key"))
    keys += [admin.submit(page, "Create key", {"form_id": ""}) for _ in range(2)]
    server.clock.advance(KEPT_SECONDS + 1)
    keys.append(admin.submit(page, "Create key"))
    assert len({secret_on(answer) for answer in keys}) == 6


def test_a_refused_form_can_be_sent_again_as_it_is(app, admin):
    page = admin.open("/apps")
    app.admin.post("/api/apps", json={"app_id": "new"}).raise_for_status()
    assert admin.submit(page, "Create app", {"app_id": "new"}).status == 422
    app.admin.delete("/api/apps/new").raise_for_status()
    assert admin.submit(page, "Create app", {"app_id": "new"}).url.path == "/apps/new/keys"


def test_a_double_click_on_a_slow_link_shows_the_one_key(app, browser):
    with ReverseProxy() as proxy, browser.new_context(base_url=proxy.url) as context:
        proxy.mount("", app.url)
        page = context.new_page()
        page.goto("/apps/shop/keys")
        page.get_by_label("admin key").fill(app.admin_key)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Create key").wait_for()

        proxy.link_is_clear.clear()
        # The test cannot reach into a page that is navigating, so the page clicks by itself.
        page.get_by_role("button", name="Create key").evaluate(CLICK_AGAIN_ONCE_A_KEY_IS_MADE, app.admin_key)
        wait_until(lambda: proxy.answered_posts.count("/apps/shop/keys") == 2)
        proxy.link_is_clear.set()
        key = page.locator("[data-shown-once] pre").inner_text()
    assert count(app, "/api/apps/shop/keys") == 2
    assert app.http.post("/api/guard", json={"session_id": "s"}, headers={"X-RunGuard-Key": key}).is_success


@pytest.mark.parametrize("ending", ["expiry", "sign-out in another tab"])
def test_typed_values_survive_the_end_of_the_login(server, app, admin, ending):
    page = admin.open("/apps/shop/policy")
    if ending == "expiry":
        server.clock.advance(LOGIN_SECONDS + 1)
    else:
        admin.submit(page, "Sign out")
    admin.http.headers["Referer"] = str(page.url)

    page = admin.submit(page, "Save policy", TYPED)
    assert page.status == 403 and "Your login has ended" in page.text
    admin.open("/sign-in")  # in another tab
    page = admin.submit(page, "Sign in", {"key": "rga_wrong"})
    page = admin.submit(page, "Sign in", {"key": app.admin_key, "csrf": "of a lost cookie"})
    page = admin.submit(page, "Sign in", {"key": app.admin_key})
    assert TYPED["stop_message"] in page.text and page.link("Discard it") == "/apps/shop/policy"
    assert policy_of(app) == {}

    assert "The policy is saved" in admin.submit(page, "Send it now").text
    assert policy_of(app) == SAVED


def test_a_form_of_an_earlier_login_waits_for_a_confirmation(app, admin):
    page = admin.open("/apps/shop/policy")
    admin.sign_in(app.admin_key, "/sign-in")
    page = admin.submit(page, "Save policy", TYPED)
    assert (page.status, policy_of(app)) == (403, {})
    admin.submit(page, "Send it now")
    assert policy_of(app) == SAVED


def test_a_lower_role_sees_the_held_values_and_cannot_send_them(app, admin):
    page = admin.open("/apps")
    admin.submit(page, "Sign out")
    page = admin.submit(page, "Create app", {"app_id": "typed-name"})
    page = admin.submit(page, "Sign in", {"key": team_key(app, "viewer")})
    assert "typed-name" in page.text and page.texts("button") == ["Sign out"]


@pytest.mark.parametrize(
    "header", [{"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://example.com"}, {"Origin": "null"}]
)
def test_another_sites_form_is_not_held(app, admin, sign_in, header):
    for visitor in (admin, sign_in(url=app.url)):
        answer = visitor.http.post("/apps", data={"csrf": "x", "app_id": "planted"}, headers=header)
        assert "planted" not in answer.text


def test_signing_in_ends_the_login_that_it_replaces(app, admin, sign_in):
    copy = sign_in(url=app.url)
    copy.http.cookies = dict(admin.http.cookies)
    assert copy.open("/").url.path == "/"
    assert admin.sign_in(app.admin_key, "/sign-in").url.path == "/"
    assert copy.open("/").url.path == "/sign-in"


def test_back_does_not_bring_back_an_unsaved_choice(page, app):
    page.goto("/apps/shop/policy")
    modes = page.get_by_role("radiogroup", name="Budget")
    modes.get_by_label("Off").check()
    page.get_by_role("link", name="Keys", exact=True).click()
    expect(page).to_have_url(re.compile("/keys$"))
    page.go_back()
    page.get_by_label("Max USD").fill("2.5")
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_role("status")).to_contain_text("The policy is saved")
    assert policy_of(app) == {"budget": {"max_usd": "2.5"}}


def test_every_form_is_safe_from_a_second_click_and_from_back(server, app, admin):
    furnish(server, app)
    forms = [form for page in crawl(admin).values() for form in page.all("form")]
    posting = [form for form in forms if form.attributes.get("method") == "post"]
    assert {form["action"] for form in posting if not form.values().get("form_id")} == {"/sign-out"}

    def is_editable(field):
        return field.tag in ("input", "select", "textarea") and field.attributes.get("type") != "hidden"

    editable = [form for form in forms if any(map(is_editable, form.walk()))]
    assert {form["action"] for form in editable if form.attributes.get("autocomplete") != "off"} == set()


def test_set_up_in_the_top_bar_opens_the_app_in_view(app, admin):
    event_id = app.trip()["event_id"]
    app.admin.post("/api/apps", json={"app_id": "newest"}).raise_for_status()
    for path in (
        "/apps/shop/policy",
        "/?app_id=shop",
        "/spend?app_id=shop",
        f"/trips/{event_id}",
        "/sessions?id=s",
    ):
        assert admin.open(admin.open(path).link("Set-up")).url.path == "/apps/shop/setup", path
    assert admin.open("/trips", app_id="no such app").link("Set-up") == "/setup"


def test_a_refusal_has_a_title_that_fits(app, admin):
    refusal = admin.post("/sessions/resume?app_id=shop&id=s", add_usd="lots")
    assert (refusal.status, refusal.texts("h1")) == (422, ["Nothing was changed"])
    assert admin.open("/trips/missing").texts("h1") == ["Nothing here"]
