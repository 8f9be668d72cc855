"""Retries, rates and leases."""

import asyncio
import logging
import ssl
import subprocess
from email.utils import formatdate

import pytest
from prometheus_client import REGISTRY

from runguard.alerts import deliveries
from runguard.alerts import leases as delivery_leases
from runguard.alerts.sending import transport
from runguard.alerts.sending.sender import LEASE_SECONDS
from runguard.db.database import DatabaseUnavailableError
from runguard.history import writer as history_writer
from runguard.jobs import Jobs
from tests.alerts.receiver import HANG
from tests.support.backends import require_program
from tests.support.servers import DEAD_URL

DAY = 86400


def failures(kind, final):
    return REGISTRY.get_sample_value("runguard_alert_failures_total", {"kind": kind, "final": final})


def wait_of(delivery, rig):
    return delivery.next_attempt_at.timestamp() - rig.now


async def test_retries_back_off_from_five_seconds_to_an_hour_and_end_after_four_days(rig, receivers):
    receiver = receivers(*[500] * 199)
    channel = await rig.channel(receiver.url)
    await rig.trip()
    started, waits = rig.now, []
    retried, final = failures("webhook", "false"), failures("webhook", "true")
    await rig.send()
    while (delivery := await rig.delivery(channel)).status == "pending":
        waits.append(wait_of(delivery, rig))
        await rig.send(after=waits[-1] - 0.01)
        assert len(receiver.requests) == len(waits)
        await rig.send(after=0.02)
    assert waits == pytest.approx([min(5 * 2**n, 3600) for n in range(len(waits))], rel=0.11)
    assert 4 * DAY <= rig.now - started < 4 * DAY + 4000
    assert delivery.detail == "The answer was HTTP 500. Given up after 96 hours."
    assert (delivery.status, delivery.attempts, delivery.next_attempt_at) == ("failed", len(waits) + 1, None)
    assert set(receiver.ids) == {delivery.id}
    assert (failures("webhook", "false") - retried, failures("webhook", "true") - final) == (len(waits), 1)


@pytest.mark.parametrize(
    ("kind", "retried", "permanent"),
    [
        ("slack", [408, 429, 500, 503], [302, 400, 403, 404, 410]),
        ("pagerduty", [429, 500, 502], [301, 400, 404]),
        ("webhook", [307, 400, 401, 404, 429, 500], [410]),
    ],
)
async def test_which_answers_are_retried(rig, receivers, kind, retried, permanent):
    elsewhere = receivers()
    channels = {
        status: await rig.channel(receivers((status, {"Location": elsewhere.url})).url, kind)
        for status in (*retried, *permanent, 200, 202)
    }
    await rig.trip()
    await rig.send()
    for status, channel in channels.items():
        delivery = await rig.delivery(channel)
        expected = "pending" if status in retried else "failed" if status in permanent else "delivered"
        assert (delivery.status_code, delivery.status) == (status, expected)
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), ("date", 90), ("1", 5), ("9" * 400, 3600), ("-3", 5), ("nan", 5), ("soon", 5)],
    ids=lambda value: str(value)[:8],
)
async def test_retry_after(rig, receivers, header, seconds):
    header = formatdate(rig.now + seconds, usegmt=True) if header == "date" else header
    channel = await rig.channel(receivers((429, {"Retry-After": header})).url)
    await rig.trip()
    await rig.send()
    assert wait_of(await rig.delivery(channel), rig) == pytest.approx(seconds, abs=0.51)


async def test_retry_after_pauses_the_whole_channel_on_every_server(any_rig, receivers):
    rig, receiver = any_rig, receivers((429, {"Retry-After": "60"}))
    await rig.channel(receiver.url)
    await rig.trip(3)
    await rig.send()
    await rig.send(after=59, server=rig.server())
    assert len(receiver.requests) == 1
    await rig.send(after=1)
    assert (len(receiver.requests), len(set(receiver.ids))) == (4, 3)


async def test_an_alert_that_always_fails_does_not_block_the_next(rig, receivers):
    channel = await rig.channel(receivers(500).url)
    bad, good = await rig.trip(2)
    await rig.send()
    await rig.send(after=1)
    statuses = {delivery.event_id: delivery.status for delivery in await rig.deliveries(channel)}
    assert statuses == {bad.id: "pending", good.id: "delivered"}


async def test_gone_disables_a_webhook_until_a_test_succeeds(any_rig, receivers):
    rig, receiver = any_rig, receivers(410)
    channel = await rig.channel(receiver.url)
    await rig.trip(3)
    await rig.send()
    await rig.trip()
    await rig.send(after=100)
    assert len(receiver.requests) == 1
    assert [delivery.status for delivery in await rig.deliveries(channel)] == ["failed"] * 3
    assert "410" in (await rig.main.channels.of(rig.app))[0].problem

    await rig.main.database.write(deliveries.queue_test, rig.app, channel.id, rig.now)
    await rig.send()
    await rig.trip()
    await rig.send()
    assert [request.json["type"] for request in receiver.requests[1:]] == ["channel.test", "trip.created"]
    assert (await rig.main.channels.of(rig.app))[0].problem is None


async def test_a_backlog_is_sent_once_and_in_order_by_racing_servers(any_rig, receivers):
    rig, receiver = any_rig, receivers()
    channel = await rig.channel(receiver.url)
    events = await rig.trip(300)
    await asyncio.gather(*(rig.send(server=server) for server in (rig.main, rig.server(), rig.server())))
    assert [request.json["data"]["id"] for request in receiver.requests] == [event.id for event in events]
    assert {(delivery.status, delivery.attempts) for delivery in await rig.deliveries(channel)} == {
        ("delivered", 1)
    }


async def test_each_service_keeps_its_rate_across_servers(any_rig, receivers):
    rig, slack, pagerduty = any_rig, receivers(), receivers()
    await rig.channel(slack.url, "slack")
    await rig.channel(pagerduty.url, "pagerduty")
    servers = [rig.main, rig.server(), rig.server()]
    await rig.trip(50)
    for quarter in range(13):
        await asyncio.gather(*(rig.send(server=server) for server in servers))
        assert (len(slack.requests), len(pagerduty.requests)) == (1 + quarter // 4, 1 + quarter // 2)
        rig.now += 0.25


async def test_a_test_goes_before_a_backlog(rig, receivers):
    receiver = receivers()
    channel = await rig.channel(receiver.url, "slack")
    await rig.trip(5)
    ids = [await rig.main.database.write(deliveries.queue_test, rig.app, channel.id, rig.now) for _ in "12"]
    await rig.send()
    assert "test alert" in receiver.requests[0].json["text"]
    assert ids[0] == ids[1]


async def test_a_crash_during_a_send_is_retried_under_the_same_id(any_rig, receivers):
    rig, receiver, other = any_rig, receivers(HANG), any_rig.server()
    channel = await rig.channel(receiver.url)
    await rig.trip()
    sender = await rig.start_sending()
    await asyncio.to_thread(receiver.wait_for, 1)
    await sender.stop(0.01)
    await rig.send(after=LEASE_SECONDS - 1, server=other)
    assert len(receiver.requests) == 1
    await rig.send(after=1, server=other)
    delivery = await rig.delivery(channel)
    assert (delivery.status, delivery.attempts, receiver.ids) == ("delivered", 2, [delivery.id] * 2)


async def test_a_late_failure_changes_nothing_once_the_lease_has_passed_on(any_rig, receivers):
    rig, database = any_rig, any_rig.main.database
    channel = await rig.channel(receivers().url)
    await rig.trip()
    (waiting,) = await database.read(delivery_leases.waiting_channels)
    stale = await database.write(delivery_leases.claim_delivery, channel.id, [waiting.key_id], rig.now, 30)
    await rig.send(after=30)
    await database.write(
        delivery_leases.record_outcome,
        stale,
        delivery_leases.AttemptOutcome("failed", 0, disables=True),
        rig.now,
    )
    assert (await rig.delivery(channel)).status == "delivered"
    assert (await rig.main.channels.of(rig.app))[0].disabled_at is None


async def test_a_success_is_recorded_after_a_database_outage(rig, receivers, monkeypatch):
    receiver = receivers()
    channel = await rig.channel(receiver.url)
    await rig.trip()
    write, outages = rig.main.database.write, [DatabaseUnavailableError()]

    async def flaky(query, *arguments):
        if query is delivery_leases.record_outcome and outages:
            raise outages.pop()
        return await write(query, *arguments)

    monkeypatch.setattr(rig.main.database, "write", flaky)
    await rig.send()
    await rig.send(after=100)
    assert (outages, len(receiver.requests), (await rig.delivery(channel)).status) == ([], 1, "delivered")


async def test_a_channel_can_be_deleted_during_a_send(any_rig, receivers, caplog):
    rig, receiver = any_rig, receivers(HANG)
    channel = await rig.channel(receiver.url)
    await rig.trip(3)
    sender = await rig.start_sending()
    await asyncio.to_thread(receiver.wait_for, 1)
    assert await rig.main.channels.delete(rig.app, channel.id)
    receiver.release.set()
    await sender.settle(60)
    assert (len(receiver.requests), await rig.deliveries(channel)) == (1, [])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_an_event_and_its_alerts_are_stored_together_and_once(any_rig, monkeypatch):
    rig = any_rig
    channel = await rig.channel(DEAD_URL)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(history_writer, "queue_alerts", lambda *_: 1 / 0)
        await rig.trip()
    await rig.main.history.drain()
    assert len(await rig.deliveries(channel)) == 1
    await rig.enqueue(await rig.trip())
    assert len(await rig.deliveries(channel)) == 2


async def test_failures_are_explained_without_the_url(rig, receivers, caplog):
    caplog.set_level(logging.DEBUG, "runguard")
    explanations = {
        f"{DEAD_URL}/s3cr3tpath": "refused",
        receivers(404).url: "HTTP 404",
        receivers(b"").url: "without a valid HTTP answer",
        receivers(b"s3cr3tpath is not HTTP\r\n\r\n").url: "without a valid HTTP answer",
        receivers((500, {"X-Long": "x" * 100_000})).url: "without a valid HTTP answer",
        receivers().url.replace("http:", "https:"): "TLS",
    }
    channels = {url: await rig.channel(url) for url in explanations}
    await rig.trip()
    await rig.send()
    for url, channel in channels.items():
        delivery = await rig.delivery(channel)
        assert delivery.status == "pending"
        assert explanations[url] in delivery.detail
        assert "s3cr3t" not in repr(delivery)
    assert caplog.text.count("An alert failed") == len(channels)
    assert "s3cr3t" not in repr([vars(record) for record in caplog.records])


async def test_nothing_is_sent_to_a_host_whose_certificate_is_not_trusted(rig, receivers, tmp_path):
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out cert"
    subprocess.run(
        [require_program("openssl"), *options.split()], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    receiver = receivers(tls=tls)
    channel = await rig.channel(receiver.url)
    await rig.trip()
    await rig.send()
    assert "certificate" in (await rig.delivery(channel)).detail
    assert receiver.requests == []


async def test_a_silent_receiver_times_out(rig, receivers, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 0.05)
    channel = await rig.channel(receivers(HANG).url)
    await rig.trip()
    await rig.send()
    delivery = await rig.delivery(channel)
    assert (delivery.status, delivery.detail) == ("pending", "There was no answer within 0.05 s.")


async def test_an_endless_body_is_not_waited_for(rig, receivers):
    channel = await rig.channel(receivers((200, {"Content-Length": 10**12})).url)
    await rig.trip()
    await rig.send()
    assert (await rig.delivery(channel)).status == "delivered"


async def test_the_sender_asks_the_database_only_when_something_may_be_due(rig, receivers, monkeypatch):
    receiver, sender = receivers(503), rig.main.sender
    sender.idle_seconds = 3600
    await rig.channel(receiver.url)
    await rig.trip()
    await sender.dispatch()  # storing the trip has woken it
    await sender.settle(60)
    await sender.dispatch()
    with monkeypatch.context() as patch:
        patch.setattr(rig.main.database, "read", None)
        rig.now += 4
        await sender.dispatch()
    rig.now += 2
    assert sender.seconds_to_wait() == 0
    await sender.dispatch()
    await sender.settle(60)
    assert len(receiver.requests) == 2


async def test_deliveries_are_kept_as_long_as_events(any_rig, receivers):
    rig = any_rig
    channel = await rig.channel(receivers().url)
    await rig.trip()
    await rig.main.database.write(deliveries.queue_test, rig.app, channel.id, rig.now)
    await rig.send()
    for days, kept in ((29, 2), (2, 0)):
        rig.now += days * DAY
        await Jobs(rig.main).prune()
        assert len(await rig.deliveries(channel)) == kept
