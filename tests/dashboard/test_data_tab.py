"""Erasing and removing from an app's Data tab."""

from playwright.sync_api import expect

from runguard.history.erasure import eraser


def test_a_customer_is_erased_only_once_the_apps_name_is_typed(app, admin):
    customer = "<b>ann</b>\nsmith"
    app.trip(customer_id=customer)
    page = admin.open("/apps/shop/data", customer_id=customer)
    refused = admin.submit(page, "Erase customer", {"confirm": "shp"})
    assert (refused.status, refused.texts(".problem")) == (
        422,
        ["Nothing was changed. To confirm, type shop."],
    )
    assert len(app.events()) == 1
    done = admin.submit(refused, "Erase customer", {"confirm": "shop"})
    assert "The customer is erased from shop: 1 session, 1 run and 1 trip." in done.text
    assert "smith" not in f"{done.url}{done.response.text}"
    assert app.events() == []


def test_a_customer_is_erased_from_all_apps_with_counts_for_each(server, app, admin):
    account = server.services.keys.known(app.admin.headers["X-RunGuard-Key"]).account
    blog, _ = (server.new_app(name, account) for name in ("blog", "wiki"))
    for each in (app, blog):
        each.trip(customer_id="ann")
    page = admin.open("/apps/shop/data", customer_id="ann")
    assert "in shop, and in no other app" in page.text
    assert "all 3 of the account's apps: blog, shop, wiki" in page.text
    refused = admin.submit(page, "Erase from all apps", {"confirm": "shop"})
    assert refused.texts(".problem") == ["Nothing was changed. To confirm, type all apps."]
    assert len(blog.events()) == 1
    done = admin.submit(refused, "Erase from all apps", {"confirm": " All  apps"})
    assert done.texts("li") == [
        "blog: 1 session, 1 run and 1 trip",
        "shop: 1 session, 1 run and 1 trip",
        "wiki: no sessions, runs or trips",
    ]
    assert app.events() == blog.events() == []


def test_a_mistyped_id_is_not_reported_as_erased(app, admin):
    app.trip("chat-1", customer_id="ann")
    page = admin.open("/apps/shop/data")
    unknown = admin.submit(page, "Erase session", {"session_id": "Chat-1", "confirm": "shop"})
    assert (unknown.status, "nothing stored for that session" in unknown.text) == (422, True)
    assert (
        "check the id" in admin.submit(page, "Erase customer", {"customer_id": "Ann", "confirm": "shop"}).text
    )
    assert admin.submit(page, "Erase customer", {"confirm": "shop"}).status == 422
    assert len(app.events()) == 1


def test_a_session_is_erased_and_the_app_removed_in_a_browser(app, page, monkeypatch):
    monkeypatch.setattr(eraser, "KEYS_SETTLE_SECONDS", 0)
    app.trip("chat-1")
    page.goto("/apps/shop/data?session_id=chat-1#session")
    page.locator("#session").get_by_label("Type shop to confirm").fill("shop")
    page.get_by_role("button", name="Erase session").click()
    expect(page.get_by_role("status")).to_contain_text(
        "The session is erased from shop: 1 session, 1 run and 1 trip."
    )
    assert app.events() == []
    page.locator("#app").get_by_label("Type shop to confirm").fill("shop")
    page.get_by_role("button", name="Remove app").click()
    expect(page.get_by_role("status")).to_contain_text("The app is removed")
    assert app.guard(tool_name="pay").status_code == 401


def test_erasing_what_a_colleague_has_just_erased_counts_nothing(app, admin):
    app.guard(tool_name="read")
    page = admin.open("/apps/shop/data", session_id="s")
    app.admin.delete("/api/sessions/s", params={"erase": True}).raise_for_status()
    page = admin.submit(page, "Erase session", {"confirm": "shop"})
    assert page.texts(".notice")[0].startswith("Nothing is stored under that id")
