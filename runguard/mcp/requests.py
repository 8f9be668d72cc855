"""Parses an MCP client's messages, and builds the answers that RunGuard gives in the server's place.

Parsing is strict. An ambiguous message could hide a call from the checks, so it is not passed on.
"""

import base64
import contextlib
import json
import math
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from runguard.common.bodies.large_bodies import UNCOUNTED_BYTES, Allowance, allowance, release_gil
from runguard.common.bodies.lenient_json import JsonError, parse_json, within
from runguard.mcp.callers import session_in, trace_in, traceparent_in

MAX_REQUEST_BYTES = 32 << 20

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020

RequestId = int | str

_LONGEST_NUMBER = 100
_CALL = "tools/call"
_ENVELOPE = frozenset({"id", "method", "params"})
_CALL_FIELDS = frozenset({"name", "arguments"})
_REVISION = "io.modelcontextprotocol/protocolVersion"


class MessageError(Exception):
    def __init__(self, code: int, problem: str, request_id: RequestId | None = None) -> None:
        super().__init__(problem)
        self.code = code
        self.request_id = request_id


class ToolCall(Struct, frozen=True):
    tool: str
    arguments: Any
    brings_input: bool = False  # it claims to follow an `input_required` result
    session: str | None = None  # from `_meta`
    trace: str | None = None  # likewise
    traceparent: str | None = None  # likewise


class Message(Struct, frozen=True):
    method: str | None = None  # None: a response, or a batch without calls
    id: RequestId | None = None  # of a request
    call: ToolCall | None = None
    names_revision: bool = False  # as every request does from 2026-07-28 on
    cancels: RequestId | None = None


class _Identified(Struct):
    id: RequestId | None = None


def read_message(data: bytes) -> Message:
    """Raises MessageError."""
    if len(data) > UNCOUNTED_BYTES:
        try:
            within(Allowance(), data)
        except JsonError as error:
            problem = f"The message cannot be read: {error}."
            raise MessageError(INVALID_PARAMS, problem, _skimmed_id(data)) from None
    message = _read_strictly(data)
    if message.call is None:
        return message
    try:
        storable = parse_json(data, allowance())["params"]
    except JsonError as error:
        raise MessageError(INVALID_PARAMS, f"The call cannot be read: {error}.", message.id) from None
    call = msgspec.structs.replace(
        message.call, tool=storable["name"], arguments=storable.get("arguments") or {}
    )
    return msgspec.structs.replace(message, call=call)


def _skimmed_id(data: bytes) -> RequestId | None:
    try:
        return msgspec.json.decode(data, type=_Identified).id
    except (ValueError, RecursionError):
        return None


def _read_strictly(data: bytes) -> Message:
    """Validate a message. A call's name and arguments are left out, so that they are never in memory twice."""
    value, repeats_a_key = _parse(data)
    if isinstance(value, list):
        if repeats_a_key or any(_method_of(item) == _CALL for item in value):
            raise MessageError(INVALID_REQUEST, "Send each call as a message of its own, and not in a batch.")
        return Message()
    method = _method_of(value)
    request_id = as_id(value.get("id")) if method else None
    params = value["params"] if isinstance(value.get("params"), dict) else {}
    if repeats_a_key:
        raise MessageError(INVALID_REQUEST, "An object has the same key twice. Send each once.", request_id)
    if method != _CALL:
        cancels = as_id(params.get("requestId")) if method == "notifications/cancelled" else None
        return Message(method, request_id, cancels=cancels)
    if request_id is None:
        raise MessageError(INVALID_REQUEST, "id: a tools/call needs a string or a whole number.")
    _refuse_other_case(params, _CALL_FIELDS, request_id)
    if not (isinstance(params.get("name"), str) and params["name"]):
        raise MessageError(INVALID_PARAMS, "params.name: give the tool's name.", request_id)
    brings_input = params.get("inputResponses") is not None or params.get("requestState") is not None
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    call = ToolCall(
        "", None, brings_input, session_in(meta), trace_in(meta.get("traceparent")), traceparent_in(meta)
    )
    return Message(method, request_id, call, _REVISION in meta)


def check_headers(message: Message, headers: Iterable[tuple[bytes, bytes]]) -> None:
    """A server may route by these headers, so they must say what the body says. Raises MessageError."""
    for name, value in headers:
        if name == b"mcp-method" and value.decode("latin-1") != message.method:
            raise MessageError(HEADER_MISMATCH, "Mcp-Method: it must equal the body's method.", message.id)
        if name == b"mcp-name" and message.call and _header_text(value) != message.call.tool:
            raise MessageError(HEADER_MISMATCH, "Mcp-Name: it must equal params.name.", message.id)


def refusal(message: Message, reason: str) -> bytes:
    """A result and not an error, since clients show only results to the model."""
    result = {"content": [{"type": "text", "text": f"RunGuard: {reason}"}], "isError": True}
    if message.names_revision:
        result["resultType"] = "complete"
    return json.dumps({"jsonrpc": "2.0", "id": message.id, "result": result}).encode()


def error_response(request_id: RequestId | None, code: int, problem: str, cause: str | None = None) -> bytes:
    """`cause` is the code that RunGuard's other routes give for the same error."""
    error = {"code": code, "message": f"RunGuard: {problem}"} | ({"data": {"code": cause}} if cause else {})
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}).encode()


def as_id(value: Any) -> RequestId | None:
    return value if type(value) in (int, str) else None


def _parse(data: bytes) -> tuple[Any, bool]:
    """The value, and whether any of its objects has a key twice."""
    repeats_a_key = False

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats_a_key
        release_gil()
        members = dict(pairs)
        repeats_a_key |= len(members) < len(pairs)
        return members

    try:
        text = data.decode()
        release_gil()
        return json.loads(text, object_pairs_hook=as_object, parse_int=_whole_number), repeats_a_key
    except (ValueError, RecursionError):
        raise MessageError(PARSE_ERROR, "Send one JSON-RPC message, as JSON in UTF-8.") from None


def _whole_number(digits: str) -> int | float:
    """Skip very long integers: converting them takes quadratic time, and they are not usable ids."""
    return int(digits) if len(digits) <= _LONGEST_NUMBER else math.inf


def _method_of(value: Any) -> str | None:
    if not isinstance(value, dict):
        raise MessageError(INVALID_REQUEST, "A JSON-RPC message must be an object.")
    request_id = as_id(value.get("id"))
    _refuse_other_case(value, _ENVELOPE, request_id)
    if not isinstance(method := value.get("method"), str | None):
        raise MessageError(INVALID_REQUEST, "method: it must be a string.", request_id)
    if method and method != _CALL and method.strip().casefold() == _CALL:
        raise MessageError(INVALID_REQUEST, f"method: write it as {_CALL}.", request_id)
    return method


def _refuse_other_case(members: dict[str, Any], known: frozenset[str], request_id: RequestId | None) -> None:
    """Go's JSON decoder, among others, takes "Method" for "method"."""
    for name in members:
        if name not in known and name.casefold() in known:
            raise MessageError(INVALID_REQUEST, f"{name}: write it as {name.casefold()}.", request_id)


def _header_text(value: bytes) -> str:
    if value.startswith(b"=?base64?") and value.endswith(b"?="):
        with contextlib.suppress(ValueError):
            value = base64.b64decode(value[9:-2], validate=True)
    return value.decode(errors="replace")
