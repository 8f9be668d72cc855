"""The model proxy: guards a request to a provider, relays it, and charges its answer."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Send

from runguard.accounts.key_cache import App
from runguard.common.bodies.lenient_json import JsonError, TooDeepError
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.proxy import conversation_bill, refusals, routes, unanswered_calls
from runguard.proxy.admission import Admission, Customer, policy_for
from runguard.proxy.conversation import own_replies
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats import FORMATS
from runguard.proxy.formats.base import Format
from runguard.proxy.intended_provider import Credentials
from runguard.proxy.other_requests import OtherRequest, priced_fields, relay_other
from runguard.proxy.pricing import Tariff
from runguard.proxy.recognition import Recognition
from runguard.proxy.relay import Client, relay_guarded
from runguard.proxy.stored_keys import credentials
from runguard.proxy.stream_guard import StoppedError
from runguard.proxy.upstream import Upstream, UpstreamError, destination_for, upstream_for
from runguard.web import customer_ids
from runguard.web.auth import take_key
from runguard.web.door import SESSION_MARKER, Door, Ids, checked_id
from runguard.web.doors.destinations import real_url
from runguard.web.doors.proxy import models
from runguard.web.doors.proxy.paths import PREFIXES, ProxyPath, read_path
from runguard.web.doors.proxy.stored_key import StoredKeyUse, stored_key_for
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError
from runguard.web.headers import (
    AGENT_SESSION_HEADERS,
    CUSTOMER_HEADER,
    FLOW_HEADER,
    RUN_HEADER,
    SESSION_HEADER,
)
from runguard.wire import Decision

MAX_BODY_BYTES = 32 << 20


class ProxyDoor(Door):
    max_body_bytes = MAX_BODY_BYTES
    _stored_key: StoredKeyUse | None = None

    def find_key(self) -> str:
        scope = self.scope
        key, self._passed_on, self._query = take_key(scope["headers"], scope["query_string"])
        self.headers = dict(self._passed_on)
        self._path = read_path(scope["method"], scope["raw_path"], Credentials(self._passed_on, self._query))
        return key

    def check_route(self) -> None:
        self._path.check_root()
        if not self.key:
            detail = (
                "No RunGuard key was sent. Put it in the X-RunGuard-Key header, or join it to the provider's key "
                "as RUNGUARD_KEY:PROVIDER_KEY. Give a joined key to this client alone, never to OPENAI_API_KEY."
            )
            raise ApiError(401, "missing_key", detail, {"WWW-Authenticate": "Bearer"})

    async def answer(self) -> Response | None:
        """Relays the request, or returns its refusal."""
        upstream = self._upstream()
        body = await self.read_body()
        path, allowed = self._path, self.app.policy.general.allowed_models
        if shape := path.shape:
            request, marked = await off_loop_if_large(_read, shape, body, path)
            if allowed:
                await off_loop_if_large(models.check_conversation, allowed, path, self._query, request)
            return await self._relay_conversation(request, marked, upstream)
        if allowed:
            sent_as = upstream.method, self.header(b"content-type")
            body = await off_loop_if_large(models.check_other, allowed, path, self._query, *sent_as, body)
        return await self._relay_other(body, upstream)

    def check_rate(self, is_stopped: bool) -> None:
        """A request that stops work always passes, and it may take the body to tell."""
        super().check_rate(is_stopped or routes.may_stop_work(self.scope["method"], self._path.route.lower()))

    def explain(self, error: Exception) -> Exception:
        if isinstance(error, UpstreamError):
            headers = {"x-should-retry": "false"} if error.is_permanent else {}
            return ApiError(502, "upstream_failed", str(error), headers)
        return unreadable(error) if isinstance(error, JsonError) else error

    async def refuse(self, failure: ApiError, app: App | None) -> Response:
        return refusals.error(
            self._path.dialect, failure.status, failure.code, failure.detail, failure.headers
        )

    async def _relay_conversation(
        self, request: ModelRequest, marked: str | None, upstream: Upstream
    ) -> Response | None:
        services, ids = self.services, self._ids(request.get, marked)
        client = await self._client(request.get, self.send)
        admission = await admission_for(self, request, ids, self.key, upstream.is_free)
        self.check_rate(admission.is_stopped())
        policy = admission.policy

        def refuse(decision: Decision) -> Response:
            query = upstream.url.query_string
            response = refusals.refusal(request, decision, policy, services.clock(), query)
            response.headers.update(admission.headers)
            return response

        tariff = Tariff.at(upstream, policy.budget, services.clock)
        decision, bill = await conversation_bill.admit(admission, tariff, self.receive)
        if not decision.allowed:
            if refusals.is_told_as_reply(decision, policy):
                await unanswered_calls.answer_calls(admission, upstream)
            return await off_loop_if_large(refuse, decision)
        if admission.warnings:
            await off_loop_if_large(request.add_warnings, admission.warnings)
        client = unanswered_calls.deliver_owed(admission, client)
        told = [
            (name.encode(), text.encode())
            for name, text in (refusals.decision_headers(decision) | admission.headers).items()
        ]
        request.forget_decoded()
        self.body.start_relaying()
        try:
            await relay_guarded(upstream, request, bill, told, client)
        except StoppedError:
            return refuse(admission.stopped())
        return None

    async def _relay_other(self, body: bytes, upstream: Upstream) -> Response | None:
        """For a request that carries no conversation."""
        services, app, path = self.services, self.app, self._path
        content_type = self.header(b"content-type")
        fields = await off_loop_if_large(priced_fields, upstream.method, path.route, content_type, body)
        ids = self._ids(fields.values.get)
        if not routes.stops_work(upstream.method, path.route.lower(), fields):
            super().check_rate(self.is_stopped(ids.session_id))
        policy = policy_for(app, services.settings, is_free=upstream.is_free)
        other = OtherRequest(
            app,
            policy,
            ids.session_id,
            ids.run_id,
            path.route,
            path.model,
            body,
            fields,
            _customer(self, ids),
            upstream.is_free,
            ids.flow,
            self.key_id,
        )
        tariff = Tariff.at(upstream, policy.budget, services.clock)
        meant = path.near_miss(upstream.method)
        client = await self._client(fields.values.get, self._noting_no_route(meant) if meant else self.send)
        if fields.files or not fields.values:  # decoded JSON is kept to the end, so it counts in full
            self.body.start_relaying()
        refused = await relay_other(services.guard, services.setup_status, other, upstream, tariff, client)
        return refusals.trip_error(path.dialect, refused, policy) if refused else None

    async def _client(self, field: Callable[[str], Any], send: Send) -> Client:
        client = Client(self.receive, send)
        return await self._stored_key.admit(field, client) if self._stored_key else client

    def _ids(self, field: Callable[[str], Any], marked: str | None = None) -> Ids:
        return self.ids(
            session=lambda: checked_id(SESSION_MARKER, marked) or self.first_id_header(AGENT_SESSION_HEADERS),
            customer=lambda: customer_ids.borrowed_id(*map(field, customer_ids.OPENAI_FIELDS)),
        )

    def _upstream(self) -> Upstream:
        services, policy, path, headers = self.services, self.app.policy, self._path, self._passed_on
        target, query = path.target(), self._query
        if path.provider is None and path.upstream is None:
            raise path.no_provider(self.scope["method"])
        destination = destination_for(services.settings, policy, path.provider or path.dialect, path.upstream)
        if destination is None:
            known = ", ".join(sorted({*policy.general.upstreams, *services.settings.upstreams}))
            detail = (
                f'This app has no upstream "{str(path.upstream)[:80]}". Add it to the policy\'s upstreams'
            )
            raise ApiError(404, "unknown_upstream", detail + (f", or use one of: {known}." if known else "."))
        if not destination.is_trusted:
            destination.url = real_url(services, self.app, destination.url, destination.setting)
        path.check_meant_for(destination.url)
        if services.keys.provider_keys(self.app.account_id) and not credentials.brings_key(headers, query):
            self._stored_key = stored_key_for(services, self.app, self.scope["method"], path, destination)
        if self._stored_key:
            headers, query = self._stored_key.sign(self.scope["headers"], headers, query)
        target += f"?{query}" if query else ""
        if path.shape:
            headers = [header for header in headers if header[0] != b"content-type"]
            headers.append((b"content-type", b"application/json"))
        return upstream_for(services.egress, destination, self.scope["method"], path.root, target, headers)

    def _noting_no_route(self, meant: str) -> Send:
        """Only the provider can tell a slip from a route of its own."""

        async def noting(message: Message) -> None:
            if (status := message.get("status")) in (404, 405):
                detail = f"The provider has no such route. Did you mean POST {meant}?"
                self.services.setup_status.rejected(
                    self.app.uid, self.scope["path"], status, "not_found", detail
                )
            await self.send(message)

        return noting


async def admission_for(
    door: Door, request: ModelRequest, ids: Ids, key: str, is_free: bool = False, sees_answer: bool = True
) -> Admission:
    """A conversation is recognised only among those of its `key` and its customer."""
    services, app, session_id, recognition = door.services, door.app, ids.session_id, None
    if session_id is None:
        owner = f"{key}\n{ids.customer_id or ''}"
        recognition = await off_loop_if_large(
            Recognition, services.links, app, owner, request, services.clock, sees_answer
        )
        await recognition.find_next()
        session_id = recognition.session_id
    policy = policy_for(app, services.settings, request.shape.has_wait_tool, is_free)
    return Admission(
        services.guard,
        app,
        policy,
        request,
        session_id,
        ids.run_id,
        _customer(door, ids),
        is_free,
        ids.flow,
        recognition,
        door.key_id,
        sees_answer,
    )


def _customer(door: Door, ids: Ids) -> Customer:
    return Customer(ids.customer_id, door.services.customer_caps.of(door.app.uid).get(ids.customer_id or ""))


def _read(shape: Format, body: bytes, path: ProxyPath) -> tuple[ModelRequest, str | None]:
    """The request as the provider must get it, and the session that its prompt names."""
    request = ModelRequest(shape, body, route=path.conversation, deployment=path.model)
    marked = request.take_session_marker()
    own_replies.resume(request)
    request.read_ahead()
    return request, marked


def unreadable(error: JsonError) -> ApiError:
    if isinstance(error, TooDeepError):
        return ApiError(422, "too_deep", f"The body cannot be read: {error}. Flatten it.")
    detail = f"The body is not a JSON object ({error}). Send the provider's usual request, uncompressed."
    return ApiError(400, "invalid_json", detail)


_OBJECT = {"type": "object"}

ENDPOINTS = [
    *(
        Endpoint(
            "POST",
            f"/v1/{route}",
            ProxyDoor,
            "Guard a model request, and relay it to the provider",
            body=_OBJECT,
            response=_OBJECT,
            other_responses={502: _OBJECT},
            headers={
                SESSION_HEADER: "The conversation. Default: RunGuard recognises it by its messages.",
                RUN_HEADER: "The task. Default: each message from the user starts a run.",
                FLOW_HEADER: "The workflow that the run belongs to. Its trips name it.",
                CUSTOMER_HEADER: f"{customer_ids.PURPOSE} Default: the body's safety_identifier or user.",
            },
            media_types=("application/json", "text/event-stream"),
        )
        for shape in FORMATS.values()
        for route in filter(None, (shape.route, shape.stream_route))
    ),
    *(
        Endpoint(method, prefix + "{path:path}", ProxyDoor, "Relay any other route", in_schema=False)
        for prefix in PREFIXES
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    ),
]
