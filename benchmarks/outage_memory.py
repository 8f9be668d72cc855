"""Fill all that a worker keeps for an outage, and print its resident memory at each stage."""

import asyncio
import itertools
import json
import tempfile
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import aiohttp
import psutil

from tests.faults.support import another_app, metric
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ProcessServer, TestApp

SESSIONS_BEFORE = 30_000  # more than a worker remembers
DROPPED_SESSIONS = 3000
AGENTS = 32
LARGE_BODY_BYTES = 31 << 20
POLICY = {"budget": {"app_daily_usd": 10**6, "customer_daily_usd": 100}, "max_requests_per_second": 10**6}

_numbers = itertools.count()


async def report_a_dollar_each(app: TestApp, sessions: int) -> None:
    """Each with a customer, an idempotency key and a hold of its own."""
    left = iter(range(sessions))

    async def agent(http: aiohttp.ClientSession) -> None:
        for _ in left:
            name = f"name-{next(_numbers)}"
            step = {"session_id": name, "customer_id": name, "tool_name": "search", "tool_args": name}
            step_and_money = step | {"usage": {"cost_usd": 1}, "reserve_usd": 0.01}
            async with http.post(
                "/api/guard", json=step_and_money, headers={"Idempotency-Key": name}
            ) as answer:
                answer.raise_for_status()
                await answer.read()

    async with aiohttp.ClientSession(app.url, headers={"X-RunGuard-Key": app.key}) as http:
        await asyncio.gather(*(agent(http) for _ in range(AGENTS)))


def send_a_large_body(app: TestApp) -> int:
    text = "\N{GRINNING FACE}" + "kettles " * (
        LARGE_BODY_BYTES // 8
    )  # Python keeps it at four bytes a letter
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    sent = app.http.post("/v1/chat/completions", content=json.dumps(body), headers={"X-Session-ID": "large"})
    return int(sent.status_code)


def memory_printer(server: ProcessServer) -> Callable[[str], None]:
    def show(stage: str) -> None:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
        now = psutil.Process(server.process.pid).memory_info().rss >> 20
        print(f"{stage}: {now} MiB, at most {peak} MiB so far", flush=True)

    return show


def stored_usd(app: TestApp) -> Decimal:
    return sum(
        (Decimal(row["cost_usd"]) for row in app.http.get("/api/usage").json().get("rows", [])), Decimal()
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalRedis() as redis,
        ProcessServer(data_dir=folder, redis_url=redis.url) as server,
    ):
        app, other, show = another_app(server, **POLICY), another_app(server), memory_printer(server)
        show("Idle")
        asyncio.run(report_a_dollar_each(app, SESSIONS_BEFORE))
        show(f"After {SESSIONS_BEFORE} sessions")

        redis.freeze()
        during = 0
        while (
            dropped := metric(server, "runguard_outage_dropped_total", what="sessions")
        ) < DROPPED_SESSIONS:
            asyncio.run(report_a_dollar_each(app, 500))
            during += 500
        show(f"Redis frozen, after {during} more, of which {dropped:.0f} were dropped")
        show(f"After a {LARGE_BODY_BYTES >> 20} MiB body, answered with {send_a_large_body(other)}")

        redis.thaw()
        reported = SESSIONS_BEFORE + during
        wait_until(lambda: stored_usd(app) >= reported, 600, "the write-back")
        show(f"Written back, ${stored_usd(app)} of ${reported}")


if __name__ == "__main__":
    main()
