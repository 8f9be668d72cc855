"""What a large body may hold, and the memory that reading it takes."""

import contextlib
import json
import threading
import tracemalloc
from urllib.parse import quote

import pytest

from runguard.common.bodies import large_bodies
from runguard.common.bodies.event_streams import EVENT_END
from runguard.common.bodies.lenient_json import TooDeepError, as_text, parse_embedded, parse_json
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.common.token_estimates import estimate_text
from runguard.mcp import frames
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats import CHAT
from runguard.proxy.meters import BodyMeter
from runguard.web.body import parse_body

MB = 1_000_000
TOO_MANY = b"[%b[]]" % (b"[[]]," * 400_000)
LIMIT = "1,000,000 values"


@contextlib.contextmanager
def peaking_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def large_request():
    large_bodies.begin_request(8 * MB)
    try:
        yield
    finally:
        large_bodies.begin_request(0)


async def test_a_form_of_chinese_text_takes_a_few_times_its_size():
    body = b"session_id=s&tool_args=" + quote("退款政策").encode() * 60_000
    with peaking_below(5 * len(body)):
        fields = await parse_body(body)
    assert fields == {"session_id": "s", "tool_args": "退款政策" * 60_000}


@pytest.mark.parametrize(
    "encode",
    [bytes, lambda body: body.decode().replace("Go", "Ģ").encode("utf-16"), lambda body: body + b"\xff"],
    ids=["UTF-8", "UTF-16 with a quote's byte in a letter", "invalid"],
)
def test_too_many_values_are_refused_before_any_is_built(encode):
    body = encode(b'{"a":"Go","messages":%b}' % TOO_MANY)
    with peaking_below(2 * len(body)), pytest.raises(TooDeepError, match=LIMIT):
        ModelRequest(CHAT, body)


@pytest.mark.parametrize(
    ("path", "status", "keys"),
    [
        ("/api/guard", 422, ["detail"]),
        ("/api/hooks/claude-code", 422, ["detail"]),
        ("/api/hooks/mcp", 422, ["detail"]),
        ("/v1/chat/completions", 422, ["error", "message"]),
        ("/v1/responses", 422, ["error", "message"]),
        ("/v1/messages", 422, ["error", "message"]),
        ("/v1beta/models/m:generateContent", 422, ["error", "message"]),
        ("/mcp/shop", 400, ["error", "message"]),
    ],
)
def test_each_door_names_the_limit_in_its_own_protocol(app, path, status, keys):
    response = app.http.post(path, content=b'{"id":7,"method":"tools/call","messages":%b}' % TOO_MANY)
    told = response.json()
    assert told.get("id") == (7 if path == "/mcp/shop" else None)
    for key in keys:
        told = told[key]
    assert response.status_code == status
    assert LIMIT in told


def test_the_litellm_hook_names_the_limit(app):
    body = b'{"structured_messages":%b}' % TOO_MANY
    assert LIMIT in app.http.post("/api/hooks/litellm/beta/litellm_basic_guardrail_api", content=body).text


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (b"{%b}" % b",".join([b'"a":1'] * 500_001), LIMIT),
        (b"[%b]" % b",".join([b"[[[[[1]]]]]"] * 70_000), "335,000 lists and objects"),
    ],
    ids=["keys", "nests"],
)
def test_keys_and_nested_lists_count(text, limit):
    with pytest.raises(TooDeepError, match=limit):
        parse_json(text)


@pytest.mark.parametrize(("item", "count"), [(b"1", 999_000), (b"[]", 499_000), (b"[1,2]", 333_000)])
def test_a_body_just_within_the_limits_is_read(item, count):
    assert len(parse_json(b"[%b]" % b",".join([item] * count))) == count


def test_json_in_strings_shares_the_limit_and_then_stays_text():
    text = json.dumps([0] * 400_000)
    with large_request():
        assert [type(parse_embedded(text)) for _ in range(3)] == [list, list, str]


def test_a_lenient_body_with_an_emoji_is_widened_once():
    body = b'"%b\\ud800\n%b"' % (b"word " * 400_000, "😀".encode())
    with peaking_below(8 * len(body)):
        text = parse_json(body)
    assert text.endswith("word \\ud800\n😀")


def test_the_text_of_a_large_value_is_the_same_json():
    wide = {"z": [{f"é{n * 7919 % 50_021}": n for n in range(50_000)}], "a": 1}
    expected = as_text(wide)
    with large_request():
        assert as_text(parse_embedded(json.dumps(wide))) == expected
    long = ["word " * MB + "😀"]
    assert (text := as_text(long)).isascii()
    assert json.loads(text) == long


@pytest.mark.parametrize("line_end", ["", "\n", "\r\n"])
def test_a_picture_of_many_slices_is_one_attachment(line_end):
    assert estimate_text(("aB3+" * 16 + line_end) * 20_000) == 1000


def test_an_answer_of_too_many_values_is_still_charged_its_usage():
    meter = BodyMeter(CHAT)
    meter.feed(b'{"choices":[{"logprobs":%b}],"usage":{"prompt_tokens":3,"completion_tokens":2}}' % TOO_MANY)
    with peaking_below(5 * len(TOO_MANY)):
        meter.finish()
    assert meter.answer.usage == {"prompt_tokens": 3, "completion_tokens": 2}


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"guard_types": "ab," * 200_000}, "guard_types"),
        ({"overrides": {"budget": dict.fromkeys(map(str, range(30_000)), 1)}}, "overrides"),
        ({"delegation_data": {"per_worker": dict.fromkeys(map(str, range(30_000)), "x")}}, "delegation_data"),
    ],
)
def test_a_crowd_of_wrong_items_costs_one_error(app, fields, field):
    with peaking_below(20 * MB):
        response = app.guard(**fields)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field)


def test_a_loop_of_large_calls_is_still_stopped(any_app):
    assert any_app.trip(tool_args={"rows": [{"id": n} for n in range(20_000)]})["reason"] == "spiral"


def test_a_result_too_large_to_hold_reads_alike_however_it_arrives(monkeypatch):
    monkeypatch.setattr(frames, "MAX_HELD_BYTES", 2000)
    event = b'data: {"result":"%b","jsonrpc":"2.0","id":1}\n\n' % (b"x" * 6000)

    def response(cut):
        cutter = frames.Frames(EVENT_END)
        return [*cutter.feed(event[:cut]), *cutter.feed(event[cut:])][-1].response

    assert response(1000) == response(3000) is not None


async def test_only_a_large_request_leaves_the_event_loop():
    assert await off_loop_if_large(threading.get_ident) == threading.get_ident()
    with large_request():
        assert await off_loop_if_large(threading.get_ident) != threading.get_ident()
