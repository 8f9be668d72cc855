"""The account's channels on the pages."""

import uuid

from tests.alerts.conftest import receivers  # noqa: F401
from tests.alerts.test_account import CHANNELS, settled


def test_the_pages_show_an_inherited_channel_and_its_trouble_once(server, receivers, sign_in):  # noqa: F811
    account = uuid.uuid4().hex
    shop, _ = server.new_app("shop", account), server.new_app("blog", account)
    channel = shop.admin.post(
        CHANNELS, json={"kind": "slack", "url": receivers(404).url, "name": "Ops"}
    ).json()
    event_id = shop.trip()["event_id"]
    settled(shop.admin, f"{CHANNELS}/{channel['id']}", 1)
    visitor = sign_in(url=server.url)
    visitor.sign_in(shop.admin_key)

    def page(path):
        return visitor.http.get(path).raise_for_status().text

    assert page("/").count("An alert channel of the account is dead") == 1
    assert "Ops" in page(f"/trips/{event_id}")
    assert "Ops</bdi>, from the account" in page("/apps/blog/setup")
    for path in ("/apps/shop/alerts", f"/apps/shop/alerts/{channel['id']}"):
        assert "From the account" in page(path) and event_id in page(path)
        assert f"{channel['id']}/resend" not in page(path) and f"{channel['id']}/remove" not in page(path)
    assert event_id not in page("/apps/blog/alerts")
    assert event_id in page("/account/alerts") and f"{channel['id']}/resend" in page("/account/alerts")
