"""Server-sent events: where each one ends, and what its data is."""

import re

from runguard.common.bodies.large_bodies import LARGE_BYTES, release_gil

# A blank line, where lines end in LF, CRLF or CR. After LF CR at the very end, wait for the next byte: it is nearly
# always the LF of a CRLF, and some clients need the whole of CRLF CRLF to see an event.
EVENT_END = re.compile(rb"\n(?:\n|\r\n|\r(?!\Z))|\r\r\n?")
_END_WITHOUT_CR = re.compile(rb"\n\n")  # the usual case, and eight times as quick to find
_LONGEST_END = 3


class Splitter:
    """Cuts a stream into events, however the network has cut it into chunks. No byte is lost or changed."""

    def __init__(self, end: re.Pattern[bytes] = EVENT_END) -> None:
        self._end = end
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with its blank line."""
        unfinished, events, start = self.unfinished, [], 0
        searched = max(len(unfinished) - _LONGEST_END + 1, 0)
        unfinished += chunk
        end = (
            _END_WITHOUT_CR if self._end is EVENT_END and unfinished.find(b"\r", searched) < 0 else self._end
        )
        while found := end.search(unfinished, searched):
            searched = found.end()
            events.append(bytes(unfinished[start:searched]))
            start = searched
        del unfinished[:start]
        return events

    def take(self, size: int | None = None) -> bytes:
        """Remove the unfinished event, or its first bytes: at the stream's end, or when it is too large to hold."""
        taken = bytes(self.unfinished[:size])
        del self.unfinished[:size]
        return taken


def event_data(event: bytes) -> bytes:
    """Join the event's data lines. The optional space after each colon is kept."""
    if len(event) <= LARGE_BYTES:
        return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
    lines, data = b"\n" + event.replace(b"\r", b"\n") + b"\n", bytearray()
    end = 0
    release_gil()
    while (start := lines.find(b"\ndata:", end)) >= 0:
        end = lines.index(b"\n", start + 1)
        data += b"\n"
        data += memoryview(lines)[start + 6 : end]
    release_gil()
    return bytes(memoryview(data)[1:])
