"""The ledger of an app or a customer is one row of totals, and a row for each hold."""

from collections.abc import Sequence
from decimal import Decimal

from runguard.lib.money import ZERO
from runguard.lib.times import utc_day
from runguard.store.state.amounts import read_amount, read_totals, spend_of
from runguard.store.state.base import (
    CHARGE_MARK_SECONDS,
    CUSTOMER_LEDGER_SECONDS,
    Charge,
    Claim,
    Posting,
    Totals,
    ledger_key,
)
from runguard.store.state.sqlite.file import SWEEP_BATCH, StateFile
from runguard.store.state.sqlite.marks import Marks
from runguard.wire import AppSpend


class SqliteLedgers:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        return await self._file.write(lambda: self._post(app_uid, posting))

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        def add_once() -> None:
            latest = self._marks.get(mark := f"batch:{app_uid}:{source}") or b""
            if latest.isdigit() and int(latest) >= number:
                return
            self._marks.put(mark, b"%d" % number)
            for charge in charges:
                totals, held = self._read(key := ledger_key(app_uid, charge.customer_id))
                self._write(key, totals.plus(charge.day, charge.usd), held)

        await self._file.write(add_once)

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None]) -> list[Totals]:
        return [self._read(ledger_key(app_uid, customer_id))[0] for customer_id in customer_ids]

    def sweep_some(self) -> int:
        """Forget customers who have been gone for longer than any cap's period."""
        old = "SELECT app FROM ledgers WHERE app LIKE '%:%' AND day < ? LIMIT ?"
        keys = self._file.read(old, utc_day(self._file.clock() - CUSTOMER_LEDGER_SECONDS), SWEEP_BATCH)
        for table in ("ledgers", "holds"):
            self._file.execute_many(f"DELETE FROM {table} WHERE app = ?", keys)
        return len(keys)

    def _post(self, app_uid: str, posting: Posting) -> AppSpend:
        caps = {app_uid: (posting.daily_cap, posting.monthly_cap)}
        if posting.customer_id is not None:
            caps[ledger_key(app_uid, posting.customer_id)] = (
                posting.customer_daily_cap,
                posting.customer_monthly_cap,
            )
        charge = posting.charge if self._is_first_charge(app_uid, posting.charge_id) else ZERO

        ledgers, hold = {}, posting.hold
        for key, (daily_cap, monthly_cap) in caps.items():
            totals, held = self._read(key)
            totals, held = (
                totals.plus(max(posting.day, totals.day), charge),
                held - self._let_go(key, posting),
            )
            limits = ((daily_cap, totals.day_usd), (monthly_cap, totals.month_usd))
            hold = min([hold, *(cap - spent - held for cap, spent in limits if cap is not None)])
            ledgers[key] = totals, held

        has_room = posting.hold_id and hold >= (
            posting.hold if posting.least_hold is None else posting.least_hold
        )
        for key, (totals, held) in ledgers.items():
            if has_room:
                self._file.execute(
                    "INSERT INTO holds VALUES (?, ?, ?, ?)",
                    (key, posting.hold_id, str(hold), posting.hold_until),
                )
            self._write(key, totals, held + hold if has_room else held)
        return spend_of([(totals.day_usd, totals.month_usd, held) for totals, held in ledgers.values()])

    def _let_go(self, key: str, posting: Posting) -> Decimal:
        """Of the holds that have expired, the one that is released, and a repeat's own. Returns their sum."""
        freed = ZERO
        for condition, *parameters in (
            ("expires <= ?", posting.now),
            ("id IN (?, ?)", posting.release, posting.hold_id),
        ):
            where = f"FROM holds WHERE app = ? AND {condition}"
            freed += sum(
                read_amount(usd) for (usd,) in self._file.read(f"SELECT usd {where}", key, *parameters)
            )
            self._file.execute(f"DELETE {where}", (key, *parameters))
        return freed

    def _read(self, key: str) -> tuple[Totals, Decimal]:
        rows = self._file.read("SELECT day, day_usd, month_usd, held_usd FROM ledgers WHERE app = ?", key)
        return (read_totals(*rows[0][:3]), read_amount(rows[0][3])) if rows else (Totals(), ZERO)

    def _write(self, key: str, totals: Totals, held: Decimal) -> None:
        self._file.execute("REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?)", (key, *map(str, totals), str(held)))

    def _is_first_charge(self, app: str, charge_id: str | Claim) -> bool:
        if isinstance(charge_id, Claim):
            return not self._marks.claim(charge_id)
        return not charge_id or not self._marks.put_if_absent(
            f"charged:{app}:{charge_id}", b"1", CHARGE_MARK_SECONDS
        )
