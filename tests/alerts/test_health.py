"""When a channel counts as failing or dead, and what can be done about its failed alerts."""

import asyncio
import base64
import runpy
from pathlib import Path

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import delete

from runguard.accounts.audit import Actor
from runguard.history.trips.tables import events
from tests.alerts.receiver import HANG
from tests.alerts.test_api import CHANNELS, create, deliveries
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL


async def health(rig, server=None):
    troubled = await (server or rig.main).channels.troubled([rig.app])
    return [channel.health for channel in troubled.get("shop", [])]


async def resend(rig, channel, delivery_id=None):
    actor = Actor(rig.app.account_id, "Ann", rig.now)
    return await rig.main.channels.resend(rig.app, channel.id, delivery_id, actor)


def audit(app):
    entries = app.admin.get("/api/audit", params={"action": "channel"}).json()["entries"]
    return [(entry["action"], entry["before"], entry["after"]) for entry in reversed(entries)]


async def test_a_channel_fails_dies_after_an_hour_and_is_cleared_by_a_success(any_rig, receivers):
    rig = any_rig
    await rig.channel(receivers(503, 503, 503).url)
    await rig.trip()
    seen = [await health(rig)]
    for wait in (0, 3000, 700, 60):
        await rig.send(after=wait)
        seen.append(await health(rig))
    assert seen == [[], ["failing"], ["failing"], ["dead"], []]


@pytest.mark.parametrize(("kind", "status"), [("slack", 404), ("pagerduty", 400), ("webhook", 410)])
async def test_a_permanent_refusal_is_dead_even_once_its_alert_is_gone(rig, receivers, kind, status):
    await rig.channel(receivers(status).url, kind)
    await rig.trip()
    await rig.send()
    await rig.main.database.write(lambda connection: connection.execute(delete(events)))
    [channel] = (await rig.main.channels.troubled([rig.app]))["shop"]
    assert channel.health == "dead" and str(status) in channel.problem


async def test_a_rate_limit_is_trouble_only_if_it_lasts(any_rig, receivers):
    rig = any_rig
    await rig.channel(receivers(429, 429).url, "slack")
    await rig.trip()
    await rig.send()
    assert await health(rig) == []
    await rig.send(after=301)
    assert await health(rig) == ["failing"]


async def test_a_missing_key_or_a_private_address_is_dead_before_any_attempt(rig):
    await rig.channel(DEAD_URL, server=rig.server(secret_key="o" * 32))
    assert await health(rig, rig.server(secret_key="o" * 32)) == []
    assert await health(rig, rig.server(secret_key="n" * 32)) == ["dead"]
    assert await health(rig, rig.server(secret_key="o" * 32, allow_private_urls=False)) == ["dead"]


async def test_an_alert_that_was_given_up_gets_new_days_of_retries_under_its_old_id(any_rig, receivers):
    rig, receiver = any_rig, receivers(*[503] * 9)
    channel = await rig.channel(receiver.url)
    await rig.trip()
    for wait in (0, *[3700] * 6, 4 * 86400):
        await rig.send(after=wait)
    assert (await rig.delivery(channel)).status == "failed"
    assert sorted(await asyncio.gather(resend(rig, channel), resend(rig, channel))) == [0, 1]
    await rig.send(after=1)
    assert (await rig.delivery(channel)).status == "pending"
    await rig.send(after=7)
    delivery = await rig.delivery(channel)
    assert (delivery.status, receiver.ids) == ("delivered", [delivery.id] * 10)
    assert await resend(rig, channel, delivery.id) == 0


async def test_resent_alerts_keep_their_dedup_key_and_wait_for_news(rig, receivers):
    receiver = receivers(400)
    channel = await rig.channel(receiver.url, "pagerduty")
    [old] = await rig.trip()
    await rig.send()
    rig.now += 60
    await resend(rig, channel)
    [new] = await rig.trip()
    for _ in range(2):
        await rig.send(after=1)
    assert [request.json["dedup_key"] for request in receiver.requests] == [old.id, new.id, old.id]


async def test_a_resend_asks_a_disabled_channel_once_and_enables_it_if_it_answers(rig, receivers):
    receiver = receivers(410, 410)
    channel = await rig.channel(receiver.url)
    await rig.trip(3)
    await rig.send()
    for requests, expected in ((2, ["dead"]), (5, [])):
        assert await resend(rig, channel) == 3
        await rig.send(after=2)
        assert (len(receiver.requests), await health(rig)) == (requests, expected)


async def test_an_alert_erased_in_mid_send_holds_up_no_other(any_rig, receivers, caplog):
    rig, receiver = any_rig, receivers(HANG)
    channel = await rig.channel(receiver.url)
    erased, kept = await rig.trip(2)
    sender = await rig.start_sending()
    await asyncio.to_thread(receiver.wait_for, 1)
    erasure = delete(events).where(events.c.id == erased.id)
    await rig.main.database.write(lambda connection: connection.execute(erasure))
    receiver.release.set()
    await sender.settle(60)
    delivery = await rig.delivery(channel)
    assert (delivery.event_id, delivery.status) == (kept.id, "delivered")
    assert "ERROR" not in caplog.text


async def test_links_keep_the_path_of_the_public_url(rig, receivers):
    receiver = receivers()
    await rig.channel(receiver.url)
    [event] = await rig.trip()
    await rig.send(server=rig.server(public_url="https://example.com/tools/guard/"))
    assert receiver.requests[0].json["data"]["url"] == f"https://example.com/tools/guard/trips/{event.id}"


def test_every_failure_is_listed_and_can_be_resent(any_server, any_app, receivers):
    app, receiver = any_app, receivers(HANG)
    channel = create(app, receiver.url, name="Audit")
    path = f"{CHANNELS}/{channel['id']}"
    for n in range(6):
        app.trip(f"s{n}", f"tool{n}")
    wait_until(lambda: len(deliveries(app, channel)) == 6 and receiver.requests)
    receiver.answers.append(410)
    receiver.release.set()
    wait_until(lambda: len(deliveries(app, channel, status="failed")) == 5)
    [listed] = app.admin.get(CHANNELS).json()["channels"]
    assert (listed["health"], listed["failed_alerts"]) == ("dead", 5)

    pages, cursor = [], ""
    while cursor is not None:
        page = app.admin.get(f"{path}/deliveries?status=failed&limit=2&cursor={cursor}").json()
        pages.append(page["deliveries"])
        cursor = page["next_cursor"]
    failed = [delivery for page in pages for delivery in page]
    assert [len(page) for page in pages] == [2, 2, 1] and failed == deliveries(app, channel, status="failed")
    assert app.admin.get(f"{path}/deliveries?cursor=x").json()["detail"].startswith("cursor: ")

    any_server.clock.advance(2)
    assert app.admin.post(f"{path}/test").json()["status"] == "delivered"
    one = f"{path}/deliveries/{failed[0]['id']}/resend"
    counts = [app.admin.post(address).json()["resent"] for address in (one, one, *[f"{path}/resend"] * 2)]
    assert counts == [1, 0, 4, 0]
    wait_until(lambda: len(deliveries(app, channel, status="delivered")) == 7)
    assert sorted(receiver.ids[3:]) == sorted(delivery["id"] for delivery in failed)
    assert app.admin.post(f"{path}/deliveries/msg_0/resend").status_code == 404
    stranger = any_server.new_app().admin
    assert {stranger.post(address).status_code for address in (one, f"{path}/resend")} == {404}

    app.admin.post(f"{path}/test")
    app.admin.delete(path)
    described = {"kind": "webhook", "name": "Audit"}
    assert audit(app) == [
        ("channel.created", None, described),
        ("channel.tested", {"disabled": True}, {"disabled": False}),
        ("channel.resent", None, {"alerts": 1, "delivery_id": failed[0]["id"]}),
        ("channel.resent", None, {"alerts": 4}),
        ("channel.removed", described, None),
    ]


def test_a_test_of_a_paused_channel_names_the_pause(any_server, any_app, receivers):
    app, receiver = any_app, receivers((429, {"Retry-After": "600"}))
    path = f"{CHANNELS}/{create(app, receiver.url)['id']}/test"
    app.admin.post(path)
    test = app.admin.post(path).json()
    assert test["status"] == "pending" and "paused until" in test["detail"]
    [channel] = app.admin.get(CHANNELS).json()["channels"]
    assert test["next_attempt_at"] == test["paused_until"] == channel["paused_until"]
    any_server.clock.advance(601)
    assert receiver.wait_for(2).headers["webhook-id"] == test["id"]


@pytest.mark.parametrize(
    "password", ["p@s3cr3t/x", "p@s3cr3t?x", "p@s3cr3t#x", "12/s3cr3t", "/s3cr3t", "s3cr3t/x"]
)
def test_a_password_that_would_be_read_as_the_host_is_refused(app, password):
    answer = app.admin.post(
        CHANNELS, json={"kind": "slack", "url": f"http://ann:{password}@127.0.0.1:9/hook"}
    )
    assert answer.status_code == 422 and "%2F" in answer.text and "s3cr3t" not in answer.text


def test_an_at_sign_that_leaves_no_doubt_is_accepted(app, receivers):
    receiver = receivers()
    for url in (f"http://ann:p@s3cr3t@127.0.0.1:{receiver.port}/", f"{receiver.url}/team@tenant"):
        channel = create(app, url)
        assert channel["host"] == "127.0.0.1"
        assert app.admin.post(f"{CHANNELS}/{channel['id']}/test").json()["status"] == "delivered"
    login = base64.b64encode(b"ann:p@s3cr3t").decode()
    assert receiver.requests[0].headers["authorization"] == f"Basic {login}"


async def test_the_upgrade_finds_the_channels_that_were_failing_already(any_rig, receivers):
    rig = any_rig
    for status in (200, 503, 404):
        rig.now += 1
        await rig.channel(receivers(status).url, "slack")
    await rig.trip()
    await rig.send()
    await rig.channel(DEAD_URL)
    expected = await rig.main.channels.of(rig.app)

    def upgrade_again(connection):
        for column in ("failing_since", "failure", "dead_since"):
            connection.exec_driver_sql(f"ALTER TABLE channels DROP COLUMN {column}")
        connection.exec_driver_sql("ALTER TABLE deliveries DROP COLUMN resent_at")
        with Operations.context(MigrationContext.configure(connection)):
            runpy.run_path(str(Path(__file__).parents[2] / "migrations/versions/0012_channel_health.py"))[
                "upgrade"
            ]()

    await rig.main.database.write(upgrade_again)
    assert await rig.main.channels.of(rig.app) == expected
    assert await health(rig) == ["failing", "dead"]
