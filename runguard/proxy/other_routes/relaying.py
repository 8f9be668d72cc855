"""Admits, relays and charges a request that carries no conversation."""

import asyncio
import contextlib

import aiohttp
from msgspec.structs import replace
from starlette.types import Message

from runguard.accounts.setup_status import SetupStatus
from runguard.checks.budget import fallback_warning
from runguard.conversation.formats.base import Answer, encode, name_of, object_of
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.infra.forwarding import RawHeaders
from runguard.lib.money import ZERO
from runguard.lib.off_loop import off_loop_if_large
from runguard.proxy import refusals, settlement
from runguard.proxy.other_routes import background, routes
from runguard.proxy.other_routes.admission import OtherRequest, guard_request
from runguard.proxy.other_routes.fields import Fields, read_fields
from runguard.proxy.other_routes.meters import DocumentMeter, EventMeter, JsonMeter
from runguard.proxy.other_routes.products import Completions, Product, response_usage
from runguard.proxy.other_routes.quote import Quote
from runguard.proxy.relay import Client, carry, relay, while_connected
from runguard.proxy.stop_watch import StoppedError, until_stopped
from runguard.proxy.tariff import Tariff
from runguard.proxy.upstream import Upstream, UpstreamError
from runguard.wire import Decision, Notice, Step, Usage

__all__ = ["OtherRequest", "priced_fields", "relay_other"]

_UNMETERED = (b"x-runguard-unmetered", b"true")


def priced_fields(method: str, route: str, content_type: str, body: bytes) -> Fields:
    """Only a request that is priced is read, since another may be a large upload."""
    is_priced = routes.product_of(method, route.lower()) is not None
    return read_fields(content_type, body) if is_priced else Fields({}, [])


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
    if routes.is_free(method, route):
        response_id = routes.retrieved_response(method, route)
        if response_id and (debt := await background.debt_for(guard, request.app, response_id)):
            await _Retrieval(guard, request, tariff, response_id, debt).relay(upstream, client)
        else:
            await relay(upstream, request.body, client)
        return None

    asked = await guard_request(guard, request, tariff.clock())
    quote = body_with_usage = None
    if (product := routes.product_of(method, route)) is not None:
        fields = request.fields
        model = request.model or routes.model_in(route) or name_of(fields.values.get("model"))
        quote = await off_loop_if_large(Quote, product, fields, model, tariff)
        body_with_usage = await off_loop_if_large(_asking_for_usage, product, fields)
        asked.step = replace(quote.with_hold(asked.step), model=model or None)
    decision = await guard.decide(asked)
    if not decision.allowed:
        return decision
    purchase = _Purchase(guard, setup_status, asked, decision, quote, routes.name_of_route(method, route))
    await purchase.relay(upstream, request.body, body_with_usage, client)
    return None


class _Purchase:
    """One admitted request. It is settled once, however it ends."""

    def __init__(
        self,
        guard: Guard,
        setup_status: SetupStatus,
        asked: Request,
        decision: Decision,
        quote: Quote | None,
        route_name: str,
    ) -> None:
        self._guard = guard
        self._setup_status = setup_status
        self._asked = asked
        self._decision = decision
        self._quote = quote
        self._route_name = route_name
        self._meter = DocumentMeter()
        self._is_billed = True  # a provider bills even a request whose client has left
        self._is_free = False
        self._is_settled = False

    async def relay(
        self, upstream: Upstream, body: bytes, body_with_usage: bytes | None, client: Client
    ) -> None:
        self._is_free = upstream.is_free
        try:
            async with while_connected(client.receive):
                try:
                    response, hides_usage = await _ask(upstream, body, body_with_usage)
                except UpstreamError:
                    self._is_billed = False
                    await self.settle()
                    raise
                async with response:
                    self._is_billed = response.status < 300
                    if self._is_billed and self._quote is not None:
                        self._meter = _meter_for(response, hides_usage)
                    await (self._carry_stream if _is_stream(response) else self._carry)(response, client)
        finally:
            if charge := self._take():
                settlement.settle_later(self._guard, charge)

    async def settle(self, answer: Answer | None = None, output_estimate: int = 0) -> None:
        if charge := self._take():
            await settlement.settle(self._guard, charge)

    async def _carry_stream(self, response: aiohttp.ClientResponse, client: Client) -> None:
        """These formats have no early ending, so a stop leaves the response unfinished, which cuts it off."""
        asked = self._asked
        with contextlib.suppress(StoppedError):
            async with until_stopped(lambda: self._guard.stops.covers(asked.app.uid, asked.session_id)):
                await self._carry(response, client)

    async def _carry(self, response: aiohttp.ClientResponse, client: Client) -> None:
        """The head of a JSON answer waits for its body, which tells how it is charged."""
        waiting: list[Message] = []

        async def send(message: Message) -> None:
            waiting.append(message)
            if message["type"] == "http.response.start" and isinstance(self._meter, JsonMeter):
                return
            while waiting:
                ready = waiting.pop(0)
                if ready["type"] == "http.response.start":
                    ready = {**ready, "headers": [*ready["headers"], *self._headers()]}
                await client.send(ready)

        await carry(response, self._meter, self, [], Client(client.receive, send))
        if waiting:
            raise UpstreamError("The provider's response broke off.")

    def _due(self) -> Usage | None:
        """None for what cannot be priced."""
        if self._quote is None:
            return Usage(ZERO) if self._is_free else None
        return self._quote.due(self._meter) if self._is_billed else Usage(ZERO)

    def _headers(self) -> RawHeaders:
        decision, due = self._decision, self._due()
        if due is not None and due.price_is_fallback:
            decision = replace(
                decision, warnings=[Notice("budget", fallback_warning(due)), *decision.warnings]
            )
        told = refusals.decision_headers(decision, not self._asked.is_detached)
        headers = [(name.encode(), text.encode()) for name, text in told.items()]
        return [*headers, _UNMETERED] if due is None else headers

    def _take(self) -> Request | None:
        """What stores the charge and lets the hold go, unless there is nothing more to store."""
        if self._is_settled:
            return None
        self._is_settled = True
        asked, due = self._asked, self._due()
        if due is None and self._is_billed:
            self._setup_status.unmetered(asked.app.uid, self._route_name)
        if self._quote is None:
            return None
        step = Step(asked.step.run_id, usage=replace(due or Usage(ZERO), hold_id=asked.id), judged=False)
        return Request(
            asked.app,
            asked.session_id,
            step,
            asked.policy,
            is_detached=asked.is_detached,
            customer_id=asked.customer_id,
            is_free=asked.is_free,
            admitted_at=asked.admitted_at,
        )


class _Retrieval:
    """A look at a background response that has not been paid for. It is never refused."""

    def __init__(
        self, guard: Guard, request: OtherRequest, tariff: Tariff, response_id: str, debt: background.Debt
    ) -> None:
        self._guard = guard
        self._request = request
        self._tariff = tariff
        self._response_id = response_id
        self._debt: background.Debt | None = debt
        self._meter = DocumentMeter()

    async def relay(self, upstream: Upstream, client: Client) -> None:
        async with while_connected(client.receive), await upstream.send(self._request.body) as response:
            self._meter = _meter_for(response)
            await carry(response, self._meter, self, [], client)

    async def settle(self, answer: Answer | None = None, output_estimate: int = 0) -> None:
        request, debt, response = self._request, self._debt, self._meter.document
        if debt is None or response.get("status") in ("queued", "in_progress"):
            return
        if (usage := response_usage(response)) is not None:
            self._debt = None
            usage = replace(usage, service_tier=usage.service_tier or debt.charged.service_tier)
            usage = self._tariff.price(usage, debt.charged.model or "", name_of(response.get("model")))
            # Shielded, so that a client who leaves now cannot leave the debt standing after its charge.
            await asyncio.shield(
                background.collect(self._guard, request.app, request.policy, self._response_id, debt, usage)
            )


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
