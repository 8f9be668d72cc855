"""The parts of server-sent events, found without an object for each of their lines."""

import re
from collections.abc import Iterator

from runguard.lib.large_bodies import LARGE_BYTES, give_way

_EVENT_END = re.compile(rb"\n\r?\n")


def split_events(events: bytes) -> Iterator[bytes]:
    """Each with its blank line, and then the unfinished rest, if there is any."""
    start = 0
    for gap in _EVENT_END.finditer(events):
        yield events[start : gap.end()]
        start = gap.end()
    if start < len(events):
        yield events[start:]


def event_data(event: bytes) -> bytes:
    """Its data lines as one, each with the space that may follow its colon."""
    if len(event) <= LARGE_BYTES:
        return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
    lines, data = b"\n" + event.replace(b"\r", b"\n") + b"\n", bytearray()
    end = 0
    give_way()
    while (start := lines.find(b"\ndata:", end)) >= 0:
        end = lines.index(b"\n", start + 1)
        data += b"\n"
        data += memoryview(lines)[start + 6 : end]
    give_way()
    return bytes(memoryview(data)[1:])
