"""Admits, relays and prices a request that carries no conversation, such as one for embeddings or speech."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import aiohttp
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.accounts.setup.status import SetupStatus
from runguard.checks.budget import fallback_warning
from runguard.common.bodies.lenient_json import as_text
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.forwarding import RawHeaders
from runguard.common.money import ZERO, dollars
from runguard.engine.session import RUN_IDLE_SECONDS, Run
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.policy import Policy
from runguard.proxy import background, products, refusals, routes
from runguard.proxy.admission import Customer
from runguard.proxy.billing import Bill, Charge, hold_of
from runguard.proxy.document_meters import UNFINISHED, DocumentMeter, EventMeter, JsonMeter
from runguard.proxy.formats.base import encode, name_of, object_of
from runguard.proxy.holds import Reservation
from runguard.proxy.pending_charges import OpenHold
from runguard.proxy.pricing import Tariff
from runguard.proxy.products import Completions, Fields, Product
from runguard.proxy.relay import Client, carry, relay, while_connected
from runguard.proxy.stream_guard import StoppedError, until_stopped
from runguard.proxy.upstream import Upstream, UpstreamError
from runguard.wire import Decision, Notice, Step, Usage, digest

_OWN_RUN = "other-routes-"
_BUDGET_ONLY = frozenset({"budget"})
_WORKING_SECONDS = 1  # a connection that is dropped sooner was closed before the provider could begin
_MEASURES = ("input_characters", "audio_seconds", "input_audio_seconds")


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
    key_id: str


def priced_fields(method: str, route: str, content_type: str, body: bytes) -> Fields:
    is_needed = routes.needs_fields(method, route.lower())
    return products.read_fields(content_type, body) if is_needed else Fields({}, [])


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
    if routes.is_free(method, route, request.fields):
        response_id = routes.retrieved_response(method, route)
        if response_id and (owed := await _background_bill(guard, request, tariff, response_id)):
            async with while_connected(client.receive), await upstream.send(request.body) as response:
                await carry(response, _meter_for(response), owed, list, client)
        else:
            await relay(upstream, request.body, client)
        return None

    asked = await _guard_request(guard, request, tariff.clock())
    fields, product = request.fields, routes.product_of(method, route)
    model = request.model or routes.model_in(route) or name_of(fields.values.get("model"))
    name = routes.name_of_route(method, route)
    fee = ZERO if request.is_free or routes.only_stores(route) else tariff.budget.fallback_request_usd
    quote = await off_loop_if_large(_Quote, product, fields, model, tariff, Usage(fee, name))
    body_with_usage = await off_loop_if_large(_asking_for_usage, product, fields)
    reservation = quote.reservation(client.receive)
    reservation.add_to(asked)
    asked.step.model = model or None
    decision = await guard.decide(asked)
    if not decision.allowed:
        return decision

    def charge(meter: DocumentMeter | None) -> Charge:
        usage = quote.due(meter)
        # Only a background stream goes on once it is dropped.
        may_go_on = isinstance(meter, JsonMeter) or fields.values.get("background") is True
        if product and product.may_defer and may_go_on and meter and meter.answer.is_deferred:
            deferred = background.Deferred(meter.answer.id, reservation.worst_case, reservation.estimate_usd)
            return Charge(Usage(ZERO, usage.model, service_tier=usage.service_tier), deferred=deferred)
        if usage is quote.fee and usage.cost_usd:
            setup_status.unmetered(request.app.uid, name)
        return Charge(usage)

    bill: Bill[DocumentMeter] = Bill(guard, asked, charge, hold_of(asked, reservation))
    ask = partial(_ask, upstream, request.body, body_with_usage)
    await _relay_admitted(guard, asked, decision, quote, bill, ask, client)
    return None


async def _guard_request(guard: Guard, request: OtherRequest, now: float) -> Request:
    """Asks whether the request may go. It brings no calls and no context, so it is no part of any loop.

    With no run id it joins the session's latest run only to share its halt. Otherwise it has a run of its own,
    which is new whenever a period, the policy or the customer's caps change, since each can lift a spent budget.
    """
    app, policy = request.app, request.policy
    grounds = (
        f"{policy.budget.last_reset(now) / 86_400}:{as_text(policy.document)}{request.customer.caps_text}"
    )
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
        key_id=request.key_id,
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

    def __init__(
        self, product: Product | None, fields: Fields, model: str, tariff: Tariff, fee: Usage
    ) -> None:
        """`fee` is charged if neither the answer nor the price list gives a price."""
        self._product = product
        self._tariff = tariff
        self._model = model
        self._asked = product.estimate(fields) if product else Usage()
        self._has_open_output = product is not None and product.has_open_output(fields)
        # Only the answer tells what such a request has cost, or by which id to retrieve it.
        self.outlasts_client = bool(product and product.may_defer) and fields.values.get("stream") is not True
        self.fee = replace(fee, price_is_fallback=bool(fee.cost_usd))
        self.is_priced = product is not None or bool(fee.cost_usd)

    def reservation(self, client_left: Callable[[], Awaitable[object]]) -> Reservation:
        """Hold the most that it may cost. Unless the budget is strict, the request may go if its input fits."""
        worst = estimate = self._estimate(self._asked)
        if self._has_open_output:
            longest = self._tariff.most_output_tokens(self._model)
            worst = self._estimate(replace(self._asked, output_tokens=longest))
        wanted = least = worst.cost_usd or ZERO
        if not self._tariff.budget.strict:
            input_only = self._price(Usage(input_tokens=self._asked.input_tokens))
            least = ZERO if input_only.price_is_fallback else min(input_only.cost_usd or ZERO, wanted)
        return Reservation(least, wanted, estimate.model, estimate.cost_usd or ZERO, client_left)

    def due(self, meter: DocumentMeter | None) -> Usage:
        """With no meter, the provider has turned the request down."""
        if meter is None or not self.is_priced:
            return Usage(ZERO)
        answer, asked = meter.document, self._asked
        answered_by = name_of(answer.get("model"))
        reported = self._product.reported(answer) if self._product else products.any_usage(answer)
        if reported is not None:
            return replace(self._price(reported, answered_by), response_id=name_of(answer.get("id")) or None)
        if meter.written_tokens is not None:
            asked = replace(asked, output_tokens=meter.written_tokens)
        elif answer.get("error"):
            return Usage(ZERO)
        return self._estimate(asked, answered_by)

    def _estimate(self, asked: Usage, answered_by: str = "") -> Usage:
        if self._product is None:
            return self.fee
        estimate = self._price(asked, answered_by)
        return (
            self.fee
            if estimate.price_is_fallback and not self._product.estimates_unknown_models
            else estimate
        )

    def _price(self, usage: Usage, answered_by: str = "") -> Usage:
        """A model that is sold by the character or the second is charged no tokens."""
        details = dict(usage.details or {})
        if measures := {unit: details.pop(unit) for unit in _MEASURES if unit in details}:
            priced = self._tariff.price(Usage(details=measures), self._model, answered_by)
            if priced.cost_usd:
                return priced
        return self._tariff.price(replace(usage, details=details or None), self._model, answered_by)


async def _relay_admitted(
    guard: Guard,
    asked: Request,
    decision: Decision,
    quote: _Quote,
    bill: Bill[DocumentMeter],
    ask: Callable[[], Awaitable[tuple[aiohttp.ClientResponse, bool]]],
    client: Client,
) -> None:
    meter, sent_at = DocumentMeter(), guard.clock()
    is_stopped = partial(guard.stops.covers, asked.app.uid, asked.session_id)

    def headers() -> RawHeaders:
        cost = quote.due(meter if response.status < 300 else None)
        return _headers(decision, cost, is_fee=cost is quote.fee)

    try:
        async with while_connected(
            client.receive, lambda: quote.outlasts_client, asked.policy.budget.hold_seconds
        ):
            try:
                response, hides_usage = await ask()
            except UpstreamError as error:
                has_worked = error.was_sent and guard.clock() - sent_at >= _WORKING_SECONDS
                await bill.settle(meter if has_worked else None)
                raise
            async with response, until_stopped(is_stopped) if _is_stream(response) else nullcontext():
                if response.status >= 300:
                    await bill.settle(None)
                elif quote.is_priced:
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
    charged = pending.charged or Usage(ZERO)

    def charge(meter: DocumentMeter | None) -> Charge | None:
        response = meter.document if meter else {}
        usage = products.stored_usage(response)
        if (status := response.get("status")) in UNFINISHED or (usage is None and not status):
            return None
        forget = partial(background.forget, guard, key)
        if usage is None:  # it was cancelled, or has failed
            return Charge(Usage(charged.cost_usd, charged.model), follow_up=forget)
        usage = replace(usage, service_tier=usage.service_tier or charged.service_tier)
        usage = tariff.price(usage, charged.model or "", name_of(response.get("model")))
        rest = Usage(
            usage.cost_usd,
            usage.model,
            max(usage.input_tokens - charged.input_tokens, 0),
            max(usage.output_tokens - charged.output_tokens, 0),
            price_is_fallback=usage.price_is_fallback,
            response_id=name_of(response.get("id")) or None,
        )
        return Charge(rest, follow_up=forget)

    # Retrievals that come at the same time settle the same hold, and so count once.
    hold = pending.hold or OpenHold(key, 0, None, Decimal(0))
    return Bill(guard, pending.payer(request.app), charge, hold, paid=charged.cost_usd or ZERO)


def _headers(decision: Decision, cost: Usage, is_fee: bool) -> RawHeaders:
    if cost.price_is_fallback:
        warning = fallback_warning(cost)
        if is_fee:
            warning = (
                f"{cost.model} has no known price, so {dollars(cost.cost_usd or ZERO)} was charged. "
                "Set the policy's budget.fallback_request_usd to what such a request costs."
            )
        decision = replace(decision, warnings=[Notice("budget", warning), *decision.warnings])
    told = refusals.decision_headers(decision)
    headers = [(name.encode(), text.encode()) for name, text in told.items()]
    return [*headers, (b"x-runguard-unmetered", b"true")] if is_fee and cost.cost_usd else headers


def _asking_for_usage(product: Product | None, fields: Fields) -> bytes | None:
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
