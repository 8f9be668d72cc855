"""The Spend page with 100,000 customers against 10,000, and a decision with 100,000 capped customers against 100.

Spend is written in bulk. Each customer comes on five of the last 90 days.
"""

import itertools
import json
import uuid
from datetime import UTC, datetime, timedelta

import psycopg

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import http_request
from runguard.dashboard.frame.cookies import LOGIN_COOKIE
from tests.dashboard.visitor import Visitor

# Each customer comes on about five of the last 90 days. What a day costs them, in dollars, depends on the shape.
SHAPES = {
    "skewed": "0.05 * size * (0.5 + random())",  # a fifth of the customers spend four fifths of the money
    "flat": "0.05 * (0.5 + random())",  # nobody stands out, which is the hardest case for a ranking
}
_FILL = """
INSERT INTO spend
SELECT uid, customer, day, CASE WHEN day > current_date - 35 THEN floor(24 * random()) ELSE -1 END, model, '',
       floor(cost), floor((cost - floor(cost)) * 1e12), 0, 0, cost * 3e5, cost * 2e4
FROM apps, (
    SELECT 'customer-' || n AS customer, current_date - floor(90 * random())::int AS day,
           (ARRAY['gpt-4o', 'gpt-4o-mini', 'claude-sonnet-4-5'])[1 + (n + visit) % 3] AS model, {cost} AS cost
    FROM (SELECT n, (1 - random()) ^ (-1 / 1.16) AS size FROM generate_series(1, {customers}) AS n) AS customers,
         generate_series(1, 5) AS visit
) AS visits WHERE app_id = 'shop' ORDER BY day ON CONFLICT DO NOTHING
"""
_COST = "sum(cost_dollars) + div(sum(cost_picos), 1e12), sum(cost_picos) % 1e12"
_ROLL_UP = f"""
INSERT INTO spend_totals
SELECT app_uid, day, hour, model, key_id, {_COST}, 0, 0, sum(input_tokens), sum(output_tokens)
FROM spend GROUP BY 1, 2, 3, 4, 5
"""


def measure(rig: Rig) -> Figures:
    return _page(rig, "skewed") | _page(rig, "flat") | _decision(rig)


def _page(rig: Rig, shape: str) -> Figures:
    today = datetime.now(UTC).date()
    periods = {name: f"period={name}" for name in ("today", "7d", "30d", "month", "last-month", "365d")}
    periods["45 earlier days"] = f"from={today - timedelta(64)}&to={today - timedelta(20)}"
    sites = {}
    for customers in (10_000, 100_000):
        server = rig.runguard(rig.redis())
        app = server.new_app(budget={"customer_monthly_usd": 100, "app_daily_usd": 10**9})
        fill(server.settings["database_url"], customers, shape)
        visitor = Visitor(server.url)
        with visitor.http:
            visitor.sign_in(app.admin_key)
            if "customer-" not in visitor.http.get("/spend").text:
                raise RuntimeError("The Spend page shows no customer.")
        cookie = {"Cookie": f"{LOGIN_COOKIE}={visitor.http.cookies[LOGIN_COOKIE]}"}
        sites[f"{customers:,}"] = server.port, cookie

    growth = []
    for name, query in periods.items():
        sizes = {
            size: Contestant(port, itertools.repeat(http_request(f"/spend?{query}", cookie)).__next__)
            for size, (port, cookie) in sites.items()
        }
        alternate(sizes, 1, 1, requests=2)
        slices = alternate(sizes, rig.rounds, 1, requests=3)
        growth.append(ratio(slices["100,000"], slices["10,000"], "latency_ms"))
        for size in sizes:
            show(f"{name}, {size} {shape} customers", median(slices[size], "latency_ms"), "ms")
    return {f"spend_page_100k_vs_10k_{shape}": max(growth)}


def fill(url: str, customers: int, shape: str) -> None:
    """Write in bulk what `store_batches` would have."""
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("SET work_mem = '256MB'; SET timezone = 'UTC'; SELECT setseed(0.5)")
        db.execute("SET session_replication_role = replica")  # skips the check of each row's app
        db.execute(_FILL.format(customers=customers, cost=SHAPES[shape]))
        db.execute(_ROLL_UP)
        db.execute("VACUUM ANALYZE")


def _decision(rig: Rig) -> Figures:
    """Both get the same number of requests and sessions, so that they differ in their customers alone."""
    contestants = {}
    for customers in (100, 100_000):
        redis = rig.redis()
        server = rig.runguard(redis)
        app = server.new_app(
            budget={"customer_daily_usd": 1000, "app_daily_usd": 10**6}, max_requests_per_second=10**6
        )
        contestant = _charges(server.port, app.key, customers, [server.process.pid, redis.process.pid])
        contestant.run(32, requests=100_000)
        rows = app.admin.get("/api/usage?group_by=customer_id").raise_for_status().json()["rows"]
        if len(rows) != customers:
            raise RuntimeError(f"{len(rows):,} customers have spend, not {customers:,}.")
        contestants[f"{customers:,}"] = contestant
    # A slice is long enough to pay for carrying its spend to the database.
    slices = alternate(contestants, rig.rounds, 32, seconds=4)
    alone = alternate(contestants, rig.rounds, 1, requests=300)
    for name in contestants:
        show(f"{name} capped customers", median(slices[name], "per_cpu_second"), "requests/CPU-second")
        show(f"{name} capped customers, one request at a time", median(alone[name], "latency_ms"), "ms")
    return {
        "customers_100k_vs_100_cpu": ratio(slices["100"], slices["100,000"], "per_cpu_second"),
        "customers_100k_vs_100_latency": ratio(alone["100,000"], alone["100"], "latency_ms"),
    }


def _charges(port: int, key: str, customers: int, pids: list[int]) -> Contestant:
    """Each request opens a session for the next customer, reports usage and proposes a call."""
    turns = itertools.cycle(range(customers))

    def request() -> bytes:
        body = {
            "session_id": uuid.uuid4().hex,
            "customer_id": f"customer-{next(turns)}",
            "tool_name": "search",
            "usage": {"model": "gpt-4o-mini", "input_tokens": 2000, "output_tokens": 200},
        }
        return http_request("/api/guard", {"X-RunGuard-Key": key}, json.dumps(body).encode())

    return Contestant(port, request, pids)
