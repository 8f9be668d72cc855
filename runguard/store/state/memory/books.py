"""The ledgers as this process last saw them, with what it has charged and held since."""

from decimal import Decimal

from runguard.lib.fair_cache import FairCache
from runguard.lib.money import ZERO
from runguard.store.spend_rows import SpendRow
from runguard.store.state.amounts import spend_of
from runguard.store.state.base import Posting, Totals, ledger_key
from runguard.wire import AppSpend, CustomerSpend

_MOST_BYTES = 8 << 20
_BOOK_BYTES = 900
_HOLD_BYTES = 300
_MOST_HOLDS = 4096
_OTHERS_HOLD_SECONDS = 600  # nobody can say when those are settled, so they last as long as a usual hold


class _Book:
    __slots__ = ("held_by_others", "holds", "own_held", "seen", "seen_at", "unwritten")

    def __init__(self) -> None:
        self.seen = self.unwritten = Totals()
        self.seen_at = 0.0
        self.own_held = self.held_by_others = ZERO
        self.holds: dict[str, tuple[Decimal, float]] = {}  # that this process has taken, with their expiry

    def let_go(self, posting: Posting) -> None:
        holds = self.holds
        for hold_id in (posting.release, posting.hold_id):
            if hold := holds.pop(hold_id, None):
                self.own_held -= hold[0]
        while holds and (len(holds) >= _MOST_HOLDS or next(iter(holds.values()))[1] <= posting.now):
            self.own_held -= holds.pop(next(iter(holds)))[0]

    def hold(self, posting: Posting, usd: Decimal) -> None:
        self.holds[posting.hold_id] = usd, posting.hold_until
        self.own_held += usd

    def standing(self, posting: Posting) -> tuple[Decimal, Decimal, Decimal]:
        """The day's spend and the month's with the posting's charge, and the holds."""
        seen, unwritten = self.seen.on(posting.day), self.unwritten.on(posting.day)
        others = self.held_by_others if posting.now - self.seen_at < _OTHERS_HOLD_SECONDS else ZERO
        return (
            max(seen.day_usd + unwritten.day_usd + posting.charge, ZERO),
            max(seen.month_usd + unwritten.month_usd + posting.charge, ZERO),
            self.own_held + others,
        )


class Books:
    def __init__(self) -> None:
        self._books: FairCache[_Book] = FairCache(_MOST_BYTES)

    def saw_posting(self, app_uid: str, posting: Posting, spend: AppSpend) -> None:
        """`spend` is the store's answer to it."""
        granted = granted_hold(posting, spend)
        answers: list[AppSpend | CustomerSpend] = [spend, spend.customer] if spend.customer else [spend]
        for book, answer in zip(self._open(app_uid, posting.customer_id), answers, strict=False):
            book.let_go(posting)
            book.seen, book.seen_at = Totals(posting.day, answer.day_usd, answer.month_usd), posting.now
            book.held_by_others = max(answer.held_usd - book.own_held, ZERO)
            if granted is not None:
                book.hold(posting, granted)

    def saw_totals(self, app_uid: str, customer_id: str | None, totals: Totals) -> None:
        self._open(app_uid, customer_id)[-1].seen = totals

    def unsee_charge(self, app_uid: str, posting: Posting) -> None:
        """For a charge that the store took, and that is now counted here instead."""
        for book in self._open(app_uid, posting.customer_id):
            book.seen = book.seen.plus(posting.day, -posting.charge)

    def post(self, app_uid: str, posting: Posting) -> AppSpend:
        """As `Ledgers.post`, but the charge lasts only if `count` follows, so a repeat adds nothing."""
        books = self._open(app_uid, posting.customer_id)
        for book in books:
            book.let_go(posting)
        spend = spend_of([book.standing(posting) for book in books])
        if (granted := granted_hold(posting, spend)) is not None:
            for book in books:
                book.hold(posting, granted)
        return spend

    def count(self, row: SpendRow, sign: int = 1) -> None:
        """Add spend that the store does not have yet, or take it off again once it has."""
        if row.is_in_app_ledger:
            customer_id = row.customer_id if row.is_in_customer_ledger else None
            for book in self._open(row.app_uid, customer_id or None):
                book.unwritten = book.unwritten.plus(row.day, sign * row.cost_usd)

    def forget(self, key: str) -> None:
        self._books.discard(key)

    def _open(self, app_uid: str, customer_id: str | None) -> list[_Book]:
        """The app's book, and then perhaps the customer's."""
        books = []
        for key in [app_uid] if customer_id is None else [app_uid, ledger_key(app_uid, customer_id)]:
            books.append(book := self._books.get(key) or _Book())
            self._books.put(key, book, _BOOK_BYTES + _HOLD_BYTES * len(book.holds))
        return books


def granted_hold(posting: Posting, spend: AppSpend) -> Decimal | None:
    """What a ledger that stands at `spend` holds for the posting."""
    if not posting.hold_id or posting.is_withdrawal:
        return None
    limits = [
        (posting.daily_cap, spend.day_usd, spend.held_usd),
        (posting.monthly_cap, spend.month_usd, spend.held_usd),
    ]
    if (customer := spend.customer) is not None:
        limits += [
            (posting.customer_daily_cap, customer.day_usd, customer.held_usd),
            (posting.customer_monthly_cap, customer.month_usd, customer.held_usd),
        ]
    usd = min([posting.hold, *(cap - spent - held for cap, spent, held in limits if cap is not None)])
    return usd if usd >= (posting.hold if posting.least_hold is None else posting.least_hold) else None
