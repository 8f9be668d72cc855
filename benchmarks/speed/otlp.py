"""Spans a second through POST /v1/traces.

One exporter sends uncompressed batches of 512 spans, one at a time. A run has 32: eight model calls with their whole
history, seven tool calls, sixteen HTTP requests and the agent. Wrong spend, or a trip, fails the part.
"""

from decimal import Decimal

from benchmarks.speed.exports import BATCH, ENCODINGS, Exporter, batches
from benchmarks.speed.load import Contestant, alternate, median
from benchmarks.speed.rig import Figures, Rig, show
from tests.support.backends import wait_until
from tests.support.servers import TestApp


def measure(rig: Rig) -> Figures:
    contestants, bills = {}, []
    for store, redis in (("redis", rig.redis()), ("sqlite", None)):
        server = rig.runguard(redis)
        pids = [server.process.pid, *([redis.process.pid] if redis else [])]
        for encoding in ENCODINGS:
            app = server.new_app(budget={"app_daily_usd": 100_000})
            bills.append((app, exporter := Exporter(app.key, encoding)))
            contestants[f"{encoding}_{store}"] = Contestant(server.port, exporter, pids)
    for encoding in ENCODINGS:
        sizes = [len(body) for body, _ in batches(encoding)]
        show(f"A batch of {BATCH} spans in {encoding}", sum(sizes) / len(sizes) / 1000, "KB")
    alternate(contestants, 1, 1, requests=len(batches("json")))

    slices = alternate(contestants, rig.rounds, 1, seconds=1)  # an exporter sends one batch at a time
    for app, exporter in bills:
        _check(app, exporter.usd)
    return {
        f"spans_{rate}_{name}": BATCH * median(own, rate)
        for rate in ("per_second", "per_cpu_second")
        for name, own in slices.items()
    }


def _check(app: TestApp, usd: Decimal) -> None:
    """A span that is dropped gets 200 too, and a quicker one."""

    def charged() -> Decimal:
        return sum(
            (Decimal(row["cost_usd"]) for row in app.admin.get("/api/usage").json()["rows"]), Decimal(0)
        )

    wait_until(lambda: charged() >= usd, 60, f"a bill of ${usd}")
    if charged() != usd:
        raise RuntimeError(f"RunGuard charged ${charged()} for spans that cost ${usd}.")
    if events := app.events():
        raise RuntimeError(f"A healthy run tripped: {events[0]}")
    if findings := app.admin.get(f"/api/apps/{app.app_id}/setup").json()["findings"]:
        raise RuntimeError(f"The spans were not all read: {findings}")
