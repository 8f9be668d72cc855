"""Reads a request's body within limits, as JSON or as a form, whatever its content type claims."""

import asyncio
import re
from contextlib import nullcontext
from typing import Any

from python_multipart.multipart import parse_options_header
from starlette.types import Receive

from runguard.lib import forms
from runguard.lib.large_bodies import MAX_VALUES, allowance, begin_request
from runguard.lib.lenient_json import JsonError, TooDeepError, parse_embedded, parse_json
from runguard.lib.off_loop import off_loop_if_large
from runguard.web.errors import ApiError

MAX_BODY_BYTES = 8 << 20
HAS_ARRIVED = "has_arrived"  # in a request's state: the server holds its whole body
_PATIENCE_SECONDS = 5
_SLOWEST_BYTES_PER_SECOND = 32_000  # what arrives buys time at this rate
_LONGEST_NESTED_KEY = 1000
_MOST_PAGE_FIELDS = 10_000
_CLOSE = {"Connection": "close"}
_URLENCODED = re.compile(rb"[\w.%\[\]-]{1,4096}+=")  # which JSON never is
_NESTED_FORM_KEY = re.compile(r"(\w+)(?:\[(\w*)\]|\.(\w+))")


async def read_body(
    receive: Receive,
    declared_length: str | bytes | None,
    limit: int = MAX_BODY_BYTES,
    most_values: int = MAX_VALUES,
    has_arrived: bool = False,
) -> bytes:
    if declared_length and declared_length.isdigit() and int(declared_length) > limit:
        raise _too_large(limit)
    chunks: list[bytes] = []
    size = 0
    try:
        async with nullcontext() if has_arrived else asyncio.timeout(_PATIENCE_SECONDS) as timeout:
            while (message := await receive())["type"] == "http.request":
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                if size > limit:
                    raise _too_large(limit)
                if not message.get("more_body"):
                    begin_request(size, most_values)
                    return b"".join(chunks)
                if timeout and (deadline := timeout.when()) is not None:
                    timeout.reschedule(deadline + len(chunks[-1]) / _SLOWEST_BYTES_PER_SECOND)
    except TimeoutError:
        pass
    raise ApiError(
        400, "incomplete_body", "The body stopped arriving. Send it whole, without pauses.", _CLOSE
    )


async def parse_body(body: bytes, content_type: str = "") -> dict[str, Any]:
    return await off_loop_if_large(_parse, body, content_type)


async def parse_flat_form(body: bytes) -> dict[str, str]:
    """A browser's form. Of a repeated name, the last value counts."""
    try:
        return dict(await off_loop_if_large(forms.read_urlencoded, body, _MOST_PAGE_FIELDS))
    except forms.FormError as error:
        raise ApiError(400, "invalid_form", f"The form cannot be read: {error}.") from None


def _parse(body: bytes, content_type: str) -> dict[str, Any]:
    if body.startswith(b"--"):
        return _multipart(body, content_type)
    if _URLENCODED.match(body):
        return _urlencoded(body)
    try:
        value = parse_embedded(parse_json(body, allowance()))
    except TooDeepError as error:
        raise ApiError(422, "too_deep", f"The body cannot be read: {error}. Flatten it.") from None
    except JsonError as error:
        if "boundary=" in content_type.lower():
            return _multipart(body, content_type)
        problem = "it is empty" if not body.strip() else str(error)
        detail = (
            f"The body is not valid JSON ({problem}). Send a JSON object. If a value with quotes or line breaks "
            "was pasted into it, send the fields as form data instead."
        )
        raise ApiError(400, "invalid_json", detail) from None
    if not isinstance(value, dict):
        raise ApiError(400, "invalid_json", 'The body must be one JSON object, such as {"session_id": "…"}.')
    return value


def _too_large(limit: int) -> ApiError:
    detail = (
        f"The body is larger than {limit >> 20} MiB. Clip long arguments and results before sending them."
    )
    return ApiError(413, "body_too_large", detail, _CLOSE)


def _unreadable_form(problem: object) -> ApiError:
    return ApiError(400, "invalid_form", f"The form cannot be read ({problem}). Send a JSON object instead.")


def _urlencoded(body: bytes) -> dict[str, Any]:
    try:
        return _fields(forms.read_urlencoded(body.rstrip(b"\r\n")))
    except forms.FormError as error:
        raise _unreadable_form(error) from None


def _multipart(body: bytes, content_type: str) -> dict[str, Any]:
    if not body.rstrip().endswith(b"--"):
        raise _unreadable_form("it is cut short")
    try:
        # A content type set by hand hides the real one.
        boundary = parse_options_header(content_type)[1].get(b"boundary") or b"".join(
            body[2:200].splitlines()[:1]
        )
        parts = forms.read_multipart(body, boundary)
    except ValueError as error:
        raise _unreadable_form(error) from None
    return _fields([(part.name, forms.text_of(part.data)) for part in parts])


def _fields(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """A repeated name makes a list, and `usage[cost_usd]` or `usage.cost_usd` an object."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        target = fields
        if nested := _NESTED_FORM_KEY.fullmatch(name) if len(name) <= _LONGEST_NESTED_KEY else None:
            name = nested[1]
            if inner := nested[2] or nested[3]:
                if not isinstance(fields.get(name), dict):
                    fields[name] = {}
                target, name = fields[name], inner
        if name not in target:
            target[name] = value
        elif isinstance(target[name], list):
            target[name].append(value)
        else:
            target[name] = [target[name], value]
    return fields
