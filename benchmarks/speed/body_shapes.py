"""The costliest bodies that we know, for each door."""

import base64
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from benchmarks.speed.text import prose

MIB = 1 << 20
EMOJI = "😀".encode()
_VALUES = 990_000
_ROOM = 4096  # for the envelope

Value = Callable[[int], bytes]  # makes a JSON value of at most so many bytes


@dataclass(frozen=True)
class Case:
    door: str
    shape: str
    path: str
    body: Callable[[], bytes]
    answer: Callable[[], bytes] | None = None  # of the provider or the MCP server
    content_type: str = "application/json"  # of the answer, if there is one
    is_compressed: bool = False  # likewise
    method: str = "POST"
    is_chunked: bool = False  # the request declares no length


def _fill(piece: bytes, size: int) -> bytes:
    return piece * (size // len(piece))


def _text(piece: bytes, end: bytes = b"") -> Value:
    return lambda size: b'"%b%b"' % (_fill(piece, size), end)


def _list(item: bytes, values: int = 1, most: int = _VALUES) -> Value:
    return lambda size: b"[%b]" % b",".join([item] * min(most // values, size // (len(item) + 1)))


def _keys(size: int) -> bytes:
    keys = (b'"%x":1' % (n * 2654435761 % 2**32) for n in range(min(_VALUES // 2, size // 13)))
    return b"{%b}" % b",".join(keys)


def _quoted(value: bytes) -> bytes:
    return b'"%b"' % value.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def _words(size: int) -> bytes:
    return _text(prose(random.Random(1), 50_000).encode())(size)


def _picture(size: int) -> bytes:
    return b'"data:image/png;base64,%b"' % base64.b64encode(random.Random(1).randbytes(size * 3 // 4))


VALUES: dict[str, Value] = {
    "prose": _words,
    "base64": _picture,
    "Chinese": _text("退款政策".encode()),
    "one emoji": _text(b"word ", EMOJI),
    "escapes": _text(b'\\n\\"\\\\'),
    "lone surrogate and emoji": _text(b"word ", b"\\ud800" + EMOJI),
    "raw line ends": _text(b"a line of text that is about forty long\n"),
    "invalid UTF-8": _text(b"\xff", EMOJI),
    "empty lists, past the limit": _list(b"[[]]", most=10**8),
    "nested lists": _list(b"[" * 100 + b"]" * 100, 300),
    "nested objects": _list(b'{"":' * 50 + b"0" + b"}" * 50, 150),
    "empty objects": _list(b"{}", 2),
    "numbers": _list(b"1.5e300"),
    "NaN": _list(b"NaN"),
    "huge numbers": _list(b"9" * 4000),
    "strings": _list(b'"ab"'),
    "keys": _keys,
    "JSON in a string": lambda size: _quoted(_list(b"[]", 2)(size)),
}
# Every door reads values with the same parser, so most doors get only those that go furthest into it.
_FEW = ("one emoji", "nested lists", "keys", "empty lists, past the limit")
_FOR_CHAT = (*_FEW, "base64", "escapes", "lone surrogate and emoji", "huge numbers", "nested objects")

_GUARD = b'{"session_id":"SESSION",%b}'
_CHAT = b'{"model":"gpt-4o-mini","messages":[{"role":"user","content":"Go."},%b]}'
_CHAT_CALL = b'{"id":"%d","type":"function","function":{"name":"t","arguments":%b}}'
_CHAT_ROUND = b'{"role":"assistant","tool_calls":[%b]},{"role":"tool","tool_call_id":"0","content":%b}'
_CLAUDE_CODE = (
    b'{"hook_event_name":"%b","session_id":"SESSION","tool_name":"t","tool_input":%b,"tool_response":%b}'
)
_MCP_CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":%b}}}'
_MCP_RESULT = b'{"jsonrpc":"2.0","id":1,"result":{"content":[],"structuredContent":%b}}'
_USAGE = b'"usage":{"prompt_tokens":1,"completion_tokens":1}'
_LITELLM = "/api/hooks/litellm/beta/litellm_basic_guardrail_api"
_CHAT_PATH = "/v1/chat/completions"
_STAMPS = b"id=12ab34cd at 12:30:45 took 15 ms, token=x ref=a1 "

# Each door's path, its limit in MiB, its body with %b for the value, and which values it gets.
_DOORS: dict[str, tuple[str, int, bytes, tuple[str, ...]]] = {
    "guard, arguments": ("/api/guard", 8, _GUARD % b'"tool_name":"t","tool_args":%b', (*VALUES,)),
    "guard, result": ("/api/guard", 8, _GUARD % b'"results":{"output":%b}', _FEW[:3]),
    "guard, context": ("/api/guard", 8, _GUARD % b'"context":{"messages":%b}', ("numbers", "escapes")),
    "guard, overrides": ("/api/guard", 8, _GUARD % b'"overrides":{"budget":%b}', ("keys",)),
    "guard, guard_types": ("/api/guard", 8, _GUARD % b'"guard_types":%b', ("strings",)),
    "chat, result": (_CHAT_PATH, 32, _CHAT % (_CHAT_ROUND % (_CHAT_CALL % (0, b'"{}"'), b"%b")), _FOR_CHAT),
    "chat, arguments": (
        _CHAT_PATH,
        32,
        _CHAT % (_CHAT_ROUND % (_CHAT_CALL % (0, b"%b"), b'"ok"')),
        ("one emoji", "JSON in a string"),
    ),
    "chat, turn": (
        _CHAT_PATH,
        32,
        _CHAT
        % (
            b'{"role":"assistant","content":"A"},{"role":"user","content":%b},' % b'"B"'
            + b'{"role":"assistant","content":"C"},{"role":"user","content":%b}'
        ),
        ("one emoji",),
    ),
    "messages": (
        "/v1/messages",
        32,
        b'{"model":"claude-haiku-4-5","max_tokens":9,"messages":[{"role":"assistant","content":[{"type":'
        b'"tool_use","id":"0","name":"t","input":{"a":%b}}]},{"role":"user","content":[{"type":"tool_result",'
        b'"tool_use_id":"0","content":"ok"}]}]}',
        _FEW,
    ),
    "responses": ("/v1/responses", 32, b'{"model":"gpt-4o-mini","input":%b}', _FEW),
    "gemini": (
        "/v1beta/models/gemini-2.5-flash:generateContent",
        32,
        b'{"contents":[{"role":"model","parts":[{"functionCall":{"name":"t","args":{}}}]},{"role":"user",'
        b'"parts":[{"functionResponse":{"name":"t","response":{"a":%b}}}]}]}',
        _FEW,
    ),
    "embeddings": ("/v1/embeddings", 32, b'{"model":"text-embedding-3-small","input":%b}', _FEW),
    "litellm": (_LITELLM, 32, b'{"structured_messages":[{"role":"user","content":%b}]}', _FEW),
    "claude code, call": (
        "/api/hooks/claude-code",
        32,
        _CLAUDE_CODE % (b"PreToolUse", b'{"a":%b}', b"0"),
        _FEW,
    ),
    "claude code, result": (
        "/api/hooks/claude-code",
        32,
        _CLAUDE_CODE % (b"PostToolUse", b"0", b"%b"),
        _FEW[:3],
    ),
    "mcp": ("/mcp/shop", 32, _MCP_CALL, (*_FEW, "huge numbers")),
    "mcp hook": ("/api/hooks/mcp", 64, b'{"server":"shop","call":{"tool":"t","arguments":{"a":%b}}}', _FEW),
    "management": ("/api/apps", 8, b'{"app_id":%b}', _FEW),
}


def cases() -> Iterator[Case]:
    for door, (path, limit, template, shapes) in _DOORS.items():
        for shape in shapes:
            yield Case(door, shape, path, _filled(template, VALUES[shape], limit))
    yield from _crowds()
    yield from _forms()
    yield from _answers()


def flood_cases() -> Iterator[Case]:
    """Bodies of 31 MB."""
    for door, shape, is_chunked in (
        ("chat, result", "base64", False),
        ("chat, result", "base64", True),
        ("chat, result", "one emoji", False),
        ("claude code, result", "one emoji", False),
        ("mcp", "prose", False),
    ):
        path, _, template, _ = _DOORS[door]
        body = partial(template.replace, b"%b", VALUES[shape](31_000_000))
        yield Case(
            door.partition(",")[0], shape + ", chunked" * is_chunked, path, body, is_chunked=is_chunked
        )


def _filled(template: bytes, value: Value, mebibytes: int) -> Callable[[], bytes]:
    return lambda: template % value(mebibytes * MIB - _ROOM)


def _crowds() -> Iterator[Case]:
    """Many things of middling size."""

    def guard(shape: str, field: bytes, item: Callable[[], bytes], count: int) -> Case:
        return Case(
            "guard", shape, "/api/guard", lambda: _GUARD % b'"%b":[%b]' % (field, b",".join([item()] * count))
        )

    def fields(depth: int) -> object:
        return {f"k{n}": fields(depth - 1) if depth else "a b" for n in range(15)}

    call = b'{"tool_name":"t","tool_args":%b}'
    yield guard(
        "128 calls of JSON in strings", b"tool_calls", lambda: call % _quoted(_list(b"[[]]")(65_000)), 128
    )
    yield guard(
        "128 calls of 3,375 fields", b"tool_calls", lambda: call % json.dumps(fields(2)).encode(), 128
    )
    yield guard(
        "512 failures full of stamps", b"results", lambda: b'{"error":%b}' % _text(_STAMPS)(16_000), 512
    )
    yield Case(
        "guard", "unknown fields", "/api/guard", _filled(b"%b", lambda size: _GUARD % _keys(size)[1:-1], 8)
    )
    yield Case(
        "guard", "a list of commas", "/api/guard", _filled(_GUARD % b'"guard_types":%b', _text(b"ab,"), 8)
    )
    yield Case(
        "management",
        "a policy of wrong settings",
        "/api/apps/shop/policy",
        _filled(b'{"budget":%b}', lambda _: _keys(13 * 19_000), 8),
        method="PUT",
    )

    def rounds(count: int, calls: int, result: bytes) -> bytes:
        batches = (
            b",".join(_CHAT_CALL % (0, b'"%d"' % (n * calls + k)) for k in range(calls)) for n in range(count)
        )
        return _CHAT % b",".join(_CHAT_ROUND % (batch, result) for batch in batches)

    yield Case("chat", "40,000 rounds", _CHAT_PATH, lambda: rounds(40_000, 1, _text(_STAMPS)(600)))
    yield Case("chat", "80,000 calls", _CHAT_PATH, lambda: rounds(40, 2000, b'"ok"'))
    system = _CHAT % b'{"role":"system","content":%b}'
    yield Case("chat", "session markers", _CHAT_PATH, _filled(system, _text(b"[runguard-session: a]"), 32))
    yield Case("chat", "unknown fields", _CHAT_PATH, _filled(b"%b", _keys, 32))


def _forms() -> Iterator[Case]:
    def form(door: str, shape: str, path: str, kind: str, template: bytes, piece: bytes, limit: int) -> Case:
        return Case(door, shape, path, _filled(template, lambda size: _fill(piece, size), limit), None, kind)

    encoded, multipart = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"
    chinese, fields = quote("退款政策").encode(), b"session_id=SESSION&tool_name=t&tool_args=%b" + EMOJI
    part = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    parts = (
        part % (b"session_id", b"SESSION")
        + part % (b"tool_name", b"t")
        + part % (b"tool_args", b"%b" + EMOJI)
        + b"--b--"
    )
    for shape, piece in (("Chinese", chinese), ("invalid UTF-8", b"\xff"), ("percent signs", b"%zz ")):
        yield form("guard, form", shape, "/api/guard", encoded, fields, piece, 8)
    for shape, piece in (
        ("Chinese", "退款".encode()),
        ("invalid UTF-8", b"\xff"),
        ("near boundaries", b"\r\n--"),
    ):
        yield form("guard, multipart", shape, "/api/guard", multipart, parts, piece, 8)
    audio = "/v1/audio/transcriptions"
    yield form(
        "transcriptions",
        "one file",
        audio,
        multipart,
        parts.replace(b'args"', b'args"; filename="a"'),
        b"\xfe",
        32,
    )
    yield form("transcriptions", "many parts", audio, multipart, b"%b--b--", part % (b"a", b"b"), 32)
    for shape, piece in (("Chinese", chinese), ("many fields", b"&a")):
        yield form("sign-in", shape, "/sign-in", encoded, b"key=%b", piece, 1)


def _answers() -> Iterator[Case]:
    events = "text/event-stream"
    ask = _CHAT % b'{"role":"user","content":"On."}'
    stream = ask[:-1] + b',"stream":true}'
    whole = b'{"choices":[{"message":{"content":%b}}],' + _USAGE + b"}"
    event = b'data: {"choices":[{"delta":{"content":%b}}],' + _USAGE + b"}\n\n"
    for shape in (*_FEW, "escapes"):
        yield Case("chat, answer", shape, _CHAT_PATH, lambda: ask, _filled(whole, VALUES[shape], 32))
    for shape in ("base64", "escapes"):
        yield Case(
            "chat, event", shape, _CHAT_PATH, lambda: stream, _filled(event, VALUES[shape], 32), events
        )
    yield Case(
        "chat, answer", "gzip", _CHAT_PATH, lambda: ask, _filled(whole, _text(b"a"), 32), is_compressed=True
    )
    yield Case("chat, stream", "blank lines", _CHAT_PATH, lambda: stream, lambda: b"\n" * 8 * MIB, events)
    gemini = "/v1beta/models/gemini-2.5-flash:streamGenerateContent"
    item = b'[{"candidates":[{"content":{"parts":[{"inlineData":{"data":%b}}]}}]}]'
    yield Case("gemini, array", "base64", gemini, lambda: b'{"contents":[]}', _filled(item, _picture, 32))
    vectors = _filled(b'{"data":%b,' + _USAGE + b"}", _list(b"0.01234567", most=10**8), 64)
    yield Case("embeddings, answer", "vectors", "/v1/embeddings", lambda: b'{"input":"a"}', vectors)
    for shape in _FEW:
        yield Case(
            "mcp, answer",
            shape,
            "/mcp/shop",
            lambda: _MCP_CALL % b"1",
            _filled(_MCP_RESULT, VALUES[shape], 8),
        )
    lines = _filled(b"%bdata: " + _MCP_RESULT % b"1" + b"\n\n", lambda size: _fill(b"data:\n", size), 8)
    yield Case("mcp, event", "many lines", "/mcp/shop", lambda: _MCP_CALL % b"1", lines, events)
