"""POST /api/guard against the floor."""

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import Sessions

_LIVE = 1000
_CALLS = 20


def measure(rig: Rig) -> Figures:
    floor_redis, redis = rig.redis(), rig.redis()
    port, pid = rig.uvicorn("benchmarks.speed.floor:app", FLOOR_REDIS_URL=floor_redis.url)
    contestants = {
        "floor": Contestant(port, Sessions("none", _LIVE, _CALLS, True), [pid, floor_redis.process.pid])
    }
    for name, store in (("Redis", redis), ("SQLite", None)):
        server = rig.runguard(store)
        pids = [server.process.pid, *([store.process.pid] if store else [])]
        key = server.new_app(max_requests_per_second=10**6, budget={"app_daily_usd": 100_000}).key
        contestants[name] = Contestant(server.port, Sessions(key, _LIVE, _CALLS, True), pids)
    alternate(contestants, 1, 32, requests=_LIVE * _CALLS)  # until sessions of every age are live

    busy = alternate(contestants, rig.rounds, 32, seconds=1)
    alone = alternate(contestants, rig.rounds, 1, seconds=0.4)
    for name in contestants:
        show(f"{name}, 32 connections", median(busy[name], "per_second"), "requests/s")
        show(f"{name}, 32 connections", median(busy[name], "per_cpu_second"), "requests/CPU-second")
        show(f"{name}, 1 connection", median(alone[name], "latency_ms"), "ms")
    return {
        "guard_vs_floor": ratio(busy["Redis"], busy["floor"], "per_cpu_second"),
        "embedded_vs_floor": ratio(busy["SQLite"], busy["floor"], "per_cpu_second"),
        "latency_vs_floor": ratio(alone["Redis"], alone["floor"], "latency_ms"),
        "embedded_latency_vs_floor": ratio(alone["SQLite"], alone["floor"], "latency_ms"),
    }
