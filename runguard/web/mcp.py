"""The MCP gateway's route: who is calling, in which session, and for which server."""

import re
from functools import partial
from urllib.parse import unquote_plus

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from runguard.accounts.key_cache import App
from runguard.gateway import requests
from runguard.gateway.calls import Gate, shared_session
from runguard.gateway.http_relay import Relay, UpstreamError, is_endless
from runguard.gateway.requests import Message, MessageError
from runguard.gateway.results import CANCELLED
from runguard.infra.forwarding import RawHeaders
from runguard.lib.off_loop import off_loop_if_large
from runguard.proxy.relay import while_connected
from runguard.runtime.services import Services
from runguard.web import customer_ids
from runguard.web.auth import authenticate, authorize_agent
from runguard.web.body import read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, reject
from runguard.web.headers import FLOW_HEADER
from runguard.web.misspellings import note_misspelt_headers
from runguard.web.proxy import checked_id, header_id
from runguard.web.proxy_keys import take_key

PREFIX = "/mcp/"
METHODS = ("POST", "GET", "DELETE")
ENDLESS = "is_endless"  # in a request's state: a shutdown must not wait for it

_OTHER_CHARSET = re.compile(rb'charset\s*=(?!\s*"?utf-?8\b)', re.IGNORECASE)


class McpRoute(Response):
    """An ASGI application. It is a Response only so that the router can serve it."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services = self._services
        key, passed_on, query = take_key(scope["headers"], scope["query_string"])
        named, query = _take_session(query)
        headers = dict(passed_on)
        name = scope["path"].removeprefix(PREFIX).removesuffix("/")
        app, message, body, response = None, Message(), b"", None
        try:
            app = await authorize_agent(services, key)
            if scope["method"] == "POST":
                _refuse_encodings(passed_on)
                body = await read_body(receive, headers.get(b"content-length"), requests.MAX_REQUEST_BYTES)
                message = await off_loop_if_large(requests.read_message, body)
            else:
                await read_body(receive, headers.get(b"content-length"))  # unchecked, so not passed on
            requests.check_headers(message, passed_on)
            url = _server_url(app, name, query)
            scope.setdefault("state", {})[ENDLESS] = is_endless(scope["method"], message)
            relay, refusal = Relay(name, message, send), None
            if message.call:
                gate = await self._gate(app, key, name, headers, named)
                ruling = await gate.check(message.call)
                refusal, relay.warnings = ruling.refusal, ruling.warnings
                relay.report = partial(gate.report, ruling.ticket) if ruling.ticket else None
            if refusal is not None:
                response = Response(requests.refusal(message, refusal), media_type="application/json")
            else:
                async with while_connected(receive):
                    await relay.run(
                        services.egress.session(trusted=False), scope["method"], url, passed_on, body
                    )
                await relay.finish(CANCELLED)
        except Exception as error:
            response = self._error(app, scope["path"], message, error)
        if app is not None:  # last, or Set-up would take this very request for the mended one
            note_misspelt_headers(services, app, headers)
        if response is not None:
            await response(scope, receive, send)

    async def _gate(
        self, app: App, key: str, server: str, headers: dict[bytes, bytes], named: str | None
    ) -> Gate:
        session_id = (
            header_id(headers, "X-Session-ID")
            or checked_id("session", named)
            or customer_ids.borrowed_id(headers.get(b"mcp-session-id", b"").decode("latin-1"))
        )
        return await open_gate(self._services, app, key, server, session_id, headers)

    def _error(self, app: App | None, path: str, message: Message, error: Exception) -> Response:
        code, request_id = None, message.id
        if isinstance(error, MessageError):
            code, request_id = error.code, error.request_id
            error = ApiError(400, "invalid_message", str(error))
        elif isinstance(error, UpstreamError):
            error = ApiError(error.status, "upstream_failed", str(error))
        failure = reject(self._services, app, path[:200], error)
        code = code or (requests.INTERNAL_ERROR if failure.status >= 500 else requests.INVALID_REQUEST)
        body = requests.error_response(request_id, code, failure.detail, failure.code)
        return Response(body, failure.status, failure.headers, "application/json")


async def open_gate(
    services: Services, app: App, key: str, server: str, session_id: str | None, headers: dict[bytes, bytes]
) -> Gate:
    customer_id = header_id(headers, customer_ids.HEADER)
    return Gate(
        services.guard,
        app,
        server,
        session_id or shared_session((await authenticate(services, key)).key_id, customer_id),
        session_id is None,
        header_id(headers, "X-Run-ID"),
        customer_id,
        header_id(headers, FLOW_HEADER),
    )


def _take_session(query: str) -> tuple[str | None, str]:
    """The `session` parameter, and the rest of the query, which is the server's."""
    fields = query.split("&")
    named = [unquote_plus(field[8:]) for field in fields if field.startswith("session=")]
    rest = "&".join(field for field in fields if not field.startswith("session="))
    return customer_ids.as_stored(named[0]) if named else None, rest


def _server_url(app: App, name: str, query: str) -> URL:
    servers = app.policy.general.mcp_servers
    if name not in servers:
        detail = f'This app has no MCP server "{name[:80]}". Add it to the policy\'s mcp_servers'
        detail += f", or use one of: {', '.join(sorted(servers))}." if servers else "."
        raise ApiError(404, "unknown_mcp_server", detail)
    url = URL(servers[name].url)
    return URL(f"{url}?{query}", encoded=True) if query else url


def _refuse_encodings(headers: RawHeaders) -> None:
    """The server would decode such a body, and could find a call in it that was never checked."""
    for name, value in headers:
        if name == b"content-encoding" and value.lower() != b"identity":
            raise ApiError(415, "unsupported_encoding", "Content-Encoding: send the body uncompressed.")
        if name == b"content-type" and _OTHER_CHARSET.search(value):
            raise ApiError(415, "unsupported_encoding", "Content-Type: send the body as UTF-8.")


async def _mcp(call: ApiCall) -> Response:
    return McpRoute(call.services)


HEADERS = {
    "X-Session-ID": "The conversation. Without any, the key's clients share a session.",
    "X-Run-ID": "The task. Default: a run ends after five minutes without an allowed call, or after an hour.",
    FLOW_HEADER: "The workflow that the run belongs to. Its trips name it.",
    customer_ids.HEADER: customer_ids.PURPOSE,
}
_OBJECT = {"type": "object"}

ENDPOINTS = [
    Endpoint(
        "POST",
        PREFIX + "{name}",
        _mcp,
        "Check an MCP tool call, and relay any message to the policy's MCP server of that name",
        body=_OBJECT,
        response=_OBJECT,
        other_responses=dict.fromkeys((400, 401, 403, 404, 413, 415, 429, 502, 504), _OBJECT),
        headers=HEADERS,
        media_types=("application/json", "text/event-stream"),
    ),
    *(
        Endpoint(method, PREFIX + "{name}", _mcp, "Relay to an MCP server", in_schema=False)
        for method in ("GET", "DELETE")
    ),
]
