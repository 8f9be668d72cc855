"""The alert `spend.spike`, from stored spend to the channels."""

import asyncio
from decimal import Decimal

from runguard.accounts.reach import Reach
from runguard.common.times import utc
from runguard.guard.history_rows import SpendRow
from runguard.history.spend.spikes import reported_spikes, watch_for_spikes
from runguard.history.spend.storage import store_spend
from tests.alerts.test_messages import MARKUP
from tests.history.test_spike_rule import DAY, MONDAY, made_up_month


async def store(rig, minutes, first, key="steady", model="small", customer="regular"):
    rows = []
    for minute, usd in enumerate(minutes, first):
        at, cost = utc(minute * 60), Decimal(f"{usd:.6f}")
        row = SpendRow(rig.app.uid, str(at.date()), model, customer, False, cost, 0, 0, key, at.hour)
        rows.append((row, minute * 60))
    await rig.main.database.write(store_spend, rows)


async def look(rig, minute, servers=()):
    rig.now = minute * 60 + 59
    await asyncio.gather(
        *(watch_for_spikes(server.database, rig.now, server.sender.wake) for server in servers or [rig.main])
    )
    return await rig.main.database.read(reported_spikes, Reach(rig.app.account_id), None, 0, rig.now, 10)


async def test_usual_days_are_silent_and_a_tenfold_jump_alerts_once_and_names_who_rose(any_rig, receivers):
    rig, slack, pagerduty, webhook = any_rig, receivers(), receivers(), receivers()
    for kind, receiver in (("slack", slack), ("pagerduty", pagerduty), ("webhook", webhook)):
        await rig.channel(receiver.url, kind)
    jump = 2 * DAY + 13 * 60 + 57
    usual = made_up_month(60)[: jump + 90]
    await store(rig, usual, MONDAY)
    for age in range(0, jump, 97):
        assert await look(rig, MONDAY + age) == []

    culprit = {"key": "leaked", "model": "large", "customer": MARKUP}
    await store(rig, [usd * 9 for usd in usual[jump:]], MONDAY + jump, **culprit)
    servers = [rig.main, rig.server(), rig.server()]
    counts = [len(await look(rig, MONDAY + jump + late, servers)) for late in (1, 4, 5, 30, 80)]
    assert counts[1:] == [1] * 4
    await rig.send()

    (sent,) = (request.json for request in webhook.requests)
    data = sent["data"]
    assert (sent["type"], data["app_id"], data["minutes"]) == ("spend.spike", "shop", 5)
    assert (data["key_id"], data["model"], data["customer_id"]) == tuple(culprit.values())
    assert Decimal(data["spent_usd"]) > Decimal(data["key_usd"]) > Decimal(data["usual_usd"])
    assert data["url"] == "https://guard.example/spend?app_id=shop&from=2030-01-09&to=2030-01-09"
    (incident,), (message,) = pagerduty.requests, slack.requests
    assert incident.json["payload"]["custom_details"].items() >= {"key": "leaked", "model": "large"}.items()
    assert "leaked" in message.json["text"] and MARKUP not in str(message.json)


async def test_a_new_app_without_channels_shows_its_spike_and_a_later_one_is_news_again(rig):
    await store(rig, [101] * 3, MONDAY, customer="")
    (first,) = await look(rig, MONDAY + 2)
    assert "$303.00" in first.words.detail and "ustomer" not in first.words.detail
    await store(rig, [2000], MONDAY + 200)
    assert [len(await look(rig, MONDAY + late)) for late in (30, 150, 200, 201)] == [1, 1, 2, 2]
