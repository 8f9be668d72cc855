"""The account's channels, which every app inherits."""

import uuid

import pytest
from standardwebhooks import Webhook

from runguard.alerts.deliveries import DeliveryFilter
from runguard.alerts.owners import Account
from runguard.alerts.queueing.outbox import lock_account_outboxes
from tests.support.backends import wait_until

CHANNELS = "/api/account/channels"


@pytest.fixture
def account():
    return uuid.uuid4().hex


def create(app, url):
    return app.admin.post(CHANNELS, json={"kind": "webhook", "url": url}).raise_for_status().json()


def settled(client, path, count):
    def found():
        deliveries = client.get(f"{path}/deliveries").raise_for_status().json()["deliveries"]
        return (
            len(deliveries) == count and all(one["status"] != "pending" for one in deliveries) and deliveries
        )

    return wait_until(found)


def test_it_hears_every_app_and_each_app_sees_only_its_own_alerts(any_server, account, receivers):
    shop, receiver = any_server.new_app("shop", account), receivers()
    channel = create(shop, receiver.url)
    blog, stranger = any_server.new_app("blog", account), any_server.new_app("shop")
    path, inherited = f"{CHANNELS}/{channel['id']}", f"/api/apps/blog/channels/{channel['id']}"
    for app in (stranger, shop, blog):
        app.trip(customer_id="ann")
        assert app.events()
    assert shop.admin.post(f"{path}/test").json()["status"] == "delivered"
    assert {one["app_id"] for one in settled(shop.admin, path, 3)} == {"shop", "blog", None}
    alerts = [Webhook(channel["secret"]).verify(sent.body, sent.headers) for sent in receiver.requests]
    assert {alert["data"]["app_id"] for alert in alerts} == {"shop", "blog", None}
    assert stranger.admin.get(f"{path}/deliveries").status_code == 404

    key = blog.admin.post("/api/keys", json={"name": "Bo", "role": "admin", "app_id": "blog"}).json()["key"]
    limited = blog.admin
    limited.headers["X-RunGuard-Key"] = key
    listed = limited.get("/api/apps/blog/channels").json()
    assert (listed["channels"], [one["owner"] for one in listed["inherited"]]) == ([], ["account"])
    [own] = settled(limited, inherited, 1)
    assert own["app_id"] == "blog"
    for action in ("test", "rotate", "resend", f"deliveries/{own['id']}/resend"):
        assert limited.post(f"{inherited}/{action}").status_code == 404
    assert CHANNELS in limited.delete(inherited).json()["detail"]

    erased = shop.admin.delete("/api/apps/shop/customers/ann", params={"erase": "true"})
    assert erased.is_success, erased.text
    assert {one["app_id"] for one in settled(shop.admin, path, 2)} == {"blog", None}
    assert shop.admin.delete("/api/apps/blog", params={"confirm": "blog"}).is_success
    assert [one["type"] for one in settled(shop.admin, path, 1)] == ["channel.test"]
    assert [one["id"] for one in shop.admin.get(CHANNELS).json()["channels"]] == [channel["id"]]
    [entry] = shop.admin.get("/api/audit", params={"action": "channel"}).json()["entries"]
    assert (entry["target"], entry["app_id"]) == (f"channels/{channel['id']}", None)


async def test_an_alert_about_the_account_goes_to_its_channels_alone(any_rig, receivers):
    rig, of_app, of_account = any_rig, receivers(), receivers()
    owner = Account(rig.app.account_id)
    await rig.channel(of_app.url)
    channel, _ = await rig.main.channels.create(owner, "webhook", of_account.url)
    await rig.report(rig.use(100))
    await rig.send()
    data = (await rig.delivery(channel)).data

    def queue(connection):
        [outbox] = lock_account_outboxes(connection, [owner.account_id], rig.now).values()
        outbox.send("cap.spent", data, rig.now)

    await rig.main.database.write(queue)
    await rig.send(after=1)
    assert [sent.json["data"]["app_id"] for sent in of_app.requests] == ["shop"]
    assert [sent.json["data"]["app_id"] for sent in of_account.requests] == ["shop", None]
    assert len((await rig.main.channels.deliveries(owner, channel.id, DeliveryFilter()))[0]) == 2
    assert (await rig.delivery(channel)).app_id == "shop"
