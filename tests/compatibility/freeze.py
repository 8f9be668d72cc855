"""Freezes what a release stores and offers, as a folder in stored/ that the tests then carry on from.

With Redis and Postgres installed, run this and commit the new folder. For a trial, add `--into FOLDER`.

    git worktree add ../release COMMIT
    .venv/bin/python -m tests.compatibility.freeze ../release

It serves the checkout's code on each kind of store, uses it over HTTP, kills it, and writes out the stores.
`facts.json` holds what a user would know afterwards: keys, ids, and answers that the release gave.
Those keys open only this test data.

- If the release stores something new, first add it here or to spending.py, with a test that carries on from it.
  Add its new Python names and variables to test_public_names.py.
- The kill is timed by today's outbox tables and keys, so freeze a release before you change those.
- The checkout first runs with yesterday's date, so that a month's spend differs from the day's. So this refuses to
  run on the first of a month, or near midnight UTC.
- Never edit a frozen folder. If one of its tests fails, the change needs a migration, or a conversion as in
  runguard/upgrade/.
"""

import argparse
import contextlib
import json
import re
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import redis

from tests.compatibility import dumps, spending, surface, traffic
from tests.compatibility.traffic import SEARCH, answer
from tests.support.backends import LocalPostgres, LocalRedis, new_database, wait_until
from tests.support.servers import ProcessServer, TestApp
from tests.support.upstream import Upstream

STORED = Path(__file__).parent / "stored"
# Fixed, since a stored channel's URL is encrypted. Below the ports that other tests and outgoing connections take.
WEBHOOK_PORTS = {"sqlite": 9471, "redis+postgres": 9472}
POLICIES = {
    "shop": {
        "budget": {"max_usd": "5", "prices": traffic.PRICES},
        "delegation": {"max_per_worker": 2},
    },
    "capped": {"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}},
    **spending.POLICIES,
}
_HOLD_UP_HISTORY = "LOCK TABLE tombstones"  # the history writer reads it before it stores anything
_SERVE_YESTERDAY = (
    "import runpy, time\n"
    "now = time.time\n"
    "time.time = lambda: now() - 86_400\n"
    "runpy.run_module('runguard', run_name='__main__')"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a clean git checkout of the release")
    parser.add_argument("--into", type=Path, default=STORED, help="another folder, for a trial")
    arguments = parser.parse_args()
    checkout = arguments.checkout.resolve()
    if _output("git", "-C", checkout, "status", "--porcelain"):
        sys.exit(f"{checkout} has uncommitted changes. Freeze a clean checkout.")
    target = arguments.into / _output("git", "-C", checkout, "rev-parse", "--short=7", "HEAD")
    if target.exists():
        sys.exit(f"{target} exists, and a frozen release never changes.")
    if not 300 < time.time() % 86_400 < 86_400 - 1500:
        sys.exit("Daily caps start afresh at midnight UTC, which is too near. Try again in 30 minutes.")
    if time.gmtime().tm_mday == 1:
        sys.exit("The data needs spend from an earlier day of this month. Try again tomorrow.")
    # -P keeps the current folder, which holds today's code, off the path.
    python = ("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-B")
    if not Path(_output(*python, "-c", "import runguard; print(runguard.__file__)")).is_relative_to(checkout):
        sys.exit(f"Python does not import runguard from {checkout}. Name the root of a checkout.")

    with tempfile.TemporaryDirectory() as scratch:
        frozen = Path(scratch, "frozen")
        names = freeze_sqlite(python, Path(scratch, "one-machine"), frozen / "sqlite")
        freeze_redis_and_postgres(python, Path(scratch, "deployment"), frozen / "redis+postgres")
        names["commands"] = json.loads(_output(*python, surface.__file__))
        for kind, places in names.items():
            _write_json(frozen / "names" / f"{kind}.json", places)
        shutil.copytree(frozen, target)
    print(f"Frozen in {target}")


def freeze_sqlite(python, data_dir, folder):
    def kill_with_full_queues(server, apps):
        spending.queue_spend(apps, "earlier", "1")
        store_spend(apps)
        with contextlib.closing(sqlite3.connect(data_dir / "runguard.sqlite3", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            spending.queue_spend(apps, "worker", "0.5")
            return fill_queues_and_kill(server, apps)

    names = use_and_kill(python, folder, kill_with_full_queues, data_dir=data_dir)
    for name in ("runguard", "state"):
        _write(folder / f"{name}.sql", dumps.dump_sqlite(data_dir / f"{name}.sqlite3"))
    shutil.copyfile(data_dir / "secret.key", folder / "secret.key")
    return names


def freeze_redis_and_postgres(python, data_dir, folder):
    with (
        LocalRedis() as node,
        LocalPostgres() as postgres,
        redis.Redis.from_url(node.url) as state,
        psycopg.connect(database_url := new_database(postgres.url), autocommit=True) as database,
    ):

        def lock(statement):
            """It lasts until the connection ends."""
            connection = psycopg.connect(database_url)
            connection.execute(statement)
            return connection

        def value(query):
            return database.execute(query).fetchone()[0]

        def wait_for_sync():
            wait_until(lambda: not any(map(state.xlen, state.keys("rg:*:outbox"))), what="Redis's outbox")

        def kill_with_full_queues(server, apps):
            """Leaves spend that is stored but still in the database's outbox, more behind it, and more in Redis."""
            store_spend(apps)
            latest = value("SELECT max(number) FROM spend_sources")
            with lock(_HOLD_UP_HISTORY):
                spending.queue_spend(apps, "earlier", "1")
                wait_for_sync()
                unremovable = lock("SELECT FROM state_outbox FOR UPDATE")
            with unremovable:
                wait_until(lambda: value("SELECT max(number) FROM spend_sources") > latest, what="the spend")
                server.stop(signal.SIGKILL)
            with lock(_HOLD_UP_HISTORY):
                server.start()
                spending.queue_spend(apps, "worker", "0.5")
                wait_for_sync()
                with lock("LOCK TABLE state_accounts IN EXCLUSIVE MODE"):
                    return fill_queues_and_kill(server, apps)

        settings = {"redis_url": node.url, "database_url": database_url, "secret_key": secrets.token_hex(32)}
        use_and_kill(python, folder, kill_with_full_queues, data_dir=data_dir, **settings)
        _write(folder / "redis.jsonl", dumps.dump_redis(node.url))
        _write(folder / "postgres.sql", dumps.dump_postgres(postgres.bin / "pg_dump", database_url))


def use_and_kill(python, folder, kill_with_full_queues, **settings):
    """Fills the stores, writes `facts.json`, and returns the names that the server offers."""
    port = WEBHOOK_PORTS[folder.name]
    facts = {"secret_key": settings.get("secret_key"), "webhook_port": port}
    with traffic.webhook(port), Upstream(traffic.looping_model) as upstream:
        settings |= {"openai_upstream": upstream.url, "allow_private_urls": True}
        with ProcessServer(program=(*python, "-c", _SERVE_YESTERDAY), **settings) as server:
            admin_key = wait_until(lambda: re.search(r"rga_\S+", server.stdout), what="the first keys")[0]
            apps = {app_id: create_app(server, app_id, admin_key) for app_id in POLICIES}
            spending.spend_yesterday(apps)
            store_spend(apps)
        with ProcessServer(program=(*python, "-m", "runguard"), **settings) as server:
            apps = {app_id: server.same_app(app) for app_id, app in apps.items()}
            shop = apps["shop"]
            facts |= {"admin_key": admin_key, "keys": {app_id: app.key for app_id, app in apps.items()}}
            facts |= manage(shop, port) | trip(shop) | leave_unfinished(shop, apps["capped"])
            facts["spending"] = spending.use(apps, f"http://127.0.0.1:{port}")
            facts["answers"] = read_back(shop, facts)
            names = {
                "http": surface.http_names(shop.http),
                "required": surface.required_inputs(shop.http),
                "metrics": surface.metric_names(shop.http),
            }
            facts |= kill_with_full_queues(server, apps)
            facts["frozen_at"] = time.time()
    _write_json(folder / "facts.json", facts)
    return names


def store_spend(apps):
    """Reading the usage empties the queue of spend."""
    answer(apps["shop"].admin.get("/api/usage"))


def fill_queues_and_kill(server, apps):
    """Spend and trips that cannot reach the database, because it is locked."""
    spending.queue_spend(apps, "worker", "0.25")
    facts = {
        "queued_halt": spending.queue_halt(apps),
        "queued_trip": apps["shop"].trip("queued", "fetch")["event_id"],
    }
    server.stop(signal.SIGKILL)
    return facts


def create_app(server, app_id, admin_key):
    with httpx.Client(base_url=server.url, headers={"X-RunGuard-Key": admin_key}, trust_env=False) as admin:
        answer(admin.post("/api/apps", json={"app_id": app_id}))
        answer(admin.put(f"/api/apps/{app_id}/policy", json=POLICIES[app_id]))
        key = answer(admin.post(f"/api/apps/{app_id}/keys", json={"name": "Kundendienst, Köln"}))["key"]
    return server.same_app(TestApp(server.url, app_id, key, admin_key))


def manage(shop, webhook_port):
    """A revoked key, a channel and a dashboard login."""
    revoked = answer(shop.admin.post("/api/apps/shop/keys", json={"name": "Leaked"}))
    shop.admin.delete(f"/api/apps/shop/keys/{revoked['id']}").raise_for_status()
    wanted = {"kind": "webhook", "name": "On call", "url": f"http://127.0.0.1:{webhook_port}/on-call"}
    channel = answer(shop.admin.post("/api/apps/shop/channels", json=wanted))
    with httpx.Client(base_url=shop.url, trust_env=False) as browser:
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
        login = browser.post("/sign-in", data={"csrf": csrf, "key": shop.admin_key}).cookies["runguard_login"]
    return {
        "revoked_key": revoked["key"],
        "channel": {"id": channel["id"], "secret": channel["secret"]},
        "login_cookie": f"runguard_login={login}",
    }


def trip(shop):
    """A run with one refusal, and a halted one. Each has its own tool, so each gets its own alert."""
    refused = shop.trip("refused", tool_args="Rückgabe 返品")
    halted = shop.trip("halted", "lookup", run_id="first")
    for _ in range(2):
        last = shop.guard("halted", run_id="first", tool_name="lookup", tool_args="refund policy")
    assert last.json()["halt"]
    return {"trips": {"refused": refused["event_id"], "halted": halted["event_id"]}}


def leave_unfinished(shop, capped):
    """Work that is allowed so far, through every door."""
    for _ in range(2):
        answer(shop.guard("looping", **SEARCH))
    for task in ("Find the refund policy", "Compare delivery prices"):
        answer(shop.guard("delegating", worker="researcher", tool_args=task))
    answer(shop.guard("holding", usage={"cost_usd": "1.5"}))
    answer(capped.guard("spender", usage={"cost_usd": "4.25"}))
    for number in (1, 2, 3):
        traffic.hook(shop, "PreToolUse", number)
        if number < 3:  # the third command is still running
            traffic.finish_command(shop, number)
    response = None
    for rounds in range(3):
        answer(traffic.chat(shop, range(1, rounds + 1)))
        response = answer(traffic.respond(shop, response))
    return {
        "session_hold": answer(shop.guard("holding", reserve_usd="2"))["hold_id"],
        "app_hold": answer(capped.guard("spender", reserve_usd="3"))["hold_id"],
        "receipt": answer(traffic.retried_request(shop)),
        "last_response": {"id": response["id"], "output": response["output"][-1:]},
    }


def read_back(shop, facts):
    """The release's own answers, by path."""

    def is_delivered():
        path = f"/api/apps/shop/channels/{facts['channel']['id']}/deliveries?status=delivered"
        return len(answer(shop.admin.get(path))["deliveries"]) == len(facts["trips"])

    wait_until(is_delivered, what="the alerts")
    paths = [
        "/api/apps",
        *(f"/api/apps/shop/{part}" for part in ("keys", "policy", "channels")),
        "/api/apps/capped/policy",
        *(f"/api/events/{event_id}" for event_id in facts["trips"].values()),
        *(f"/api/sessions/{session_id}" for session_id in ("halted", "holding", "coding", "chained")),
        *spending.paths_to_read_back(facts["spending"]),
    ]
    answers = {path: answer(shop.admin.get(path)) for path in paths}
    for body in answers.values():
        # How a check describes its state may improve. The tests carry on from that state instead.
        for described in (body, *body.get("runs", [])):
            described.pop("checks", None)
    del answers["/api/keys"]["keys"][0]["last_used_at"]  # the tests read with this key
    return answers


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _write_json(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    _write(path, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
