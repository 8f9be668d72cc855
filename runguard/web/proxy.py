"""The model proxy's routes: who is calling, in which session, and for which provider."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from runguard.accounts.key_cache import App
from runguard.conversation import own_replies
from runguard.conversation.formats import FORMATS
from runguard.conversation.formats.base import Format
from runguard.conversation.request import ModelRequest
from runguard.infra.forwarding import RawHeaders
from runguard.lib.lenient_json import JsonError, TooDeepError
from runguard.lib.off_loop import off_loop_if_large
from runguard.proxy import billing, refusals, unanswered_calls
from runguard.proxy.admission import Admission, Customer, policy_for
from runguard.proxy.other_requests import OtherRequest, priced_fields, relay_other
from runguard.proxy.pricing import Tariff
from runguard.proxy.relay import Client, relay_guarded
from runguard.proxy.stream_guard import StoppedError
from runguard.proxy.upstream import Upstream, UpstreamError, destination_for, upstream_for
from runguard.runtime.services import Services
from runguard.web import customer_ids
from runguard.web.auth import app_of_stray_request, authorize_agent
from runguard.web.body import read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, reject
from runguard.web.headers import AGENT_SESSION_HEADERS, FLOW_HEADER
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, unresolved
from runguard.web.misspellings import note_misspelt_headers
from runguard.web.proxy_keys import take_key
from runguard.web.proxy_paths import PREFIXES, ProxyPath, read_path
from runguard.wire import Decision

MAX_BODY_BYTES = 32 << 20

MARKER_FIELD = "[runguard-session: ID]"


class ProxyRoute(Response):
    """An ASGI application. It is a Response only so that the router can serve it."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, method = self._services, scope["method"]
        key, passed_on, query = take_key(scope["headers"], scope["query_string"])
        headers = dict(passed_on)
        parameters = [field.partition("=")[0] for field in query.split("&")]
        path = read_path(method, scope["raw_path"], headers, parameters)
        app = None
        try:
            path.check_root()
            app = await authorize_agent(services, _required(key))
            if path.shape:
                passed_on = [header for header in passed_on if header[0] != b"content-type"]
                passed_on.append((b"content-type", b"application/json"))
            upstream = self._upstream(app, method, path, query, passed_on)
            body = await read_body(receive, headers.get(b"content-length"), MAX_BODY_BYTES)
            client = Client(receive, send)
            if path.shape:
                request, marked = await off_loop_if_large(_read, path.shape, body, path)
                response = await self._guard(app, request, marked, headers, upstream, client)
            else:
                if meant := path.near_miss(method):
                    client = Client(receive, self._noting_no_route(app, scope["path"], meant, send))
                response = await self._relay(app, path, headers, body, upstream, client)
        except Exception as error:
            if isinstance(error, ApiError) and error.code == "not_found":
                app = app or app_of_stray_request(services, key)
            failure = reject(services, app, scope["path"], _explained(error))
            response = refusals.error(
                path.dialect, failure.status, failure.code, failure.detail, failure.headers
            )
        if app is not None:  # last, or Set-up would take this very request for the mended one
            note_misspelt_headers(services, app, headers)
        if response is not None:
            await response(scope, receive, send)

    def _noting_no_route(self, app: App, path: str, meant: str, send: Send) -> Send:
        """Only the provider can tell a slip from a route of its own."""

        async def noting(message: Message) -> None:
            if (status := message.get("status")) in (404, 405):
                detail = f"The provider has no such route. Did you mean POST {meant}?"
                self._services.setup_status.rejected(app.uid, path, status, "not_found", detail)
            await send(message)

        return noting

    def _upstream(self, app: App, method: str, path: ProxyPath, query: str, headers: RawHeaders) -> Upstream:
        services = self._services
        destination = destination_for(services.settings, app.policy, path.provider, path.upstream)
        if destination is None:
            known = ", ".join(sorted({*app.policy.general.upstreams, *services.settings.upstreams}))
            detail = (
                f'This app has no upstream "{str(path.upstream)[:80]}". Add it to the policy\'s upstreams'
            )
            raise ApiError(404, "unknown_upstream", detail + (f", or use one of: {known}." if known else "."))
        target = path.target() + (f"?{query}" if query else "")
        return upstream_for(services.egress, destination, method, path.root, target, headers)

    async def _relay(
        self,
        app: App,
        path: ProxyPath,
        headers: dict[bytes, bytes],
        body: bytes,
        upstream: Upstream,
        client: Client,
    ) -> Response | None:
        """Relays a request that carries no conversation, or returns its refusal."""
        services = self._services
        session_id = header_id(headers, "X-Session-ID") or _agent_session(headers)
        policy = policy_for(app, services.settings, session_id is not None, is_free=upstream.is_free)
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        fields = await off_loop_if_large(priced_fields, upstream.method, path.route, content_type, body)
        run_id = header_id(headers, "X-Run-ID")
        customer = customer_of(services, app, _customer_id(headers, fields.values.get))
        other = OtherRequest(
            app,
            policy,
            session_id,
            run_id,
            path.route,
            path.model,
            body,
            fields,
            customer,
            upstream.is_free,
            header_id(headers, FLOW_HEADER),
        )
        tariff = Tariff(policy.budget, upstream.address, upstream.is_free, services.clock)
        refused = await relay_other(services.guard, services.setup_status, other, upstream, tariff, client)
        return refusals.trip_error(path.dialect, refused, session_id is not None, policy) if refused else None

    async def _guard(
        self,
        app: App,
        request: ModelRequest,
        marked: str | None,
        headers: dict[bytes, bytes],
        upstream: Upstream,
        client: Client,
    ) -> Response | None:
        """Relays the request, or returns its refusal."""
        services = self._services
        session_id = (
            header_id(headers, "X-Session-ID") or checked_id(MARKER_FIELD, marked) or _agent_session(headers)
        )
        has_session = session_id is not None
        policy = policy_for(
            app, services.settings, has_session, request.shape.has_wait_tool, upstream.is_free
        )
        run_id = header_id(headers, "X-Run-ID")
        customer = customer_of(services, app, _customer_id(headers, request.get))
        flow = header_id(headers, FLOW_HEADER)
        admission = await off_loop_if_large(
            Admission,
            services.guard,
            app,
            policy,
            request,
            session_id,
            run_id,
            customer,
            upstream.is_free,
            flow,
        )

        def refuse(decision: Decision) -> Response:
            query = upstream.url.query_string
            return refusals.refusal(request, decision, has_session, policy, services.clock(), query)

        tariff = Tariff(policy.budget, upstream.address, upstream.is_free, services.clock)
        decision, bill = await billing.admit(admission, tariff)
        if not decision.allowed:
            if refusals.is_told_as_reply(decision, policy):
                await unanswered_calls.answer_calls(admission, upstream)
            return await off_loop_if_large(refuse, decision)
        if admission.warnings:
            await off_loop_if_large(request.add_warnings, admission.warnings)
        client = unanswered_calls.deliver_owed(admission, client)
        told = [
            (name.encode(), text.encode())
            for name, text in refusals.decision_headers(decision, has_session).items()
        ]
        try:
            await relay_guarded(upstream, request, bill, told, client)
        except StoppedError:
            return refuse(admission.stopped())
        return None


def _read(shape: Format, body: bytes, path: ProxyPath) -> tuple[ModelRequest, str | None]:
    """The request as the provider must get it, and the session that its prompt names."""
    request = ModelRequest(shape, body, model=path.model, streams=path.streams)
    marked = request.take_session_marker()
    own_replies.resume(request)
    request.read_ahead()
    return request, marked


def checked_id(field: str, value: str | None) -> str | None:
    """A session, run or customer id. An empty one is none."""
    if not value or not (value := value.strip()):
        return None
    if is_unresolved_id(value):
        problem = unresolved(value)
        if field == "X-Session-ID":
            problem += f", or leave the header out and put {MARKER_FIELD} in the system prompt"
        raise ApiError(400, "unresolved_template", f"{field}: {problem}.")
    if len(value) > MAX_ID_CHARACTERS:
        raise ApiError(400, "invalid_field", f"{field}: it must have at most {MAX_ID_CHARACTERS} characters.")
    return value


def unreadable(error: JsonError) -> ApiError:
    if isinstance(error, TooDeepError):
        return ApiError(422, "too_deep", f"The body cannot be read: {error}. Flatten it.")
    detail = f"The body is not a JSON object ({error}). Send the provider's usual request, uncompressed."
    return ApiError(400, "invalid_json", detail)


def header_id(headers: dict[bytes, bytes], name: str) -> str | None:
    value = headers.get(name.lower().encode())
    return None if value is None else checked_id(name, value.decode(errors="backslashreplace"))


def customer_of(services: Services, app: App, customer_id: str | None) -> Customer:
    return Customer(customer_id, services.customer_caps.of(app.uid).get(customer_id or ""))


def _customer_id(headers: dict[bytes, bytes], field: Callable[[str], Any]) -> str | None:
    named = header_id(headers, customer_ids.HEADER)
    return named or customer_ids.borrowed_id(*map(field, customer_ids.OPENAI_FIELDS))


def _agent_session(headers: dict[bytes, bytes]) -> str | None:
    return next(filter(None, (header_id(headers, name) for name in AGENT_SESSION_HEADERS)), None)


def _required(key: str) -> str:
    if not key:
        detail = (
            "No RunGuard key was sent. Put it in the X-RunGuard-Key header, or join it to the provider's key "
            "as RUNGUARD_KEY:PROVIDER_KEY."
        )
        raise ApiError(401, "missing_key", detail, {"WWW-Authenticate": "Bearer"})
    return key


def _explained(error: Exception) -> Exception:
    if isinstance(error, UpstreamError):
        headers = {"x-should-retry": "false"} if error.is_permanent else {}
        return ApiError(502, "upstream_failed", str(error), headers)
    return unreadable(error) if isinstance(error, JsonError) else error


async def _proxy(call: ApiCall) -> Response:
    return ProxyRoute(call.services)


_OBJECT = {"type": "object"}

ENDPOINTS = [
    *(
        Endpoint(
            "POST",
            f"/v1/{route}",
            _proxy,
            "Guard a model request, and relay it to the provider",
            body=_OBJECT,
            response=_OBJECT,
            other_responses={502: _OBJECT},
            headers={
                "X-Session-ID": "The conversation. Without one, no session budget applies.",
                "X-Run-ID": "The task. Default: each message from the user starts a run.",
                FLOW_HEADER: "The workflow that the run belongs to. Its trips name it.",
                customer_ids.HEADER: f"{customer_ids.PURPOSE} Default: the body's safety_identifier or user.",
            },
            media_types=("application/json", "text/event-stream"),
        )
        for shape in FORMATS.values()
        for route in filter(None, (shape.route, shape.stream_route))
    ),
    *(
        Endpoint(method, prefix + "{path:path}", _proxy, "Relay any other route", in_schema=False)
        for prefix in PREFIXES
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    ),
]
