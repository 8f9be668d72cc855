"""Alerts at 80% of a cap, and when it is spent."""

import asyncio
import html
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from sqlalchemy import func, select

from runguard.alerts.tables import cap_marks, deliveries, notifications, storms
from runguard.common.times import utc
from runguard.jobs import Jobs
from tests.alerts.test_messages import MARKUP

DAY = 86400


@pytest.mark.parametrize(
    ("uses", "expected"),
    [
        ("79.99/100 80/100 99/100 100/100 120/100", "warning:80 spent:100"),
        ("130/100 140/100", "spent:130"),
        ("100/100 85/100", "spent:100"),  # a late report, or a refund
        ("100/100 150/200 160/200 170/200 200/200", "spent:100 warning:160 spent:200"),
        ("100/100 101/110 110/110", "spent:100 spent:110"),
        ("85/100 86/105 86/80", "warning:85 spent:86"),
        ("100/100 101/50", "spent:100"),
        ("0/0 1/0", "spent:0"),
    ],
)
async def test_each_line_is_reported_once(rig, receivers, uses, expected):
    receiver = receivers()
    await rig.channel(receiver.url)
    for use in uses.split():
        await rig.report(rig.use(*use.split("/")))
        await rig.send(after=1)
    sent = [f"{r.json['type'].removeprefix('cap.')}:{r.json['data']['spent_usd']}" for r in receiver.requests]
    assert sent == expected.split()


async def test_racing_servers_report_each_cap_once_a_period(any_rig, receivers):
    rig = any_rig
    await rig.channel(receivers().url)
    servers = [rig.main, rig.server(), rig.server()]

    async def race():
        uses = [rig.use(90, 100, who, period) for who in (None, "ann") for period in ("day", "month")]
        return sum(await asyncio.gather(*(rig.report(*uses, *uses, server=one) for one in servers * 2)))

    assert [await race(), await race()] == [4, 0]
    rig.now += 32 * DAY
    assert await race() == 4


async def test_a_channel_added_later_still_hears_of_the_cap(rig, receivers):
    assert await rig.report(rig.use(90)) == 0
    await rig.channel(receivers().url)
    assert await rig.report(rig.use(91)) == 1


async def test_a_customers_id_stays_text_on_every_channel(any_rig, receivers):
    rig, customer = any_rig, MARKUP + "\0&app_id=x"
    slack, pagerduty, webhook = receivers(), receivers(), receivers()
    for kind, receiver in (("slack", slack), ("pagerduty", pagerduty), ("webhook", webhook)):
        await rig.channel(receiver.url, kind)
    assert await rig.report(rig.use("8.5", 10, customer)) == 3
    await rig.send()

    header, detail, _, link = slack.requests[0].json["blocks"]
    assert header["text"]["text"] == "A customer of shop has used 85% of their daily cap"
    assert detail["text"]["type"] == "plain_text" and "<" not in detail["text"]["text"]
    assert f"{customer} has spent $8.50 of $10.00" in html.unescape(detail["text"]["text"])
    assert [link["text"]["text"].count(mark) for mark in "<|>"] == [1, 1, 1]
    assert pagerduty.requests[0].json["payload"]["custom_details"]["customer"] == customer
    data, today = webhook.requests[0].json["data"], utc(rig.now).date()
    assert parse_qs(urlsplit(data.pop("url")).query) == {"app_id": ["shop"], "customer_id": [customer]}
    assert data.pop("id") == pagerduty.requests[0].json["dedup_key"] and data.pop("detail")
    assert data == {
        "app_id": "shop",
        "limit": "customer_daily_usd",
        "customer_id": customer,
        "period": "day",
        "began": str(today),
        "resets_at": f"{today + timedelta(days=1)}T00:00:00Z",
        "spent_usd": "8.5",
        "cap_usd": "10",
    }


async def test_only_an_apps_spent_cap_is_urgent(rig, receivers):
    receiver = receivers()
    await rig.channel(receiver.url, "pagerduty")
    for use in (rig.use(80), rig.use(100, customer_id="ann"), rig.use(100)):
        await rig.report(use)
        await rig.send(after=1)
    assert [r.json["payload"]["severity"] for r in receiver.requests] == ["info", "warning", "error"]


async def test_thousands_of_customers_make_ten_alerts_and_a_summary(any_rig, receivers):
    rig, receiver = any_rig, receivers()
    await rig.channel(receiver.url)
    uses = [rig.use(5, 5, f"c{number}") for number in range(6000)]
    assert [await rig.report(*uses[:3]), await rig.report(*uses[:50]), await rig.report(*uses)] == [3, 8, 0]
    assert await rig.report(rig.use(100)) == 1  # the app's own cap does not wait
    await rig.send()
    assert [request.json["type"] for request in receiver.requests] == ["cap.spent"] * 11
    await rig.send(after=60)
    (summary,) = [request.json["data"] for request in receiver.requests[11:]]
    assert (summary["of"], summary["count"], summary["total"]) == ("cap.spent", 5990, 6000)
    assert summary["customer_ids"] == [f"c{number}" for number in range(10, 1010)]
    assert await rig.report(*uses) == 0


async def test_a_caps_alert_is_retried_and_at_last_pruned(any_rig, receivers):
    rig, receiver = any_rig, receivers(503)
    channel = await rig.channel(receiver.url)
    await rig.report(rig.use(100, customer_id="ann"))
    await rig.send()
    await Jobs(rig.main).prune()
    await rig.send(after=10)
    delivery = await rig.delivery(channel)
    assert (delivery.type, delivery.status, delivery.attempts) == ("cap.spent", "delivered", 2)

    def rows(connection):
        tables = (cap_marks, deliveries, notifications, storms)
        return [connection.scalar(select(func.count()).select_from(table)) for table in tables]

    assert await rig.main.database.read(rows) == [1] * 4
    rig.now += 31 * DAY
    await Jobs(rig.main).prune()
    assert await rig.main.database.read(rows) == [0] * 4
