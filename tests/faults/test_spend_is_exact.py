"""Every charge reaches /api/usage exactly once, whatever fails on its way."""

import contextlib
import itertools
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest

from tests.faults.support import at_once, is_checked
from tests.support.backends import new_database, redis_cluster, wait_until
from tests.support.servers import ProcessServer

CHARGES = 600
MODELS = ["gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5"]


@pytest.fixture(params=["sqlite", "redis", "redis cluster"])
def deployment(request, tmp_path):
    """The servers' settings, and their Postgres if they have one."""
    settings = {"data_dir": tmp_path, "secret_key": "k" * 32}
    if request.param == "sqlite":
        yield settings, None
        return
    postgres = request.getfixturevalue("postgres")
    with contextlib.ExitStack() as stack:
        is_cluster = request.param == "redis cluster"
        redis = stack.enter_context(redis_cluster())[0] if is_cluster else request.getfixturevalue("redis")
        yield settings | {"redis_url": redis.url, "database_url": new_database(postgres.url)}, postgres


def charge(n):
    cost = Decimal(n + 1) * Decimal("0.000123456789")
    usage = {"model": MODELS[n % 3], "cost_usd": str(cost), "input_tokens": n, "output_tokens": 1}
    return {"session_id": f"s{n % 60}", "customer_id": f"c{n % 20}", "usage": usage}


def add_up(rows):
    sums = Counter()
    for row in rows:
        for name in ("cost_usd", "input_tokens", "output_tokens"):
            sums[row["customer_id"], row["model"], name] += Decimal(row[name])
    return sums


def test_charges_sum_exactly_through_a_database_outage_and_a_killed_server(deployment):
    settings, postgres = deployment
    with (
        ProcessServer(**settings) as first,
        ProcessServer(**settings) as second,
        ThreadPoolExecutor(1) as in_order,
    ):
        app = first.new_app(budget={"max_usd": 1000}, max_requests_per_second=10**6)
        apps = [app, second.same_app(app)]
        wait_until(lambda: is_checked(apps[1].guard("hello")), what="the key on the second server")
        faults = {240: lambda: first.stop(signal.SIGKILL), 330: first.start}
        if postgres is not None:
            faults |= {120: postgres.stop, 450: postgres.start}

        def send(n):
            if n in faults:
                in_order.submit(faults[n]).result()
            targets = itertools.cycle(apps if n % 2 else apps[::-1])

            def is_counted():
                with contextlib.suppress(httpx.TransportError):
                    key = {"Idempotency-Key": f"charge-{n}"}
                    return is_checked(next(targets).http.post("/api/guard", json=charge(n), headers=key))

            wait_until(is_counted, 120, f"charge {n}")

        at_once(send, range(CHARGES))

        def reported(app):
            answer = app.admin.get(f"/api/usage?app_id={app.app_id}&group_by=customer_id,model")
            return answer.is_success and add_up(answer.json()["rows"])

        expected = add_up(body | body["usage"] for body in map(charge, range(CHARGES)))
        with contextlib.suppress(TimeoutError):  # the next line shows the difference
            wait_until(lambda: reported(app) == expected, what="the charges")
        assert [reported(app) for app in apps] == [expected, expected]
        total = sum(amount for (*_, name), amount in expected.items() if name == "cost_usd")
        assert (
            Decimal(app.admin.get(f"/api/usage?app_id={app.app_id}").json()["rows"][0]["cost_usd"]) == total
        )
