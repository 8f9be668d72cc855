"""Compressed request bodies, through every door."""

import gzip
import json
import random
import sys
import tracemalloc
import zlib

import brotli
import pytest
from aiohttp import web

from runguard.common.bodies.compression import DamagedError, pieces
from runguard.web import body as body_module
from tests.support.servers import ThreadServer
from tests.support.upstream import Upstream

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MIB = 1 << 20
PACK = {
    "gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1),
    "zstd": zstd.compress,
    "br": lambda data: brotli.compress(data, quality=1),
}
every_encoding = pytest.mark.parametrize("encoding", PACK)
CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
HOOK = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read", "tool_input": {"path": "a"}}
# By route: a body, and the field of an error that is the door's own.
DOORS = {
    "/api/guard": ({"session_id": "s", "tool_name": "search"}, "detail"),
    "/api/hooks/claude-code": (HOOK, "detail"),
    "/api/hooks/litellm/beta/litellm_basic_guardrail_api": (
        {"structured_messages": CHAT["messages"]},
        "detail",
    ),
    "/v1/chat/completions": (CHAT, "error"),
    "/v1/embeddings": ({"model": "text-embedding-3-small", "input": "Hello"}, "error"),
    "/mcp/shop": (
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "search"}},
        "jsonrpc",
    ),
}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    settings = {"body_memory_mib": 20, "body_wait_seconds": 0, "openai_upstream": upstream.url}
    with ThreadServer(data_dir=tmp_path_factory.mktemp("data"), **settings) as server:
        yield server


@pytest.fixture
def app(server):
    return server.new_app(spiral={"mode": "off"})


def post(app, path, content, encoding, **headers):
    return app.http.post(path, content=content, headers={"Content-Encoding": encoding, **headers})


def packed(body, encoding="gzip"):
    return PACK[encoding](json.dumps(body).encode())


@every_encoding
@pytest.mark.parametrize("size", [0, 1, 65_536, 131_072, 700_001])
def test_decoding_gives_back_every_byte_and_notices_a_cut(encoding, size):
    for data in (b"a" * size, random.Random(size).randbytes(size)):
        sent = PACK[encoding](data)
        assert b"".join(pieces(sent, encoding)) == data
        for damaged in (sent[:-1], sent[: len(sent) // 2], sent + b"junk"):
            with pytest.raises(DamagedError):
                list(pieces(damaged, encoding))


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_frames_may_follow_each_other_but_not_without_end(encoding):
    parts = [b"one", b"", b"two" * 100_000, b"three"]
    assert b"".join(pieces(b"".join(map(PACK[encoding], parts)), encoding)) == b"".join(parts)
    with pytest.raises(DamagedError, match="frames"):
        list(pieces(PACK[encoding](b"") * 5000, encoding))


@pytest.mark.parametrize("path", [path for path in DOORS if path != "/mcp/shop"])
def test_every_door_reads_every_encoding(app, path):
    answers = [post(app, path, packed(DOORS[path][0], encoding), encoding) for encoding in PACK]
    assert [answer.status_code for answer in answers] == [200] * 4


@pytest.mark.parametrize("path", DOORS)
def test_a_body_that_cannot_be_decoded_is_refused_in_the_doors_own_shape(app, upstream, path):
    body, own_field = DOORS[path]
    before = len(upstream.requests)
    for content, encoding, status, words in [
        (packed(body)[:-5], "gzip", 400, "cut short"),
        (json.dumps(body), "zstd", 400, "cannot be read as zstd"),
        (packed(body), "lz4", 415, "gzip, deflate, zstd, br"),
        (gzip.compress(packed(body)), "gzip, gzip", 415, "Use one of"),
    ]:
        answer = post(app, path, content, encoding)
        assert (answer.status_code, own_field in answer.json(), words in answer.text) == (status, True, True)
    assert len(upstream.requests) == before


def test_the_header_is_read_as_clients_spell_it(app):
    body = DOORS["/api/guard"][0]
    for encoding in ("GZIP", "x-gzip", "identity, Gzip", "gzip,"):
        assert post(app, "/api/guard", packed(body), encoding).status_code == 200
    for encoding in ("", "Identity", "UTF-8"):
        assert post(app, "/api/guard", json.dumps(body), encoding).status_code == 200


def test_the_management_api_reads_it_too(app):
    path, headers = f"/api/apps/{app.app_id}/policy", {"Content-Encoding": "br"}
    app.admin.put(
        path, content=packed({"budget": {"max_calls": 77}}, "br"), headers=headers
    ).raise_for_status()
    assert '"max_calls":77' in app.admin.get(path, headers=headers).text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
def test_the_provider_gets_a_plain_body_and_headers_that_say_so(app, upstream, path, monkeypatch):
    monkeypatch.setattr(upstream, "script", lambda request: web.json_response({}))
    post(app, path, packed(DOORS[path][0]), "gzip", **{"Content-MD5": "abc="}).raise_for_status()
    seen = upstream.requests[-1]
    assert seen.json == DOORS[path][0]
    assert not {"content-encoding", "content-md5"} & {name.lower() for name in seen.headers}


@every_encoding
def test_a_bomb_is_refused_without_being_held(app, encoding):
    bomb = PACK[encoding](bytes(40 * MIB))
    tracemalloc.start()
    try:
        answer = post(app, "/v1/chat/completions", bomb, encoding)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (answer.status_code, answer.json()["code"]) == (413, "body_too_large")
    assert peak < 12 * MIB


def test_the_limit_is_on_the_decoded_size(app):
    whole = b'{"session_id": "s"}'.ljust(body_module.MAX_BODY_BYTES)
    statuses = [
        post(app, "/api/guard", zstd.compress(data), "zstd").status_code for data in (whole, whole + b" ")
    ]
    assert statuses == [200, 413]


def test_memory_is_needed_for_the_decoded_size(server, app):
    budget, large = server.services.body_memory, HOOK | {"tool_input": "a " * MIB}
    assert budget.try_hold("others", 10 * MIB, 0)
    try:
        assert post(app, "/api/guard", packed(large), "gzip").json()["code"] == "overloaded"
        denial = post(app, "/api/hooks/claude-code", packed(large), "gzip").json()
        assert denial["hookSpecificOutput"]["permissionDecision"] == "deny"
        assert post(app, "/api/hooks/claude-code", packed(HOOK), "gzip").json() == {}
    finally:
        budget.release("others")
