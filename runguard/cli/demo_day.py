"""The ordinary work that `runguard demo` reports, so that the Spend page has something to show."""

import math
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import aiohttp

from runguard.common.egress import Egress, ProxyError

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_UNPRICED_MODEL = "support-finetune-v2"
_CUSTOMERS = ["acme", "globex", "initech", "northwind", "contoso", "fabrikam", "tailspin", "woodgrove"]


class Workload(NamedTuple):
    app_id: str
    sessions: int
    models: dict[str, int]  # with how often each is chosen
    input_tokens: int  # of a session's first call
    customers: list[str]  # the busiest first
    tools: list[str]


SUPPORT = Workload(
    "demo-support",
    36,
    {"gpt-4o": 5, "gpt-4o-mini": 4, _UNPRICED_MODEL: 1},
    18_000,
    _CUSTOMERS,
    ["find_order", "get_invoice", "track_parcel"],
)
RESEARCH = Workload(
    "demo-research",
    12,
    {"claude-sonnet-4-5": 3, "gemini-2.5-pro": 2},
    70_000,
    _CUSTOMERS[1:5],
    ["get_filing", "read_report"],
)
CODING = Workload(
    "demo-coding", 8, {"claude-sonnet-4-5": 2, "gpt-4.1": 1}, 50_000, [], ["read_issue", "get_build_log"]
)
WORKLOADS = (SUPPORT, RESEARCH, CODING)


class DemoError(Exception):
    pass


class Server:
    """The HTTP API, as one key sees it."""

    def __init__(self, http: aiohttp.ClientSession, url: str, key: str) -> None:
        self._http, self._url, self._key = http, url.rstrip("/"), key

    def with_key(self, key: str) -> "Server":
        return Server(self._http, self._url, key)

    async def send(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"X-RunGuard-Key": self._key}
        try:
            async with self._http.request(
                method, self._url + path, json=body, headers=headers, timeout=_TIMEOUT
            ) as answer:
                content: Any = None if answer.status == 204 else await answer.json()
        except ProxyError as error:
            raise DemoError(error.problem) from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise DemoError(
                "RunGuard did not answer. Start it with `runguard serve`, or name another server with --url."
            ) from None
        if answer.status >= 400 and answer.status != 409:
            raise DemoError(f"RunGuard answered {answer.status} to {method} {path}: {content['detail']}")
        return content


@asynccontextmanager
async def connect(url: str, key: str) -> AsyncIterator[Server]:
    egress = Egress(allow_private=True)
    try:
        yield Server(egress.session(trusted=True), url, key)
    finally:
        await egress.close()


@asynccontextmanager
async def own_apps(admin: Server) -> AsyncIterator[dict[str, str]]:
    """The demo's apps with no daily limit yet, and a guard key for each, which is revoked afterwards."""
    guard_keys = {}
    async with AsyncExitStack() as afterwards:
        for workload in WORKLOADS:
            app = f"/api/apps/{workload.app_id}"
            await admin.send("POST", "/api/apps", {"app_id": workload.app_id})
            await admin.send("PUT", f"{app}/policy", {"budget": {"app_daily_usd": "unlimited"}})
            made = await admin.send("POST", f"{app}/keys", {"name": "runguard demo"})
            afterwards.push_async_callback(admin.send, "DELETE", f"{app}/keys/{made['id']}")
            guard_keys[workload.app_id] = made["key"]
        yield guard_keys


async def report_work(guard: Server, workload: Workload, batch: str) -> int:
    """Returns the number of model calls."""
    reports = list(_reports(workload, batch))
    for report in reports:
        await guard.send("POST", "/api/guard", report)
    return len(reports)


async def play_day(admin: Server, guard_keys: dict[str, str], batch: str) -> int:
    """Work in several apps, and then caps that fit it. Returns the number of model calls."""
    heaviest = SUPPORT.customers[0]
    own_caps = f"/api/apps/{SUPPORT.app_id}/customers/{heaviest}"
    await admin.send("PUT", own_caps, {"daily_usd": None, "monthly_usd": None})
    calls = 0
    for workload in WORKLOADS:
        calls += await report_work(admin.with_key(guard_keys[workload.app_id]), workload, batch)

    # Base the caps on the spend so far, so that a second demo on the same day gives the same result.
    today = datetime.now(UTC).date()
    research = await _spent(admin, f"app_id={RESEARCH.app_id}&since={today}")
    coding = await _spent(admin, f"app_id={CODING.app_id}&since={today.replace(day=1)}")
    by_heaviest = await _spent(admin, f"app_id={SUPPORT.app_id}&customer_id={heaviest}&since={today}")
    for workload, budget in (
        (RESEARCH, {"app_daily_usd": math.ceil(research * Decimal("1.1"))}),
        (CODING, {"app_monthly_usd": 50 * math.ceil(coding / 20)}),
        (SUPPORT, {"customer_daily_usd": math.ceil(by_heaviest)}),
    ):
        await admin.send("PUT", f"/api/apps/{workload.app_id}/policy", {"budget": budget})
    await admin.send("PUT", own_caps, {"daily_usd": math.floor(by_heaviest), "monthly_usd": None})
    one_more = {"session_id": f"chat-{batch}-over", "customer_id": heaviest, "tool_name": "find_order"}
    await admin.with_key(guard_keys[SUPPORT.app_id]).send("POST", "/api/guard", one_more)
    return calls


async def _spent(admin: Server, filters: str) -> Decimal:
    usage = await admin.send("GET", f"/api/usage?group_by=app_id&{filters}")
    return sum((Decimal(row["cost_usd"]) for row in usage["rows"]), Decimal(0))


def _reports(workload: Workload, batch: str) -> Iterator[dict[str, Any]]:
    chance = random.Random(workload.app_id)
    popularity = [1 / rank for rank in range(1, len(workload.customers) + 1)]
    models = [model for model, weight in workload.models.items() for _ in range(weight)]
    for number in range(workload.sessions):
        session: dict[str, Any] = {"session_id": f"chat-{batch}-{number}"}
        if workload.customers:
            session["customer_id"] = chance.choices(workload.customers, popularity)[0]
        tokens = workload.input_tokens * chance.uniform(0.6, 1.4)
        for turn in range(chance.randint(2, 6)):
            usage = {"input_tokens": round(tokens), "output_tokens": chance.randint(300, 2500)}
            call = {
                "tool_name": workload.tools[turn % len(workload.tools)],
                "tool_args": {"id": 100 * number + turn},
            }
            yield session | call | {"usage": {"model": models[number % len(models)], **usage}}
            tokens *= 1.15  # the conversation grows
