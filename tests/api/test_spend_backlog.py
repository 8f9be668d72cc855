"""Spend that has piled up in the state store reaches the database whole."""

from decimal import Decimal

from runguard.lib.times import utc_day
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import scoped_key
from tests.support.backends import wait_until


def test_a_backlog_of_several_portions_sums_exactly(any_server, any_app):
    uid, today = any_server.services.keys.known(any_app.key).app.uid, utc_day(any_server.clock())
    for part in range(9):
        rows = [
            SpendRow(uid, today, "gpt-4o", f"{part}-{n}", False, Decimal("0.01"), 1, 1) for n in range(500)
        ]
        any_server.run(any_server.services.state.spend.add(scoped_key(uid, str(part)), rows))

    def spent():
        return [row["cost_usd"] for row in any_app.http.get("/api/usage?group_by=app_id").json()["rows"]]

    assert wait_until(lambda: spent() == ["45"])
    assert any_server.run(any_server.services.guard.ledger.spend(uid, any_server.clock())).day_usd == 45
