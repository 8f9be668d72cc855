"""Admits, relays and prices a request that carries no conversation, such as one for embeddings or speech."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import aiohttp
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.accounts.setup.status import SetupStatus
from runguard.checks.budget import fallback_warning
from runguard.common.bodies.lenient_json import as_text
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.forwarding import RawHeaders
from runguard.common.money import ZERO
from runguard.engine.session import RUN_IDLE_SECONDS, Run
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.policy import Policy
from runguard.proxy import background, products, refusals
from runguard.proxy.admission import Customer
from runguard.proxy.billing import Bill, Charge
from runguard.proxy.document_meters import DocumentMeter, EventMeter, JsonMeter
from runguard.proxy.formats.base import encode, name_of, object_of
from runguard.proxy.pricing import Tariff
from runguard.proxy.products import Completions, Fields, Product
from runguard.proxy.relay import Client, carry, relay, while_connected
from runguard.proxy.stream_guard import StoppedError, until_stopped
from runguard.proxy.upstream import Upstream, UpstreamError
from runguard.wire import Decision, Notice, Step, Usage, digest

_OWN_RUN = "other-routes-"
_BUDGET_ONLY = frozenset({"budget"})
_MEASURES = ("input_characters", "audio_seconds", "input_audio_seconds")
_UNMETERED = (b"x-runguard-unmetered", b"true")


@dataclass(slots=True)
class OtherRequest:
    app: App
    policy: Policy
    session_id: str | None
    given_run: str | None
    route: str  # below the version, such as `embeddings` or `models/MODEL:embedContent`
    model: str  # if the path names one
    body: bytes
    fields: Fields
    customer: Customer
    is_free: bool
    flow: str | None


def priced_fields(method: str, route: str, content_type: str, body: bytes) -> Fields:
    """Only a request that is priced is read, since another may be a large upload."""
    is_priced = products.product_of(method, route.lower()) is not None
    return products.read_fields(content_type, body) if is_priced else Fields({}, [])


async def relay_other(
    guard: Guard,
    setup_status: SetupStatus,
    request: OtherRequest,
    upstream: Upstream,
    tariff: Tariff,
    client: Client,
) -> Decision | None:
    """Relays the request, or returns the decision that refuses it."""
    method, route = upstream.method, request.route.lower()
    if products.is_free(method, route):
        response_id = products.retrieved_response(method, route)
        if response_id and (owed := await _background_bill(guard, request, tariff, response_id)):
            async with while_connected(client.receive), await upstream.send(request.body) as response:
                await carry(response, _meter_for(response), owed, list, client)
        else:
            await relay(upstream, request.body, client)
        return None

    asked = await _guard_request(guard, request, tariff.clock())
    quote = body_with_usage = None
    if (product := products.product_of(method, route)) is not None:
        fields = request.fields
        model = request.model or products.model_in(route) or name_of(fields.values.get("model"))
        quote = await off_loop_if_large(_Quote, product, fields, model, tariff)
        body_with_usage = await off_loop_if_large(_asking_for_usage, product, fields)
        asked.step = replace(quote.with_hold(asked.step), model=model or None)
    decision = await guard.decide(asked)
    if not decision.allowed:
        return decision
    note_unmetered = partial(setup_status.unmetered, request.app.uid, products.name_of_route(method, route))
    pricer = _RoutePricer(quote, request.is_free, note_unmetered)
    await _relay_admitted(
        guard, asked, decision, pricer, partial(_ask, upstream, request.body, body_with_usage), client
    )
    return None


async def _guard_request(guard: Guard, request: OtherRequest, now: float) -> Request:
    """Asks whether the request may go. It brings no calls and no context, so it is no part of any loop.

    With no run id it joins the session's latest run only to share its halt. Otherwise it has a run of its own,
    which is new whenever the day, the policy or the customer's caps change, since each can lift a spent budget.
    """
    app, policy = request.app, request.policy
    grounds = f"{now // 86_400}:{as_text(policy.document)}{request.customer.caps_text}"
    own_run = f"{_OWN_RUN}{digest(grounds) >> 32:08x}"
    step = Step(request.given_run or own_run, only=_BUDGET_ONLY, asks_to_continue=True, flow=request.flow)
    if request.session_id is not None and request.given_run is None:
        latest = await guard.sessions.latest_run(app, request.session_id, besides=own_run)
        if latest is not None and _shares_its_halt(latest, policy, now):
            step.run_id = latest.id
    return Request(
        app,
        request.session_id or own_run,
        step,
        policy,
        is_detached=request.session_id is None,
        customer_id=request.customer.id,
        is_free=request.is_free,
    )


def _shares_its_halt(run: Run, policy: Policy, now: float) -> bool:
    # Once it is idle, the request probably belongs to the user's next question: retrieval comes before the model.
    if run.halt is None or now - run.last_at >= RUN_IDLE_SECONDS:
        return False
    # Money is judged afresh, since the budget may have been raised.
    return run.halt.reason != "budget" or 0 < run.calls_made >= policy.budget.max_calls


class _Quote:
    """What a request to a paid route holds, and what it is charged."""

    def __init__(self, product: Product, fields: Fields, model: str, tariff: Tariff) -> None:
        self._product = product
        self._tariff = tariff
        self._model = model
        self._asked = product.estimate(fields)
        self.estimate = self._price(self._asked)

    def with_hold(self, step: Step) -> Step:
        """Hold the estimate. Unless the budget is strict, all that is left will do if it covers the input."""
        wanted = least = self.estimate.cost_usd or ZERO
        if not self._tariff.budget.strict:
            input_only = self._price(Usage(input_tokens=self._asked.input_tokens))
            least = ZERO if input_only.price_is_fallback else min(input_only.cost_usd or ZERO, wanted)
        return replace(step, reserve_usd=wanted, least_reserve_usd=least)

    def due(self, meter: DocumentMeter) -> Usage | None:
        """For a request that the provider has not turned down. None if it cannot be priced."""
        answer, asked = meter.document, self._asked
        answered_by = name_of(answer.get("model"))
        if (reported := self._product.reported(answer)) is not None:
            return self._price(reported, answered_by)
        if meter.written_tokens is not None:
            asked = replace(asked, output_tokens=meter.written_tokens)
        elif answer.get("error"):
            return Usage(ZERO)
        estimate = self._price(asked, answered_by)
        return None if estimate.price_is_fallback and not self._product.estimates_unknown_models else estimate

    def _price(self, usage: Usage, answered_by: str = "") -> Usage:
        """A model that is sold by the character or the second is charged no tokens."""
        details = dict(usage.details or {})
        if measures := {unit: details.pop(unit) for unit in _MEASURES if unit in details}:
            priced = self._tariff.price(Usage(details=measures), self._model, answered_by)
            if priced.cost_usd:
                return priced
        return self._tariff.price(replace(usage, details=details or None), self._model, answered_by)


@dataclass(slots=True)
class _RoutePricer:
    quote: _Quote | None  # None if the route has no known price
    is_free: bool
    note_unmetered: Callable[[], None]

    def cost(self, meter: DocumentMeter | None) -> Usage | None:
        """None for what cannot be priced."""
        if self.quote is None:
            return Usage(ZERO) if self.is_free else None
        return self.quote.due(meter) if meter else Usage(ZERO)

    def charge(self, meter: DocumentMeter | None) -> Charge | None:
        usage = self.cost(meter)
        if meter and usage is None:
            self.note_unmetered()
        return Charge(usage or Usage(ZERO)) if self.quote else None  # with no quote, nothing was held


async def _relay_admitted(
    guard: Guard,
    asked: Request,
    decision: Decision,
    pricer: _RoutePricer,
    ask: Callable[[], Awaitable[tuple[aiohttp.ClientResponse, bool]]],
    client: Client,
) -> None:
    bill: Bill[DocumentMeter] = Bill(guard, asked, pricer.charge, asked.id)
    meter = DocumentMeter()
    is_stopped = partial(guard.stops.covers, asked.app.uid, asked.session_id)

    def headers() -> RawHeaders:
        cost = pricer.cost(meter if response.status < 300 else None)
        return _headers(decision, not asked.is_detached, cost)

    try:
        async with while_connected(client.receive):
            try:
                response, hides_usage = await ask()
            except UpstreamError:
                await bill.settle(None)
                raise
            async with response, until_stopped(is_stopped) if _is_stream(response) else nullcontext():
                if response.status >= 300:
                    await bill.settle(None)
                elif pricer.quote:
                    meter = _meter_for(response, hides_usage)
                await carry(response, meter, bill, headers, client, head_waits=isinstance(meter, JsonMeter))
    except StoppedError:
        pass  # these formats have no early ending, so the response is left unfinished, which cuts it off
    finally:
        bill.settle_later(meter)  # a provider bills even a request whose client has left


async def _background_bill(
    guard: Guard, request: OtherRequest, tariff: Tariff, response_id: str
) -> Bill[DocumentMeter] | None:
    """What is still owed for a background response, by whoever started it."""
    key = background.key_of(request.app, response_id)
    if (pending := await background.find(guard, request.app, key)) is None:
        return None
    charged = pending.charged

    def charge(meter: DocumentMeter | None) -> Charge | None:
        response = meter.document if meter else {}
        usage = products.response_usage(response)
        if usage is None or response.get("status") in ("queued", "in_progress"):
            return None
        usage = replace(usage, service_tier=usage.service_tier or charged.service_tier)
        usage = tariff.price(usage, charged.model or "", name_of(response.get("model")))
        rest = Usage(
            usage.cost_usd,
            usage.model,
            max(usage.input_tokens - charged.input_tokens, 0),
            max(usage.output_tokens - charged.output_tokens, 0),
            price_is_fallback=usage.price_is_fallback,
        )
        return Charge(rest, follow_up=partial(background.forget, guard, key))

    payer = Request(
        request.app,
        pending.session_id,
        Step(pending.run_id),
        request.policy,
        is_detached=pending.is_detached,
        customer_id=pending.customer_id,
        admitted_at=pending.admitted_at,
    )
    # The key stands in for a hold's id, so that retrievals which come at the same time count once.
    return Bill(guard, payer, charge, key, paid=charged.cost_usd or ZERO)


def _headers(decision: Decision, has_session: bool, cost: Usage | None) -> RawHeaders:
    if cost is not None and cost.price_is_fallback:
        decision = replace(decision, warnings=[Notice("budget", fallback_warning(cost)), *decision.warnings])
    told = refusals.decision_headers(decision, has_session)
    headers = [(name.encode(), text.encode()) for name, text in told.items()]
    return [*headers, _UNMETERED] if cost is None else headers


def _asking_for_usage(product: Product, fields: Fields) -> bytes | None:
    """Another body for a stream of completions, which reports its usage only when asked."""
    values, options = fields.values, object_of(fields.values.get("stream_options"))
    if (
        not isinstance(product, Completions)
        or values.get("stream") is not True
        or options.get("include_usage")
    ):
        return None
    return encode(values | {"stream_options": options | {"include_usage": True}})


async def _ask(
    upstream: Upstream, body: bytes, body_with_usage: bytes | None
) -> tuple[aiohttp.ClientResponse, bool]:
    """The response, and whether its usage was asked for by the proxy alone."""
    if body_with_usage is not None:
        response = await upstream.send(body_with_usage)
        if response.status not in (400, 422):
            return response, True
        response.close()  # this provider may not know the option
    return await upstream.send(body), False


def _is_stream(response: aiohttp.ClientResponse) -> bool:
    return response.content_length is None and "json" not in response.content_type


def _meter_for(response: aiohttp.ClientResponse, hides_usage: bool = False) -> DocumentMeter:
    kind = response.headers.get("content-type", "").lower()
    if "event-stream" in kind:
        return EventMeter(hides_usage)
    return JsonMeter() if "json" in kind else DocumentMeter()
