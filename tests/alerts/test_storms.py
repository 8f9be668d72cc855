"""One cause is one alert, and then summaries."""

import asyncio
import uuid

import pytest

from runguard.accounts.reach import Reach
from runguard.alerts import deliveries
from runguard.alerts.queueing.storms import QUIET_SECONDS
from runguard.alerts.queueing.trips import queue_alerts
from runguard.history.trips.events import EventFilter, find_events, store_trips
from runguard.wire import Trip, TripEvent


def told(receiver):
    return [(request.json["type"], request.json["data"].get("count")) for request in receiver.requests]


def spent(limit="app_daily_usd", usd="100"):
    return {"reason": "budget", "halt": True, "evidence": {"limit": limit, "max_usd": usd, "spent_usd": usd}}


async def test_the_first_trip_is_sent_at_once_and_the_rest_are_counted(any_rig, receivers):
    rig, receiver, pagerduty = any_rig, receivers(), receivers()
    await rig.channel(receiver.url)
    await rig.channel(pagerduty.url, "pagerduty")
    first, *_ = await rig.trip(11, tool_name="search")
    await rig.send(after=59)
    assert told(receiver) == [("trip.created", None)]
    *_, last = await rig.trip(20, tool_name="search")
    await rig.send(after=1, server=rig.server())
    assert told(receiver) == [("trip.created", None), ("trip.summary", 30)]
    summary = receiver.requests[1].json["data"]
    assert (summary["total"], summary["last_event_id"]) == (31, last.id)
    assert summary["url"] == "https://guard.example/trips?app_id=shop&reason=spiral&tool_name=search"
    assert [request.json["dedup_key"] for request in pagerduty.requests] == [first.id] * 2
    history, _ = await rig.main.database.read(find_events, Reach(rig.app.account_id), EventFilter(), rig.now)
    assert len(history) == 31


async def test_each_other_cause_is_sent_at_once(rig, receivers):
    receiver = receivers()
    await rig.channel(receiver.url)
    causes = [
        {},
        {"tool_name": "fetch"},
        {"halt": True},
        {"reason": "http_failure", "evidence": {"host": "a.example"}},
        {"reason": "http_failure", "evidence": {"host": "b.example"}},
        {"reason": "budget", "evidence": {"limit": "max_usd"}},
        {"reason": "budget", "evidence": {"limit": "max_calls"}},
    ]
    for cause in causes:
        await rig.trip(2, **{"tool_name": "search"} | cause)
    await rig.send()
    assert told(receiver) == [("trip.created", None)] * len(causes)


async def test_a_long_storm_is_summed_up_ever_less_often_and_ends_when_quiet(rig, receivers):
    receiver, minutes = receivers(), []
    await rig.channel(receiver.url)
    for minute in range(157):
        await rig.trip(2, tool_name="search")
        await rig.send()
        minutes += [minute] * (len(receiver.requests) - len(minutes))
        rig.now += 60
    assert minutes == [0, 1, 6, 36, 96, 156]
    assert sum(count or 1 for _, count in told(receiver)) == 2 * 157
    rig.now += QUIET_SECONDS
    await rig.trip(tool_name="search")
    await rig.send()
    assert told(receiver)[6:] == [("trip.created", None)]


async def test_a_summary_stops_growing_at_its_first_attempt(any_rig, receivers):
    rig, receiver = any_rig, receivers(200, 503)
    await rig.channel(receiver.url)
    await rig.trip(3, tool_name="search")
    await rig.send(after=60)
    await rig.trip(4, tool_name="search")
    await rig.send(after=300)
    assert [count for _, count in told(receiver)] == [None, 2, 2, 4]
    assert receiver.requests[1].body == receiver.requests[2].body


async def test_racing_servers_count_every_trip_once(any_rig, receivers):
    rig, receiver = any_rig, receivers()
    await rig.channel(receiver.url)

    def store(connection):
        trip = Trip(rig.app.uid, "s", TripEvent(uuid.uuid4().hex, rig.now, "d", "r", "spiral", "", {}))
        return queue_alerts(connection, store_trips(connection, [(trip, [])])[0], rig.now)

    servers = [rig.main, rig.server(), rig.server()]
    await asyncio.gather(*(server.database.write(store) for server in servers * 6))
    await rig.send(after=60)
    assert told(receiver) == [("trip.created", None), ("trip.summary", 17)]


@pytest.mark.parametrize("is_spend_first", [True, False])
async def test_a_spent_cap_and_its_trips_are_one_cause(any_rig, receivers, is_spend_first):
    rig, slack, webhook = any_rig, receivers(), receivers()
    await rig.channel(slack.url, "slack")
    await rig.channel(webhook.url)
    if is_spend_first:
        await rig.report(rig.use(100))
    first, second, *_ = await rig.trip(31, **spent())
    await rig.report(rig.use(100))
    for seconds in (0, 1, 59):
        await rig.send(after=seconds)
    assert [request.json["blocks"][0]["text"]["text"] for request in slack.requests] == [
        "shop has spent its daily cap",
        "RunGuard halted 30 more runs in shop",
    ]
    assert sorted(told(webhook)) == [("cap.spent", None), ("trip.summary", 30)]
    for event, types in ((first, ["cap.spent"] * 2), (second, ["trip.summary"] * 2)):
        assert [one.type for one in await rig.main.channels.deliveries_of_event(rig.app, event.id)] == types


async def test_a_spent_cap_stays_one_cause_until_it_is_raised(rig, receivers):
    receiver = receivers()
    await rig.channel(receiver.url)
    for usd in ("100", "100", "200"):
        await rig.trip(**spent(usd=usd))
        await rig.send(after=7200)
    at_once = [("cap.spent", None)]
    assert told(receiver) == [*at_once, ("trip.summary", 1), *at_once]


async def test_customers_who_meet_their_caps_share_one_summary_of_trips(rig, receivers):
    receiver = receivers()
    await rig.channel(receiver.url)
    for customer_id, usd in (("ann", "5"), ("bob", "9"), ("ann", "5")):
        await rig.trip(2, customer_id=customer_id, **spent("customer_daily_usd", usd))
    await rig.send(after=60)
    assert sorted(told(receiver)) == [*[("cap.spent", None)] * 2, ("trip.summary", 5)]
    assert receiver.requests[-1].json["data"]["customer_ids"] == ["ann", "bob"]


async def test_a_channel_that_is_added_or_mended_in_a_storm_hears_of_it(rig, receivers):
    mended, added = receivers(410), receivers()
    channel = await rig.channel(mended.url)
    await rig.trip(3, tool_name="search")
    await rig.send()
    await rig.main.database.write(deliveries.queue_test, rig.app, channel.id, rig.now)
    await rig.send(after=1)
    await rig.trip(tool_name="search")
    await rig.send(after=400)
    assert told(mended)[2:] == [("trip.summary", 1)]
    await rig.channel(added.url)
    await rig.trip(tool_name="search")
    await rig.send()
    assert told(added) == [("trip.created", None)]
