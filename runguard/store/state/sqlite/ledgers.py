"""An app's ledger is one row of totals, and a row for each hold."""

import logging
from decimal import Decimal, InvalidOperation
from typing import Any

from runguard.infra import metrics
from runguard.lib.money import ZERO
from runguard.store.state.base import CHARGE_MARK_SECONDS, Claim, Posting
from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.marks import Marks
from runguard.wire import AppSpend

log = logging.getLogger(__name__)


class SqliteLedgers:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        return await self._file.write(lambda: self._post(app_uid, posting))

    def _post(self, app: str, posting: Posting) -> AppSpend:
        file = self._file
        rows = file.read("SELECT day, day_usd, month_usd, held_usd FROM ledgers WHERE app = ?", app)
        day, *amounts = rows[0] if rows else ("", ZERO, ZERO, ZERO)
        day_usd, month_usd, held = map(_amount, amounts)
        if posting.day > day:
            month_usd = month_usd if posting.day[:7] == day[:7] else ZERO
            day, day_usd = posting.day, ZERO

        # A repeat replaces its own hold.
        for condition, *parameters in (
            ("expires <= ?", posting.now),
            ("id IN (?, ?)", posting.release, posting.hold_id),
        ):
            where = f"FROM holds WHERE app = ? AND {condition}"
            held -= sum(_amount(usd) for (usd,) in file.read(f"SELECT usd {where}", app, *parameters))
            file.execute(f"DELETE {where}", (app, *parameters))

        if self._is_first_charge(app, posting.charge_id):
            day_usd = max(day_usd + posting.charge, ZERO)
            month_usd = max(month_usd + posting.charge, ZERO)
        spend = AppSpend(day_usd, month_usd, held)

        caps = ((day_usd, posting.daily_cap), (month_usd, posting.monthly_cap))
        hold = min([posting.hold, *(cap - spent - held for spent, cap in caps if cap is not None)])
        if posting.hold_id and hold >= (posting.hold if posting.least_hold is None else posting.least_hold):
            held += hold
            file.execute(
                "INSERT INTO holds VALUES (?, ?, ?, ?)", (app, posting.hold_id, str(hold), posting.hold_until)
            )
        file.execute(
            "REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?)", (app, day, str(day_usd), str(month_usd), str(held))
        )
        return spend

    def _is_first_charge(self, app: str, charge_id: str | Claim) -> bool:
        if isinstance(charge_id, Claim):
            return not self._marks.claim(charge_id)
        return not charge_id or not self._marks.put_if_absent(
            f"charged:{app}:{charge_id}", b"1", CHARGE_MARK_SECONDS
        )


def _amount(stored: Any) -> Decimal:
    try:
        return Decimal(stored)
    except (InvalidOperation, TypeError):
        log.error("An amount in an app's ledger is unreadable, and counts as zero.")
        metrics.UNREADABLE_STATE.inc()
        return ZERO
