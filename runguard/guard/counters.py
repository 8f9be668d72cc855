"""Which counters a charge adds to, and which caps they have."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from runguard.accounts.cap_cache import Caps, CustomerCaps
from runguard.accounts.key_cache import App
from runguard.checks.budget import BudgetSettings, is_limit
from runguard.common.ids import scoped_key
from runguard.common.limits import HOUR, LIMITS, PERIODS
from runguard.common.money import to_parts
from runguard.engine.halts import Rules
from runguard.state.base import Balance, Spread, counter_name
from runguard.wire import CapUse, digest

# How long a counter outlasts its period, for charges that arrive late and clocks that differ.
_MOST_KEPT_AFTER = 48 * HOUR
# The settings that a customer's own caps can replace, each with its field in `Caps`.
OWN_CAPS = {f"customer_{name}": name for name in Caps._fields}


class Span(NamedTuple):
    """One particular hour, day, week or month."""

    began: str
    tag: str  # in its counters' names
    expires: float

    def counter(self, scope: str) -> str:
        return counter_name(scope, self.tag)


class Cap(NamedTuple):
    """A limit as it applies to one owner now."""

    setting: str
    usd: Decimal
    counter: str
    owner_id: str | None  # of a key or a customer
    began: str

    @property
    def key_id(self) -> str | None:
        return self.owner_id if LIMITS[self.setting].scope.name == "key" else None

    def use(self, app_uid: str, balance: Balance) -> CapUse:
        return CapUse(app_uid, self.setting, self.owner_id, self.began, balance.usd, self.usd)


def spans_at(now: float) -> Mapping[str, Span]:
    """By the period's name."""
    return _spans(now // HOUR * HOUR)


@lru_cache(maxsize=8)
def _spans(at: float) -> dict[str, Span]:
    spans = {}
    for name, period in PERIODS.items():
        began, kept = period.began(at), min(2 * period.longest.total_seconds(), _MOST_KEPT_AFTER)
        spans[name] = Span(began, name[0] + began.partition(":")[0], period.end(at) + kept)
    return spans


def spreads_of(usd_by_scope: Mapping[str, Decimal], at: float) -> list[Spread]:
    """Every scope and period counts, with a limit or not, so that one which is set later is exact at once."""
    periods = {span.tag: span.expires for span in spans_at(at).values()}
    by_amount: dict[Decimal, list[str]] = {}
    for scope, usd in usd_by_scope.items():
        by_amount.setdefault(usd, []).append(scope)
    return [Spread(*to_parts(usd), scopes, periods) for usd, scopes in by_amount.items() if usd]


def day_and_hour(at: float) -> tuple[str, int]:
    """As the history of spend dates a charge."""
    return spans_at(at)["day"].began, int(at // HOUR % 24)


def ledger_scopes(
    account_id: int, app_uid: str, key_id: str | None, customer_id: str | None
) -> dict[str, str]:
    """Where money counts beyond its session, by the scope's name. A session's own scope is its key."""
    scopes = {"account": f"account-{account_id}", "app": app_uid}
    if key_id:
        scopes["key"] = f"key-{key_id}"
    if customer_id:
        scopes["customer"] = customer_scope(app_uid, customer_id)
    return scopes


def customer_scope(app_uid: str, customer_id: str) -> str:
    return scoped_key(f"{app_uid}-customer", customer_id)


def hold_name(session_key: str, hold_id: str) -> str:
    """Also the id of the charge that settles it."""
    app_uid, _, session = session_key.partition(":")
    return scoped_key(app_uid, f"settled:{session}:{digest(hold_id)}")


def own_caps_of(app: App, own_caps: CustomerCaps, customer_id: str | None) -> dict[str, Decimal]:
    """By the setting that each replaces."""
    own = own_caps.of(app.uid).get(customer_id or "")
    return {name: usd for name, usd in zip(OWN_CAPS, own, strict=True) if usd is not None} if own else {}


def rules_of(app: App, own_caps: CustomerCaps, customer_id: str | None) -> Rules:
    return Rules(app.policy, own_caps_of(app, own_caps, customer_id))


def caps_of(
    app: App,
    budget: BudgetSettings,
    own_caps: CustomerCaps,
    key_id: str | None,
    customer_id: str | None,
    now: float,
) -> list[Cap]:
    """Those that a request with this key and customer must fit under."""
    if budget.mode == "off":
        return []
    amounts = budget.limits
    if customer_id and (chosen := own_caps_of(app, own_caps, customer_id)):
        amounts = {setting: usd for setting, usd in (amounts | chosen).items() if is_limit(usd)}
    scopes, spans = ledger_scopes(app.account_id, app.uid, key_id, customer_id), spans_at(now)
    owner_ids = {"key": key_id, "customer": customer_id}
    caps = []
    for setting, usd in amounts.items():
        scope, period = LIMITS[setting]
        if scope.name in scopes:
            span = spans[period.name]
            caps.append(
                Cap(setting, usd, span.counter(scopes[scope.name]), owner_ids.get(scope.name), span.began)
            )
    return caps


def caps_of_several(
    app: App, own_caps: CustomerCaps, key_ids: Iterable[str], customer_ids: Iterable[str], now: float
) -> Sequence[Cap]:
    """The account's and the app's caps, and those of these keys and customers."""
    owners: list[tuple[str | None, str | None]] = [(None, None)]
    owners += [(key_id, None) for key_id in key_ids]
    owners += [(None, customer_id) for customer_id in customer_ids]
    caps = (cap for owner in owners for cap in caps_of(app, app.policy.budget, own_caps, *owner, now))
    return list(dict.fromkeys(caps))
