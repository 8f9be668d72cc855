"""Requests that name no session are put into the session of the conversation that they continue."""

import asyncio
import contextlib
import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from runguard.proxy.links import LINK_SECONDS, links_of
from tests.proxy.agents import REFUSED, Agent, ask, body, calls, no_hits, results, user
from tests.support.backends import wait_until
from tests.support.servers import TestApp, ThreadServer
from tests.support.state import app_of, take_store_away
from tests.support.upstream import ROUTES, Say, gemini_route

ALL_FORMATS = ["chat", "responses", "messages", "gemini"]
DEAR = {"input_tokens": 100_000, "output_tokens": 16_000}  # $0.41 on gpt-4o
HEADER = "X-RunGuard-Session"


def policy_for(upstream, **more):
    return {f"{name}_upstream": upstream.url for name in ("openai", "anthropic", "gemini")} | more


class Talk:
    """A client that rebuilds each answer in its own way. It keeps `keep` turns, and with `pin` its first message."""

    def __init__(self, app, upstream, format="chat", stream=False, opening="Audit the shop.", **options):
        self.app, self.upstream, self.format, self.stream = app, upstream, format, stream
        self.keep, self.pin = options.get("keep"), options.get("pin", True)
        self.headers = options.get("headers", {})
        self.first, self.turns = self.said("user", opening), []

    def said(self, role, text):
        if self.format == "gemini":
            return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}
        return {"role": role, "content": text}

    def send(self, say=None, system=None, **more):
        if say is not None:
            self.upstream.script = lambda _: say
        kept = self.turns[-self.keep :] if self.keep else self.turns
        messages = [*([self.first] if self.pin or not kept else []), *itertools.chain(*kept)]
        if self.format != "gemini":
            asked = body(self.format, messages, system, stream=self.stream, **more)
            return self.app.http.post(ROUTES[self.format], json=asked, headers=self.headers)
        asked = {"contents": messages} | ({"systemInstruction": self.said("user", system)} if system else {})
        return self.app.http.post(gemini_route(stream=self.stream), json=asked, headers=self.headers)

    def hear(self, say, reply=None):
        reply = reply or f"Note {uuid.uuid4().hex}"
        if not say.calls:
            text = "\n" + say.text.rpartition("</think>")[2].replace(" ", "  ") + " "
            self.turns.append([self.said("assistant", text), self.said("user", reply)])
            return
        (name, args), id = say.calls[0], say.call_id
        args = {key: int(value) if value == 1.0 else value for key, value in reversed(args.items())}
        if self.format == "gemini":
            result = {"functionResponse": {"name": name, "response": {"result": reply}}}
            made = {"role": "model", "parts": [{"functionCall": {"name": name, "args": args}}]}
            self.turns.append([made, {"role": "user", "parts": [result]}])
        else:
            self.turns.append([*calls(self.format, [(id, name, args)]), *results(self.format, [(id, reply)])])

    def step(self, say, reply=None, **more):
        """The session that served it."""
        answer = self.send(say, **more)
        assert answer.status_code == 200, answer.text
        self.hear(say, reply)
        return answer.headers[HEADER]


def words(**more):
    return Say(f"The ledger shows {uuid.uuid4().hex} for that day.", **more)


def call(call_id=None, **more):
    made = [("read", {"path": f"{uuid.uuid4().hex}.py", "depth": 1.0, "as": "é"})]
    return Say("", made, call_id=call_id or f"call_{uuid.uuid4().hex}", **more)


def long_words():
    return Say(f"<think>{'Hm. ' * 400}</think>" + " ".join(uuid.uuid4().hex for _ in range(60)))


@pytest.fixture
def pair(stores, upstream):
    """One app on two servers."""
    with contextlib.ExitStack() as stack:
        one, other = (stack.enter_context(ThreadServer(**stores, allow_private_urls=True)) for _ in range(2))
        app = one.new_app(**policy_for(upstream))
        there = stack.enter_context(
            contextlib.closing(TestApp(other.url, app.app_id, app.key, app.admin_key))
        )
        yield app, there


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_conversation_is_one_session_however_it_is_trimmed(app, upstream, format, stream):
    seen = []
    for options in ({}, {"keep": 2, "pin": False}, {"keep": 1}, {"keep": 1, "pin": False}):
        talk = Talk(app, upstream, format, stream, **options)
        says = [words(), call(), call("call_0"), long_words(), call("call_0"), words(), words()]
        sessions = {talk.step(say, system=f"It is {n} o'clock.") for n, say in enumerate(says)}
        assert len(sessions) == 1, options
        seen += sessions
    assert len(set(seen)) == 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("format", "chained"),
    [("chat", False), ("responses", False), ("responses", True), ("messages", False), ("messages", True)],
)
def test_an_agent_on_a_real_sdk_has_one_budget(proxied, upstream, format, stream, chained):
    app, pages = proxied(budget={"max_usd": 2}), itertools.count()
    upstream.script = lambda _: Say(calls=[("list_orders", {"page": next(pages)})], **DEAR)
    agent = Agent(app, format, stream, session=None, chained=chained)
    with pytest.raises(REFUSED) as refused:
        agent.run(tool=lambda name, args: uuid.uuid4().hex)
    assert refused.value.response.headers["X-RunGuard-Reason"] == "budget"
    assert 4 <= len(upstream.requests) <= 5
    (run,) = wait_until(lambda: app.admin.get("/api/runs").json()["runs"])
    assert run["session_id"] == refused.value.response.headers[HEADER]


TEXT = "The ledger shows two refunds."
UP_TO_THE_FINISH_REASON = {
    "chat": [{"choices": [{"index": 0, "delta": {"content": TEXT}, "finish_reason": "stop"}]}],
    "messages": [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "message_delta", "delta": {"stop_reason": "stop"}, "usage": {"output_tokens": 9}},
    ],
    "gemini": [{"candidates": [{"content": {"parts": [{"text": TEXT}]}, "finishReason": "STOP"}]}],
}


@pytest.mark.parametrize("format", UP_TO_THE_FINISH_REASON)
def test_a_client_that_goes_on_at_the_finish_reason_stays_in_its_session(pair, upstream, format):
    async def events():
        for event in UP_TO_THE_FINISH_REASON[format]:
            yield f"data: {json.dumps(event)}\n\n".encode()
        await asyncio.Event().wait()

    app, there = pair
    talk = Talk(there, upstream, format)
    upstream.script = lambda _: web.Response(body=events(), content_type="text/event-stream")
    path, asked = gemini_route(stream=True), {"contents": [talk.first]}
    if format != "gemini":
        path, asked = ROUTES[format], body(format, [talk.first], stream=True)
    with app.http.stream("POST", path, json=asked) as first:
        lines = first.iter_lines()
        next(line for line in lines if '"stop"' in line.lower())
        talk.hear(Say(TEXT))
        assert talk.step(words()) == first.headers[HEADER]


def test_a_loop_is_found_where_the_provider_keeps_the_history(app, upstream):
    upstream.script = lambda _: Say(calls=[("search", {"query": "refund policy"})])
    with pytest.raises(REFUSED):
        Agent(app, "responses", session=None, chained=True).run(tool=no_hits)
    assert len(upstream.requests) == 4


def test_a_providers_conversation_is_a_session(app):
    def session(conversation, **headers):
        return ask(app, "responses", session=None, conversation=conversation, headers=headers).headers[HEADER]

    assert session("conv_1") == session({"id": "conv_1"})
    assert len({session("conv_1"), session("conv_2"), session("conv_1", **{"X-Customer-ID": "ann"})}) == 3


def test_items_that_are_only_referred_to(app, upstream):
    history, sessions = [user()], set()
    for n in range(4):
        item = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": []}
        say = call() if n % 2 else words(items=[item])
        upstream.script = lambda _, say=say: say
        answer = ask(app, "responses", history, session=None)
        sessions.add(answer.headers[HEADER])
        last = answer.json()["output"][-1]
        reply = results("responses", [(last["call_id"], f"Row {n}")]) if n % 2 else [user(f"And {n}?")]
        history = [{"type": "item_reference", "id": last["id"]}, *reply]
    assert len(sessions) == 1


def test_an_agent_that_keeps_its_steps_in_one_message(app, upstream):
    def run(question):
        prompt = f"Thought: think\nAction: a tool\nObservation: its result\n\nQuestion: {question}\nThought:"
        for _ in range(4):
            text = f" I must look.\nAction: search\nAction Input: {uuid.uuid4().hex}"
            upstream.script = lambda _, text=text: Say(text)
            yield ask(app, "chat", [user(prompt)], session=None).headers[HEADER]
            prompt += f"{text}\nObservation: {uuid.uuid4().hex}\nThought: "

    first, second = set(run("Who?")), set(run("Why?"))
    assert (len(first), len(second), len(first | second)) == (1, 1, 2)


def test_an_answer_whose_start_the_client_wrote(app, upstream):
    history, sessions = [user()], set()
    for n in range(3):
        upstream.script = lambda _, n=n: Say(f'"step": {n}}}')
        asked = [*history, {"role": "assistant", "content": "{"}]
        sessions.add(ask(app, "messages", asked, session=None).headers[HEADER])
        history += [{"role": "assistant", "content": f'{{"step": {n}}}'}, user(f"Then {n}?")]
    assert len(sessions) == 1


def test_conversations_move_between_servers_and_twins_stay_apart(pair, upstream):
    for first in (words(), Say("Hi."), call(), call("call_0")):
        twins = [
            Talk(pair[n % 2], upstream, opening=first.text or first.calls[0][1]["path"]) for n in range(6)
        ]
        opened = {talk.step(first, "The same reply.") for talk in twins}
        assert len(opened) == 6

        second, gate = words(), threading.Barrier(6)
        upstream.script = lambda _, second=second: second

        def go_on(n, twins=twins, gate=gate):
            twins[n].app = pair[n // 3]
            gate.wait()
            return twins[n].send().headers[HEADER]

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(go_on, range(6))) == opened

        for talk in twins:
            talk.hear(second)
        parted = [talk.step(call()) for talk in twins]
        assert set(parted) == opened
        for n, talk in enumerate(twins):
            talk.app = pair[1 - n // 3]
            assert talk.step(words()) == parted[n]


def test_keys_and_customers_stay_apart(app, upstream):
    talk = Talk(app, upstream, headers={"X-Customer-ID": "ann"})
    session = talk.step(call())
    key = app.admin.post(f"/api/apps/{app.app_id}/keys", json={}).raise_for_status().json()["key"]
    for headers in ({}, {"X-Customer-ID": "bob"}, {"X-Customer-ID": "ann", "X-RunGuard-Key": key}):
        talk.headers = headers
        assert talk.send(words()).headers[HEADER] != session
    talk.headers = {"X-Customer-ID": "ann"}
    assert talk.step(words()) == session


@pytest.mark.parametrize(
    "examples",
    [
        [],
        [user("Good."), {"role": "assistant", "content": "This review is a positive one."}],
        [{"role": "assistant", "content": "This review is a positive one."}],
    ],
)
def test_one_prompt_for_many_people_shares_nothing(app, upstream, examples):
    upstream.script = lambda _: Say("This review is a positive one.")
    asked = [[*examples, user(text)] for text in ("Fine.", "Fine.", "Great.", "Lovely.", "Fine.")]
    assert len({ask(app, "chat", messages, session=None).headers[HEADER] for messages in asked}) == 5


@pytest.mark.parametrize("has_example", [False, True])
def test_a_first_answer_that_an_app_shows_to_everybody(app, upstream, has_example):
    kept, example = words(), words()
    first, *people = everybody = [Talk(app, upstream) for _ in range(5)]
    for talk in everybody if has_example else ():
        talk.hear(example, "And today?")
    first.step(kept)
    for talk in people:
        talk.hear(kept)
    assert len({talk.step(words()) for talk in people}) == 4


def test_a_client_that_rewrites_every_answer_is_known_from_its_second_request(app, upstream):
    talk, sessions = Talk(app, upstream, keep=2), []
    for _ in range(5):
        sessions.append(talk.send(words()).headers[HEADER])
        talk.hear(words())
    assert len(set(sessions[1:])) == 1


def test_another_answer_to_the_same_opening_is_another_conversation(app, upstream):
    session, stranger = Talk(app, upstream).step(words()), Talk(app, upstream)
    stranger.hear(words())
    assert stranger.step(words()) != session


@pytest.mark.parametrize("make", [words, call])
def test_sending_again_or_editing_stays_in_the_session(app, upstream, make):
    talk, second = Talk(app, upstream), make()
    session = talk.step(make())
    assert {talk.send(make()).headers[HEADER] for _ in range(3)} == {session}
    talk.step(second)
    talk.send(make())
    talk.turns.pop()
    talk.hear(second, "I meant something else.")
    assert talk.step(make()) == session
    talk.send(make())
    talk.hear(Say("(The client's own note on an error.)"))
    assert talk.step(make()) == session


@pytest.mark.parametrize("on_trip", ["error", "reply"])
def test_a_spent_budget_holds_whatever_is_sent_next(server, proxied, upstream, on_trip):
    talk = Talk(proxied(budget={"max_usd": 0.8}, proxy_on_trip=on_trip), upstream)
    (session,) = {talk.step(words(**DEAR)) for _ in range(2)}
    for n in range(8):
        server.clock.advance(LINK_SECONDS / 3)
        answer = talk.send()
        assert (answer.headers[HEADER], answer.headers["X-RunGuard-Reason"]) == (session, "budget")
        if on_trip == "reply":
            talk.hear(Say(answer.json()["choices"][0]["message"]["content"]))
        elif n > 4:
            talk.turns[-1].append(user(f"Try again, {n}."))
    assert len(upstream.requests) == 2


def test_a_refused_twin_does_not_take_the_others_session(app, upstream):
    first, stopped, other = call("call_0"), Talk(app, upstream), Talk(app, upstream)
    session = stopped.step(first)
    app.admin.post(f"/api/sessions/{session}/stop", params={"app_id": app.app_id}).raise_for_status()
    assert stopped.send().status_code == 429
    own = other.step(first)
    assert stopped.send().headers["X-RunGuard-Reason"] == "stopped"
    assert other.step(words()) == own != session
    app.admin.post(f"/api/sessions/{session}/resume", params={"app_id": app.app_id}).raise_for_status()
    assert stopped.step(words()) == session


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_an_opening_that_gets_empty_answers_is_stopped(app, upstream, format):
    answers = [Talk(app, upstream, format).send(Say("")) for _ in range(6)]
    assert [answer.headers.get("X-RunGuard-Reason") for answer in answers] == [None] * 4 + ["spiral"] * 2
    assert len({answer.headers[HEADER] for answer in answers}) == 1


def test_only_one_retry_follows_an_unanswered_opening(app, upstream):
    unanswered = Talk(app, upstream).send(Say("")).headers[HEADER]
    sessions = [Talk(app, upstream).step(words()) for _ in range(3)]
    assert sessions[0] == unanswered
    assert len(set(sessions)) == 3


def test_an_answer_that_the_client_has_only_in_part(app, upstream):
    talk, say = Talk(app, upstream), words(gate=threading.Event())
    upstream.script = lambda _: say
    asked = body("chat", [talk.first], stream=True)
    with app.http.stream("POST", ROUTES["chat"], json=asked) as answer:
        next(line for line in answer.iter_lines() if "ledger" in line)
    session = answer.headers[HEADER]
    wait_until(lambda: app.session(session)["checks"]["budget"]["holds"] == 0)
    talk.hear(Say(say.text[:10]))
    assert talk.step(words()) == session


def test_the_client_may_name_the_session_that_it_was_told(app, upstream):
    session = Talk(app, upstream).step(words(**DEAR))
    upstream.script = lambda _: Say(**DEAR)
    assert HEADER not in ask(app, "chat", session=session).headers
    assert app.session(session)["checks"]["budget"]["spent_usd"] == "0.82"


def test_a_known_conversation_costs_no_read(server, app, upstream, monkeypatch):
    talk, store, reads = Talk(app, upstream), server.services.state.usual, []
    talk.step(call())
    read = store.read
    monkeypatch.setattr(store, "read", lambda account, query: reads.append(query) or read(account, query))
    for say in (words(), call("call_0"), call(), words()):
        talk.step(say)
    assert [query for query in reads if any(app_of(server, app).uid in key for key in query.keys)] == []


def test_a_conversation_goes_on_while_the_store_is_away(server, app, upstream, monkeypatch):
    talk = Talk(app, upstream)
    session = talk.step(words())
    take_store_away(server, monkeypatch)
    assert {talk.step(say) for say in (call(), words(), words())} == {session}


def stored_links(server, app):
    async def scan():
        own, stores = app_of(server, app), server.services.state
        return [key async for keys in stores.usual.scan(own.account_id, links_of(own.uid)) for key in keys]

    return server.run(scan())


def test_links_expire(server, app, upstream):
    talk = Talk(app, upstream)
    session = talk.step(call())
    server.clock.advance(LINK_SECONDS + 1)
    server.run(server.services.state.sweep([]))
    assert stored_links(server, app) == []
    assert talk.step(words()) != session


def test_erasure_takes_the_links(any_server, upstream):
    app = any_server.new_app(**policy_for(upstream))
    ann, bob = (Talk(app, upstream, headers={"X-Customer-ID": name}) for name in ("ann", "bob"))
    kept = bob.step(call())
    bobs = stored_links(any_server, app)
    erased = ann.step(call())
    assert len(stored_links(any_server, app)) > len(bobs) > 0
    app.admin.delete(f"/api/apps/{app.app_id}/customers/ann").raise_for_status()
    assert sorted(stored_links(any_server, app)) == sorted(bobs)
    assert ann.step(words()) != erased
    assert bob.step(words()) == kept
