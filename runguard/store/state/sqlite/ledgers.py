"""The ledger of an app or a customer is one row of totals, a row for each hold, and a mark with its recent periods."""

import re
from collections.abc import Sequence
from decimal import Decimal

from runguard.lib.money import ZERO
from runguard.lib.times import utc_day
from runguard.store.state.amounts import (
    LONGEST_HOLD_SECONDS,
    WITHDRAWAL_SECONDS,
    mark_of,
    read_amount,
    read_totals,
    spend_of,
)
from runguard.store.state.base import CUSTOMER_LEDGER_SECONDS, Charge, Posting, Totals, ledger_key
from runguard.store.state.book import Book
from runguard.store.state.sqlite.file import SWEEP_BATCH, StateFile
from runguard.store.state.sqlite.marks import Marks
from runguard.wire import AppSpend

# A charge's mark is its day and amount, and the attempts that stand behind it. Any other value stands for good.
_MARK = re.compile(r"(\d+-\d\d-\d\d) (\S+)( .*)")
_LONGEST_MARK = 400


def periods_mark(ledger: str) -> str:
    app_uid, _, customer = ledger.partition(":")
    return f"periods:{app_uid}:{customer}"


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
                book, held = self._read(key := ledger_key(app_uid, charge.customer_id), charge.day)
                book.add(charge.day, charge.usd)
                self._write(key, book, held)

        await self._file.write(add_once)

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None], day: str = "") -> list[Totals]:
        books = [self._read(ledger_key(app_uid, customer_id), day)[0] for customer_id in customer_ids]
        for book in books:
            book.open(day or book.totals.day)
        return [book.totals for book in books]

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
        withdrawn = f"charged:{app_uid}:not:{posting.attempt}"
        if posting.is_withdrawal:
            self._marks.put(withdrawn, b"1", WITHDRAWAL_SECONDS)
        elif posting.attempt and self._marks.get(withdrawn):
            return AppSpend(ZERO, ZERO, ZERO)  # nobody waits for it
        day, charge = (self._take_back if posting.is_withdrawal else self._count_once)(app_uid, posting)

        ledgers, sums, hold = {}, [], posting.hold
        for key, (daily_cap, monthly_cap) in caps.items():
            book, held = self._read(key, posting.day, day)
            if posting.day < book.totals.day:  # holds that were taken by a clock that was ahead
                self._file.execute(
                    "UPDATE holds SET expires = ? WHERE app = ? AND expires >= ?",
                    (posting.hold_until, key, posting.now + LONGEST_HOLD_SECONDS),
                )
            book.open(posting.day)
            book.add(day, charge)
            live = held = held - self._let_go(key, posting)
            if posting.surely_past not in (None, posting.now):
                live -= self._held(key, "expires <= ?", posting.now)
            _, day_usd, month_usd = book.totals
            limits = ((daily_cap, day_usd), (monthly_cap, month_usd))
            hold = min([hold, *(cap - spent - live for cap, spent in limits if cap is not None)])
            ledgers[key] = book, held
            sums.append((day_usd, month_usd, live))

        has_room = posting.hold_id and hold >= (
            posting.hold if posting.least_hold is None else posting.least_hold
        )
        for key, (book, held) in ledgers.items():
            if has_room:
                self._file.execute(
                    "INSERT INTO holds VALUES (?, ?, ?, ?)",
                    (key, posting.hold_id, str(hold), posting.hold_until),
                )
            self._write(key, book, held + hold if has_room else held)
        return spend_of(sums)

    def _let_go(self, key: str, posting: Posting) -> Decimal:
        """Of the holds that have expired, the one that is released, and a repeat's own. Returns their sum."""
        freed = ZERO
        for condition, *parameters in (
            ("expires <= ?", posting.surely_past or posting.now),
            ("id IN (?, ?)", posting.release, posting.hold_id),
        ):
            freed += self._held(key, condition, *parameters)
            self._file.execute(f"DELETE FROM holds WHERE app = ? AND {condition}", (key, *parameters))
        return freed

    def _held(self, key: str, condition: str, *parameters: object) -> Decimal:
        rows = self._file.read(f"SELECT usd FROM holds WHERE app = ? AND {condition}", key, *parameters)
        return sum((read_amount(usd) for (usd,) in rows), ZERO)

    def _read(self, key: str, *days: str) -> tuple[Book, Decimal]:
        """The book, which can then be turned to these days, and what is held."""
        rows = self._file.read("SELECT day, day_usd, month_usd, held_usd FROM ledgers WHERE app = ?", key)
        if not rows:
            return Book(Totals()), ZERO
        book = Book(read_totals(*rows[0][:3]))
        if any(day != book.totals.day for day in days):
            book.periods = self._text(periods_mark(key))
        return book, read_amount(rows[0][3])

    def _write(self, key: str, book: Book, held: Decimal) -> None:
        row = (key, *map(str, book.totals), str(held))
        self._file.execute("REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?)", row)
        if book.periods:
            seconds = CUSTOMER_LEDGER_SECONDS if ":" in key else None
            self._marks.put(periods_mark(key), book.periods.encode(), seconds)

    def _count_once(self, app_uid: str, posting: Posting) -> tuple[str, Decimal]:
        """What to add to the books, and on which day."""
        name, seconds = mark_of(posting.charge_id)
        mark, first = f"charged:{app_uid}:{name}", f"{posting.day} {posting.charge:.12f} {posting.attempt}"
        if not name or not self._marks.put_if_absent(mark, first.encode(), seconds):
            return posting.day, posting.charge
        earlier = self._text(mark)
        self._rewrite(mark, f"{earlier} {posting.attempt}" if len(earlier) < _LONGEST_MARK else "1")
        return posting.day, ZERO

    def _take_back(self, app_uid: str, posting: Posting) -> tuple[str, Decimal]:
        mark = f"charged:{app_uid}:{mark_of(posting.charge_id)[0]}"
        if found := _MARK.fullmatch(self._text(mark)):
            day, amount, attempts = found.groups()
            if not (others := attempts.replace(f" {posting.attempt}", "")):
                self._marks.delete(mark)
                return day, -read_amount(amount)
            self._rewrite(mark, f"{day} {amount}{others}")
        return posting.day, ZERO

    def _text(self, mark: str) -> str:
        value = self._marks.get(mark)
        return value.decode(errors="replace") if isinstance(value, bytes) else ""

    def _rewrite(self, mark: str, text: str) -> None:
        self._file.execute("UPDATE marks SET value = ? WHERE key = ?", (text.encode(), mark))
