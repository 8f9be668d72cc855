"""Reads a response as it passes through, to learn what it cost."""

import contextlib
import re

import msgspec
from msgspec import Raw

from runguard.common.bodies.event_streams import Splitter, event_data
from runguard.common.bodies.large_bodies import Allowance, release_gil
from runguard.common.bodies.lenient_json import JsonError, TooDeepError, parse_json
from runguard.proxy.formats.base import Answer, Cut, Format, Json, object_of

_BYTES_PER_TOKEN = 4
_MOST_KEPT = 32 << 20  # of one event or one JSON body; past that, the cost is estimated
_MOST_PROSE_KEPT = 256 << 10
_MOST_PROSE_READ = 1 << 20  # at once; a larger event has been paid for whole, so cutting it saves nothing
_MOST_SEARCHED = 1 << 20  # parsing a larger event is quicker than searching it for what is notable
_MOST_UNCOUNTED = 8192
_MODEL = re.compile(rb'"model(?:Version)?": ?"([\w./:@-]{1,256})"')
_ERROR = re.compile(rb'"error":\s*[{"]')
# Two patterns, because one that begins with a fixed byte is searched many times faster.
_LATER_NULL_USAGE = re.compile(rb', ?"usage": ?null(?=[,}])')
_FIRST_NULL_USAGE = re.compile(rb'\{"usage": ?null, ?')

# The short ones come first, so that a long one cannot use up the allowance before them.
_BILLING_FIELDS = (
    *("id", "type", "model", "modelVersion", "status", "service_tier", "usage", "usageMetadata", "duration"),
    *("tool_usage", "total_tokens", "background", "error", "choices", "output", "tools"),
)
_LONGEST_FIELD = 4 << 20
_MOST_VALUES = 200_000

_split_fields = msgspec.json.Decoder(
    msgspec.defstruct("BillingFields", [(name, Raw, Raw()) for name in (*_BILLING_FIELDS, "response")])
).decode


class Meter:
    """Lets a response through unread."""

    def __init__(self) -> None:
        self.answer = Answer()

    @property
    def output_estimate(self) -> int:
        """In tokens, for an answer that states no usage."""
        return 0

    def feed(self, chunk: bytes) -> bytes:
        """Returns what to relay now."""
        return chunk

    def finish(self) -> bytes:
        """The response has ended properly. Returns what is left to relay."""
        return b""

    @property
    def unread_bytes(self) -> int:
        """What it has been fed, and will read when more comes or the response ends."""
        return 0


class BodyMeter(Meter):
    def __init__(self, shape: Format) -> None:
        super().__init__()
        self._shape = shape
        self._chunks: list[bytes] = []
        self._size = 0

    @property
    def unread_bytes(self) -> int:
        return self._size

    @property
    def output_estimate(self) -> int:
        is_notice = self.answer.has_failed or self.answer.is_deferred
        return 0 if is_notice else min(self._size, _MOST_KEPT) // _BYTES_PER_TOKEN

    def feed(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        if self._size <= _MOST_KEPT:
            self._chunks.append(chunk)
        return chunk

    def finish(self) -> bytes:
        body, self._chunks = b"".join(self._chunks), []
        self._shape.read_response(response := _parse(body), self.answer)
        _note_content(self._shape, body, self.answer)
        self.answer.has_content |= not response  # what cannot be read is not known to be empty
        self.answer.is_complete = True
        return b""


class StreamMeter(Meter):
    """Relays server-sent events as each one ends, and parses only the few that matter."""

    def __init__(
        self, shape: Format, hides_usage: bool, reads_fragments: bool = False, reads_start: bool = False
    ) -> None:
        """Either flag fills in the answer's text and calls: wholly, or far enough to know it again."""
        super().__init__()
        self._latest_events: list[bytes] = []
        self._unread_prose = bytearray()  # as JSON writes it
        self._open_prose = bytearray()  # of the part that is being written
        self._shape = shape
        self._notable = shape.notable
        self._reads_start = reads_start and not reads_fragments
        if (reads_fragments or reads_start) and shape.fragments:
            self._notable = re.compile(b"%b|%b" % (shape.notable.pattern, shape.fragments.pattern))
        self._hides_usage = hides_usage  # the proxy asked for it, and the client did not
        self._splitter = Splitter()
        self._uncounted = b""  # plain events that have been relayed; one search of many is cheaper
        self._pieces = self._bytes = 0

    @property
    def output_estimate(self) -> int:
        self._catch_up()
        return max(self._pieces, self._bytes // _BYTES_PER_TOKEN)

    @property
    def unread_bytes(self) -> int:
        return len(self._splitter.unfinished)

    def feed(self, chunk: bytes) -> bytes:
        events = self._splitter.feed(chunk)
        if len(self._splitter.unfinished) > _MOST_KEPT:
            events.append(self._splitter.take())
        return self._read(events)

    def finish(self) -> bytes:
        rest = self._read([self._splitter.take()])
        self._shape.read_end(self.answer)
        return rest

    def take_prose(self, at_least: int = 0) -> str:
        """The text and reasoning that have come since the last call, once there are so many bytes of them."""
        self._catch_up()
        if len(self._unread_prose) < at_least:
            return ""
        text = _unescaped(self._unread_prose)
        self._unread_prose.clear()
        return text

    def ending(self, note: str, input_tokens: int, reply_id: str, with_usage: bool) -> bytes:
        """What ends the stream here, in the provider's format."""
        self._catch_up()
        events = (_parse(_data(event)) for event in reversed(self._latest_events))
        text = _unescaped(self._open_prose)
        cut = Cut(note, next(filter(None, events), {}), text, self.output_estimate, input_tokens, reply_id)
        return self._shape.ending(self.answer, cut, with_usage and not self._hides_usage)

    def _read(self, events: list[bytes]) -> bytes:
        """Searches them all at once, and looks at each only if one is notable."""
        data = b"".join(events)
        if b"data:" in data:
            self._latest_events = events
        if not self.answer.has_content:
            _note_content(self._shape, data, self.answer)
            # Early, so that instalments go to the model that the final charge names.
            if not self.answer.model and (named := _MODEL.search(data)):
                self.answer.model = named[1].decode()
        if self._shape.call_name and not self.answer.called and (named := self._shape.call_name.search(data)):
            self.answer.called = named[1].decode(errors="replace")
        if self._is_notable(data):
            self._catch_up()
            self._count_output(data)
            data = b"".join([event for event in events if self._note(event)])
        else:
            self._uncounted += data
            if len(self._uncounted) > _MOST_UNCOUNTED:
                self._catch_up()
        if self._hides_usage:
            data = data.replace(b',"usage":null', b"")  # the usual spelling, and far quicker
            if b'"usage"' in data:
                data = _FIRST_NULL_USAGE.sub(b"{", _LATER_NULL_USAGE.sub(b"", data))
        return data

    def _is_notable(self, events: bytes) -> bool:
        if len(events) > _MOST_SEARCHED or self._notable.search(events):
            return True
        return self._shape.last_data is not None and self._shape.last_data in events

    def _catch_up(self) -> None:
        events, self._uncounted = self._uncounted, b""
        if events:
            self._count_output(events)
            self._note_prose(events)

    def _count_output(self, events: bytes) -> None:
        pieces = self._shape.generated.findall(events)
        self._pieces += len(pieces)
        self._bytes += sum(map(len, pieces))
        release_gil()

    def _note_prose(self, events: bytes) -> None:
        if len(events) > _MOST_PROSE_READ:
            return
        prose = b"".join(self._shape.prose.findall(events))
        self._unread_prose += prose
        if self.answer.open_part and len(self._open_prose) < _MOST_PROSE_KEPT:
            self._open_prose += prose

    def _note(self, event: bytes) -> bool:
        """Whether the client should see the event."""
        if not self._is_notable(event):
            self._note_prose(event)
            return True
        release_gil()
        data = _data(event)
        release_gil()
        if data == self._shape.last_data:
            self.answer.is_complete = self.answer.usage_is_final = True
            return True
        parsed = _parse(data)
        self._shape.read_event(parsed, self.answer)
        if self._reads_start and self.answer.is_start_known:
            self._reads_start, self._notable = False, self._shape.notable
        if not self.answer.open_part:
            self._open_prose.clear()
        if self._shape.has_prose(parsed):
            self._note_prose(event)
        return not (self._hides_usage and parsed.get("usage") and not parsed.get("choices"))


def _note_content(shape: Format, data: bytes, answer: Answer) -> None:
    """An error counts too: a request that is sent again after one is a retry."""
    release_gil()
    if _ERROR.search(data) or shape.content.search(data):
        answer.has_content = True
    release_gil()


def _data(event: bytes) -> bytes:
    return event_data(event).strip()


def _unescaped(text: bytearray) -> str:
    return str(_parse(b'{"text":"%b"}' % bytes(text)).get("text", ""))


def _parse(data: bytes) -> Json:
    try:
        return object_of(parse_json(data))
    except TooDeepError:
        return read_billing_fields(data)
    except JsonError:
        return {}


def read_billing_fields(data: bytes | Raw, is_inner: bool = False) -> Json:
    """What bears on the price, of a JSON object too large to build whole. An event's `response` is read alike."""
    try:
        parts = msgspec.structs.asdict(_split_fields(data))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
    fields, allowance = {}, Allowance(_MOST_VALUES)
    for name in _BILLING_FIELDS:
        if 0 < len(parts[name]) <= _LONGEST_FIELD:
            with contextlib.suppress(JsonError):
                fields[name] = parse_json(bytes(parts[name]), allowance)
    if len(parts["response"]) and not is_inner:
        fields["response"] = read_billing_fields(parts["response"], is_inner=True)
    return fields
