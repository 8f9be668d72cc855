"""Adds warnings to a tool's result, where the client will show them to its model."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from runguard.mcp.results import Response, mirrors

_FIELD = "runguard_warning"
_TOOLS_KEPT = 20_000
# No other keyword is sure to allow one more field.
_HARMLESS = frozenset(
    [
        "type",
        "properties",
        "required",
        "title",
        "description",
        "default",
        "examples",
        "$schema",
        "$id",
        "$comment",
        "$defs",
        "definitions",
    ]
)
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_open_tools: dict[int, None] = {}  # least recently listed first


class OutputSchemas:
    """Which of a server's tools may return one more field, as far as this process has seen them listed."""

    def __init__(self, server: str = "") -> None:
        self._server = server

    def learn(self, listing: Response) -> None:
        result = listing.members.get("result")
        tools = result.get("tools") if isinstance(result, dict) else None
        for tool in tools[:_TOOLS_KEPT] if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                _open_tools.pop(key := self._key(tool["name"]), None)
                if _is_open(tool.get("outputSchema") or {}):
                    _open_tools[key] = None
                if len(_open_tools) > _TOOLS_KEPT:
                    del _open_tools[next(iter(_open_tools))]

    def is_open(self, tool: str) -> bool:
        return self._key(tool) in _open_tools

    def _key(self, tool: str) -> int:
        return xxh3_64_intdigest(f"{self._server}\0{tool}".encode(errors="replace"))


def with_warnings(data: bytes, warnings: Sequence[str], is_schema_open: bool) -> bytes:
    """The response with a last text block, if it is a finished result. Its other values keep their bytes."""
    with contextlib.suppress(KeyError, ValueError, RecursionError):
        response = _members(data)
        result: dict[str, Any] = _members(response["result"])
        blocks: list[Any] = msgspec.json.decode(result.get("content", b"[]"), type=list[Raw])
        note = f"RunGuard: {' '.join(warnings)}"
        if (structured := bytes(result.get("structuredContent", b"null"))) != b"null":
            goes_inside = is_schema_open and structured.startswith(b"{")
            if not blocks or not (goes_inside or _says_it_all(blocks, structured)):
                blocks.append(_text(structured.decode()))
            if goes_inside:
                result["structuredContent"] = {**_members(structured), _FIELD: note}
            else:  # a block that is not text makes Pydantic AI read the blocks instead
                resource = {"uri": "runguard://warning", "mimeType": "text/plain", "text": note}
                blocks.append({"type": "resource", "resource": resource})
        if blocks:  # alone, a warning would be taken for the result
            return msgspec.json.encode({**response, "result": {**result, "content": [*blocks, _text(note)]}})
    return data


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _says_it_all(blocks: list[Raw], structured: bytes) -> bool:
    text = msgspec.json.decode(_members(blocks[0]).get("text", b'""'))
    return isinstance(text, str) and mirrors(text, msgspec.json.decode(structured))


def _is_open(schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and schema.get("additionalProperties", True) in (True, {})
        and all(
            word in _HARMLESS or word.startswith("x-") for word in schema.keys() - {"additionalProperties"}
        )
    )
