"""Two servers under steady load, while Redis is frozen and then failed over: `python -m benchmarks.outage`.

Healthy agents alternate between the servers, and reserve and settle money. Loops stay on one server each.
"""

import argparse
import asyncio
import contextlib
import itertools
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import aiohttp

from tests.support import backends
from tests.support.servers import ProcessServer

_COST = Decimal("0.001")
_CAP = 1000
_LOOP_STEPS = 6
_STEPS_A_SECOND = 10  # of each agent


@dataclass
class Outcome:
    waits: list[float] = field(default_factory=list)  # of the requests that met the frozen Redis, in seconds
    local_answers: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # errors, unchecked answers and false trips
    loops: dict[str, list[int]] = field(default_factory=dict)  # each one's statuses
    reported: Counter[str] = field(default_factory=Counter)  # charges, by session
    trips: Counter[str] = field(default_factory=Counter)  # stored, by session
    stored_usd: dict[str, Decimal] = field(default_factory=dict)  # by where it is counted
    held_usd: Decimal = Decimal(0)
    halts_kept: int = 0

    @property
    def reported_usd(self) -> Decimal:
        return self.reported.total() * _COST

    @property
    def loops_stopped(self) -> int:
        """At the third identical call, and from then on."""
        return sum(statuses == [200, 200, *[409] * (_LOOP_STEPS - 2)] for statuses in self.loops.values())


class _Load:
    def __init__(self, http: aiohttp.ClientSession, urls: list[str]) -> None:
        self.outcome = Outcome()
        self.is_over = False
        self.spans: list[tuple[float, float]] = []
        self.last_degraded_at = 0.0
        self._http = http
        self._urls = urls

    async def work(self, number: int) -> None:
        session, hold_id = f"work-{number}", None
        for step in itertools.count():
            is_last = self.is_over
            body: dict[str, Any] = {
                "usage": {"cost_usd": str(_COST), "hold_id": hold_id},
                "customer_id": "ann",
            }
            if not is_last:
                body |= {
                    "tool_name": "read_order",
                    "tool_args": {"id": uuid.uuid4().hex},
                    "reserve_usd": 0.01,
                }
                body["run_id"] = str(step // 20)
            status, answer = await self._ask(number + step, session, body)
            self.outcome.reported[session] += 1
            if status == 409:
                self.outcome.failures["a healthy agent was refused"] += 1
            hold_id = answer.get("hold_id")
            if is_last:
                return

    async def loop(self, number: int) -> None:
        await asyncio.sleep(number / _STEPS_A_SECOND)
        for count in itertools.count():
            if self.is_over:
                return
            session, body = f"loop-{number}-{count}", {"tool_name": "search", "tool_args": "refund policy"}
            self.outcome.loops[session] = [
                (await self._ask(number, session, body))[0] for _ in range(_LOOP_STEPS)
            ]

    async def _ask(self, server: int, session: str, body: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        url, headers = f"{self._urls[server % 2]}/api/guard", {"Idempotency-Key": uuid.uuid4().hex}
        began = time.perf_counter()
        async with self._http.post(url, json={"session_id": session, **body}, headers=headers) as response:
            answer = await response.json()
        self.spans.append((began, ended := time.perf_counter()))
        if response.status not in (200, 409):
            self.outcome.failures[f"status {response.status}"] += 1
        elif answer.get("local"):
            self.outcome.local_answers += 1
            self.last_degraded_at = ended
        elif answer.get("degraded"):
            self.outcome.failures["unchecked"] += 1
        await asyncio.sleep(began + 1 / _STEPS_A_SECOND - ended)
        return response.status, answer


def run(
    servers: list[Any], freeze: Callable[[], None], recover: Callable[[], None], seconds: float, agents: int
) -> Outcome:
    """`agents` work, and a quarter as many loop."""
    budget = {"app_daily_usd": _CAP, "customer_daily_usd": _CAP}
    app = servers[0].new_app(budget=budget)
    apps = [app, servers[1].same_app(app)]
    backends.wait_until(
        lambda: "app_remaining_usd" in apps[1].guard("ready", tool_name="t", run_id=uuid.uuid4().hex).text
    )

    async def fault(load: _Load) -> None:
        await asyncio.sleep(1)
        await asyncio.to_thread(freeze)
        frozen_at = time.perf_counter()
        await asyncio.sleep(seconds)
        await asyncio.to_thread(recover)
        until = time.perf_counter()
        while time.perf_counter() - max(load.last_degraded_at, until) < 1.5:
            assert time.perf_counter() - until < 60, "The servers never went back to Redis."
            await asyncio.sleep(0.1)
        load.is_over = True
        load.outcome.waits = sorted(
            end - start for start, end in load.spans if end > frozen_at and start < until
        )

    async def drive() -> Outcome:
        async with aiohttp.ClientSession(headers={"X-RunGuard-Key": app.key}) as http:
            load = _Load(http, [server.url for server in servers])
            jobs: list[Awaitable[None]] = [
                *map(load.work, range(agents)),
                *map(load.loop, range(agents // 4)),
            ]
            await asyncio.gather(fault(load), *jobs)
            return load.outcome

    outcome = asyncio.run(drive())
    with contextlib.suppress(TimeoutError):  # whatever is missing then shows in the outcome
        backends.wait_until(lambda: _read_back(apps, outcome), 20)
    call = {"tool_name": "search", "tool_args": "something else"}
    outcome.halts_kept = sum(
        bool(apps[place % 2].guard(session, **call).json().get("halt"))
        for place, session in enumerate(outcome.loops)
    )
    return outcome


def _read_back(apps: list[Any], outcome: Outcome) -> bool:
    """True once everything is there."""
    for app in apps:  # each server first stores what it has queued
        rows = app.admin.get("/api/usage", params={"group_by": "customer_id"}).json()["rows"]
        page = app.admin.get("/api/events", params={"limit": 100}).json()
    outcome.trips = Counter(event["session_id"] for event in page["events"])
    while cursor := page.get("next_cursor"):
        page = app.admin.get("/api/events", params={"limit": 100, "cursor": cursor}).json()
        outcome.trips.update(event["session_id"] for event in page["events"])
    budgets = [app.session(session)["checks"]["budget"] for session in outcome.reported]
    left = app.guard("reader", usage={"cost_usd": 0}, customer_id="ann").json()["budget"]
    outcome.held_usd = sum((Decimal(budget["held_usd"]) for budget in budgets), Decimal(0))
    outcome.stored_usd = {
        "history": sum((Decimal(row["cost_usd"]) for row in rows), Decimal(0)),
        "sessions": sum((Decimal(budget["spent_usd"]) for budget in budgets), Decimal(0)),
        "app's cap": _CAP - Decimal(left["app_remaining_usd"]),  # with any hold that was left behind
        "customer's cap": _CAP - Decimal(left["customer_remaining_usd"]),
    }
    return set(outcome.stored_usd.values()) == {outcome.reported_usd} and len(outcome.trips) == len(
        outcome.loops
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long Redis stays frozen")
    parser.add_argument(
        "--agents", type=int, default=16, help=f"each makes {_STEPS_A_SECOND} requests a second"
    )
    parser.add_argument("--thaw", action="store_true", help="thaw the primary, in place of a failover")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(backends.redis_sentinel(down_after_ms=3_600_000))
        settings = {
            "data_dir": stack.enter_context(tempfile.TemporaryDirectory()),
            "redis_url": group.url,
            "database_url": stack.enter_context(backends.LocalPostgres()).url,
            "secret_key": uuid.uuid4().hex,
            "store_timeout_seconds": None,  # the real one, not the tests'
        }
        servers = [stack.enter_context(ProcessServer(**settings)) for _ in range(2)]
        recover = group.primary.thaw if options.thaw else group.fail_over
        outcome = run(servers, group.primary.freeze, recover, options.seconds, options.agents)

    waits, loops = [wait * 1000 for wait in outcome.waits], len(outcome.loops)
    print(
        f"Requests while Redis was frozen: {len(waits):,}. Decided by the database: {outcome.local_answers:,}."
    )
    print(
        f"Wait: median {waits[len(waits) // 2]:.1f} ms, p99 {waits[len(waits) * 99 // 100]:.1f} ms, ", end=""
    )
    print(f"longest {waits[-1]:.0f} ms. Over 400 ms: {sum(wait > 400 for wait in waits)}.")
    print(f"Errors, unchecked answers and false trips: {dict(outcome.failures) or 0}.")
    print(f"Loops: {loops}. Stopped: {outcome.loops_stopped}. Still halted afterwards: {outcome.halts_kept}.")
    print(f"Trips stored: {outcome.trips.total()}, for {len(outcome.trips)} loops.")
    print(f"Spend reported: ${outcome.reported_usd}. Still held: ${outcome.held_usd}.")
    for place, usd in outcome.stored_usd.items():
        print(f"  in the {place}: ${usd}")


if __name__ == "__main__":
    main()
