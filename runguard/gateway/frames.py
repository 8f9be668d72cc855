"""Cuts a server's output into messages: lines, server-sent events or one body. Memory stays bounded."""

import json
import re
from collections.abc import Iterator

from msgspec import Struct
from xxhash import xxh3_64

from runguard.gateway.requests import RequestId
from runguard.gateway.results import Response, unread_response

MAX_HELD_BYTES = 8 << 20

LINE_END = re.compile(rb"\n")
EVENT_END = re.compile(rb"\n\r?\n|\r\r")

_EDGE = 512  # a large message has its id within so many bytes of one end
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[ !#-\[\]-~]*")'
_OPENING = re.compile(rb'[^{]*\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,|\s*%b\s*,)*\s*"(?:result|error)"' % _ID)
_CLOSING = re.compile(rb'%b\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$' % _ID)


class Frame(Struct, frozen=True):
    """A whole message, or the next piece of one that is too large to hold."""

    data: bytes
    is_whole: bool = True
    is_last: bool = True
    response: Response | None = None  # with the last piece, if the large message was a response


class _LargeMessage:
    """Is hashed as it passes, without its id, so that equal results still compare equal."""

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
    def __init__(self, end: re.Pattern[bytes] | None) -> None:
        """With no `end`, all the output is one message."""
        self._end = end
        self._held = bytearray()
        self._large: _LargeMessage | None = None

    @property
    def is_inside_large_message(self) -> bool:
        return self._large is not None

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        held, searched = self._held, max(len(self._held) - 2, 0)
        held += chunk
        while self._end and (found := self._end.search(held, searched)):
            size = found.end()
            if not self._large and size > MAX_HELD_BYTES:  # it is read alike, however it has arrived
                yield self._piece(size - _EDGE)
                size = _EDGE
            yield self._last(self._take(size))
            searched = 0
        # The end stays behind, so that the client cannot act before the result is reported.
        if len(held) > (_EDGE if self._large else MAX_HELD_BYTES):
            yield self._piece(len(held) - _EDGE)
        elif self._end is EVENT_END and held[:1] == b":" and held.find(b"\n") == len(held) - 1:
            yield self._last(self._take(len(held)))  # a keep-alive comment needs no blank line

    def finish(self) -> Frame:
        return self._last(self._take(len(self._held)))

    def _piece(self, size: int) -> Frame:
        """The next part of a large message."""
        piece = self._take(size)
        if self._large:
            self._large.add(piece)
        else:
            self._large = _LargeMessage(piece)
        return Frame(piece, is_whole=False, is_last=False)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken

    def _last(self, data: bytes) -> Frame:
        large, self._large = self._large, None
        return Frame(data, is_whole=False, response=large.finish(data)) if large else Frame(data)
