"""The first page of runs and a policy's preview, with 100,000 live runs and a million past ones against a tenth."""

import itertools
import json

import psycopg

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import http_request

# Past runs are spread over 30 days, and one in fifty was halted. Live ones are kept so by a last step an hour ahead.
_FILL = """
INSERT INTO runs
SELECT md5(n::text), uid, 'session-' || n, NULL, 'customer-' || n % 5000, 'gpt-4o', NULL, 'search',
       CASE WHEN is_live THEN 'live' WHEN is_halted THEN 'halted' ELSE 'ended' END,
       CASE WHEN is_halted THEN 'spiral' END, is_halted, calls, cost::text, cost,
       started_at, last_at, floor(last_at / 86400), floor(random() * 2147483647),
       jsonb_build_object('budget.calls', calls, 'budget.spent_usd', cost, 'budget.tokens', calls * 3000,
                          'context.tokens', 2000 + calls * 400)
FROM apps, (
    SELECT *, round((calls * 0.02 * random())::numeric, 6) AS cost,
           started_at + CASE WHEN is_live THEN 3600 ELSE 60 END AS last_at
    FROM (
        SELECT n, n > {past} AS is_live, n <= {past} AND n % 50 = 0 AS is_halted,
               least(floor(3 / (1 - random())), 500) AS calls,
               extract(epoch FROM now())::float - CASE
                   WHEN n > {past} THEN 300 * random() ELSE 600 + 29.9 * 86400 * (1 - n::float / {past})
               END AS started_at
        FROM generate_series(1, {past} + {live}) AS n
    ) AS begun
) AS made WHERE app_id = 'shop'
"""
_POLICY = json.dumps({"budget": {"max_usd": 1, "max_calls": 100}, "context": {"max_tokens": 50_000}}).encode()
_PAGES = {
    f"{state or 'all'} runs by {sort}": f"/api/runs?state={state}&sort={sort}"
    for state in ("", "live", "ended", "halted")
    for sort in ("newest", "cost")
}


def measure(rig: Rig) -> Figures:
    sites = {"110,000": _site(rig, 10_000), "1,100,000": _site(rig, 100_000)}

    def growth(name: str, path: str, *body: bytes) -> float:
        sizes = {
            size: Contestant(
                port, itertools.repeat(http_request(path, {"X-RunGuard-Key": key}, *body)).__next__
            )
            for size, (port, key) in sites.items()
        }
        alternate(sizes, 1, 1, requests=2)
        slices = alternate(sizes, rig.rounds, 1, requests=3)
        for size in sizes:
            show(f"{name}, of {size}", median(slices[size], "latency_ms"), "ms")
        return ratio(slices["1,100,000"], slices["110,000"], "latency_ms")

    return {
        "runs_page_1m_vs_100k": max(growth(name, path) for name, path in _PAGES.items()),
        "preview_1m_vs_100k": growth("preview", "/api/apps/shop/policy/preview", _POLICY),
    }


def _site(rig: Rig, live: int) -> tuple[int, str]:
    """A server's port and admin key. Its runs are written in bulk, as `store_runs` would have."""
    server = rig.runguard(rig.redis())
    app = server.new_app()
    with psycopg.connect(server.settings["database_url"], autocommit=True) as db:
        db.execute(
            "SELECT setseed(0.5); SET session_replication_role = replica"
        )  # skips the check of each app
        db.execute(_FILL.format(live=live, past=10 * live))
        db.execute("VACUUM ANALYZE")
    for path in _PAGES.values():
        if len(app.admin.get(path).raise_for_status().json()["runs"]) != 50:
            raise RuntimeError(f"{path} does not fill a page.")
    preview = app.admin.post("/api/apps/shop/policy/preview", content=_POLICY).raise_for_status().json()
    show(f"the week's runs of {11 * live:,}, as the preview estimates them", preview["runs"])
    return server.port, app.admin_key
