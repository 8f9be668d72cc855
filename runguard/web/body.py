"""Reads a request's body within limits, decompressed, as JSON or as a form, whatever its content type claims."""

import asyncio
import contextlib
import io
import re
import time
from typing import Any

from python_multipart.multipart import parse_options_header
from starlette.types import Message, Receive, Scope

from runguard.common.bodies import compression, forms
from runguard.common.bodies.large_bodies import LARGE_BYTES, MAX_VALUES, allowance, begin_request
from runguard.common.bodies.lenient_json import JsonError, TooDeepError, parse_embedded, parse_json
from runguard.common.bodies.off_loop import off_loop, off_loop_if_large
from runguard.services import Services
from runguard.web.errors import ApiError

MAX_BODY_BYTES = 8 << 20
HAS_ARRIVED = "has_arrived"  # in a request's state: the server holds its whole body
_PATIENCE_SECONDS = 5
# Bytes a second. A sender that falls _PATIENCE_SECONDS behind is cut off.
_SLOWEST_RATE, _SLOWEST_RATE_WHILE_OTHERS_WAIT = 32_000, 1_000_000
_SMALL_BYTES = 1 << 20
_START_BYTES = 4096
_QUICKLY_DECODED_BYTES = 16 << 10
# Memory for each byte of a body. One emoji makes a text four times as wide, and the checks copy it.
_COST_WHILE_CHECKED = 8
_COST_WHILE_RELAYED = 2  # as it came, and as it was sent on
_LONGEST_NESTED_KEY = 1000
_MOST_PAGE_FIELDS = 10_000
_NO_ENCODING = (b"", b"identity", b"none", b"utf-8", b"utf8")  # some clients put the charset there
_CLOSE = {"Connection": "close"}
_URLENCODED = re.compile(rb"[\w.%\[\]-]{1,4096}+=")  # which JSON never is
_NESTED_FORM_KEY = re.compile(r"(\w+)(?:\[(\w*)\]|\.(\w+))")


class Body:
    """One request's body. It counts against the worker's memory budget until `release`."""

    __slots__ = ("_budget", "_receive", "_scope", "_size", "_wait_seconds", "start")

    def __init__(self, services: Services, scope: Scope, receive: Receive) -> None:
        self._budget = services.body_memory
        self._wait_seconds = services.settings.body_wait_seconds  # what is left of them
        self._scope = scope
        self._receive = receive
        self._size = 0
        self.start = b""  # of a body that found no room

    async def read(
        self, declared_length: str | bytes | None, limit: int = MAX_BODY_BYTES, most_values: int = MAX_VALUES
    ) -> bytes:
        """The body without its Content-Encoding. `limit` holds for it both as sent and as decoded."""
        declared = int(declared_length) if declared_length and declared_length.isdigit() else None
        if declared and declared > limit:
            raise _too_large(limit)
        encoding = _encoding(self._scope)
        arrived = io.BytesIO()  # a list of chunks would fragment the heap, and be copied when it is joined
        # Setting a timer would cost a small request more than reading it does.
        patience: float | None = None if HAS_ARRIVED in self._scope.get("state", ()) else _PATIENCE_SECONDS
        while True:
            if patience is None:
                message = await self._receive()
            else:
                message, patience = await self._receive_within(patience)
            if message["type"] != "http.request":
                raise _incomplete()
            arrived.write(message.get("body", b""))
            if (size := arrived.tell()) > limit:
                raise _too_large(limit)
            is_whole = not message.get("more_body")
            if encoding:  # its decoded size is not known yet
                amount, final_size = size, size if size <= _SMALL_BYTES else limit
            elif is_whole:
                amount, final_size = size * _COST_WHILE_CHECKED, size
            elif size <= _SMALL_BYTES:  # merely declaring a length takes no room from others
                amount, final_size = size, declared or size
            else:
                amount, final_size = declared or size, declared or limit
            if not (self._try_hold(amount, final_size) or await self._wait_to_hold(amount, final_size)):
                self.start = await _start_of(arrived.getvalue(), encoding)
                raise _overloaded()
            if is_whole:
                body = arrived.getvalue()
                if encoding and body:
                    body = await self._decode(body, encoding, limit)
                self._size = len(body)
                begin_request(self._size, most_values)
                return body

    def start_relaying(self) -> None:
        """The checks are over, and only the bytes are kept for as long as the answer takes."""
        self._budget.release(self, keep=self._size * _COST_WHILE_RELAYED)

    def release(self) -> None:
        self._budget.release(self)

    async def _decode(self, sent: bytes, encoding: str, limit: int) -> bytes:
        """It is measured first, with nothing kept, so that it takes memory only once that is granted."""
        if encoding not in compression.DECODERS:
            raise _unknown_encoding(encoding)
        try:
            # Brotli fills a window of up to 16 MiB before it gives its first piece.
            is_quick = len(sent) <= _QUICKLY_DECODED_BYTES and encoding != "br"
            size = _decoded_size(sent, encoding, LARGE_BYTES) if is_quick else None
            if is_large := size is None:
                size = await off_loop(_decoded_size, sent, encoding, limit)
        except compression.DamagedError as error:
            raise _damaged(encoding, error) from None
        if size is None or size > limit:
            raise _too_large(limit, " once it is decompressed")
        amount = size * _COST_WHILE_CHECKED
        if not (self._try_hold(amount, size) or await self._wait_to_hold(amount, size)):
            self.start = await _start_of(sent, encoding)
            raise _overloaded()
        return await off_loop(_decoded, sent, encoding) if is_large else _decoded(sent, encoding)

    async def _receive_within(self, patience: float) -> tuple[Message, float]:
        """The next message, and the seconds that the sender then has left."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(patience):
                message = await self._receive()
        except TimeoutError:
            raise _overloaded() if self._budget.is_contended else _incomplete() from None
        rate = _SLOWEST_RATE_WHILE_OTHERS_WAIT if self._budget.is_contended else _SLOWEST_RATE
        left = max(patience - (time.monotonic() - began), 0) + len(message.get("body", b"")) / rate
        return message, min(left, _PATIENCE_SECONDS)

    def _try_hold(self, amount: int, final_size: int) -> bool:
        return self._budget.try_hold(self, *self._within_budget(amount, final_size))

    async def _wait_to_hold(self, amount: int, final_size: int) -> bool:
        began = time.monotonic()
        held = await self._budget.wait_to_hold(
            self, *self._within_budget(amount, final_size), self._wait_seconds
        )
        self._wait_seconds -= time.monotonic() - began
        return held

    def _within_budget(self, amount: int, final_size: int) -> tuple[int, int]:
        """What to hold now, and what must be free for that.

        A body leaves its own size unused, so smaller ones always find room. One that would not fit even into
        the empty budget counts as the largest that does.
        """
        largest = self._budget.size // (_COST_WHILE_CHECKED + 2)
        if final_size > largest:
            amount, final_size = min(amount, largest * _COST_WHILE_CHECKED), largest
        return amount, final_size * (_COST_WHILE_CHECKED + 1)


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


def _encoding(scope: Scope) -> str:
    """Empty if there is none. Several are joined, and so match no decoder."""
    named = [value for name, value in scope["headers"] if name == b"content-encoding"]
    if not named:
        return ""
    words = (word.strip(b' \t"') for word in b",".join(named).lower().replace(b"x-gzip", b"gzip").split(b","))
    return b", ".join(word for word in words if word not in _NO_ENCODING).decode("latin-1")


def _decoded_size(sent: bytes, encoding: str, limit: int) -> int | None:
    """None as soon as it passes the limit."""
    size = 0
    for piece in compression.pieces(sent, encoding):
        if (size := size + len(piece)) > limit:
            return None
    return size


def _decoded(sent: bytes, encoding: str) -> bytes:
    decoded = io.BytesIO()
    decoded.writelines(compression.pieces(sent, encoding))
    return decoded.getvalue()


async def _start_of(sent: bytes, encoding: str) -> bytes:
    if encoding in compression.DECODERS:
        decoded = filter(None, compression.pieces(sent[: 2 * LARGE_BYTES], encoding))
        with contextlib.suppress(compression.DamagedError):
            sent = await off_loop(lambda: next(decoded, b""))
    return sent[:_START_BYTES]


def _too_large(limit: int, when: str = "") -> ApiError:
    detail = f"The body is larger than {limit >> 20} MiB{when}. Clip long arguments and results before sending them."
    return ApiError(413, "body_too_large", detail, _CLOSE)


def _unknown_encoding(encoding: str) -> ApiError:
    known = ", ".join(compression.DECODERS)
    detail = f'Content-Encoding: "{encoding[:40]}" is not supported. Use one of {known}, or send the body uncompressed.'
    return ApiError(415, "unsupported_encoding", detail, {"Accept-Encoding": known})


def _damaged(encoding: str, problem: object) -> ApiError:
    name = "deflate with zlib's header" if encoding == "deflate" else encoding
    detail = (
        f"Content-Encoding: the body cannot be read as {name} ({problem}). "
        "Send it whole in that encoding, or send it uncompressed and without this header."
    )
    return ApiError(400, "invalid_encoding", detail)


def _incomplete() -> ApiError:
    return ApiError(
        400, "incomplete_body", "The body stopped arriving. Send it whole, without pauses.", _CLOSE
    )


def _overloaded() -> ApiError:
    detail = "RunGuard has no memory free for a body of this size right now. Retry in a moment."
    return ApiError(503, "overloaded", detail, _CLOSE | {"Retry-After": "1"})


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
