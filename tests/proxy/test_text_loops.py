"""Loops with no native tool call, and the healthy conversations that look like them."""

import itertools
import json

import pytest
from aiohttp import web

from tests.proxy.agents import FORMATS, REFUSED, Agent, ask, results, turn, user
from tests.support.backends import wait_until
from tests.support.upstream import Say

every_format = pytest.mark.parametrize("format", FORMATS)
every_way = pytest.mark.parametrize(
    ("format", "stream"), [(format, stream) for format in FORMATS for stream in (False, True)]
)
WORDS = [
    "cart",
    "tax",
    "stock",
    "mail",
    "login",
    "search",
    "export",
    "audit",
    "cache",
    "queue",
    "price",
    "route",
]
THANKS = ["Thanks a lot, glad it worked!", "You are welcome!", "My pleasure. Thanks again!"]
SORRY = "Sorry, I cannot help with that."

# Each gives turn n: what the model says, and the user message that follows.
LOOPS = {
    "json": lambda n: (
        json.dumps({"thoughts": [f"Try the {WORDS[n]}"], "tool": "terminal", "args": {"code": "ls build"}}),
        "That is the message you sent last time.",
    ),
    "json and a clock": lambda n: (
        '{"tool": "terminal", "args": {"code": "ls build"}}',
        f"At 10:{n + 10}:07 the folder held nothing but the old logs.",
    ),
    "json with no tool": lambda n: (
        json.dumps({"reasoning": f"The {WORDS[n]} is next.", "click": 14}),
        "The page did not change.",
    ),
    "react": lambda n: (
        f"Thought: perhaps the {WORDS[n]}.\nAction: search\nAction Input: refund policy",
        "Observation: Returns are taken for 30 days.",
    ),
    "fenced code": lambda n: (
        f"I will look at the {WORDS[n]}.\n```bash\ncat notes.txt\n```",
        "<returncode>0</returncode>\n<output>Buy milk.</output>",
    ),
    "tags": lambda n: (
        f"<thinking>The {WORDS[n]}?</thinking><read_file><path>a.py</path></read_file>",
        "[read_file] Result: import os",
    ),
    "code with call ids": lambda n: (
        f"Thought: the {WORDS[n]}.\n<code>\nprint(stock)\n</code>\nCalling tools:\n"
        + str([{"id": f"call_{n}", "function": {"name": "python", "arguments": "print(stock)"}}]),
        f"Call id: call_{n}\nError:\nThe variable `stock` is not defined.",
    ),
    "thanks": lambda n: (THANKS[n % 3], THANKS[(n + 1) % 3]),
    "goodbyes in no order": lambda n: (THANKS[n * n % 7 % 3], ["Bye!", "bye", "Take care."][n * n % 5 % 3]),
    "empty answers and a nudge": lambda n: ("", "Your answer was empty. Go on."),
}
HEALTHY = {
    "continue": lambda n: (f"Part {n}: the {WORDS[n]} module checks {n * 3} records.", "continue"),
    "continue, with the same command in each part": lambda n: (
        f"Now edit the {WORDS[n]} module, and run:\n```\nmake test\n```",
        "next",
    ),
    "continue, with code": lambda n: (f"```python\nimport {WORDS[n]}\n```", "Good, please go on."),
    "a canned answer": lambda n: (SORRY, f"How do I reset my {WORDS[n]}?"),
    "a canned answer about numbers": lambda n: (SORRY, f"Where is order {1000 + n}?"),
    "one label": lambda n: ('{"label": "delivery"}', f"Review {n} came late."),
    "one tagged answer": lambda n: ("<answer>yes</answer>", f"Question: is {n * 2} even?"),
    "each question twice": lambda n: (f"It is in the {WORDS[n // 2]} menu.", f"And {WORDS[(n + 1) // 2]}?"),
    "thanks now and then": lambda n: (
        ("You are welcome!", f"And the {WORDS[n]}?") if n % 2 else (f"See {WORDS[n]}.", "Thanks!")
    ),
    "paging": lambda n: (
        f'Action: orders\nAction Input: {{"page": {n}}}',
        f"Observation: an order for the {WORDS[n]} team",
    ),
    "one action with new results": lambda n: ("Action: next_mail", f"Observation: a mail on {WORDS[n]}"),
    "writes with one receipt": lambda n: (
        json.dumps({"tool": "save_note", "args": {"name": WORDS[n], "text": f"Check the {WORDS[n]}."}}),
        "Observation: ok",
    ),
}


def converse(agent, upstream, script, turns=12):
    said = "Help me with the shop."
    for n in range(turns):
        answer, reply = script(n)
        upstream.script = lambda request, answer=answer: Say(answer)
        agent.say(said)
        said = reply


def history(script, turns):
    pairs = [script(n) for n in range(turns)]
    return [
        user(),
        *(m for text, reply in pairs for m in ({"role": "assistant", "content": text}, user(reply))),
    ]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("session", ["s", None])
def test_a_loop_in_text_is_stopped(app, upstream, loop, session):
    with pytest.raises(REFUSED, match="RunGuard stopped this run"):
        converse(Agent(app, "chat", session=session), upstream, LOOPS[loop], 10)
    assert len(upstream.requests) >= 3


@pytest.mark.parametrize("chat", HEALTHY)
def test_a_conversation_that_moves_on_passes(app, upstream, chat):
    agent = Agent(app, "chat")
    converse(agent, upstream, HEALTHY[chat])
    assert agent.statuses == [200] * 12


@every_way
@pytest.mark.parametrize("chained", [False, True])
def test_text_loops_are_stopped_in_every_format_and_a_person_goes_on(app, upstream, format, stream, chained):
    for loop, cause in (
        ("react", "same result|repeated earlier"),
        ("thanks", "only repeated earlier messages"),
    ):
        agent = Agent(app, format, stream, session=loop, chained=chained)
        with pytest.raises(REFUSED, match=cause):
            converse(agent, upstream, LOOPS[loop], 10)

        converse(agent, upstream, HEALTHY["continue"], 8)
        assert agent.statuses[-9:] == [429] + [200] * 8


def test_a_named_run_is_neither_used_up_nor_halted_by_text_turns(proxied):
    app, named = proxied(budget={"max_calls": 2}), {"X-Run-ID": "task"}
    statuses = [ask(app, "chat", history(LOOPS["react"], n), headers=named).status_code for n in range(9)]

    assert statuses == [200] * 4 + [429] * 5
    going_on = [*history(LOOPS["react"], 8), user("Look in the handbook.")]
    assert ask(app, "chat", going_on, headers=named).status_code == 200
    assert [run["calls"] for run in app.session()["runs"]] == [0]
    assert [event["tool_name"] for event in wait_until(app.events)] == ["search"]


def test_retries_of_a_text_turn_count_nothing(app):
    assert {ask(app, "chat", history(LOOPS["react"], 3)).status_code for _ in range(8)} == {200}


def test_the_policy_sets_how_often_text_may_repeat(proxied):
    lenient, shadow = proxied(spiral={"max_repeats": 7}), proxied(spiral={"mode": "shadow"})
    assert [ask(lenient, "chat", history(LOOPS["react"], n)).status_code for n in (7, 8)] == [200, 429]
    assert ask(shadow, "chat", history(LOOPS["thanks"], 9)).status_code == 200
    assert "only repeated earlier messages" in wait_until(shadow.events)[0]["detail"]


@pytest.mark.parametrize("in_text", [False, True])
def test_endless_polling_is_stopped_without_a_session(app, in_text):
    running = "Observation: the job is still running."
    messages = [user(), *(message for n in range(70) for message in turn("chat", n, running, "status"))]
    if in_text:
        messages = history(lambda n: ("Action: status", running), 70)
    assert ask(app, "chat", messages, session=None).status_code == 429


def test_a_program_that_answers_runguards_reply_stays_stopped(proxied, upstream):
    converse(Agent(proxied(proxy_on_trip="reply"), "chat"), upstream, LOOPS["react"])
    assert len(upstream.requests) == 4


def test_steps_kept_in_one_prompt_are_read_only_if_it_asks_for_the_next(app):
    steps = ["{}\n{}\n".format(*LOOPS["react"](n)) for n in range(4)]
    prompts = ["Question: refunds?\n" + "".join(steps[:count]) + "Thought:" for count in range(5)]
    assert [ask(app, "chat", [user(prompt)]).status_code for prompt in prompts] == [200] * 4 + [429]
    assert ask(app, "chat", [user("".join(steps) + "Grade this agent.")]).status_code == 200


@every_way
@pytest.mark.parametrize("way", ["history", "no session", "chained"])
def test_a_nudge_after_every_result_hides_no_loop(app, upstream, format, stream, way):
    def work(output):
        agent = Agent(
            app, format, stream, None if way == "no session" else output(1), chained=way == "chained"
        )
        _, calls = agent.say("Read my mail.")
        for n in range(9):
            agent.messages += results(format, [(id, output(n)) for id, _, _ in calls])
            _, calls = agent.say(f"Step {n} is done. Choose the next action.")

    upstream.script = lambda request: Say(calls=[("next_mail", {"folder": "inbox"})])
    work(lambda n: f"A mail about the {WORDS[n]}")
    with pytest.raises(REFUSED):
        work(lambda n: "A mail about lunch")


def test_a_screenshot_in_a_user_message_is_no_nudge(app):
    messages = [user()]
    for n in range(8):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,AAA{n}"}}
        messages += [*turn("chat", n, "ok", "scroll", down=1), user([image])]
        assert ask(app, "chat", messages).status_code == 200


def send_again(agent):
    agent.messages = []
    return agent.say("Summarise the release notes.")


@every_way
def test_empty_answers_to_one_request_are_stopped(app, upstream, format, stream):
    upstream.script = lambda request: Say("\n")
    agent = Agent(app, format, stream)

    with pytest.raises(REFUSED, match="with nothing 4 times in a row"):
        for _ in range(10):
            send_again(agent)

    assert len(upstream.requests) == 4
    agent.messages = []
    agent.say("List the release notes.")
    assert agent.statuses[-1] == 200


@every_way
@pytest.mark.parametrize("answers", [[Say("yes")], [Say(""), Say(""), Say("yes")], [Say("", [("now", {})])]])
def test_sampling_passes(app, upstream, format, stream, answers):
    answers = itertools.cycle(answers)
    upstream.script = lambda request: next(answers)
    agent = Agent(app, format, stream)
    for _ in range(9):
        send_again(agent)
    assert agent.statuses == [200] * 9


@every_format
@pytest.mark.parametrize("status", [200, 500])
def test_retries_after_provider_errors_pass(app, upstream, format, status):
    upstream.script = lambda request: web.json_response({"error": {"message": "Busy."}}, status=status)
    assert {ask(app, format).status_code for _ in range(8)} == {status}


def test_a_batch_of_empty_answers_and_cache_warming_pass(app, upstream):
    upstream.script = lambda request: Say("")
    assert {ask(app, "messages", [user(f"Typos in {word}?")]).status_code for word in WORDS} == {200}
    assert {ask(app, "messages", max_tokens=1).status_code for _ in range(8)} == {200}


def test_a_request_that_had_empty_answers_may_be_tried_again_later(server, app, upstream):
    upstream.script = lambda request: Say("")
    assert [ask(app, "chat").status_code for _ in range(6)] == [200] * 4 + [429] * 2
    server.clock.advance(301)
    assert ask(app, "chat").status_code == 200
