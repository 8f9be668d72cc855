"""The charges of many model calls, summed into one change to the ledger."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from runguard.common.money import ZERO
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.guard.counters import Cap, customer_scope, day_and_hour, spreads_of
from runguard.guard.history_rows import SpendRow
from runguard.state.base import Addition, Balance, Spread, counter_name
from runguard.wire import CapBalance, Spend, Usage


class Charges:
    def __init__(self, balances: Mapping[str, Balance], now: float) -> None:
        """`balances` are by counter, from before these charges."""
        self.rows: list[SpendRow] = []
        self._balances = balances
        self._now = now
        self._usd: defaultdict[str, Decimal] = defaultdict(Decimal)  # by scope
        self._tokens: Counter[str] = Counter()

    def spend(self, session_key: str, caps: Sequence[Cap]) -> Spend:
        """Holds are left out: what has happened needs no room."""
        own = self._balances[counter_name(session_key)]
        shared = [
            CapBalance(cap.setting, cap.usd, self._spent(cap.counter), ZERO, cap.key_id) for cap in caps
        ]
        tokens = own.tokens + self._tokens[session_key]
        return Spend(self._spent(counter_name(session_key)), ZERO, tokens, shared)

    def add(self, scope: str, usd: Decimal, tokens: int = 0) -> None:
        self._usd[scope] += usd
        self._tokens[scope] += tokens

    def add_row(self, app_uid: str, key_id: str, customer_id: str | None, priced: Usage) -> SpendRow:
        day, hour = day_and_hour(self._now)
        names = app_uid, day, priced.model or "", customer_id or ""
        amounts = priced.due_usd, priced.input_tokens, priced.output_tokens
        self.rows.append(row := SpendRow(*names, priced.price_is_fallback, *amounts, key_id, hour))
        return row

    def hand_to(self, customer_id: str, rows: Sequence[SpendRow]) -> None:
        """Make these earlier charges a customer's."""
        for row in rows:
            if row.customer_id:
                self.add(customer_scope(row.app_uid, row.customer_id), -row.cost_usd)
            tokens = {"input_tokens": -row.input_tokens, "output_tokens": -row.output_tokens}
            self.rows += replace(row, cost_usd=-row.cost_usd, **tokens), replace(row, customer_id=customer_id)
            self.add(customer_scope(row.app_uid, customer_id), row.cost_usd)
            row.customer_id = customer_id

    def additions(self, session_keys: Collection[str]) -> list[Addition]:
        """Also with nothing to add, since a counter must live as long as its session."""
        expires = self._now + SESSION_IDLE_SECONDS
        return [
            Addition.of(counter_name(key), self._usd.get(key, ZERO), self._tokens[key], expires)
            for key in session_keys
            if key in self._usd or self._balances[counter_name(key)] != Balance()
        ]

    def spreads(self, session_keys: Collection[str]) -> list[Spread]:
        shared = {scope: usd for scope, usd in self._usd.items() if scope not in session_keys}
        return spreads_of(shared, self._now)

    def _spent(self, counter: str) -> Decimal:
        return self._balances[counter].usd + self._usd.get(counter.partition("/")[0], ZERO)
