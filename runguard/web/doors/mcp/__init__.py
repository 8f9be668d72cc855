"""The MCP gateway: /mcp/NAME relays to a server of the policy, and checks each tool call on its way."""

import re
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from msgspec.structs import replace
from starlette.responses import Response
from yarl import URL

from runguard.accounts.key_cache import App
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.forwarding import RawHeaders, with_query
from runguard.mcp import requests
from runguard.mcp.http_relay import Relay, UpstreamError, is_endless
from runguard.mcp.requests import Message, MessageError
from runguard.mcp.results import CANCELLED
from runguard.mcp.warnings import OutputSchemas
from runguard.proxy.relay import while_connected
from runguard.services import Services
from runguard.web import customer_ids
from runguard.web.auth import take_key
from runguard.web.door import ENDLESS, Door, checked_id
from runguard.web.doors.destinations import real_url
from runguard.web.doors.mcp import hook
from runguard.web.doors.mcp.hook import HEADERS, open_gate
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError

_PREFIX = "/mcp/"
_OTHER_CHARSET = re.compile(rb'charset\s*=(?!\s*"?utf-?8\b)', re.IGNORECASE)


class McpDoor(Door):
    max_body_bytes = requests.MAX_REQUEST_BYTES
    _request_id: Any = None  # of the JSON-RPC request, once it is known
    _error_code: int | None = None

    def find_key(self) -> str:
        key, self._passed_on, query = take_key(self.scope["headers"], self.scope["query_string"])
        self.headers = dict(self._passed_on)
        self._named_session, self._query = _take_session(query)
        return key

    async def answer(self) -> Response | None:
        method, name = self.scope["method"], self.scope["path"].removeprefix(_PREFIX).removesuffix("/")
        message, body = Message(), b""
        if method == "POST":
            _refuse_other_charsets(self._passed_on)
            body = await self.read_body()
            message = await off_loop_if_large(requests.read_message, body)
            self._request_id = message.id
            self.traceparent = message.call.traceparent if message.call else None
        else:  # unchecked, so not passed on
            await self.read_body()
            self.body.release()
        requests.check_headers(message, self._passed_on)
        url = _server_url(self.services, self.app, name, self._query)
        self.scope.setdefault("state", {})[ENDLESS] = is_endless(method, message)
        relay = Relay(name, message, self.send, OutputSchemas(f"{self.app.uid}/{name}"))
        if message.call:
            ids = self.ids(partial(self._session, message.call.session))
            credential = self.header(b"authorization") or self.header(b"x-api-key")
            gate = await open_gate(self, name, ids, message.call.trace, credential)
            ruling = await gate.check(message.call)
            if ruling.refusal is not None:
                return Response(requests.refusal(message, ruling.refusal), media_type="application/json")
            relay.warnings, relay.tool = ruling.warnings, message.call.tool
            relay.report = partial(gate.report, ruling.ticket) if ruling.ticket else None
        else:
            self.check_rate(self.is_stopped(None))
        message = relay.message = replace(message, call=None)  # frees the decoded arguments
        self.body.start_relaying()
        async with while_connected(self.receive):
            await relay.run(self.services.egress.session(trusted=False), method, url, self._passed_on, body)
        await relay.finish(CANCELLED)
        return None

    def explain(self, error: Exception) -> Exception:
        if isinstance(error, MessageError):
            self._error_code, self._request_id = error.code, error.request_id
            return ApiError(400, "invalid_message", str(error))
        if isinstance(error, UpstreamError):
            wait = {"Retry-After": error.retry_after} if error.retry_after else None
            return ApiError(error.status, "upstream_failed", str(error), wait)
        return error

    async def refuse(self, failure: ApiError, app: App | None) -> Response:
        usual_code = requests.INTERNAL_ERROR if failure.status >= 500 else requests.INVALID_REQUEST
        code = self._error_code or usual_code
        body = requests.error_response(self._request_id, code, failure.detail, failure.code)
        return Response(body, failure.status, failure.headers, "application/json")

    def _session(self, in_meta: str | None) -> str | None:
        named = checked_id("session", self._named_session)
        return named or customer_ids.borrowed_id(in_meta)


def _take_session(query: str) -> tuple[str | None, str]:
    """The `session` parameter, and the rest of the query, which is the server's."""
    fields = query.split("&")
    named = [unquote_plus(field[8:]) for field in fields if field.startswith("session=")]
    rest = "&".join(field for field in fields if not field.startswith("session="))
    return customer_ids.as_stored(named[0]) if named else None, rest


def _server_url(services: Services, app: App, name: str, query: str) -> URL:
    servers = app.policy.general.mcp_servers
    if name not in servers:
        detail = f'This app has no MCP server "{name[:80]}". Add it to the policy\'s mcp_servers'
        detail += f", or use one of: {', '.join(sorted(servers))}." if servers else "."
        raise ApiError(404, "unknown_mcp_server", detail)
    url = real_url(services, app, servers[name].url, f"the policy's mcp_servers.{name}.url")
    address, _, own_query = url.partition("?")
    return URL(with_query(str(URL(address)), own_query, query), encoded=True)


def _refuse_other_charsets(headers: RawHeaders) -> None:
    """The server would decode such a body, and could find a call in it that was never checked."""
    for name, value in headers:
        if name == b"content-type" and _OTHER_CHARSET.search(value):
            raise ApiError(415, "unsupported_encoding", "Content-Type: send the body as UTF-8.")


_OBJECT = {"type": "object"}

ENDPOINTS = [
    Endpoint(
        "POST",
        _PREFIX + "{name}",
        McpDoor,
        "Check an MCP tool call, and relay any message to the policy's MCP server of that name",
        body=_OBJECT,
        response=_OBJECT,
        other_responses=dict.fromkeys((400, 401, 403, 404, 413, 415, 429, 502, 503, 504), _OBJECT),
        headers=HEADERS,
        media_types=("application/json", "text/event-stream"),
    ),
    *(
        Endpoint(method, _PREFIX + "{name}", McpDoor, "Relay to an MCP server", in_schema=False)
        for method in ("GET", "DELETE")
    ),
    *hook.ENDPOINTS,
]
