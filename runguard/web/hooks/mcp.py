"""Where `runguard mcp` asks about the calls to a local MCP server, and reports their results."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from runguard.gateway.calls import Ruling, Ticket
from runguard.gateway.requests import MAX_REQUEST_BYTES, ToolCall
from runguard.gateway.results import ToolResult
from runguard.policy import UpstreamName
from runguard.web.auth import presented_key
from runguard.web.body import parse_body, read_body
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid
from runguard.web.lenient import Id, validate
from runguard.web.mcp import HEADERS, open_gate
from runguard.web.proxy import header_id

_Number = Annotated[int, Field(ge=0, lt=1 << 53)]


class McpCall(BaseModel):
    tool: str
    arguments: Any = None
    brings_input: bool = Field(False, description="It has inputResponses or requestState.")


class McpResult(BaseModel):
    text: str
    is_error: bool = False
    needs_input: bool = False
    is_deferred: bool = False


class McpTicket(BaseModel):
    call_id: Id
    mark: _Number
    run_id: Id | None = None
    rounds: _Number = 0
    admitted_at: float | None = Field(None, allow_inf_nan=False)


class McpEvent(BaseModel):
    """A call to check, or a result with the ticket that its call was given."""

    server: UpstreamName
    call: McpCall | None = None
    result: McpResult | None = None
    ticket: McpTicket | None = None


async def _hook(call: ApiCall) -> Ruling:
    request, headers = call.request, dict(call.request.headers.raw)
    body = await read_body(request.receive, headers.get(b"content-length"), 2 * MAX_REQUEST_BYTES)
    event = validate(McpEvent, await parse_body(body))
    key = presented_key(request.headers.get("x-runguard-key"), request.headers.get("authorization"))
    session_id = header_id(headers, "X-Session-ID")
    gate = await open_gate(call.services, call.guarded_app, key, event.server, session_id, headers)
    if event.call:
        return await gate.check(ToolCall(**dict(event.call)))
    if not (event.result and event.ticket):
        raise invalid("call", "give a call, or a result with its ticket")
    await gate.report(Ticket(**dict(event.ticket)), ToolResult(**dict(event.result)))
    return Ruling()


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/hooks/mcp",
        _hook,
        "Check a call to a local MCP server or take its result, for `runguard mcp`",
        body=McpEvent,
        response=Ruling,
        headers=HEADERS,
    )
]
