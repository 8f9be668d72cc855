"""Reads a tool's return value or exception as a result, with the HTTP status where one shows."""

import contextlib
import json
import re
from typing import Any

from runguard.client._fields import Result

_CAUSES_FOLLOWED = 5
# By name, so that no HTTP library has to be imported: builtins, requests, httpx, aiohttp, urllib and model SDKs.
_NO_RESPONSE = frozenset(
    {
        "ConnectionError",
        "Timeout",
        "TransportError",
        "ClientConnectionError",
        "URLError",
        "APIConnectionError",
    }
)
_STATUS_IN_ERROR = re.compile(
    r"\b(?:HTTP(?: Error)?|status[ _]code|(?:Client|Server) error|Error code)\W{1,3}([45]\d\d)\b"
    r"|\b([45]\d\d) (?:Client|Server) Error\b"
)


def of_value(value: object) -> Result:
    try:
        if hasattr(value, "headers") and (status := _status(value, "status_code", "status")):
            return _with_wait({"output": _body(value), "status_code": status}, value)
        data = value
        if isinstance(value, str) and value.startswith("{") and '"status_code"' in value:
            data = json.loads(value)  # a framework has already turned the tool's dict into text
        if isinstance(data, dict) and _is_status(data.get("status_code")):
            return _with_wait({"output": value, "status_code": data["status_code"]}, data)
    except Exception:  # an object whose attributes fail has no status
        pass
    return {"output": value}


def of_exception(error: BaseException) -> Result:
    result: Result = {"error": error}
    cause: BaseException | None = error
    for _ in range(_CAUSES_FOLLOWED):
        if cause is None:
            break
        if status := _status_of_exception(cause):
            return _with_wait({**result, "status_code": status}, cause)
        if any(kind.__name__ in _NO_RESPONSE for kind in type(cause).__mro__):
            return {**result, "http_error": True}
        cause = cause.__cause__
    return result


def of_error_text(text: str) -> Result:
    """For an exception that a framework has already turned into a message."""
    found = _STATUS_IN_ERROR.search(text, 0, 500)
    return {"output": text, "error": True, "status_code": int(found[1] or found[2]) if found else None}


def _with_wait(result: Result, answer: Any) -> Result:
    """Add the wait that a failed answer's headers ask for. `answer` may be an exception that holds it."""
    with contextlib.suppress(Exception):  # there are no headers, or they cannot be read
        headers = answer["headers"] if isinstance(answer, dict) else getattr(answer, "headers", None)
        named = {name.lower(): value for name, value in (headers or answer.response.headers).items()}
        if (result.get("status_code") or 0) >= 400:
            in_ms = named.get("retry-after-ms")
            result["retry_after"] = str(float(in_ms) / 1000 if in_ms else named["retry-after"])
    return result


def _status_of_exception(error: BaseException) -> int | None:
    try:
        # `status` and `code` mean many things, except beside headers.
        names = ("status_code", "status", "code") if hasattr(error, "headers") else ("status_code",)
        return _status(error, *names) or _status(getattr(error, "response", None), "status_code", "status")
    except Exception:
        return None


def _status(owner: object, *names: str) -> int | None:
    return next((int(found) for name in names if _is_status(found := getattr(owner, name, 0))), None)


def _is_status(value: Any) -> bool:
    return isinstance(value, int) and 100 <= value <= 599


def _body(response: object) -> object:
    """Only a body that is already in memory: reading a stream would take it from the caller."""
    for name in ("_content", "_body"):
        if isinstance(body := getattr(response, name, None), bytes):
            return body
    return response
