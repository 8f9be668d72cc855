"""Properties of our own parsers, each checked on any bytes.

`python -m tests.web.bodies.fuzz TARGET [libFuzzer options]` runs one under atheris, which must be installed.
"""

import contextlib
import json
import math
import random
import re
import sys
from unittest import mock
from urllib.parse import parse_qsl

from runguard.common.bodies import event_streams, forms, json_text
from runguard.common.bodies.lenient_json import (
    JsonError,
    TooDeepError,
    encode_json,
    parse_json,
    without_surrogates,
)
from runguard.mcp import frames, requests, results, warnings
from runguard.proxy.array_streams import ArrayMeter
from runguard.proxy.document_meters import EventMeter
from runguard.proxy.formats import FORMATS
from runguard.proxy.meters import BodyMeter, StreamMeter, read_billing_fields
from runguard.proxy.products import read_fields
from runguard.web import body
from runguard.web.errors import ApiError

JSON_SEEDS = [
    rb'{"a":[1,-2.5e3,true,null,"x\n\"\\\u00e9"],"b":{"":{}},"c":"\ud83d\ude00 \ud800 \\ud800"}',
    '\ufeff[NaN, -Infinity, 1e999, "raw\nline\t😀", 0.1, -0]'.encode(),
    '{"a":"Ģ,[退"}'.encode("utf-16"),
    b"[" + b"9" * 101 + b"," + b"1" * 120 + b".5]",
]
EVENT_SEEDS = [
    b'data: {"model":"m","choices":[{"delta":{"content":"Hi \\"x"}}],"usage":null}\n\n: ping\n\n'
    b'data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":2}}\r\n\r\ndata: [DONE]\n\n',
    b'event: message_start\ndata: {"type":"message_start","message":{"id":"a","usage":{"input_tokens":3}}}\n\n'
    b'data: {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"t","name":"n"}}\n\n'
    b'data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Hi"}}\n\n'
    b'data: {"type":"message_delta","usage":{"output_tokens":2}}\n\ndata: {"type":"message_stop"}\n\n',
    b'data: {"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"i"}}\n\n'
    b'data: {"type":"response.completed","response":{"id":"r","output":[{"type":"function_call","call_id":"c"}],'
    b'"usage":{"input_tokens":3,"output_tokens":2}}}\n\n',
    b'data: {"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"STOP"}],\n'
    b'data: "usageMetadata":{"promptTokenCount":3}}\r\n\r\n',
]
ARRAY_SEEDS = [
    b'[{"candidates":[{"content":{"parts":[{"text":"a}\\\\\\"{"}]}}]}\r\n,{"candidates":[{"finishReason":"STOP"}],'
    b'\n"usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":2}}]'
]
MCP_SEEDS = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":[1]},"_meta":{}}}\n',
    b'id: 1\r\ndata: {"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"x"}]}}\r\n\r\n: a\n\n',
    b'{"result":{"content":[{"data":"AA"}],"structuredContent":{"a":1}},"jsonrpc":"2.0","id":7}\n',
]
FORM_SEEDS = [
    b"session_id=a+b%20%E9%80%80%ff%&usage%5Bcost_usd%5D=1&usage.model=m&x&=&usage=2&a[]=1&a[]=%4",
    b'--b\r\nContent-Disposition: form-data; name="a[b]"\r\n\r\n1\r\n--\r\n--b\r\nContent-Type: x\r\n'
    b'Content-Disposition: form-data; name="f"; filename="f"\r\n\r\n\xff\r\n--b--\r\n',
]


def lenient_json(data):
    """It reads what the standard library reads, and nothing else."""
    try:
        expected = _by_the_standard_library(data)
    except (ValueError, RecursionError):
        expected = JsonError
    try:
        value = parse_json(data)
    except TooDeepError:
        return
    except JsonError:
        assert expected is JsonError
        return
    assert _plain(value) == _plain(expected)
    encode_json(value)
    utf8 = json_text.as_utf8(data)
    assert _plain(parse_json(json_text.mended(utf8))) == _plain(expected)
    outside_strings = re.sub(rb'(?s)"(?:[^"\\]|\\.)*"', b"", utf8)
    with mock.patch.object(json_text, "SLICE", 1 + len(data) % 7):
        assert json_text.measure(utf8).values == sum(map(outside_strings.count, b"[{,:"))


def _by_the_standard_library(data):
    return json.loads(
        data.decode(json.detect_encoding(data)).removeprefix("\ufeff"),
        strict=False,
        parse_constant=str,
        parse_float=lambda digits: float(digits) if math.isfinite(float(digits)) else digits,
        parse_int=lambda digits: int(digits) if len(digits) <= 100 else digits,
    )


def _plain(value):
    """A huge number may come as text or as a number."""
    if isinstance(value, dict):
        return {without_surrogates(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_plain, value)]
    if type(value) is int and len(str(value)) > 100:
        return str(value)
    return without_surrogates(value) if isinstance(value, str) else value


def form(data):
    """Any body gives fields or one of our errors. What is encoded comes back, however it is sliced."""
    for content_type in ("", "multipart/form-data; boundary=b", f"a; boundary={data[:9].decode('latin-1')}"):
        with contextlib.suppress(ApiError):
            encode_json(body._parse(data, content_type))
        read_fields(content_type, data)
    with mock.patch.object(forms, "SLICE", 3 + len(data) % 7):
        assert forms.text_of(data) == data.decode(errors="backslashreplace")
        if data.isascii() and data.count(b"&") < forms.MAX_FIELDS:
            assert forms.read_urlencoded(data) == parse_qsl(data.decode(), True, errors="backslashreplace")
        if b"--edge" not in data:
            sent = b'--edge\r\nContent-Disposition: form-data; name="a"\r\n\r\n%b\r\n--edge--' % data
            assert forms.read_multipart(sent, b"edge") == [forms.Part("a", False, bytearray(data))]


def _pieces(data):
    rng, at = random.Random(data), 0
    while at < len(data):
        yield data[at : (at := at + rng.choice((1, 1, 2, 3, 17, 200)))]


def _metered(meter, chunks):
    relayed = b"".join(map(meter.feed, chunks)) + meter.finish()
    answer = meter.answer
    return relayed, answer.usage, answer.is_complete, answer.has_failed, answer.calls


def event_stream(data):
    """Any split of the bytes is relayed unchanged, and charged alike."""
    for shape in FORMATS.values():
        whole = _metered(meter := StreamMeter(shape, False, True), [data])
        assert whole[0] == data
        assert _metered(StreamMeter(shape, False, True), _pieces(data)) == whole
        shape.usage(meter.answer)
        meter.take_prose()
        meter.ending("Cut.", 1, "id", True)
        _metered(StreamMeter(shape, True), _pieces(data))
        _metered(meter := BodyMeter(shape), [data.partition(b"data:")[2].partition(b"\n")[0]])
        shape.usage(meter.answer)
    whole, split = EventMeter(), EventMeter()
    assert _metered(whole, [data]) == _metered(split, _pieces(data))
    assert (whole.document, whole.written_tokens) == (split.document, split.written_tokens)
    expected = event_streams.event_data(data)
    with mock.patch.object(event_streams, "LARGE_BYTES", -1):
        assert event_streams.event_data(data) == expected
    read_billing_fields(expected)


def array_stream(data):
    shape = next(shape for shape in FORMATS.values() if shape.event_stream_query)
    whole = _metered(ArrayMeter(shape), [data])
    assert whole[0] == data
    assert _metered(ArrayMeter(shape), _pieces(data)) == whole
    try:
        items = _by_the_standard_library(data.decode().encode())
    except (ValueError, RecursionError):
        return
    if (
        isinstance(items, list)
        and b"\0" not in data
        and _is_strict(data)
        and all(isinstance(item, dict) for item in items)
    ):
        events = [b"data: %b\n\n" % json.dumps(item).encode() for item in items]
        assert _metered(StreamMeter(shape, False), events)[1] == whole[1]


def _is_strict(data):
    try:
        return json.loads(data) is not None
    except ValueError:
        return False


def _frames(end, chunks):
    cutter = frames.Frames(end)
    return [*(frame for chunk in chunks for frame in cutter.feed(chunk)), cutter.finish()]


def gateway(data):
    """No byte is lost, and any split gives the same messages."""

    def messages(found):
        return [text for frame in found if (text := event_streams.event_data(frame.data))]

    assert _frames(frames.LINE_END, [data]) == _frames(frames.LINE_END, _pieces(data))
    assert messages(_frames(event_streams.EVENT_END, [data])) == messages(
        _frames(event_streams.EVENT_END, _pieces(data))
    )
    for end in (frames.NO_END, frames.LINE_END, event_streams.EVENT_END):
        with mock.patch.multiple(frames, MAX_HELD_BYTES=64, _EDGE=40):
            assert b"".join(frame.data for frame in _frames(end, _pieces(data))) == data
    for message in (data, event_streams.event_data(data)):
        if response := results.read_response(message):
            response.tool_result()
        for is_schema_open in (True, False):
            warnings.with_warnings(message, ["Careful."], is_schema_open)
    with contextlib.suppress(requests.MessageError):
        requests.read_message(data)


TARGETS = {
    "lenient_json": (lenient_json, JSON_SEEDS),
    "form": (form, FORM_SEEDS + JSON_SEEDS[:1]),
    "event_stream": (event_stream, EVENT_SEEDS),
    "array_stream": (array_stream, ARRAY_SEEDS),
    "gateway": (gateway, MCP_SEEDS),
}
_TOKENS = [
    *(bytes([byte]) for byte in b'"\\{}[],:\n\r%&=+-.e0 \x00\xff\xf0'),
    *(
        b"\n\n",
        b"\r\n",
        b"\r\r",
        b"data:",
        b"\\u",
        b"\\ud800",
        b"\\uDC00",
        b"NaN",
        b"1e999",
        b"--b",
        b"\xef\xbb\xbf",
    ),
]
_VALUE = re.compile(rb'(?<=:)(?:"[^"]*"|\d+|\{[^{}]*\}|\[[^\[\]]*\])')
_OTHER_VALUES = [b"null", b"[]", b"{}", b"[1]", b"[{}]", b'"x"', b"-1", b"1e400", b"true", b"1.5", b"9" * 30]


def mutated(rng, seeds):
    data = rng.choice(seeds)
    for _ in range(rng.choice((0, 1, 1, 2, 3, 6))):
        start = rng.randint(0, len(data))
        end, other = start + rng.choice((0, 0, 1, 1, 5, 40)), rng.choice(seeds)
        piece = rng.choice(
            [b"", rng.choice(_TOKENS), rng.choice(_TOKENS), other[rng.randrange(len(other)) :][:30]]
        )
        if rng.random() < 0.4 and (values := [*_VALUE.finditer(data)]):
            (start, end), piece = rng.choice(values).span(), rng.choice(_OTHER_VALUES)
        data = data[:start] + piece + data[end:]
    return data


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    import atheris

    check, seeds = TARGETS[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as corpus:
        rng = random.Random(0)
        for number in range(200):
            Path(corpus, str(number)).write_bytes(mutated(rng, seeds))
        for name, module in [*sys.modules.items()]:
            if name.startswith("runguard."):
                for value in [*vars(module).values()]:
                    for function in vars(value).values() if isinstance(value, type) else [value]:
                        if getattr(function, "__module__", "") == name and hasattr(function, "__code__"):
                            atheris.instrument_func(function)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
