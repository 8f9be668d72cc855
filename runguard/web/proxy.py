"""The model proxy's routes: who is calling, in which session, and for which provider."""

import re
from urllib.parse import quote, unquote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runguard.accounts.key_cache import App
from runguard.conversation import stored_responses
from runguard.conversation.formats import FORMATS, MESSAGES
from runguard.conversation.formats.base import Format, Provider
from runguard.conversation.request import ModelRequest
from runguard.lib.lenient_json import JsonError, TooDeepError
from runguard.proxy import billing, refusals
from runguard.proxy.admission import Admission, policy_for
from runguard.proxy.other_routes.relaying import OtherRequest, relay_other
from runguard.proxy.relay import Client, relay_guarded
from runguard.proxy.tariff import Tariff
from runguard.proxy.upstream import RawHeaders, Upstream, UpstreamError, upstream_for
from runguard.runtime.services import Services
from runguard.store.accounts import ADMIN_KEY_PREFIX, GUARD_KEY_PREFIX
from runguard.web.auth import authorize_agent
from runguard.web.body import read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, reject
from runguard.web.lenient import MAX_ID_CHARACTERS, is_unresolved_id, unresolved

MAX_BODY_BYTES = 32 << 20

_PREFIX = "/v1/"
MARKER_FIELD = "[runguard-session: ID]"
_API_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_JOINED_KEY = re.compile(
    rf"((?i:bearer) +)?((?:{GUARD_KEY_PREFIX}|{ADMIN_KEY_PREFIX})[^:\s]*)\s*(?::\s*(.*))?".encode()
)
_AMBIGUOUS_PATH = re.compile(r"(?:^|/)\.+(?:/|$)|[\\;?#%\x00-\x20\x7f]")


class ProxyRoute(Response):
    """An ASGI application. It is a Response only so that the router can serve it."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, method = self._services, scope["method"]
        key, passed_on = _take_key(scope["headers"])
        headers = dict(passed_on)
        path = scope["path"].partition(_PREFIX)[2]
        # Providers forgive a stray slash or capital, so those must not lead around the guard.
        route = "/".join(filter(None, path.lower().split("/")))
        shape = FORMATS.get(route) if method == "POST" else None
        provider = shape.provider if shape else _provider(route, headers)
        app = None
        try:
            if route.startswith(("api/", "v1/")):
                detail = "This path has one /v1 too many. Take /v1 off the end of this client's base URL."
                raise ApiError(404, "not_found", detail)
            app = await authorize_agent(services, _required(key))
            target = shape.route if shape else _relayed_path(scope)
            if scope["query_string"]:
                target += "?" + quote(scope["query_string"], safe="%&=+,:/[]@")
            body = await read_body(receive, headers.get(b"content-length"), MAX_BODY_BYTES)
            client = Client(receive, send)
            if shape is None:
                upstream = upstream_for(
                    services.egress, services.settings, app.policy, provider, method, target, passed_on
                )
                session_id = _header_id(headers, "X-Session-ID")
                policy = policy_for(app, services.settings, session_id is not None)
                content_type = headers.get(b"content-type", b"").decode("latin-1")
                other = OtherRequest(
                    app, policy, session_id, _header_id(headers, "X-Run-ID"), route, "", content_type, body
                )
                tariff = Tariff(policy.budget, str(upstream.url), upstream.is_free, services.clock)
                if refused := await relay_other(
                    services.guard, services.setup_status, other, upstream, tariff, client
                ):
                    await refusals.trip_error(provider, refused, session_id is not None)(scope, receive, send)
                return
            passed_on = [header for header in passed_on if header[0] != b"content-type"]
            passed_on.append((b"content-type", b"application/json"))
            upstream = upstream_for(
                services.egress, services.settings, app.policy, provider, method, target, passed_on
            )
            response = await self._guard(app, shape, headers, body, upstream, client)
        except Exception as error:
            failure = reject(services, app, scope["path"], _explained(error))
            response = refusals.error(provider, failure.status, failure.code, failure.detail, failure.headers)
        if response is not None:
            await response(scope, receive, send)

    async def _guard(
        self,
        app: App,
        shape: Format,
        headers: dict[bytes, bytes],
        body: bytes,
        upstream: Upstream,
        client: Client,
    ) -> Response | None:
        """Relays the request, or returns its refusal."""
        services = self._services
        request = ModelRequest(shape, body)
        marked = request.take_session_marker()
        session_id = _header_id(headers, "X-Session-ID") or checked_id(MARKER_FIELD, marked)
        stored_responses.resume(request)
        has_session = session_id is not None
        policy = policy_for(app, services.settings, has_session, has_wait_tool=shape is MESSAGES)
        admission = Admission(
            services.guard, app, policy, request, session_id, _header_id(headers, "X-Run-ID")
        )

        tariff = Tariff(policy.budget, str(upstream.url), upstream.is_free, services.clock)
        bill = billing.Bill(admission, tariff)
        decision = await bill.admit()
        if not decision.allowed:
            as_reply = policy.general.proxy_on_trip == "reply"
            return refusals.refusal(request, decision, has_session, as_reply, services.clock())
        if decision.warnings and policy.general.proxy_warnings:
            request.add_warning(" ".join(notice.message for notice in decision.warnings))
        told = [
            (name.encode(), text.encode())
            for name, text in refusals.decision_headers(decision, has_session).items()
        ]
        await relay_guarded(upstream, request, bill, told, client)
        return None


def checked_id(field: str, value: str | None) -> str | None:
    """A session or run id. An empty one is none."""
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


def _header_id(headers: dict[bytes, bytes], name: str) -> str | None:
    value = headers.get(name.lower().encode())
    return None if value is None else checked_id(name, value.decode(errors="backslashreplace"))


def _take_key(headers: RawHeaders) -> tuple[str, RawHeaders]:
    """The RunGuard key, and the headers with only the provider's key left in them."""
    own = joined = b""
    kept = []
    for name, value in headers:
        if name == b"x-runguard-key":
            own = value.strip()
        elif name in _API_KEY_HEADERS and (parts := _JOINED_KEY.fullmatch(value.strip())):
            joined = parts[2]
            if parts[3]:
                kept.append((name, (parts[1] or b"") + parts[3]))
        else:
            kept.append((name, value))
    key = own or joined
    # The two keys may have been joined the wrong way round.
    return key.decode("latin-1"), [header for header in kept if not key or key not in header[1]]


def _required(key: str) -> str:
    if not key:
        detail = (
            "No RunGuard key was sent. Put it in the X-RunGuard-Key header, or join it to the provider's key "
            "as RUNGUARD_KEY:PROVIDER_KEY."
        )
        raise ApiError(401, "missing_key", detail, {"WWW-Authenticate": "Bearer"})
    return key


def _provider(route: str, headers: dict[bytes, bytes]) -> Provider:
    is_anthropic = b"anthropic-version" in headers or b"x-api-key" in headers or route.startswith("messages")
    return "anthropic" if is_anthropic else "openai"


def _relayed_path(scope: Scope) -> str:
    """The path below /v1, encoded as it came. It must mean the same to every server on its way."""
    path = quote(scope["raw_path"], safe="%/:@,+=").partition(_PREFIX)[2]
    if not path or _AMBIGUOUS_PATH.search(unquote(path)):
        detail = "The path must name a route below /v1, with no dot segments, spaces or special characters."
        raise ApiError(400, "invalid_path", detail)
    return path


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
            _PREFIX + shape.route,
            _proxy,
            "own",
            "Guard a model request, and relay it to the provider",
            body=_OBJECT,
            response=_OBJECT,
            other_responses={502: _OBJECT},
            headers={
                "X-Session-ID": "The conversation. Without one, no session budget applies.",
                "X-Run-ID": "The task. Default: each message from the user starts a run.",
            },
            media_types=("application/json", "text/event-stream"),
        )
        for shape in FORMATS.values()
    ),
    *(
        Endpoint(method, _PREFIX + "{path:path}", _proxy, "own", "Relay any other route", in_schema=False)
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    ),
]
