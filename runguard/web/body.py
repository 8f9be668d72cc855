"""Reads a request's body within limits, as JSON or as a form, whatever its content type claims."""

import asyncio
import re
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.types import Receive

from runguard.lib.lenient_json import JsonError, TooDeepError, parse_embedded, parse_json
from runguard.web.errors import ApiError

MAX_BODY_BYTES = 8 << 20
_PATIENCE_SECONDS = 5
_SLOWEST_BYTES_PER_SECOND = 32_000  # what arrives buys time at this rate
_MAX_FORM_FIELDS = 1000
_CLOSE = {"Connection": "close"}
_NESTED_FORM_KEY = re.compile(r"(\w+)(?:\[(\w*)\]|\.(\w+))")


async def read_body(
    receive: Receive, declared_length: str | bytes | None, limit: int = MAX_BODY_BYTES
) -> bytes:
    if declared_length and declared_length.isdigit() and int(declared_length) > limit:
        raise _too_large(limit)
    chunks: list[bytes] = []
    size = 0
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            while (message := await receive())["type"] == "http.request":
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                if size > limit:
                    raise _too_large(limit)
                if not message.get("more_body"):
                    return b"".join(chunks)
                timeout.reschedule(deadline + size / _SLOWEST_BYTES_PER_SECOND)
    except TimeoutError:
        pass
    raise ApiError(
        400, "incomplete_body", "The body stopped arriving. Send it whole, without pauses.", _CLOSE
    )


async def parse_body(body: bytes, content_type: str = "") -> dict[str, Any]:
    try:
        value = parse_embedded(parse_json(body))
    except TooDeepError as error:
        raise ApiError(422, "too_deep", f"The body cannot be read: {error}. Flatten it.") from None
    except JsonError as error:
        if "boundary=" in content_type.lower() or body.startswith(b"--"):
            return await _multipart(body, content_type)
        if re.match(rb"[\w.%\[\]-]+=", body):
            return _urlencoded(body)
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
    text = body.decode(errors="backslashreplace").rstrip("\r\n")
    try:
        return _fields(parse_qsl(text, True, errors="backslashreplace", max_num_fields=_MAX_FORM_FIELDS))
    except ValueError as error:
        raise _unreadable_form(error) from None


async def _multipart(body: bytes, content_type: str) -> dict[str, Any]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    if not body.rstrip().endswith(b"--"):
        raise _unreadable_form("it is cut short")
    if "boundary=" not in content_type.lower():  # a content type set by hand hides the real one
        boundary = body[2:200].splitlines()[:1] or [b""]
        content_type = f'multipart/form-data; boundary="{boundary[0].decode("latin-1")}"'
    parser = MultiPartParser(Headers({"content-type": content_type}), stream(), max_part_size=MAX_BODY_BYTES)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise _unreadable_form(error) from None
    try:
        return _fields(
            [
                (
                    name,
                    value
                    if isinstance(value, str)
                    else (await value.read()).decode(errors="backslashreplace"),
                )
                for name, value in form.multi_items()
            ]
        )
    finally:
        await form.close()


def _fields(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """A repeated name makes a list, and `usage[cost_usd]` or `usage.cost_usd` an object."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        target = fields
        if nested := _NESTED_FORM_KEY.fullmatch(name):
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
