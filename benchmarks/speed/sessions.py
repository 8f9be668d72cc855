"""Long sessions, many sessions, and the memory that they take."""

import psutil

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import Sessions

_GROUP = 64


def measure(rig: Rig) -> Figures:
    return _long_sessions(rig) | _many_sessions(rig)


def _long_sessions(rig: Rig) -> Figures:
    redis = rig.redis()
    server = rig.runguard(redis)
    key = server.new_app(budget={"app_daily_usd": 10**6}).key

    def sessions_after(calls: int) -> Contestant:
        sessions = Contestant(server.port, Sessions(key, _GROUP, 500))
        sessions.run(16, requests=_GROUP * calls)
        return sessions

    sessions_after(2)  # Redis allocates its buffers and scripts
    with redis.client() as client:
        before = client.info("memory")["used_memory"]
        Contestant(server.port, Sessions(key, 500, 20)).run(16, requests=500 * 20)
        session_kib = (client.info("memory")["used_memory"] - before) / 500 / 1024

    slices = alternate({"old": sessions_after(489), "young": sessions_after(14)}, 11, 1, requests=_GROUP)
    show("calls 15 to 25 of a session", median(slices["young"], "latency_ms"), "ms")
    show("calls 490 to 500 of a session", median(slices["old"], "latency_ms"), "ms")
    return {
        "call_500_vs_20": ratio(slices["old"], slices["young"], "latency_ms"),
        "redis_kib_per_session": session_kib,
    }


def _many_sessions(rig: Rig) -> Figures:
    contestants = {}
    for name, live in (("few", 10_000), ("many", 100_000)):
        redis = rig.redis()
        server = rig.runguard(redis)
        key = server.new_app(max_requests_per_second=10**6, budget={"app_daily_usd": 10**6}).key
        contestants[name] = Contestant(
            server.port, Sessions(key, live, 20), [server.process.pid, redis.process.pid]
        )

    # Both get two calls a session first, and the slices then make the third call of 10,000 sessions.
    contestants["few"].run(32, requests=20_000)
    worker = psutil.Process(contestants["many"].pids[0])
    megabytes = []
    for _ in range(4):
        contestants["many"].run(32, requests=50_000)
        megabytes.append(worker.memory_info().rss / 1e6)
    slices = alternate(contestants, 8, 32, requests=1250)
    show("10,000 live sessions", median(slices["few"], "per_cpu_second"), "requests/CPU-second")
    show("100,000 live sessions", median(slices["many"], "per_cpu_second"), "requests/CPU-second")
    return {
        "sessions_100k_vs_10k": ratio(slices["few"], slices["many"], "per_cpu_second"),
        "worker_mb": max(megabytes),
        "worker_growth_mb": megabytes[-1] - megabytes[0],
    }
