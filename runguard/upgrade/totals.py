"""What apps and customers had spent. The old store and the database each know it, and either may have lost some."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from runguard.common.limits import PERIODS
from runguard.common.money import ZERO
from runguard.guard.counters import customer_scope, spans_at
from runguard.guard.history_rows import SpendRow
from runguard.upgrade.old import Batch, Book

Totals = dict[tuple[str, str, str], Decimal]  # by app, scope and period

_PERIOD = re.compile(r"([\d-]+)=(\d+\.\d+)/(\d+\.\d+)")


def periods_of(day: str) -> dict[str, str]:
    """The names in `Totals` of the periods that a day is in. Earlier releases kept nothing by the hour."""
    monday = PERIODS["week"].began(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    return {"day": day, "week": f"week-{monday}", "month": day[:7]}


def totals_of(
    books: Mapping[str, Book], queued: Sequence[Batch], stored: Totals, unstored: Sequence[Batch], now: float
) -> Totals:
    """Each of the two with the queued spend that it lacks, and then the higher."""
    today = spans_at(now)["day"].began
    by_books: Totals = defaultdict(Decimal)
    for key, book in books.items():
        app_uid, _, customer = key.partition(":")
        scope = f"{app_uid}-customer:{customer}" if customer else app_uid
        for period in (today, today[:7]):
            by_books[app_uid, scope, period] = _spent_in(book, period)
    for batch in queued:
        for row, is_in_apps, is_in_customers in batch.sums:
            if not (row.app_uid in books and batch.is_among(books[row.app_uid].numbers)):
                _add(by_books, row, not is_in_apps, not is_in_customers)

    by_database: Totals = defaultdict(Decimal, stored)
    for batch in unstored:
        for row, _, _ in batch.sums:
            _add(by_database, row, True, True)
    totals = {key: max(by_books[key], by_database[key]) for key in by_books | by_database}
    # The books have no weeks, so a week gains what only they know of today.
    week = periods_of(today)["week"]
    for app_uid, scope, period in list(totals):
        if period == today:
            unstored_usd = totals[app_uid, scope, today] - by_database[app_uid, scope, today]
            totals[app_uid, scope, week] = by_database[app_uid, scope, week] + unstored_usd
    return totals


def _spent_in(book: Book, period: str) -> Decimal:
    """Spend that was dated ahead counts too, unless the book has already passed it on to an earlier period."""
    periods = {name: (Decimal(usd), Decimal(counted)) for name, usd, counted in _PERIOD.findall(book.periods)}
    for name, usd in ((book.day, book.day_usd), (book.day[:7], book.month_usd)):
        periods[name] = usd, periods.get(name, (ZERO, ZERO))[1]
    ahead = (
        usd - counted
        for name, (usd, counted) in periods.items()
        if len(name) == len(period) and name > period
    )
    return sum(ahead, periods.get(period, (ZERO, ZERO))[0])


def _add(totals: Totals, row: SpendRow, to_app: bool, to_customer: bool) -> None:
    for period in periods_of(row.day).values():
        if to_app:
            totals[row.app_uid, row.app_uid, period] += row.cost_usd
        if to_customer and row.customer_id:
            totals[row.app_uid, customer_scope(row.app_uid, row.customer_id), period] += row.cost_usd
