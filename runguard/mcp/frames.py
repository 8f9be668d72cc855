"""Cuts a server's output into messages: lines, server-sent events or one body. Memory stays bounded."""

import json
import re
from collections.abc import Iterator

from msgspec import Struct
from xxhash import xxh3_64

from runguard.common.bodies.event_streams import EVENT_END, Splitter
from runguard.mcp.requests import RequestId
from runguard.mcp.results import Response, unread_response

MAX_HELD_BYTES = 8 << 20

LINE_END = re.compile(rb"\n")
NO_END = re.compile(rb"\A(?!)")  # all the output is one message

_EDGE = 512  # a large message has its id within so many bytes of one end
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[ !#-\[\]-~]*")'
_OPENING = re.compile(rb'[^{]*\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,|\s*%b\s*,)*\s*"(?:result|error)"' % _ID)
_CLOSING = re.compile(rb'%b\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$' % _ID)
_COMMENT = re.compile(rb":[^\r\n]*+(?:\r\n|\n|\r)")


class Frame(Struct, frozen=True):
    """A whole message, or the next piece of one that is too large to hold."""

    data: bytes
    is_whole: bool = True
    is_last: bool = True
    response: Response | None = None  # with the last piece, if the large message was a response


class _LargeMessage:
    """Hashes a message as it streams through, without its id, so that equal results still compare equal."""

    def __init__(self, start: bytes) -> None:
        opening = _OPENING.match(start, 0, _EDGE)
        self._hash = xxh3_64(start[opening.end() :] if opening else start)
        self._id = opening[1] if opening else None
        self._is_response = opening is not None

    def add(self, piece: bytes) -> None:
        self._hash.update(piece)

    def finish(self, piece: bytes) -> Response | None:
        if not self._id and (closing := _CLOSING.search(piece, max(len(piece) - _EDGE, 0))):
            self._id, piece = closing[1], piece[: closing.start()]
        self.add(piece)
        request_id: RequestId | None = None
        if self._id:
            request_id = json.loads(self._id) if self._id.startswith(b'"') else int(self._id)
        return unread_response(request_id, self._hash.hexdigest()) if self._is_response else None


class Frames:
    def __init__(self, end: re.Pattern[bytes]) -> None:
        self._splitter = Splitter(end)
        self._has_comments = end is EVENT_END
        self._large: _LargeMessage | None = None

    @property
    def is_inside_large_message(self) -> bool:
        return self._large is not None

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        splitter = self._splitter
        for message in splitter.feed(chunk):
            if not self._large and len(message) > MAX_HELD_BYTES:  # same handling however it was chunked
                yield self._piece(message[:-_EDGE])
                yield self._last(message[-_EDGE:])
            else:
                yield self._last(message)
        # Hold back the end, so that the client cannot act before the result is reported.
        held = len(splitter.unfinished)
        if held > (_EDGE if self._large else MAX_HELD_BYTES):
            yield self._piece(splitter.take(held - _EDGE))
        elif self._has_comments and not self._large and _COMMENT.fullmatch(splitter.unfinished):
            yield self.finish()  # a keep-alive comment needs no blank line

    def finish(self) -> Frame:
        return self._last(self._splitter.take())

    def _piece(self, piece: bytes) -> Frame:
        """The next part of a large message."""
        if self._large:
            self._large.add(piece)
        else:
            self._large = _LargeMessage(piece)
        return Frame(piece, is_whole=False, is_last=False)

    def _last(self, data: bytes) -> Frame:
        large, self._large = self._large, None
        return Frame(data, is_whole=False, response=large.finish(data)) if large else Frame(data)
