"""Spend that has piled up in the state store reaches the database whole."""

from decimal import Decimal

from runguard.common.times import utc
from runguard.guard.history import History
from runguard.guard.history_rows import SpendRow
from tests.support.state import app_of, commit_history


def test_a_backlog_of_more_rows_than_are_read_at_once_sums_exactly(any_server, any_app):
    stored, now = app_of(any_server, any_app), any_server.clock()

    async def pile_up():
        for part in range(900):
            rows = [
                SpendRow(
                    stored.uid,
                    utc(now).date().isoformat(),
                    "gpt-4o",
                    f"{part}-{n}",
                    False,
                    Decimal("0.01"),
                    1,
                    1,
                )
                for n in range(5)
            ]
            await commit_history(any_server.services, stored.account_id, History(now, rows))

    any_server.run(pile_up())
    assert [row["cost_usd"] for row in any_app.admin.get("/api/usage?group_by=app_id").json()["rows"]] == [
        "45"
    ]
