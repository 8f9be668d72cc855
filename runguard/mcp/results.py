"""Turns an MCP server's answer to a call into text for the checks."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_hexdigest

from runguard.common.attachments import stand_in
from runguard.common.bodies.large_bodies import Allowance, allowance
from runguard.common.bodies.lenient_json import JsonError, as_text, parse_json
from runguard.mcp.requests import RequestId, as_id
from runguard.wire import digest

_TEXT_CHARACTERS = 1 << 17
_MOST_MIRRORED_VALUES = 100_000  # more values than this would not fit in the text that is read
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class ToolResult(Struct, frozen=True):
    text: str
    is_error: bool = False
    needs_input: bool = False  # the client is to repeat the call with its answers
    is_deferred: bool = False  # the work goes on, and the client fetches its result in another request
    retry_after: str | None = None  # seconds or an HTTP date
    never_ran: bool = False  # the client is to sign in or to connect again first


CANCELLED = ToolResult("The call was cancelled.", is_error=True)
RESUMABLE = ToolResult("The client is to resume the stream.", is_deferred=True)


class _Skimmed(Struct):
    id: RequestId | None
    result: Raw


_skim = msgspec.json.Decoder(_Skimmed).decode


class Response(Struct, frozen=True):
    id: RequestId | None
    members: dict[str, Any]

    def tool_result(self) -> ToolResult:
        if (error := self.members.get("error")) is not None:
            return ToolResult(_clipped(as_text(error)), is_error=True)
        if not isinstance(result := self.members.get("result"), dict):
            return ToolResult(_clipped(as_text(result)))
        if result.get("resultType") == "input_required":
            return ToolResult(_clipped(as_text(result.get("inputRequests"))), needs_input=True)
        if result.get("resultType") == "task" or ("task" in result and not result.get("content")):
            return ToolResult(_clipped(as_text(result.get("task", result))), is_deferred=True)
        return ToolResult(_clipped(_text_of(result)), is_error=result.get("isError") is True)


def read_response(data: bytes) -> Response | None:
    """None for a request, a notification, and whatever is not JSON-RPC."""
    try:
        value = parse_json(data, allowance())
    except JsonError:
        return _skim_response(data)
    if not isinstance(value, dict) or "method" in value or "jsonrpc" not in value:
        return None
    return Response(as_id(value.get("id")), value) if "result" in value or "error" in value else None


def unread_response(request_id: RequestId | None, hexdigest: str) -> Response:
    """A placeholder for a response that is too large or too deep to parse."""
    return Response(request_id, {"result": f"[a large result, {fingerprint(hexdigest)}]"})


def _skim_response(data: bytes) -> Response | None:
    try:
        skimmed = _skim(data)
        return unread_response(skimmed.id, xxh3_64_hexdigest(skimmed.result))
    except (KeyError, ValueError, RecursionError):
        return None


def _text_of(result: dict[str, Any]) -> str:
    blocks = result.get("content")
    text = "\n".join(map(_block_text, blocks)) if isinstance(blocks, list) else as_text(blocks)
    structured = result.get("structuredContent")
    if structured is None or mirrors(text, structured):
        return text
    return f"{text}\n{as_text(structured)}".lstrip("\n")


def mirrors(text: str, structured: Any) -> bool:
    """Whether the structured content only repeats the text. Servers wrap non-objects as {"result": ...}."""
    if structured == {"result": text}:
        return True
    try:
        value = parse_json(text, Allowance(_MOST_MIRRORED_VALUES))
    except JsonError:
        return False
    return structured in (value, {"result": value})


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return as_text(block)
    holder = block["resource"] if isinstance(block.get("resource"), dict) else block
    if isinstance(text := holder.get("text"), str):
        return text
    if isinstance(encoded := holder.get("data", holder.get("blob")), str):
        kind = as_text(holder.get("mimeType"))[:64] or "binary"
        return f"[{kind}, {stand_in(digest(encoded))}]"
    return as_text(block)


def _clipped(text: str) -> str:
    if len(text) <= _TEXT_CHARACTERS:
        return text
    rest = xxh3_64_hexdigest(text[_TEXT_CHARACTERS:].encode())
    return f"{text[:_TEXT_CHARACTERS]}\n[and more, {fingerprint(rest)}]"


def fingerprint(hexdigest: str) -> str:
    """Write a digest in letters only, because the checks ignore anything that looks like a random id."""
    return f"fingerprint {hexdigest.translate(_DIGITS_AS_LETTERS)}"
