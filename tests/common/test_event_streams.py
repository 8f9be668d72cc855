"""The one splitter of server-sent events, against a reader written from the specification."""

import random
import re

import pytest

from runguard.common.bodies.event_streams import EVENT_END, Splitter, event_data
from runguard.mcp.frames import Frames
from runguard.proxy.document_meters import EventMeter

NEWLINES = [b"\n", b"\r\n", b"\r"]
LINES = [b"", b"", b"data: a", b"data:b", b"data:", b": comment", b"event: x", "data: é\u2028".encode()]


def by_the_specification(stream):
    """The data of each event that a blank line has ended."""
    events, data = [], []
    for line in re.split(rb"\r\n|\n|\r", stream)[:-1]:
        if not line:
            events.append(b"\n".join(data))
            data = []
        elif line.startswith(b"data:"):
            data.append(line[5:])
    return [event for event in events if event]


@pytest.mark.parametrize("seed", range(10))
def test_any_line_ends_in_any_chunks_give_the_events_of_the_specification(seed):
    rng = random.Random(seed)
    for _ in range(300):
        newlines = rng.sample(NEWLINES, rng.randint(1, 3))
        lines = [rng.choice(LINES) + rng.choice(newlines) for _ in range(rng.randrange(14))]
        stream = b"".join(lines) + b"data: unfinished"
        cuts = sorted(rng.choices(range(len(stream)), k=rng.choice([0, 3, 200])))
        chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

        splitter, frames = Splitter(), Frames(EVENT_END)
        events = [event for chunk in chunks for event in splitter.feed(chunk)]
        messages = [frame.data for chunk in chunks for frame in frames.feed(chunk)]

        assert b"".join(events) + splitter.take() == b"".join(messages) + frames.finish().data == stream
        for found in (events, messages):
            assert list(filter(None, map(event_data, found))) == by_the_specification(stream), chunks


@pytest.mark.parametrize("newline", NEWLINES)
def test_an_event_is_passed_on_whole_with_its_last_byte(newline):
    event = b'data: {"usage":{"total_tokens":7}}' + 2 * newline
    meter = EventMeter()

    relayed = [meter.feed(bytes([byte])) for byte in event]

    assert relayed == [b""] * (len(event) - 1) + [event]
    assert meter.document == {"usage": {"total_tokens": 7}}
