"""What RunGuard adds to a conversation, or keeps from it, must not break the requests that follow."""

import itertools

import pytest
from aiohttp import web

from tests.proxy.agents import FORMATS, ask, results, turn, user
from tests.support.upstream import Say


@pytest.fixture
def server(any_server):
    """What later requests need is kept in the session, so these tests run on both stores."""
    return any_server


def play(app, format, cache=False, **more):
    """Three equal calls, which earn a warning, and then other work."""
    history = [user()]
    for number in range(6):
        history += (
            turn(format, number) if number < 3 else turn(format, number, f"Page {number}", f"tool{number}")
        )
        sent = [*history]
        if cache:
            sent[-1] = sent[-1] | {
                "content": [sent[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}]
            }
        assert ask(app, format, sent, **more).is_success


def warnings(upstream):
    return [request.body.count(b"[RunGuard] ") for request in upstream.requests]


@pytest.mark.parametrize("format", FORMATS)
def test_a_warning_stays_in_the_prefix_of_its_own_conversation(proxied, upstream, format):
    app = proxied(proxy_warnings=True)
    play(app, format)
    sent = [request.json["input" if format == "responses" else "messages"] for request in upstream.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))

    other = [user("Another task"), *(m for n in range(5) for m in turn(format, n, f"Row {n}", f"read{n}"))]
    ask(app, format, other)
    assert warnings(upstream) == [0, 0, 1, 1, 1, 1, 0]


def test_a_warning_stays_when_the_cache_breakpoint_moves(proxied, upstream):
    play(proxied(proxy_warnings=True), "messages", cache=True)
    assert warnings(upstream) == [0, 0, 1, 1, 1, 1]


def test_a_warning_stays_in_a_conversation_that_names_no_session(proxied, upstream):
    play(proxied(proxy_warnings=True), "messages", session=None)
    assert warnings(upstream) == [0, 0, 1, 1, 1, 1]


def test_a_warning_is_left_out_where_losing_it_would_change_the_prefix(proxied, upstream):
    play(proxied(proxy_warnings=True), "messages", thinking={"type": "adaptive"})
    assert warnings(upstream) == [0] * 6


def test_a_standing_warning_is_said_once(proxied, upstream):
    app, history = proxied(proxy_warnings=True), [user("word " * 70_000)]
    for number in range(3):
        ask(app, "chat", history)
        history += turn("chat", number, f"Row {number}", f"read{number}")
    assert warnings(upstream) == [1, 1, 1]


class Conversation:
    """Refuses a request that leaves a call unanswered, or answers one that is not open."""

    def __init__(self, takes_items):
        self.open, self.takes_items, self.is_down, self.loops = set(), takes_items, False, True

    def __call__(self, request):
        is_items = request.path == "/v1/conversations/conv_1/items"
        if self.is_down or (is_items and not self.takes_items):
            return web.json_response({"error": {}}, status=503)
        items = request.json["items" if is_items else "input"]
        if {item["call_id"] for item in items if "call_id" in item} != self.open:
            return web.json_response({"error": {"message": "No tool output found"}}, status=400)
        self.open = set()
        if is_items:
            return web.json_response({"object": "list", "data": items})
        if not self.loops:
            return Say()
        self.open = {f"call_{id(request)}"}
        return Say(calls=[("search", {"q": "refunds"})], call_id=min(self.open))


@pytest.mark.parametrize("takes_items", [True, False])
def test_a_reply_leaves_no_call_unanswered_in_a_conversation(proxied, upstream, takes_items):
    app = proxied(proxy_on_trip="reply")
    upstream.script = provider = Conversation(takes_items)

    def say(items):
        return ask(app, "responses", items, conversation="conv_1")

    answer = say([user()])
    for _ in range(4):
        answer = say(results("responses", [(answer.json()["output"][-1]["call_id"], "No results.")]))
    assert answer.headers["x-runguard-reason"] == "spiral"
    assert bool(provider.open) is not takes_items

    provider.is_down, provider.loops = True, False
    assert say([user("Try the FAQ.")]).status_code == 503
    provider.is_down = False
    assert [say([user(text)]).status_code for text in ("Are you there?", "Thanks.")] == [200, 200]
