"""A trial with something in every store, and what must hold once it has moved."""

import asyncio
import contextlib
import hashlib
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx
import psycopg
import redis
from standardwebhooks import Webhook

from runguard.cli.actor import command_line
from runguard.cli.move import Display
from runguard.jobs import Jobs
from runguard.move import run
from runguard.settings import Settings
from tests.alerts.receiver import Receiver
from tests.support.backends import wait_until
from tests.support.servers import PATIENT, TestApp, ThreadServer, run_cli

SECRET_KEY = "production-" * 4
SEARCH = {"tool_name": "search", "tool_args": "refund policy"}
RETRIED = {"session_id": "retried", "tool_name": "pay", "usage": {"cost_usd": "0.25"}}
SPENT = Decimal("7.250000000001")


@dataclass
class Trial:
    folder: Path
    keys: tuple
    receiver: Receiver
    signing_secret: str = ""
    stored_trip: str = ""
    queued_trip: str = ""
    marked: dict = None
    hold: str = ""
    receipt: dict = None
    timeline: list = None

    def app_on(self, server):
        return contextlib.closing(TestApp(server.url, "shop", *self.keys))


def serving(folder, **settings):
    return ThreadServer(**{"data_dir": folder, "allow_private_urls": True} | settings)


def stop_draining(server):
    """From now on trips and spend stay in the state store's outbox."""
    server.run(server.services.history._draining.acquire())


def retry(app, **changes):
    return app.http.post("/api/guard", json=RETRIED | changes, headers={"Idempotency-Key": "once"})


def use_a_trial(folder, receiver):
    with serving(folder) as server:
        app = server.new_app(account="acme", budget={"app_daily_usd": 10})
        trial = Trial(folder, (app.key, app.admin_key), receiver)
        channel = app.admin.post("/api/apps/shop/channels", json={"kind": "webhook", "url": receiver.url})
        trial.signing_secret = channel.raise_for_status().json()["secret"]
        app.admin.put("/api/apps/shop/customers/ann", json={"daily_usd": "4"}).raise_for_status()
        trial.stored_trip = app.trip("old", "lookup", "Rückgabe 返品 \\ \t NaN")["event_id"]
        verdict = {"verdict": "wrong", "note": "Rückgabe"}
        trial.marked = app.admin.put(f"/api/events/{trial.stored_trip}/verdict", json=verdict).json()
        receiver.wait_for(1)
        deliveries = f"/api/apps/shop/channels/{channel.json()['id']}/deliveries"
        wait_until(lambda: app.admin.get(deliveries).json()["deliveries"][0]["status"] == "delivered")
        app.admin.post("/api/sessions/stopped/stop", params={"app_id": "shop"}).raise_for_status()
        app.guard("spender", customer_id="ann", usage={"cost_usd": "3.000000000001"}).raise_for_status()
        app.admin.get("/api/usage").raise_for_status()

        stop_draining(server)
        app.guard("queued", customer_id="bob", usage={"cost_usd": 4}).raise_for_status()
        trial.queued_trip = app.trip("late", "fetch")["event_id"]
        trial.hold = app.guard("holding", reserve_usd=2).raise_for_status().json()["hold_id"]
        trial.receipt = retry(app).raise_for_status().json()
        assert [app.guard("looping", **SEARCH).status_code for _ in range(2)] == [200, 200]
        trial.timeline = app.session("looping")["timeline"]
    return trial


def total_spend(app):
    return sum(
        Decimal(row["cost_usd"]) for row in app.admin.get("/api/usage").raise_for_status().json()["rows"]
    )


def assert_carries_on(trial, settings, spent=SPENT):
    with serving(None, **settings) as server, trial.app_on(server) as app:
        assert total_spend(app) == spent
        assert {event["id"] for event in app.events()} == {trial.stored_trip, trial.queued_trip}
        assert [event["id"] for event in app.events(q="RÜCKGABE 返品")] == [trial.stored_trip]
        assert app.events(verdict="wrong") == [trial.marked]
        alert = trial.receiver.wait_for(2)
        assert (
            Webhook(trial.signing_secret).verify(alert.body, alert.headers)["data"]["id"] == trial.queued_trip
        )
        runs = app.admin.get("/api/runs").raise_for_status().json()["runs"]
        assert {"old", "spender", "queued", "looping"} <= {run["session_id"] for run in runs}

        assert app.session("looping")["timeline"] == trial.timeline
        assert app.guard("looping", **SEARCH).json()["reason"] == "spiral"
        assert app.guard("stopped", **SEARCH).status_code == 409
        assert retry(app).json() == trial.receipt
        assert retry(app, tool_name="other").json()["code"] == "idempotency_conflict"

        assert app.guard("over", reserve_usd=1).json()["reason"] == "budget"  # $2 of the rest is held
        app.guard("holding", usage={"cost_usd": "0.5", "hold_id": trial.hold}).raise_for_status()
        remaining = app.guard("new", **SEARCH).json()["budget"]["app_remaining_usd"]
        assert Decimal(remaining) == 10 - spent - Decimal("0.5")
        assert app.guard("ann's", customer_id="ann", reserve_usd=1).json()["reason"] == "budget"
        assert total_spend(app) == spent + Decimal("0.5")


def move_command(trial, production):
    return run_cli("move", **production | {"data_dir": trial.folder})


def move(folder, production, clock=time.time):
    """In this process, which is quicker."""
    settings = Settings(
        **{"redis_url": None, "database_url": None} | PATIENT | production | {"data_dir": folder}
    )
    return run.move(settings, Display(), command_line, clock)


def first_start(production):
    """What a first `runguard serve` does, and a look at its dashboard. Returns the demo's two keys."""
    keys = []
    server = serving(None, **production)
    with server:
        jobs = Jobs(server.services, lambda *made: keys.extend(made))
        server.run(asyncio.to_thread(jobs._prepare))
        server.run(server.services.keys.poll())
        with httpx.Client(base_url=server.url, trust_env=False, headers={"X-RunGuard-Key": keys[1]}) as admin:
            for path in ("/api/apps", "/api/apps/demo/policy", "/api/usage"):
                admin.get(path).raise_for_status()
    return keys


def record_keys(production):
    with redis.Redis.from_url(production["redis_url"]) as client:
        return client.keys("rg:{a[1-9]*}:r:*")


def files_in(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def contents_of(production):
    with psycopg.connect(production["database_url"]) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        rows = {
            name: sorted(connection.execute(f'SELECT t::text FROM "{name}" t').fetchall())
            for (name,) in tables
        }
    with redis.Redis.from_url(production["redis_url"]) as client:
        return rows, {  # a hash's dump changes its order as it is read
            key: client.hgetall(key) if client.type(key) == b"hash" else client.dump(key)
            for key in client.scan_iter()
        }
