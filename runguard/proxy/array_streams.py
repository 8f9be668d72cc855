"""Streams that come as one JSON array, as Gemini's do without `alt=sse`."""

import re

from runguard.proxy.formats.base import Format
from runguard.proxy.meters import StreamMeter

_LARGEST_ITEM = 32 << 20  # past that, the rest is relayed unread
_NOTABLE = re.compile(rb'[{}"]')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.|(?!))*+', re.DOTALL)


def items_of(events: bytes) -> bytes:
    """RunGuard's own server-sent events, as items of an array."""
    return b",".join(line[5:].strip() for line in events.splitlines() if line.startswith(b"data:"))


class ArrayMeter(StreamMeter):
    """Relays each item as it ends, so that the array can be closed after any of them."""

    def __init__(self, shape: Format) -> None:
        super().__init__(shape, hides_usage=False)
        self._held = bytearray()
        self._scanned = self._depth = self._item_start = 0
        self._is_in_string = self._has_items = self._is_unread = False

    @property
    def unread_bytes(self) -> int:
        return len(self._held)

    def feed(self, chunk: bytes) -> bytes:
        held, end = self._held, 0
        held += chunk
        while not self._is_unread and self._scan_item():
            end = self._scanned
            item = held[self._item_start : end].translate(None, b"\r\n")
            super().feed(b"data: %b\n\n" % bytes(item))
            self._has_items = True
        self._is_unread |= len(held) - end > _LARGEST_ITEM
        end = len(held) if self._is_unread else end
        relayed = bytes(held[:end])
        del held[:end]
        self._scanned, self._item_start = self._scanned - end, self._item_start - end
        return relayed

    def finish(self) -> bytes:
        super().finish()
        return bytes(self._held)

    def ending(self, note: str, input_tokens: int, reply_id: str, with_usage: bool) -> bytes:
        items = items_of(super().ending(note, input_tokens, reply_id, with_usage))
        return b"%b%b]" % (b"," if self._has_items else b"[", items)

    def _scan_item(self) -> bool:
        """Reads on to the end of the next item. False if that has not arrived yet."""
        held = self._held
        while True:
            if self._is_in_string:
                rest = _REST_OF_STRING.match(held, self._scanned)
                self._scanned = rest.end() if rest else self._scanned
                if held[self._scanned : self._scanned + 1] != b'"':
                    return False
                self._scanned, self._is_in_string = self._scanned + 1, False
            if (found := _NOTABLE.search(held, self._scanned)) is None:
                self._scanned = len(held)
                return False
            self._scanned = found.end()
            if found[0] == b'"':
                self._is_in_string = True
            elif found[0] == b"{":
                self._item_start = self._item_start if self._depth else found.start()
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    return True
