"""Finds the usage in the answer to a request that carries no conversation."""

import msgspec

from runguard.common.bodies.event_streams import Splitter, event_data
from runguard.common.bodies.large_bodies import LARGE_BYTES
from runguard.common.bodies.lenient_json import JsonError, as_text, parse_json
from runguard.common.token_estimates import estimate_text
from runguard.proxy.formats.base import Json, name_of, object_of, objects_of
from runguard.proxy.meters import Meter, read_billing_fields

_MOST_KEPT = 128 << 20  # of one body or event; past that, the cost is estimated
UNFINISHED = ("queued", "in_progress")
_BULKY = frozenset({"data", "embedding", "embeddings", "b64_json", "audio", "segments", "words", "steps"})
_RESPONSE_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class DocumentMeter(Meter):
    """Lets through, unread, an answer that states no usage, such as audio."""

    def __init__(self) -> None:
        super().__init__()
        self.document: Json = {}
        self.written_tokens: int | None = None  # an estimate, for a stream of completions

    def _note_status(self, document: Json) -> None:
        if (status := document.get("status")) and (name := name_of(document.get("id"))):
            self.answer.id, self.answer.is_deferred = name, status in UNFINISHED


class JsonMeter(DocumentMeter):
    """Keeps the body back until it is whole, so that the headers can say how it was charged."""

    def __init__(self) -> None:
        super().__init__()
        self._kept = bytearray()
        self._size = 0

    @property
    def unread_bytes(self) -> int:
        return len(self._kept)

    def feed(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        self._kept += chunk
        return self._take() if self._size > _MOST_KEPT else b""

    def finish(self) -> bytes:
        body = self._take()
        self.document = _read(body)
        self._note_status(self.document)
        return body

    def _take(self) -> bytes:
        kept, self._kept = self._kept, bytearray()
        return bytes(kept)


class EventMeter(DocumentMeter):
    """Relays server-sent events as each one ends."""

    def __init__(self, hides_usage: bool = False) -> None:
        super().__init__()
        self._hides_usage = hides_usage  # the proxy asked for it, and the client did not
        self._splitter = Splitter()

    @property
    def unread_bytes(self) -> int:
        return len(self._splitter.unfinished)

    def feed(self, chunk: bytes) -> bytes:
        events = self._splitter.feed(chunk)
        if self.unread_bytes > _MOST_KEPT:
            events.append(self._splitter.take())
        return b"".join(map(self._note, events))

    def finish(self) -> bytes:
        return self._note(self._splitter.take())

    def _note(self, event: bytes) -> bytes:
        """Returns what the client should see of it."""
        data = event_data(event).strip()
        parsed = _read(data)
        if data == b"[DONE]" or parsed.get("type") in _RESPONSE_ENDINGS:
            self.answer.is_complete = True
        for choice in objects_of(parsed.get("choices")):
            tokens = max(estimate_text(as_text(choice.get("text"))), 1)
            self.written_tokens = (self.written_tokens or 0) + tokens
        document = (
            object_of(parsed.get("response") or parsed.get("interaction") or parsed.get("message")) or parsed
        )
        self._note_status(document)
        if parsed.get("type") == "message_delta":  # Claude has stated its input at the start
            counts = {name: count for name, count in object_of(parsed.get("usage")).items() if count}
            document = self.document | {"usage": object_of(self.document.get("usage")) | counts}
        if document.get("usage") or (document.get("error") and not self.document):
            self.document = document
        return b"" if self._hides_usage and parsed.get("usage") and not parsed.get("choices") else event


def _read(data: bytes) -> Json:
    """A JSON object without its pictures and vectors, which are never decoded."""
    if len(data) > LARGE_BYTES:
        return read_billing_fields(data)
    try:
        return {name: parse_json(bytes(part)) for name, part in _split(data).items() if name not in _BULKY}
    except (msgspec.DecodeError, JsonError, UnicodeError, RecursionError):
        return {}
