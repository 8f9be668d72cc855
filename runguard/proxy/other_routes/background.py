"""A `background` response reports its usage only when it is retrieved, so the rest of its price is charged then."""

import contextlib
import logging
from collections.abc import Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.guard import tombstones
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.lib.ids import scoped_key
from runguard.lib.money import ZERO
from runguard.policy import Policy
from runguard.proxy import settlement
from runguard.state.base import Change, Commit, Mark, Query, StoreUnavailableError
from runguard.wire import Step, Usage

_KEPT_SECONDS = 30 * 86_400  # as long as OpenAI stores a response

log = logging.getLogger(__name__)


class Debt(msgspec.Struct):
    """Who started a response, and what they have been charged for it so far."""

    session_id: str
    is_detached: bool
    run_id: str | None
    charged: Usage
    customer_id: str | None = None
    admitted_at: float | None = None


async def remember(guard: Guard, request: Request, response_id: str, charged: Usage) -> None:
    """`request` is the one that charged `charged`. A store that fails raises nothing."""
    app, run_id, charged = request.app, request.step.run_id, replace(charged, details=None)
    debt = Debt(
        request.session_id, request.is_detached, run_id, charged, request.customer_id, request.admitted_at
    )
    try:
        read = partial(guard.stores.read, app.account_id, may_fall_back=True)
        if erased := await tombstones.over(read, request, guard.clock()):
            debt = disowned(debt, keep_customer=erased == "session")
        if erased != "app":
            await store_debts(guard, app, {_key(app, response_id): debt})
    except StoreUnavailableError:
        log.error("A background response will be charged only its input: no store is available.")


def disowned(debt: Debt, keep_customer: bool) -> Debt:
    """The debt of an erased session, without its ids. It is still charged when the response is retrieved."""
    return Debt("", True, None, debt.charged, debt.customer_id if keep_customer else None)


async def store_debts(guard: Guard, app: App, debts: Mapping[str, Debt | None]) -> None:
    """By their keys. None deletes one."""
    now = guard.clock()
    marks = {
        key: Mark(now + _KEPT_SECONDS, "" if debt is None else msgspec.json.encode(debt).decode())
        for key, debt in debts.items()
    }
    await guard.stores.commit(app.account_id, Commit(Query(now), change=Change(now, marks=marks)), True)


def read_debt(mark: Mark | None) -> Debt | None:
    try:
        return None if mark is None else msgspec.json.decode(mark.value, type=Debt)
    except (msgspec.DecodeError, UnicodeError):
        return None


async def debt_for(guard: Guard, app: App, response_id: str) -> Debt | None:
    """None if nothing is owed. With both stores away, a debt waits for a later retrieval."""
    query = Query(guard.clock(), [_key(app, response_id)])
    try:
        return read_debt((await guard.stores.read(app.account_id, query, may_fall_back=True)).marks[0])
    except StoreUnavailableError:
        return None


async def collect(guard: Guard, app: App, policy: Policy, response_id: str, debt: Debt, usage: Usage) -> None:
    """Charge the priced `usage` in place of the first charge, which was an estimate."""
    key, charged = _key(app, response_id), debt.charged
    rest = Usage(
        usage.cost_usd,
        usage.model,
        max(usage.input_tokens - charged.input_tokens, 0),
        max(usage.output_tokens - charged.output_tokens, 0),
        hold_id=key,  # so that retrievals which come at the same time count once
        price_is_fallback=usage.price_is_fallback,
        prepaid_usd=charged.cost_usd or ZERO,
    )
    step = Step(debt.run_id, usage=rest, judged=False)
    charge = Request(
        app, debt.session_id, step, policy, is_detached=debt.is_detached, customer_id=debt.customer_id
    )
    charge.admitted_at = debt.admitted_at
    await settlement.settle(guard, charge)
    with contextlib.suppress(StoreUnavailableError):
        await store_debts(guard, app, {key: None})


def debts_of(app_uid: str) -> str:
    """How the keys of an app's debts begin."""
    return f"{app_uid}-debt"


def _key(app: App, response_id: str) -> str:
    return scoped_key(debts_of(app.uid), f"background:{response_id.lower()}")  # routes are read in lower case
