"""A reservation that a frozen Redis takes in late must not outlive its unanswered request."""

import pytest

from tests.faults.support import at_once
from tests.support.backends import wait_until
from tests.support.servers import IMPATIENT, ThreadServer

CAPS = {"app_daily_usd": 100, "customer_daily_usd": 100}


@pytest.mark.parametrize("mode", ["allow", "deny", "local"])
def test_only_answered_holds_remain_after_a_freeze(redis, tmp_path, mode):
    with ThreadServer(data_dir=tmp_path, redis_url=redis.url, **IMPATIENT) as server:
        app = server.new_app(on_store_failure=mode, budget=CAPS)
        sessions = [f"s{n}" for n in range(6)]

        def reserve(session):
            return app.guard(session, reserve_usd=1, customer_id="ann").json().get("hold_id")

        def settle(session, hold_id):
            usage = {"cost_usd": 0, "hold_id": hold_id}
            answer = app.guard(session, usage=usage, customer_id="ann")
            return answer.is_success and not answer.json().get("degraded") and answer.json()["budget"]

        for session in sessions:
            settle(session, reserve(session))
        redis.freeze()
        try:
            hold_ids = at_once(reserve, sessions)
        finally:
            redis.thaw()

        assert all(hold_ids) if mode == "local" else not any(hold_ids)

        def is_free():
            budgets = list(map(settle, sessions, hold_ids))
            return all(
                left
                and left["held_usd"] == "0"
                and left["app_remaining_usd"] == left["customer_remaining_usd"] == "100"
                for left in budgets
            )

        wait_until(is_free, 10)
