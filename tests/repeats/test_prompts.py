"""Repeated runs at the doors that see a prompt."""

import itertools
import uuid

import pytest

from tests.proxy.agents import FORMATS, REFUSED, Agent, ask, turn, user
from tests.repeats.runs import NOTE, TOPICS
from tests.support.upstream import Say

every_way = pytest.mark.parametrize(("format", "stream"), list(itertools.product(FORMATS, (False, True))))
DENIED = "connect: permission denied for role builder"


def first_refused(attempts):
    for n, attempt in enumerate(attempts, 1):
        try:
            attempt()
        except REFUSED:
            return n
    return None


def follows(upstream, *answers):
    answers = iter(answers)
    upstream.script = lambda request: next(answers)


def task(app, upstream, prompt, output=DENIED, format="chat", stream=False, session=None, **more):
    def attempt():
        follows(upstream, Say(calls=[("bash", {"command": "make migrate"})]), Say(f"Sorry, {uuid.uuid4()}"))
        Agent(app, format, stream, session or uuid.uuid4().hex, **more).run(prompt, lambda *_: output)

    return attempt


@every_way
def test_a_doomed_task_is_refused_at_its_first_request(proxied, upstream, format, stream):
    app = proxied(spiral={"max_repeated_runs": 2})
    stamped = (
        task(
            *(
                app,
                upstream,
                f"[2026-03-02 06:{n:02}] Migrate billing (attempt {n}, request id a{n}b).",
                DENIED,
            ),
            *(format, stream),
            system=f"You run jobs. It is 06:{n:02}:10.",
        )
        for n in range(9)
    )

    assert first_refused(stamped) == 4
    assert len(upstream.requests) == 6
    assert first_refused([task(app, upstream, "Migrate login.", DENIED, format, stream)]) is None


def test_another_number_or_other_instructions_make_another_task(proxied, upstream):
    app = proxied(spiral={"max_repeated_runs": 2})
    assert first_refused(task(app, upstream, f"Refund order id {5120 + n}.") for n in range(6)) is None
    assert (
        first_refused(task(app, upstream, "Begin.", system=f"Migrate {name}.") for name in TOPICS[:6]) is None
    )


def test_one_success_clears_it(proxied, upstream):
    app = proxied(spiral={"max_repeated_runs": 3})
    outputs = [DENIED, DENIED, "Migrated."] * 3
    assert first_refused(task(app, upstream, "Migrate.", output, session="s") for output in outputs) is None


def test_the_same_request_may_be_sent_again_after_the_pause(server, proxied, upstream):
    attempt = task(proxied(spiral={"max_repeated_runs": 2}), upstream, "Migrate.", session="s")
    assert first_refused([attempt] * 5) == 3
    server.clock.advance(301)
    assert first_refused([attempt] * 5) == 2


@pytest.mark.parametrize("envelope", ["[job {id}] attempt {n}, 06:{n:02}.", "[{id}]", "task_id={id}"])
def test_a_schedulers_job_id_is_no_part_of_the_task(proxied, upstream, envelope):
    app = proxied(spiral={"max_repeated_runs": 2})
    prompts = (f"{envelope.format(id=uuid.uuid4(), n=n)} Migrate billing." for n in range(9))
    attempts = (task(app, upstream, prompt, f"{DENIED} (request id {uuid.uuid4()})") for prompt in prompts)
    assert first_refused(attempts) == 4


def test_a_job_id_that_a_call_uses_is_the_subject(proxied, upstream):
    app, doomed = proxied(spiral={"max_repeated_runs": 2}), uuid.uuid4()

    def job(name, output=DENIED):
        def attempt():
            follows(upstream, Say(calls=[("bash", {"command": f"jobs run {name} now"})]), Say("Over."))
            Agent(app, "chat", False, "s").run(f"Process job {name}.", lambda *_: output)

        return attempt

    assert first_refused(job(uuid.uuid4()) for _ in range(5)) is None
    assert first_refused([job(doomed), job(uuid.uuid4(), "Done.")] * 4) == 5
    assert first_refused([job(uuid.uuid4())]) is None


def test_a_task_that_fails_at_a_call_which_might_have_been_its_last(proxied, upstream):
    app = proxied(spiral={"max_repeated_runs": 2})

    def attempt():
        follows(upstream, Say(calls=[("send_report", {"to": "ops"})]), Say("It failed."))
        Agent(app, "chat", False, "s").run("Send the report.", lambda *_: DENIED)

    assert first_refused([attempt] * 5) == 3


def walk(app, upstream, session, last, args=None, **more):
    """Four requests of one run. Returns whether all passed."""
    history = [user("Why has order 5120 not shipped?")]
    for n, topic in enumerate(TOPICS[:4]):
        follows(upstream, Say("", [(last, args or {}) if n == 3 else ("look", {"at": topic})]))
        if ask(app, "chat", history, session, **(more if n == 3 else {})).status_code != 200:
            return False
        history += turn("chat", uuid.uuid4().hex, f"The {topic} is fine.", "look", at=topic)
    return True


@pytest.mark.parametrize(
    ("last", "more", "passed"),
    [
        ("look", {}, 3),
        ("get_report", {}, 3),
        ("final_answer", {}, 5),
        ("slack_notify", {}, 5),
        ("ShippingStatus", {}, 5),
        ("bericht", {"args": {"order": 5120, "late": True, "cause": "no pickup"}}, 5),
        ("look", {"tool_choice": "required"}, 5),
    ],
)
def test_runs_that_never_answer(proxied, upstream, last, more, passed):
    app = proxied(spiral={"max_repeated_runs": 3})
    assert sum(walk(app, upstream, "s", last, **more) for _ in range(5)) == passed


@pytest.mark.parametrize(("pause", "passed"), [(10, 3), (60, 8), (900, 8)])
def test_a_job_that_stops_at_a_tool_is_a_loop_only_if_retried_at_once(
    server, proxied, upstream, pause, passed
):
    app, outcomes = proxied(spiral={"max_repeated_runs": 3}), []
    for _ in range(8):
        server.clock.advance(pause)
        outcomes.append(walk(app, upstream, "s", "look"))
    assert sum(outcomes) == passed


def test_visitors_whose_runs_are_all_under_way_pass(proxied, upstream):
    app, history = proxied(spiral={"max_repeated_runs": 2}), [user("When are you open?")]
    upstream.script = lambda request: Say("", [("look", {})])
    for topic in TOPICS[:5]:
        assert {ask(app, "chat", history, f"visitor-{n}").status_code for n in range(6)} == {200}
        history += turn("chat", topic, f"The {topic} desk opens at nine.", "look", at=topic)
    assert ask(app, "chat", history[:1], "late").status_code == 200


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize(
    ("prompt", "result", "pause", "is_loop"),
    [
        ("Go on (turn {n} of 50).", "The goal needs a sign-off.", 0, True),
        ("Go on.", "Step {n} is done.", 0, False),
        ("Check the service. It is {n}:30 UTC.", "web: up", 0, False),
        ("Check the service, run {n}.", "web: up", 60, False),
    ],
)
def test_being_told_to_go_on(server, proxied, upstream, chained, prompt, result, pause, is_loop):
    agent = Agent(proxied(spiral={"max_repeated_runs": 3}), "responses", chained=chained)

    def attempt(n):
        server.clock.advance(pause)
        follows(upstream, Say(calls=[("get_goal", {})]), Say(f"I have looked at the {TOPICS[n]}."))
        agent.run(prompt.format(n=n), lambda *_: result.format(n=n))

    assert first_refused(lambda n=n: attempt(n) for n in range(7)) == (5 if is_loop else None)


def test_a_prompt_that_quotes_the_agents_own_comment(proxied, upstream):
    app = proxied(spiral={"max_repeated_runs": 3})

    def attempt(n):
        follows(upstream, Say(calls=[("add_comment", {"issue": "OPS-12", "body": NOTE})]), Say())
        Agent(app, "messages").run(f"Comment {7000 + n} on OPS-12: {NOTE}", lambda *_: "ok")

    assert first_refused(lambda n=n: attempt(n) for n in range(9)) == 5
    assert len(upstream.requests) == 8


def hook(app, session, event, **fields):
    body = {"hook_event_name": event, "session_id": session, "cwd": "/shop", **fields}
    return app.http.post("/api/hooks/claude-code", json=body).json()


@pytest.mark.parametrize("works_every", [2, 99])
def test_claude_code(proxied, works_every):
    app, call = (
        proxied(spiral={"max_repeated_runs": 2}),
        {"tool_name": "Bash", "tool_input": {"command": "make"}},
    )
    answers = []
    for n in range(1, 7):
        answers.append(hook(app, f"s{n}", "UserPromptSubmit", prompt="Migrate billing.").get("decision"))
        if hook(app, f"s{n}", "PreToolUse", **call).get("hookSpecificOutput", {}).get("permissionDecision"):
            answers[-1] += " and deny"
        elif n % works_every:
            hook(app, f"s{n}", "PostToolUseFailure", error=DENIED, **call)
        else:
            hook(app, f"s{n}", "PostToolUse", tool_response={"stdout": "Migrated."}, **call)
    assert answers == ([None] * 6 if works_every == 2 else [None] * 3 + ["block and deny"] * 3)


@pytest.mark.parametrize(("output", "blocked"), [(DENIED, 3), ("Migrated.", 0)])
def test_litellm(proxied, output, blocked):
    app, actions = proxied(spiral={"max_repeated_runs": 2}), []
    for n in range(6):
        history = [user("Migrate billing.")]
        for added in (
            [],
            *(turn("chat", f"{n}{at}", f"{at} is read", at=at) for at in "abc"),
            turn("chat", n, output),
        ):
            history += added
            body = {"input_type": "request", "structured_messages": history, "litellm_trace_id": f"job-{n}"}
            answer = app.http.post("/api/hooks/litellm/beta/litellm_basic_guardrail_api", json=body)
            actions.append(answer.json()["action"])
            if actions[-1] != "NONE":
                break
    assert actions.count("BLOCKED") == blocked
