"""The warning about a prompt cache that is written again and again, and never read."""

import random
from decimal import Decimal

import pytest
from aiohttp import web

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Step, Usage
from tests.support.servers import ThreadServer
from tests.support.upstream import Upstream

NOW = 1_790_000_000
SONNET = "claude-sonnet-4-5"


def usage(written, read=0, model=SONNET, **more):
    return Usage(None, model, written + read + 10, 100, read, written, **more)


def warned(usages, seconds_apart=5):
    memory = MemorySession(Policy({}))
    steps = enumerate(Step(usage=each) for each in usages)
    decisions = [memory.decide(step, NOW + n * seconds_apart).decision for n, step in steps]
    assert all(decision.allowed for decision in decisions)
    return {n: decision.warnings[0] for n, decision in enumerate(decisions, 1) if decision.warnings}


def test_the_fifth_write_is_warned_of_with_its_cost_and_cause():
    notices = warned([usage(30_000)] * 6 + [usage(200, 30_000), usage(30_000)])
    assert list(notices) == [5, 6]
    assert notices[5].message == notices[6].message and "a time or an id" in notices[5].message
    assert "roughly $0.10 more" in notices[5].message
    assert Decimal(notices[5].evidence["unread_cache"]["excess_usd"]) == 4 * 30_000 * Decimal("3.45e-6")


def test_slow_requests_are_told_that_the_cache_expires():
    assert "expires between requests" in warned([usage(30_000)] * 5, seconds_apart=600)[5].message


@pytest.mark.parametrize(
    "usages",
    [
        [usage(30_000 + 900 * n) for n in range(5)],
        [usage(size + n % 2) for n in range(5) for size in (9000, 30_000)],
        [each for _ in range(5) for each in (usage(30_000), usage(50, 9000, "claude-haiku-4-5"), usage(0))],
        [usage(30_000, details={"cache_write_1h_tokens": 30_000})] * 5,
    ],
    ids=["growing", "two agents", "among other calls", "kept for an hour"],
)
def test_rewrites_are_found(usages):
    assert warned(usages)


@pytest.mark.parametrize(
    "usages",
    [
        [usage(30_000), *[usage(200, 30_000)] * 11],
        [*[usage(30_000)] * 4, usage(0, 30_000)] * 3,
        [usage(size) for size in random.Random(1).sample(range(2000, 60_000), 20)],
        [usage(5000 + 3000 * n) for n in range(12)],
        [
            usage(30_000, model=f"claude-{name}")
            for name in ("opus-4-1", "opus-4-5", "sonnet-4-0", "sonnet-4-5", "haiku-4-5")
        ],
    ],
    ids=["read", "started together", "other prompts", "ever longer prompts", "other models"],
)
def test_healthy_caching_is_left_alone(usages):
    assert not warned(usages)


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    urls = {"openai_upstream": upstream.url, "anthropic_upstream": upstream.url}
    with ThreadServer(data_dir=tmp_path_factory.mktemp("data"), **urls) as server:
        yield server


def findings(app):
    return [found["code"] for found in app.admin.get(f"/api/apps/{app.app_id}/setup").json()["findings"]]


def document(seed):
    words, pick = (
        ["order", "refund", "parcel", "invoice", "stock", "price", "late", "lost", "paid", "open"],
        random.Random(seed),
    )
    return " ".join(" ".join(pick.choices(words, k=9)) + "." for _ in range(150))


WRITTEN = {"cache_write_tokens": 30_000}
ANSWERS = {
    "/v1/messages": {
        "content": [{"type": "text", "text": "Done."}],
        "usage": {"input_tokens": 10, "cache_creation_input_tokens": 30_000},
    },
    "/v1/chat/completions": {
        "choices": [{"message": {"content": "Done."}}],
        "usage": {"prompt_tokens": 30_010, "prompt_tokens_details": WRITTEN},
    },
    "/v1/responses": {
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}],
        "usage": {"input_tokens": 30_010, "input_tokens_details": WRITTEN},
    },
}


@pytest.mark.parametrize("path", ANSWERS)
@pytest.mark.parametrize("is_one_prompt", [True, False])
def test_the_proxy_tells_one_prompt_from_several_of_one_size(server, upstream, path, is_one_prompt):
    app, told = server.new_app(), []
    upstream.script = lambda request: web.json_response(ANSWERS[path])
    for n in range(7):
        prompt = [{"role": "user", "content": f"It is 09:0{n}. {document(0 if is_one_prompt else n)}"}]
        body = {"model": SONNET, "max_tokens": 50, "input" if "responses" in path else "messages": prompt}
        answer = app.http.post(path, json=body, headers={"X-Session-ID": "s"}).raise_for_status()
        told.append("never read" in answer.headers.get("X-RunGuard-Warning", ""))
    assert told == [False] * 5 + [is_one_prompt] * 2
    assert upstream.requests[-1].json == body  # the model can do nothing about it
    assert findings(app) == ["unread_cache"] * is_one_prompt


REPORT = {"model": SONNET, "input_tokens": 30_010, **WRITTEN}


def test_the_guard_api_warns_the_programmer_and_marks_the_timeline(server):
    app = server.new_app()
    answers = [app.guard(usage=REPORT).json() for _ in range(5)]
    assert [[notice["check"] for notice in answer["warnings"]] for answer in answers] == [[]] * 4 + [
        ["request"]
    ]
    assert app.session()["timeline"][-1]["figures"]["budget"]["unread_cache_writes"] == 5


@pytest.mark.parametrize("read", [0, 30_000])
def test_set_up_sees_it_across_short_sessions(server, read):
    app = server.new_app()
    for n in range(6):
        app.guard(session_id=f"s{n}", usage=REPORT | {"cached_input_tokens": read * (n % 2)})
    assert findings(app) == ["unread_cache"] * (not read)
