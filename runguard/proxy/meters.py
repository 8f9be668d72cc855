"""Reads a response as it passes through, to learn what it cost."""

import re

from runguard.conversation.formats.base import Answer, Cut, Format, Json, object_of
from runguard.lib import windowed_search
from runguard.lib.event_streams import event_data, split_events
from runguard.lib.large_bodies import give_way
from runguard.lib.lenient_json import JsonError, TooDeepError, parse_json
from runguard.proxy.receipts import read_receipt

_BYTES_PER_TOKEN = 4
_MOST_KEPT = 32 << 20  # of one event or one JSON body; past that, the cost is estimated
_MOST_PROSE_KEPT = 256 << 10
_MOST_PROSE_READ = 1 << 20  # at once; a larger event has been paid for whole, so cutting it saves nothing
_MOST_SEARCHED = 1 << 20  # parsing a larger event is quicker than searching it for what is notable
_MODEL = re.compile(rb'"model(?:Version)?": ?"([\w./:@-]{1,256})"')
_ERROR = re.compile(rb'"error":\s*[{"]')
_NULL_USAGE = re.compile(rb'"usage": ?null')
_USAGE_FIELD = re.compile(rb', ?"usage": ?null(?=[,}])|(?<=\{)"usage": ?null, ?')


class Meter:
    """Lets a response through unread."""

    def __init__(self) -> None:
        self.answer = Answer()
        self.output_estimate = 0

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

    def feed(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        self.output_estimate = min(self._size, _MOST_KEPT) // _BYTES_PER_TOKEN
        if self._size <= _MOST_KEPT:
            self._chunks.append(chunk)
        return chunk

    def finish(self) -> bytes:
        body, self._chunks = b"".join(self._chunks), []
        self._shape.read_response(response := _parse(body), self.answer)
        _note_content(self._shape, body, self.answer)
        self.answer.has_content |= not response  # what cannot be read is not known to be empty
        self.answer.is_complete = True
        if self.answer.has_failed or self.answer.is_deferred:
            self.output_estimate = 0  # the body is only a notice
        return b""


class StreamMeter(Meter):
    """Relays server-sent events as each one ends, and parses only the few that matter."""

    def __init__(self, shape: Format, hides_usage: bool, reads_fragments: bool = False) -> None:
        super().__init__()
        self._latest_events = b""
        self._unread_prose = bytearray()  # as JSON writes it
        self._open_prose = bytearray()  # of the part that is being written
        self._shape = shape
        self._notable = shape.notable
        if reads_fragments and shape.fragments:
            self._notable = re.compile(b"%b|%b" % (shape.notable.pattern, shape.fragments.pattern))
        self._hides_usage = hides_usage  # the proxy asked for it, and the client did not
        self._unfinished = bytearray()
        self._pieces = self._bytes = 0

    @property
    def unread_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, chunk: bytes) -> bytes:
        unfinished = self._unfinished
        if not unfinished and chunk.endswith((b"\n\n", b"\n\r\n")):
            return self._read(chunk)
        searched = max(len(unfinished) - 2, 0)
        unfinished += chunk
        end = max(
            (at + len(gap) for gap in (b"\n\n", b"\n\r\n") if (at := unfinished.rfind(gap, searched)) >= 0),
            default=len(unfinished) if len(unfinished) > _MOST_KEPT else 0,
        )
        events = bytes(unfinished[:end])
        del unfinished[:end]
        return self._read(events)

    def finish(self) -> bytes:
        rest = self._read(bytes(self._unfinished))
        self._shape.read_end(self.answer)
        return rest

    def take_prose(self, at_least: int = 0) -> str:
        """The text and reasoning that have come since the last call, once there are so many bytes of them."""
        if len(self._unread_prose) < at_least:
            return ""
        text = _unescaped(self._unread_prose)
        self._unread_prose.clear()
        return text

    def ending(self, note: str, input_tokens: int, reply_id: str, with_usage: bool) -> bytes:
        """What ends the stream here, in the provider's format."""
        events = (_parse(_data(event)) for event in reversed([*split_events(self._latest_events)]))
        text = _unescaped(self._open_prose)
        cut = Cut(note, next(filter(None, events), {}), text, self.output_estimate, input_tokens, reply_id)
        return self._shape.ending(self.answer, cut, with_usage and not self._hides_usage)

    def _read(self, events: bytes) -> bytes:
        self._latest_events = events if b"data:" in events else self._latest_events
        if lengths := windowed_search.captured_lengths(self._shape.generated, events):
            self._pieces += len(lengths)
            self._bytes += sum(lengths)
            self.output_estimate = max(self._pieces, self._bytes // _BYTES_PER_TOKEN)
        if not self.answer.has_content:
            _note_content(self._shape, events, self.answer)
            # Early, so that instalments go to the model that the final charge names.
            if not self.answer.model and (named := windowed_search.search(_MODEL, events)):
                self.answer.model = named[1].decode()
        if len(events) > _MOST_SEARCHED or self._notable.search(events):
            events = b"".join([event for event in split_events(events) if self._note(event)])
        else:
            self._note_prose(events)
        if self._hides_usage:
            give_way()
            events = events.replace(b',"usage":null', b"")  # the usual spelling, and far quicker
            if windowed_search.search(_NULL_USAGE, events):
                events = _USAGE_FIELD.sub(b"", events)
        return events

    def _note_prose(self, events: bytes) -> None:
        if len(events) > _MOST_PROSE_READ:
            return
        prose = b"".join(self._shape.prose.findall(events))
        self._unread_prose += prose
        if self.answer.open_part and len(self._open_prose) < _MOST_PROSE_KEPT:
            self._open_prose += prose

    def _note(self, event: bytes) -> bool:
        """Whether the client should see the event."""
        if len(event) <= _MOST_SEARCHED and not self._notable.search(event):
            self._note_prose(event)
            return True
        give_way()
        data = _data(event)
        give_way()
        if data == b"[DONE]":
            self.answer.is_complete = self.answer.usage_is_final = True
            return True
        parsed = _parse(data)
        self._shape.read_event(parsed, self.answer)
        if not self.answer.open_part:
            self._open_prose.clear()
        if self._shape.has_prose(parsed):
            self._note_prose(event)
        return not (self._hides_usage and parsed.get("usage") and not parsed.get("choices"))


def _note_content(shape: Format, data: bytes, answer: Answer) -> None:
    """An error counts too: a request that is sent again after one is a retry."""
    if windowed_search.search(_ERROR, data) or windowed_search.search(shape.content, data):
        answer.has_content = True


def _data(event: bytes) -> bytes:
    return event_data(event).strip()


def _unescaped(text: bytearray) -> str:
    return str(_parse(b'{"text":"%b"}' % bytes(text)).get("text", ""))


def _parse(data: bytes) -> Json:
    try:
        return object_of(parse_json(data))
    except TooDeepError:
        return read_receipt(data)
    except JsonError:
        return {}
