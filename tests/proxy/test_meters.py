"""However the network cuts a stream, the client gets the same bytes and the same usage is read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runguard.proxy.array_streams import ArrayMeter
from runguard.proxy.formats import CHAT, FORMATS
from runguard.proxy.formats.gemini import Gemini
from runguard.proxy.meters import StreamMeter

TEXT = b'data: {"choices":[{"delta":{"content":"say \\"usage\\":null"}}]%b}\n\n'
USAGE = b'data: {"choices": [],\ndata: "usage": {"prompt_tokens": 7, "completion_tokens": 3}}\n\n'
END = b": a comment\n\ndata: [DONE]"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("last_gap", [b"\n\n", b""])
@given(cuts=st.lists(st.integers(0, 330)).map(sorted))
def test_chunk_boundaries_change_nothing(newline, last_gap, cuts):
    stream = (TEXT % b',"usage":null' + TEXT % b', "usage": null' + USAGE + END + last_gap).replace(
        b"\n", newline
    )
    meter = StreamMeter(CHAT, hides_usage=True)

    chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    relayed = b"".join(map(meter.feed, chunks)) + meter.finish()

    assert relayed == (TEXT % b"" * 2 + END + last_gap).replace(b"\n", newline)
    assert meter.answer.usage == {"prompt_tokens": 7, "completion_tokens": 3}
    assert meter.answer.is_complete
    assert (meter.take_prose(), meter.output_estimate) == ('say "usage":null' * 2, 9)


@given(cuts=st.lists(st.integers(0, 200)).map(sorted))
def test_chunk_boundaries_change_nothing_in_a_json_array(cuts):
    stream = (
        b'[{\n "candidates": [{"content": {"parts": [{"text": "a \\"}]} \\\\"}]}}]\n}\n,\r\n'
        b'{"candidates": [{"finishReason": "STOP"}],\n "usageMetadata": {"promptTokenCount": 7}}\n]'
    )
    meter = ArrayMeter(FORMATS[Gemini.route])

    chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert b"".join(map(meter.feed, chunks)) + meter.finish() == stream
    assert meter.take_prose() == 'a "}]} \\'
    assert meter.answer.usage == {"promptTokenCount": 7}


def test_a_very_large_event_is_estimated_by_its_text_alone():
    text = b'\\n\\"' * 300_000
    meter = StreamMeter(CHAT, hides_usage=False)

    meter.feed(b'data: {"image":"%b","choices":[{"delta":{"content":"%b"}}]}\n\n' % (b"A" * 500_000, text))

    assert (meter.output_estimate, meter.answer.has_content) == (300_000, True)


def test_a_stream_that_breaks_off_is_estimated_up_to_its_last_event():
    meter = StreamMeter(CHAT, hides_usage=False)

    for _ in range(3):
        meter.feed(b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n')

    assert meter.output_estimate == 3
