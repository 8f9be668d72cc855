"""Freezes credentials that were used as ids, and a shared session, for `test_odd_ids.py`.

python -m tests.compatibility.freeze_odd_ids CHECKOUT_OF_7f39144
"""

import contextlib
import json
import re
import secrets
import signal
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from tests.compatibility import dumps, traffic
from tests.compatibility.traffic import SEARCH, answer, spend
from tests.support.backends import LocalPostgres, LocalRedis, new_database, wait_until
from tests.support.servers import ProcessServer, TestApp
from tests.support.upstream import Upstream

FOLDER = Path(__file__).parent / "stored" / "odd-ids" / "7f39144"
MARK = "Kd8Wm3Tb6Yh1Rc5Lp9"  # in every credential
ANN, LATE, OWING, WORKING, STOPPED, HALTED, QUEUED, RUN, TOOL, IGNORED, MODEL, FLOW = (
    f"sk-proj-{name}{MARK}"
    for name in "Ann Late Owing Working Stopped Halted Queued Run Tool Ignored Model Flow".split()  # noqa: SIM905
)
POLICY = {
    "budget": {"customer_daily_usd": "6", "prices": traffic.PRICES | {MODEL: traffic.PRICES[traffic.MODEL]}},
    "spiral": {"ignore_tools": [IGNORED]},
}


def retried(app):
    body = {"session_id": WORKING, "customer_id": ANN, "usage": {"cost_usd": "0.5"}, "reserve_usd": "0.25"}
    return answer(app.http.post("/api/guard", json=body, headers={"Idempotency-Key": "first"}))


def halt(app, session_id, **fields):
    answers = [app.guard(session_id, tool_name=TOOL, tool_args="terms", **fields).json() for _ in range(5)]
    assert answers[-1]["halt"]


def use(app):
    """Ann spends $8.50 of her own $10, and is warned. The channel goes, so that no port is fixed."""
    with traffic.webhook(9473):
        wanted = {"kind": "webhook", "url": "http://127.0.0.1:9473/"}
        channel = answer(app.admin.post("/api/apps/shop/channels", json=wanted))["id"]
        answer(app.admin.put(f"/api/apps/shop/customers/{ANN}", json={"daily_usd": 10}))
        answer(app.guard(WORKING, customer_id=ANN, flow=FLOW, usage={"cost_usd": "8", "model": MODEL}))
        wait_until(lambda: traffic.deliveries(app, channel) == [("cap.warning", "delivered")])
        answer(app.admin.delete(f"/api/apps/shop/channels/{channel}"))
    receipt = retried(app)
    halt(app, HALTED, run_id=RUN, customer_id=ANN, flow=FLOW)
    answer(app.admin.post(f"/api/sessions/{STOPPED}/stop?app_id=shop"))
    answer(traffic.start_in_background(app, "owing", OWING))

    # One id served two customers in turn, and the release charged a third one's step to the second.
    for customer in ("firstcomer", "secondcomer"):
        app.admin.delete("/api/sessions/room?app_id=shop")
        answer(spend(app, "room", "1", customer, run_id=f"of-{customer}"))
        app.trip("room", tool_args=f"orders of {customer}", run_id=f"of-{customer}")
    answer(spend(app, "room", "0.5", "thirdcomer", **SEARCH))
    wait_until(lambda: len(app.events()) == 3)
    wait_until(lambda: len(answer(app.admin.get("/api/runs"))["runs"]) == 6)
    answer(app.admin.get("/api/usage"))
    return {"receipt": receipt}


def use_and_kill(python, lock_database, **settings):
    """The database is locked at the end, so only the state store knows the last two ids."""
    with (
        Upstream(traffic.looping_model) as upstream,
        ProcessServer(
            program=python, openai_upstream=upstream.url, allow_private_urls=True, **settings
        ) as server,
    ):
        admin_key = wait_until(lambda: re.search(r"rga_\S+", server.stdout), what="the first keys")[0]
        admin = server.same_app(TestApp(server.url, "shop", admin_key, admin_key)).admin
        answer(admin.post("/api/apps", json={"app_id": "shop"}))
        answer(admin.put("/api/apps/shop/policy", json=POLICY))
        key = answer(admin.post("/api/apps/shop/keys", json={}))["key"]
        app = server.same_app(TestApp(server.url, "shop", key, admin_key))
        facts = use(app) | {
            "admin_key": admin_key,
            "keys": {"shop": key},
            "secret_key": settings.get("secret_key"),
        }
        with contextlib.closing(lock_database()):
            answer(spend(app, "late", "2", LATE))
            halt(app, QUEUED)
            server.stop(signal.SIGKILL)
    return json.dumps(facts | {"frozen_at": time.time()}, indent=1) + "\n"


def write(kind, files):
    (FOLDER / kind).mkdir(parents=True)
    for name, text in files.items():
        (FOLDER / kind / name).write_text(text, encoding="utf-8")


def main(checkout, scratch):
    python = ("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-B", "-m", "runguard")

    def lock_file():
        connection = sqlite3.connect(scratch / "runguard.sqlite3", timeout=60)
        connection.execute("BEGIN IMMEDIATE")
        return connection

    def lock_postgres():
        connection = psycopg.connect(url)
        connection.execute("LOCK TABLE events, runs, spend IN EXCLUSIVE MODE")
        return connection

    files = {"facts.json": use_and_kill(python, lock_file, data_dir=scratch)}
    files |= {f"{name}.sql": dumps.dump_sqlite(scratch / f"{name}.sqlite3") for name in ("runguard", "state")}
    files["secret.key"] = (scratch / "secret.key").read_text()
    write("sqlite", files)
    with LocalRedis() as node, LocalPostgres() as postgres:
        url = new_database(postgres.url)
        facts = use_and_kill(
            python,
            lock_postgres,
            data_dir=scratch / "other",
            redis_url=node.url,
            database_url=url,
            secret_key=secrets.token_hex(32),
        )
        tables = dumps.dump_postgres(postgres.bin / "pg_dump", url)
        write(
            "redis+postgres",
            {"facts.json": facts, "redis.jsonl": dumps.dump_redis(node.url), "postgres.sql": tables},
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
