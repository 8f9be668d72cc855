"""A `background` response reports its usage only when it is retrieved, so the rest of its price is charged then."""

import logging

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.lib.money import ZERO
from runguard.policy import Policy
from runguard.proxy import settlement
from runguard.store.state.base import StoreBusyError, StoreUnavailableError, scoped_key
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
    charged = replace(charged, details=None)
    customer_id = request.posted.customer_id if request.posted else request.customer_id  # the session's own
    debt = Debt(
        request.session_id,
        request.is_detached,
        request.step.run_id,
        charged,
        customer_id,
        request.admitted_at,
    )
    key, record = _key(request.app, response_id), msgspec.json.encode(debt)
    try:
        if erased := await guard.tombstones.over(request):
            if erased != "app":
                debt.customer_id = request.customer_id
                await disown(guard, key, debt, keep_customer=erased == "session")
            return
        await guard.records.put(key, record, _KEPT_SECONDS)
    except (StoreUnavailableError, StoreBusyError):
        if not await guard.keep_record_for_later(request, key, record, _KEPT_SECONDS):
            log.error("A background response will be charged only its input: the state store is unavailable.")


async def disown(guard: Guard, key: str, debt: Debt, keep_customer: bool) -> None:
    """Store the debt of an erased session without its ids. It is still charged when the response is retrieved."""
    nameless = Debt("", True, None, debt.charged, debt.customer_id if keep_customer else None)
    await guard.records.put(key, msgspec.json.encode(nameless), _KEPT_SECONDS)


def read_debt(stored: bytes) -> Debt | None:
    try:
        return msgspec.json.decode(stored, type=Debt)
    except (msgspec.DecodeError, UnicodeError):
        return None


async def debt_for(guard: Guard, app: App, response_id: str) -> Debt | None:
    """None if nothing is owed. In an outage, a debt that this server has not seen waits for a later retrieval."""
    key = _key(app, response_id)
    try:
        stored = await guard.records.get(key)
    except StoreUnavailableError:
        stored = guard.fallback.known.record(key)
    stored = stored or guard.fallback.unwritten_record(key)
    return None if stored is None else read_debt(stored)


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
    try:
        await guard.records.delete(key)
    except (StoreUnavailableError, StoreBusyError):
        await guard.keep_record_for_later(charge, key, None)


def _key(app: App, response_id: str) -> str:
    return scoped_key(app.uid, f"background:{response_id.lower()}")  # routes are read in lower case
