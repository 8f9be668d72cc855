"""Freezes what a release stores and offers: python -m tests.compatibility.freeze CHECKOUT

It serves the checkout's code on each kind of store, uses it over HTTP, kills it, and writes out the stores.
`facts.json` holds what a user would know afterwards: keys, ids, and answers that the release gave.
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

from tests.compatibility import dumps, surface, traffic
from tests.compatibility.traffic import SEARCH
from tests.support.backends import LocalPostgres, LocalRedis, new_database, wait_until
from tests.support.servers import ProcessServer, TestApp
from tests.support.upstream import Upstream

STORED = Path(__file__).parent / "stored"
# Below the ports that other tests and outgoing connections take.
WEBHOOK_PORTS = {"sqlite": 9471, "redis+postgres": 9472}
POLICIES = {
    "shop": {
        "budget": {"max_usd": "5", "prices": {traffic.MODEL: {"input_mtok": "100", "output_mtok": "500"}}},
        "delegation": {"max_per_worker": 2},
    },
    "capped": {"budget": {"app_daily_usd": "8", "app_monthly_usd": "9"}},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a clean git checkout of the release")
    checkout = parser.parse_args().checkout.resolve()
    if _output("git", "-C", checkout, "status", "--porcelain"):
        sys.exit(f"{checkout} has uncommitted changes. Freeze a clean checkout.")
    target = STORED / _output("git", "-C", checkout, "rev-parse", "--short=7", "HEAD")
    if target.exists():
        sys.exit(f"{target} exists, and a frozen release never changes.")
    if not 300 < time.time() % 86_400 < 86_400 - 600:
        sys.exit("Daily caps start afresh at midnight UTC, which is too near. Try again in 15 minutes.")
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
    @contextlib.contextmanager
    def database_locked():
        with contextlib.closing(sqlite3.connect(data_dir / "runguard.sqlite3", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield

    names = use_and_kill(python, folder, database_locked, data_dir=data_dir)
    for name in ("runguard", "state"):
        _write(folder / f"{name}.sql", dumps.dump_sqlite(data_dir / f"{name}.sqlite3"))
    shutil.copyfile(data_dir / "secret.key", folder / "secret.key")
    return names


def freeze_redis_and_postgres(python, data_dir, folder):
    with LocalRedis() as redis, LocalPostgres() as postgres:
        database_url = new_database(postgres.url)

        @contextlib.contextmanager
        def database_locked():
            with psycopg.connect(database_url) as connection:
                connection.execute("LOCK TABLE events IN EXCLUSIVE MODE")
                yield

        settings = {"redis_url": redis.url, "database_url": database_url, "secret_key": secrets.token_hex(32)}
        use_and_kill(python, folder, database_locked, data_dir=data_dir, **settings)
        _write(folder / "redis.jsonl", dumps.dump_redis(redis.url))
        _write(folder / "postgres.sql", dumps.dump_postgres(postgres.bin / "pg_dump", database_url))


def use_and_kill(python, folder, database_locked, **settings):
    """Fills the stores, writes `facts.json`, and returns the names that the server offers."""
    port = WEBHOOK_PORTS[folder.name]
    facts = {"secret_key": settings.get("secret_key"), "webhook_port": port}
    with (
        traffic.webhook(port),
        Upstream(traffic.looping_model) as upstream,
        ProcessServer(
            program=(*python, "-m", "runguard"),
            openai_upstream=upstream.url,
            allow_private_urls=True,
            **settings,
        ) as server,
    ):
        facts["admin_key"] = wait_until(lambda: re.search(r"rga_\S+", server.stdout), what="the first keys")[
            0
        ]
        shop, capped = (create_app(server, app_id, facts["admin_key"]) for app_id in ("shop", "capped"))
        facts["keys"] = {"shop": shop.key, "capped": capped.key}
        facts |= manage(shop, port) | trip(shop) | leave_unfinished(shop, capped)
        facts["answers"] = read_back(shop, facts)
        names = {
            "http": surface.http_names(shop.http),
            "required": surface.required_inputs(shop.http),
            "metrics": surface.metric_names(shop.http),
        }
        with database_locked():  # so that this trip is still in the state store's queue
            facts["queued_trip"] = shop.trip("queued")["event_id"]
            server.stop(signal.SIGKILL)
        facts["frozen_at"] = time.time()
    _write_json(folder / "facts.json", facts)
    return names


def create_app(server, app_id, admin_key):
    with httpx.Client(base_url=server.url, headers={"X-RunGuard-Key": admin_key}, trust_env=False) as admin:
        _json(admin.post("/api/apps", json={"app_id": app_id}))
        _json(admin.put(f"/api/apps/{app_id}/policy", json=POLICIES[app_id]))
        key = _json(admin.post(f"/api/apps/{app_id}/keys", json={"name": "Kundendienst, Köln"}))["key"]
    return server.same_app(TestApp(server.url, app_id, key, admin_key))


def manage(shop, webhook_port):
    """A revoked key, a channel and a dashboard login."""
    revoked = _json(shop.admin.post("/api/apps/shop/keys", json={"name": "Leaked"}))
    shop.admin.delete(f"/api/apps/shop/keys/{revoked['id']}").raise_for_status()
    wanted = {"kind": "webhook", "name": "On call", "url": f"http://127.0.0.1:{webhook_port}/on-call"}
    channel = _json(shop.admin.post("/api/apps/shop/channels", json=wanted))
    with httpx.Client(base_url=shop.url, trust_env=False) as browser:
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
        login = browser.post("/sign-in", data={"csrf": csrf, "key": shop.admin_key}).cookies["runguard_login"]
    return {
        "revoked_key": revoked["key"],
        "channel": {"id": channel["id"], "secret": channel["secret"]},
        "login_cookie": f"runguard_login={login}",
    }


def trip(shop):
    """A run with one refusal, and a halted one."""
    refused = shop.trip("refused", tool_args="Rückgabe 返品")
    halted = shop.trip("halted", run_id="first")
    for _ in range(2):
        last = shop.guard("halted", run_id="first", tool_name="search", tool_args="refund policy")
    assert last.json()["halt"]
    return {"trips": {"refused": refused["event_id"], "halted": halted["event_id"]}}


def leave_unfinished(shop, capped):
    """Work that is allowed so far, through every door."""
    for _ in range(2):
        _json(shop.guard("looping", **SEARCH))
    for task in ("Find the refund policy", "Compare delivery prices"):
        _json(shop.guard("delegating", worker="researcher", tool_args=task))
    _json(shop.guard("holding", usage={"cost_usd": "1.5"}))
    _json(capped.guard("spender", usage={"cost_usd": "4.25"}))
    for number in (1, 2, 3):
        traffic.hook(shop, "PreToolUse", number)
        if number < 3:  # the third command is still running
            traffic.finish_command(shop, number)
    response = None
    for rounds in range(3):
        _json(traffic.chat(shop, range(1, rounds + 1)))
        response = _json(traffic.respond(shop, response))
    return {
        "session_hold": _json(shop.guard("holding", reserve_usd="2"))["hold_id"],
        "app_hold": _json(capped.guard("spender", reserve_usd="3"))["hold_id"],
        "receipt": _json(traffic.retried_request(shop)),
        "last_response": {"id": response["id"], "output": response["output"][-1:]},
    }


def read_back(shop, facts):
    """The release's own answers, by path."""

    def is_delivered():
        path = f"/api/apps/shop/channels/{facts['channel']['id']}/deliveries?status=delivered"
        return len(_json(shop.admin.get(path))["deliveries"]) == len(facts["trips"])

    wait_until(is_delivered, what="the alerts")
    paths = [
        "/api/apps",
        *(f"/api/apps/shop/{part}" for part in ("keys", "policy", "channels")),
        "/api/apps/capped/policy",
        *(f"/api/events/{event_id}" for event_id in facts["trips"].values()),
        *(f"/api/sessions/{session_id}" for session_id in ("halted", "holding", "coding", "chained")),
    ]
    answers = {path: _json(shop.admin.get(path)) for path in paths}
    for answer in answers.values():
        # How a check describes its state may improve. The tests carry on from that state instead.
        for described in (answer, *answer.get("runs", [])):
            described.pop("checks", None)
    return answers


def _json(response):
    assert response.is_success, f"{response.url.path}: {response.status_code} {response.text}"
    return response.json()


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
