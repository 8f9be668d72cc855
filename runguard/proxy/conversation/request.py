"""A request to a model. Its parts stay undecoded until they are needed, and go upstream as they came."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from runguard.common.bodies.large_bodies import LARGE_BYTES, UNCOUNTED_BYTES, allowance
from runguard.common.bodies.lenient_json import TooDeepError, as_text, decode_leniently, parse_json
from runguard.common.token_estimates import estimate_messages
from runguard.proxy.conversation.rounds import Transcript
from runguard.proxy.formats.base import (
    WARNING_PREFIX,
    Format,
    Json,
    Route,
    count_of,
    decode,
    encode,
    name_of,
    object_of,
)
from runguard.proxy.hosted_tools import hosted_calls

_MARKER_NAME = b"runguard-session"
_MARKER = re.compile(r"\[runguard-session:((?:[^\[\]\n]|\[[^\[\]\n]*\]|(?!)){0,2000}+)\]")
_SYSTEM_ROLES = ("system", "developer")
# Input that the provider keeps, and a request only names.
_CHAIN_FIELDS = (
    "previous_response_id",
    "conversation",
    "thread",
    "prompt",
    "cachedContent",
    "continuationToken",
)
_MOST_MESSAGES = 100_000
_MOST_MARKERS = 10_000  # in one text
_SIZES_KEPT = 32_768

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_sizes: dict[int, int] = {}  # tokens by digest, since each request repeats nearly all of the one before

T = TypeVar("T")


class _Cached(Generic[T]):
    """A `cached_property` without Python 3.11's lock, by which a large request's thread would block all others."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, request: object, owner: type) -> T:
        value = request.__dict__[self._compute.__name__] = self._compute(request)
        return value


class ModelRequest:
    """Its methods raise JsonError."""

    def __init__(
        self,
        shape: Format,
        body: bytes,
        history_field: str | None = None,
        route: Route | None = None,
        deployment: str = "",
    ) -> None:
        """`route` is what its path says, which the provider heeds before the body."""
        self.shape = shape
        self._history_field = history_field or shape.history_field
        self._body = body
        self._is_changed = False
        self._large_values: dict[str, Any] = {}
        # Counting would only slow a body that is too short to hold too many values.
        self._fields = decode_leniently(
            _decode_fields, body, allowance() if len(body) > UNCOUNTED_BYTES else None
        )
        for alias, field in shape.aliases:
            if alias in self._fields:
                self._fields.setdefault(field, self._fields.pop(alias))
        self.messages = self._read_messages()
        if len(self.messages) > _MOST_MESSAGES:
            raise TooDeepError(f"it holds more than {_MOST_MESSAGES:,} messages")
        route = route or Route(shape.route)
        self.model = name_of(route.model) or name_of(self.get("model")) or name_of(deployment)
        self.streams = route.streams if shape.stream_route else self.get("stream") is True

    def get(self, field: str) -> Any:
        if "." in field:
            outer, _, inner = field.partition(".")
            return object_of(self.get(outer)).get(inner)
        raw = self._fields.get(field)
        if raw is None or len(raw) <= LARGE_BYTES:
            return None if raw is None else decode(raw)
        if field not in self._large_values:
            self._large_values[field] = decode(raw)
        return self._large_values[field]

    @property
    def field_names(self) -> list[str]:
        return list(self._fields)

    def drop_repeated_fields(self) -> None:
        """Of two fields with one name RunGuard reads the last, and a provider may read the first."""
        self._is_changed = True

    def read_ahead(self) -> None:
        """Do now, in a large request's thread, what would otherwise be done later on the event loop."""
        _ = self.tokens, self.agent, self.hosted_calls
        if len(self._body) > LARGE_BYTES:
            _ = self.question_digest

    def forget_decoded(self) -> None:
        """Once it has been judged. Decoded text may take four times the memory, and an answer may last minutes."""
        self._large_values.clear()
        self.transcript.forget_contents()

    def set(self, field: str, value: Any) -> None:
        """None removes the field."""
        if "." in field:
            field, _, inner = field.partition(".")
            fields = object_of(self.get(field)) | {inner: value}
            value = {name: kept for name, kept in fields.items() if kept is not None}
        self._large_values.pop(field, None)
        if value is None:
            self._fields.pop(field, None)
        else:
            self._fields[field] = Raw(encode(value))
        self._is_changed = True

    def set_messages(self, messages: list[Any]) -> None:
        self.messages = [Raw(encode(message)) for message in messages]
        self.set(self._history_field, self.messages)

    def body(self) -> bytes:
        return encode(self._fields) if self._is_changed else self._body

    def mentions(self, text: bytes) -> bool:
        return text in self._body

    @_Cached
    def transcript(self) -> Transcript:
        return Transcript(self.shape, self.messages, self.agent)

    @property
    def instructions(self) -> str:
        prompt = self._system_prompt()
        return "" if prompt is None else as_text(parse_json(bytes(prompt))).replace("\\n", "\n")

    @_Cached
    def agent(self) -> int:
        """A digest of the system prompt, which tells the agents of one session apart."""
        prompt = self._system_prompt()
        return 0 if prompt is None else xxh3_64_intdigest(prompt)

    def _system_prompt(self) -> Raw | None:
        prompt = self._fields.get(self.shape.system_field or "")
        if prompt is None and self.messages:
            first = bytes(self.messages[0])
            prompt = self.messages[0] if b'"system"' in first or b'"developer"' in first else None
        return prompt

    @_Cached
    def tokens(self) -> int:
        """An estimate of the input."""
        preamble = (self._fields.get(field or "") for field in (self.shape.system_field, "tools"))
        return sum(map(_size, self.messages)) + sum(_size(part) for part in preamble if part is not None)

    @_Cached
    def hosted_calls(self) -> int:
        """An allowance for the calls of tools that the provider runs."""
        tools = self._fields.get("tools")
        return 0 if tools is None else hosted_calls(tools, count_of(self.get("max_tool_calls")))

    @property
    def wants_streamed_usage(self) -> bool:
        return bool(object_of(self.get("stream_options")).get("include_usage"))

    @property
    def wants_no_answer(self) -> bool:
        """Such requests warm a cache, or test a connection."""
        return (
            any(self.get(field) in (0, 1) for field in self.shape.limit_fields)
            or self.get("prompt_cache_options.prewarm") is True
            or self.get("generate") is False
        )

    @property
    def output_limit(self) -> int:
        """0 if the request sets none."""
        return max(count_of(self.get(field)) for field in self.shape.limit_fields)

    def set_output_limit(self, tokens: int) -> None:
        """In the fields that the request uses for it, or else in the format's first."""
        fields = self.shape.limit_fields
        for field in [field for field in fields if self.get(field) is not None] or fields[:1]:
            self.set(field, tokens)

    @property
    def answer_count(self) -> int:
        """How many answers it asks for."""
        return max(count_of(self.get(field)) for field in self.shape.count_fields) or 1

    def conversation_digest(self) -> int:
        return xxh3_64_intdigest(encode(self.messages), self.agent)

    @_Cached
    def question_digest(self) -> int:
        """The same for a request that is sent again, also if it only adds messages that it held already."""
        messages = sorted({xxh3_64_intdigest(message) for message in self.messages})
        chain = [self.get(field) for field in _CHAIN_FIELDS]
        return xxh3_64_intdigest(encode([self.model, self.output_limit, chain, messages]), self.agent)

    def latest_first(self) -> Iterator[tuple[Format, Json]]:
        return ((self.shape, object_of(decode(raw))) for raw in reversed(self.messages))

    def take_session_marker(self) -> str | None:
        """Remove every marker from the system prompt, and return the first one's id."""
        if not self.mentions(_MARKER_NAME):
            return None
        found: list[str] = []
        field = self.shape.system_field
        if field in self._fields and _MARKER_NAME in bytes(self._fields[field]):
            self.set(field, _without_markers(self.get(field), found) or None)
        kept: list[Any] = []
        for raw in self.messages:
            message = object_of(parse_json(bytes(raw))) if _MARKER_NAME in bytes(raw) else {}
            if message.get("role") not in _SYSTEM_ROLES:
                kept.append(raw)
            elif content := _without_markers(message.get("content"), found):
                kept.append(message | {"content": content})
        if kept != self.messages:
            self.set_messages(kept)
        return next(filter(None, found), None)

    def add_warnings(self, warnings: dict[int, str]) -> None:
        """Each follows the message at its position. Only the provider sees them: `messages` stays the client's."""
        if not warnings:
            return
        sent: list[Any] = []
        for position, raw in enumerate(self.messages):
            if position in warnings and (message := object_of(parse_json(bytes(raw)))):
                sent += self.shape.with_warning(message, f"{WARNING_PREFIX} {warnings[position]}")
            else:
                sent.append(raw)
        self.set(self._history_field, sent)

    def prepend(self, messages: list[Json]) -> None:
        """For the provider alone, like a warning."""
        self.set(self._history_field, [*messages, *self._read_messages()])

    def _read_messages(self) -> list[Raw]:
        raw = self._fields.get(self._history_field)
        try:
            return [] if raw is None else _decode_items(raw)
        except msgspec.DecodeError:
            only = None if raw is None else decode(raw)
            only = self.shape.user_entry(only) if isinstance(only, str) else only
            return [Raw(encode(only))] if isinstance(only, dict) else []


def _size(part: Raw) -> int:
    key = xxh3_64_intdigest(part)
    if (tokens := _sizes.get(key)) is None:
        if len(_sizes) >= _SIZES_KEPT:
            _sizes.clear()
        tokens = _sizes[key] = estimate_messages(parse_json(bytes(part)))
    return tokens


def _without_markers(content: Any, found: list[str]) -> Any:
    """A block that held nothing else is left out, because providers refuse empty ones."""
    if isinstance(content, str):
        kept, position = [], 0
        for marker in islice(_MARKER.finditer(content), _MOST_MARKERS):
            before = content[position : marker.start()]
            kept.append(before[:-1] if before.endswith((" ", "\t")) else before)
            found.append(marker[1].strip())
            position = marker.end()
        return "".join([*kept, content[position:]]).strip() if kept else content
    if isinstance(content, list):
        return [block for part in content if (block := _without_markers(part, found))]
    if isinstance(content, dict) and "parts" in content:
        parts = _without_markers(content["parts"], found)
        return content | {"parts": parts} if parts else None
    if isinstance(content, dict) and isinstance(content.get("text"), str):
        text = _without_markers(content["text"], found)
        return content | {"text": text} if text else None
    return content
