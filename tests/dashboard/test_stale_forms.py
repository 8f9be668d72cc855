"""A form changes only what its user changed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.dashboard.visitor import policy_of
from tests.support.servers import DEAD_URL

CAPS, CAPS_PAGE = "/api/apps/shop/customers/acme", "/spend?app_id=shop&customer_id=acme"
PROVIDER_KEYS = "/account/provider-keys"


def set_caps(app, **caps):
    app.admin.put(CAPS, json=caps).raise_for_status()


def caps_of(app):
    caps = app.admin.get(CAPS).json()
    return caps["daily_usd"], caps["monthly_usd"]


def audit_of(app):
    return app.admin.get("/api/audit").json()["entries"]


def difference_on(page):
    assert page.status == 409
    [notice] = [element for element in page.all(".notice") if element.attributes.get("id") == "stale"]
    return notice.texts("li")


def test_stale_caps_are_refused_and_saving_again_keeps_both_changes(page, app):
    set_caps(app, daily_usd=5, monthly_usd=50)
    page.goto(CAPS_PAGE)
    set_caps(app, daily_usd=5, monthly_usd=80)
    page.get_by_label("Daily cap").fill("7")
    page.get_by_role("button", name="Save caps").click()
    expect(page.locator("#stale li")).to_have_text(["monthly_usd 50 → 80"])
    expect(page.get_by_label("Daily cap")).to_have_value("7")
    assert caps_of(app) == ("5", "80")
    page.get_by_role("button", name="Save caps").click()
    expect(page.get_by_role("status")).to_contain_text("caps are saved")
    assert caps_of(app) == ("7", "80")


def test_a_mistake_in_a_stale_form_hides_nothing(app, admin):
    page = admin.open(CAPS_PAGE)
    set_caps(app, daily_usd=3)
    page = admin.submit(page, "Save caps", {"daily_usd": "lots"})
    assert difference_on(page) == ["daily_usd not set → 3"] and page.all(".problem")
    assert "replaces theirs for daily_usd" in page.text


def test_of_forms_that_arrive_together_one_is_saved(any_app, sign_in):
    admin = sign_in(any_app)
    event_id = any_app.trip()["event_id"]
    for path, button, field, fixed in (
        (CAPS_PAGE, "Save caps", "daily_usd", {}),
        ("/account/policy", "Save policy", "budget.max_usd", {}),
        (f"/trips/{event_id}", "Mark wrong", "note", {"verdict": "wrong"}),
    ):
        form = admin.open(path).form(button)
        with ThreadPoolExecutor(3) as pool:
            answers = pool.map(admin.send, [form] * 3, [fixed | {field: text} for text in "123"])
            assert sorted(answer.status for answer in answers) == [200, 409, 409], path


@pytest.mark.parametrize("owner", ["/apps/shop", "/account"])
def test_a_stale_policy_form_and_a_stale_restore_are_refused(app, admin, owner):
    def patch(**budget):
        return app.admin.patch(f"/api{owner}/policy", json={"budget": budget}).raise_for_status().json()

    patch(max_usd=1)
    form, history = admin.open(f"{owner}/policy"), admin.open(f"{owner}/policy/history")
    patch(max_usd=2)
    form = admin.submit(form, "Save policy", {"budget.max_calls": "9"})
    history = admin.submit(history, "Restore")
    assert difference_on(form) == difference_on(history) == ["budget.max_usd 1 → 2"]
    assert patch() == {"budget": {"max_usd": "2"}}

    admin.submit(form, "Save policy")
    assert patch() == {"budget": {"max_usd": "2", "max_calls": 9}}
    history = admin.submit(history, "Restore")
    assert difference_on(history) == ["budget.max_calls not set → 9"]
    assert "That version is restored" in admin.submit(history, "Restore").text


def test_a_stale_mark_is_refused_and_keeps_its_note(app, admin):
    event_id = app.trip()["event_id"]
    page = admin.open(f"/trips/{event_id}")
    app.admin.put(f"/api/events/{event_id}/verdict", json={"verdict": "right", "note": "It\nlooped"})
    page = admin.submit(page, "Mark wrong", {"verdict": "wrong", "note": "It was polling"})
    assert difference_on(page) == ["verdict not set → right", "note not set → It looped"]
    admin.submit(page, "Mark wrong", {"verdict": "wrong"})
    assert [(event["verdict"], event["verdict_note"]) for event in app.events()] == [
        ("wrong", "It was polling")
    ]


def test_a_provider_key_that_the_page_did_not_show_is_neither_replaced_nor_removed(server, app, admin):
    def store(upstream):
        server.clock.advance(1)
        app.admin.put(f"/api{PROVIDER_KEYS}/{upstream}", json={"key": "theirs"}).raise_for_status()

    store("openai")
    page, typed = admin.open(PROVIDER_KEYS), {"upstream": "openai", "provider_key": "my-secret"}
    store("openai")
    before = audit_of(app)
    assert difference_on(admin.submit(page, "Remove"))
    refusal = admin.submit(page, "Store key", typed)
    assert difference_on(refusal) and "my-secret" not in refusal.response.text and audit_of(app) == before
    store("anthropic")
    assert "The key is stored" in admin.submit(refusal, "Store key", typed).text


def test_an_untouched_form_changes_nothing(page, app):
    app.set_policy(
        stop_message="Sorry.\r\nCall us. ", spiral={"ignore_tools": ["a, b"]}, budget={"max_usd": 1.5}
    )
    set_caps(app, daily_usd="unlimited", monthly_usd="0.005")
    event_id = app.trip()["event_id"]
    app.admin.put(f"/api/events/{event_id}/verdict", json={"verdict": "right", "note": "One\ntwo"})
    before, policy = audit_of(app), policy_of(app)
    for path in ("/apps/shop/policy", "/account/policy", CAPS_PAGE):
        page.goto(path)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text("Nothing was changed")
    page.goto(f"/trips/{event_id}")
    page.get_by_text("Change the mark").click()
    page.get_by_role("button", name="Mark right").click()
    expect(page.get_by_role("status")).to_contain_text("marked right")
    assert audit_of(app) == before

    page.goto("/apps/shop/policy")
    page.get_by_label("Max calls").fill("9")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("The policy is saved")
    assert policy_of(app) == policy | {"budget": {"max_usd": "1.5", "max_calls": 9}}


@pytest.mark.parametrize("typed", ["acme ", "\tacme\u00a0", "acme\u200b"])
def test_a_customer_is_found_through_stray_white_space_and_keeps_their_caps(page, app, typed):
    set_caps(app, daily_usd=5, monthly_usd=50)
    page.goto("/spend")
    page.get_by_label("Customer id").fill(typed)
    page.get_by_role("button", name="Find").click()
    expect(page.get_by_label("Monthly cap")).to_have_value("50")
    page.get_by_label("Daily cap").fill("6")
    page.get_by_role("button", name="Save caps").click()
    expect(page.get_by_role("status")).to_contain_text("caps are saved")
    assert caps_of(app) == ("6", "50")


def test_an_id_in_an_address_is_trimmed_as_the_doors_trim_it(app, admin):
    app.trip("chat ", customer_id="acme ")
    set_caps(app, daily_usd=5)
    assert (
        admin.open("/spend", app_id="shop ", customer_id=" acme\n").form("Save caps").values()["daily_usd"]
        == "5"
    )
    assert len(admin.open("/trips", customer_id="acme ").all(".cover")) == 1
    assert len(app.admin.get("/api/events", params={"customer_id": "acme "}).json()["events"]) == 1
    assert app.admin.get("/api/sessions/chat%20").is_success


def test_a_price_that_was_set_meanwhile_is_not_replaced_unasked(app, admin):
    app.guard(usage={"model": "own", "input_tokens": 10})
    page = admin.open("/apps/shop/setup")
    app.set_policy(budget={"prices": {"own": {"input_mtok": 1, "output_mtok": 2}}})
    page = admin.submit(page, "Set price", {"input_mtok": "3", "output_mtok": "4"})
    assert difference_on(page) == ["input_mtok not set → 1", "output_mtok not set → 2"]
    admin.submit(page, "Set price")
    assert policy_of(app)["budget"]["prices"] == {"own": {"input_mtok": "3", "output_mtok": "4"}}


def test_a_stale_page_does_not_end_the_secret_that_a_rotation_still_honours(app, admin):
    app.admin.post("/api/apps/shop/channels", json={"kind": "webhook", "url": DEAD_URL}).raise_for_status()
    mine, theirs = admin.open("/apps/shop/alerts"), admin.open("/apps/shop/alerts")
    assert admin.submit(theirs, "Make a new secret").status == 200
    before, refusal = audit_of(app), admin.submit(mine, "Make a new secret")
    assert difference_on(refusal) and audit_of(app) == before
    assert "Copy the signing secret" in admin.submit(refusal, "Make a new secret").text


def test_the_plots_fade_while_they_are_behind_and_go_when_they_cannot_follow(page, app):
    app.guard(tool_name="read", usage={"cost_usd": 2})
    page.goto("/apps/shop/policy")
    plot, field, held = page.locator("[id='budget.max_usd-spread']"), page.get_by_label("Max USD"), []
    page.route("**/preview", lambda route: held.append(route))

    def type_limit(text):
        field.fill(text)
        while not held:
            page.wait_for_timeout(50)
        return held.pop()

    request = type_limit("1")
    expect(plot).to_have_css("opacity", "0.3")
    request.fulfill(status=409, body="")
    expect(page.locator("#verdict")).to_contain_text("No preview")
    expect(plot).to_be_hidden()
    type_limit("1.5").continue_()
    expect(plot.get_by_text("limit $1.50")).to_be_visible()
    expect(plot).to_have_css("opacity", "1")

    page.unroute("**/preview")
    page.get_by_label("Ignore tools").first.fill("read")
    expect(page.locator("[id='spiral.sensitivity-spread']")).to_contain_text(
        "leaves out your change to spiral.ignore_tools"
    )
