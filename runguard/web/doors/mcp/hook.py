"""Where `runguard mcp` asks about the calls to a local MCP server, and reports their results."""

from typing import Annotated, Any

from pydantic import BaseModel, Field
from starlette.responses import Response

from runguard.mcp.callers import trace_in
from runguard.mcp.calls import Gate, Ruling, Ticket, shared_session
from runguard.mcp.requests import MAX_REQUEST_BYTES, ToolCall
from runguard.mcp.results import ToolResult
from runguard.policy import UpstreamName
from runguard.web import customer_ids
from runguard.web.body import parse_body
from runguard.web.door import Door, Ids
from runguard.web.endpoint import Endpoint
from runguard.web.errors import invalid, json_response
from runguard.web.headers import CUSTOMER_HEADER, FLOW_HEADER, RUN_HEADER, SESSION_HEADER
from runguard.web.lenient import Id, validate

HEADERS = {
    SESSION_HEADER: "The conversation. If nothing names one, the key's clients share a session.",
    RUN_HEADER: "The task. Default: a run ends after five minutes without an allowed call, or after an hour.",
    FLOW_HEADER: "The workflow that the run belongs to. Its trips name it.",
    CUSTOMER_HEADER: customer_ids.PURPOSE,
}

_Number = Annotated[int, Field(ge=0, lt=1 << 53)]


class McpCall(BaseModel):
    tool: str
    arguments: Any = None
    brings_input: bool = Field(False, description="It has inputResponses or requestState.")
    session: str | None = Field(None, description="The conversation that its _meta names.")
    trace: str | None = Field(None, description="The trace id in its _meta.")
    traceparent: str | None = Field(None, description="The traceparent in its _meta.")


class McpResult(BaseModel):
    text: str
    is_error: bool = False
    needs_input: bool = False
    is_deferred: bool = False
    retry_after: str | float | None = Field(None, description="Seconds or an HTTP date.")
    never_ran: bool = False


class McpTicket(BaseModel):
    call_id: Id
    mark: _Number
    run_id: Id | None = None
    rounds: _Number = 0
    admitted_at: float | None = Field(None, allow_inf_nan=False)
    session: str | None = None
    is_shared: bool = False
    traceparent: str | None = Field(None, max_length=55)


class McpEvent(BaseModel):
    """A call to check, or a result with the ticket that its call was given."""

    server: UpstreamName
    call: McpCall | None = None
    result: McpResult | None = None
    ticket: McpTicket | None = None


class McpHookDoor(Door):
    max_body_bytes = 2 * MAX_REQUEST_BYTES

    async def answer(self) -> Response:
        event = validate(McpEvent, await parse_body(await self.read_body()))
        named = event.call or event.ticket
        self.traceparent = named.traceparent if named else None
        ids = self.ids(lambda: customer_ids.borrowed_id(named and named.session))
        gate = await open_gate(self, event.server, ids, event.call.trace if event.call else None)
        if event.call:
            return json_response(await gate.check(ToolCall(**dict(event.call))))
        if not (event.result and event.ticket):
            raise invalid("call", "give a call, or a result with its ticket")
        await gate.report(Ticket(**dict(event.ticket)), ToolResult(**dict(event.result)))
        return json_response(Ruling())


async def open_gate(door: Door, server: str, ids: Ids, trace: str | None, credential: str = "") -> Gate:
    services = door.services
    session_id = ids.session_id or shared_session(door.key_id, ids.customer_id)
    door.check_rate(door.is_stopped(session_id))
    return Gate(
        services.guard,
        door.app,
        server,
        session_id,
        ids.session_id is None and ids.run_id is None,
        ids.run_id,
        ids.customer_id,
        ids.flow,
        door.key_id,
        trace or trace_in(door.header(b"traceparent")),
        door.header(b"mcp-session-id"),
        credential,
    )


ENDPOINTS = [
    Endpoint(
        "POST",
        "/api/hooks/mcp",
        McpHookDoor,
        "Check a call to a local MCP server or take its result, for `runguard mcp`",
        body=McpEvent,
        response=Ruling,
        headers=HEADERS,
    )
]
