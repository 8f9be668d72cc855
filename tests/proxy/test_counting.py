"""Each call is counted once, whatever a client does to its history."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.agents import FORMATS, ask, calls, results, turn, user
from tests.support.backends import wait_until
from tests.support.upstream import Say

every_format = pytest.mark.parametrize("format", FORMATS)
STOPPED = [200, 200, 200, 200, 429]
_ids = itertools.count()


def flat(rounds):
    return [message for found in rounds for message in found]


def loop(format, count=4, id=None):
    return [turn(format, id or f"call_{next(_ids)}") for _ in range(count)]


def pages(format, count):
    return [
        turn(format, f"call_{next(_ids)}", f"Order {n}: item {n * 7}", "orders", page=n) for n in range(count)
    ]


def growing(rounds, opening=None, window=None):
    """The history of each request of a run."""
    return [
        [*(opening or [user()]), *flat(rounds[:count][-(window or len(rounds)) :])]
        for count in range(len(rounds) + 1)
    ]


def play(app, format, histories, **more):
    return [ask(app, format, history, **more).status_code for history in histories]


def counted(app):
    return [run["calls"] for run in app.session()["runs"] if run["calls"]]


@every_format
def test_ids_may_repeat_across_turns(app, format):
    assert play(app, format, growing(loop(format, id="call_0"))) == STOPPED


@every_format
@pytest.mark.parametrize("window", [1, 2, 3])
def test_a_loop_is_seen_through_a_sliding_window(app, format, window):
    assert play(app, format, growing(loop(format), window=window)) == STOPPED


@every_format
@pytest.mark.parametrize("window", [None, 1, 3])
def test_retries_and_trimming_count_nothing_twice(app, format, window):
    histories = growing(pages(format, 8), window=window)
    histories[1:] = [history for history in histories[1:] for _ in range(3)]
    assert set(play(app, format, histories)) == {200}
    assert counted(app) == [8]


def test_a_window_may_drop_the_users_message_and_cut_a_round_in_half(app):
    histories = [history[-5:] for history in growing(loop("chat"))]
    assert play(app, "chat", histories) == STOPPED


def test_a_cycle_with_repeating_ids_is_seen_through_a_window(app):
    rounds = [turn("chat", "call_0", f"The {tool} is unchanged.", tool) for tool in ("stock", "price")] * 6
    assert 429 in play(app, "chat", growing(rounds, window=2))


@every_format
def test_cleared_results_do_not_hide_a_loop_with_repeating_ids(app, format):
    cleared, whole = turn(format, "call_0", "[cleared]"), turn(format, "call_0")
    histories = [[user()], *([user(), *cleared * count, *whole] for count in range(4))]
    assert play(app, format, histories) == STOPPED


def test_a_summary_that_keeps_the_latest_rounds_continues_the_run(app):
    rounds = loop("chat")
    summary = [user("Summary: the user asks about refunds.")]
    histories = [*growing(rounds[:2]), summary + flat(rounds[1:3]), summary + flat(rounds[1:])]
    assert play(app, "chat", histories) == STOPPED


def test_late_retries_and_branches_are_no_loop(app):
    shared = loop("chat", 2)
    branches = [[user(), *flat(shared + loop("chat", 1))] for _ in range(4)]
    assert set(play(app, "chat", [*growing(shared), *growing(shared)[1:], *branches])) == {200}


@every_format
@pytest.mark.parametrize("session", ["s", None])
def test_a_refused_request_is_refused_again_under_one_event(app, upstream, format, session):
    histories = growing(loop(format))
    assert play(app, format, histories[:-1], session=session) == STOPPED[:-1]

    retries = [ask(app, format, histories[-1], session) for _ in range(5)]

    assert {retry.status_code for retry in retries} == {429}
    assert len({retry.text for retry in retries}) == 1
    assert len(upstream.requests) == 4
    assert len(wait_until(app.events)) == 1


def test_a_refused_request_passes_once_the_policy_allows_it(app, upstream):
    histories = growing(loop("chat"))
    assert play(app, "chat", histories) == STOPPED

    app.set_policy(openai_upstream=upstream.url, spiral={"max_repeats": 5})

    assert ask(app, "chat", histories[-1]).status_code == 200
    assert counted(app) == [4]


@pytest.mark.parametrize("session", ["s", None])
def test_an_agent_may_change_course_after_a_refusal(app, session):
    rounds = loop("chat") + pages("chat", 1)
    assert play(app, "chat", growing(rounds), session=session) == [*STOPPED, 200]


@every_format
@pytest.mark.parametrize("session", ["s", None])
def test_a_fourth_call_whose_result_has_changed_is_no_loop(app, format, session):
    states = ["The job is still running."] * 3 + ["The job has finished, and the report is ready."]
    rounds = [turn(format, number, state, "job_status", job="nightly") for number, state in enumerate(states)]
    assert play(app, format, growing(rounds), session=session) == [200] * 5
    assert app.events() == []


@every_format
@pytest.mark.parametrize("id", [None, "call_0"])
@pytest.mark.parametrize("keeps_history", [False, True])
def test_the_same_words_from_the_user_start_a_new_run(app, format, id, keeps_history):
    first = growing(loop(format, id=id))
    assert play(app, format, first) == STOPPED

    earlier = [*first[-1], {"role": "assistant", "content": "I am stuck."}] if keeps_history else []
    assert play(app, format, growing(loop(format, id=id), [*earlier, user()])) == STOPPED
    wait_until(lambda: len(app.events()) == 2)


@every_format
@pytest.mark.parametrize("session", ["s", None])
def test_old_runs_in_a_history_seen_for_the_first_time_trip_nothing(app, format, session):
    old = [user(), *flat(loop(format, 9)), {"role": "assistant", "content": "I am stuck."}]
    assert ask(app, format, [*old, user("Thanks."), *flat(loop(format, 2))], session).status_code == 200
    assert ask(app, format, [*old, user("Go on."), *flat(loop(format, 4))], session).status_code == 429


def test_a_long_history_counts_against_max_calls(proxied):
    app = proxied(budget={"max_calls": 60})
    rounds = pages("chat", 61)
    assert ask(app, "chat", [user(), *flat(rounds[:60])], None).status_code == 200
    assert ask(app, "chat", [user(), *flat(rounds)], None).json()["reason"] == "budget"


def test_side_requests_and_sub_agents_neither_hide_a_loop_nor_join_it(app):
    statuses = []
    for history in growing(loop("chat"), window=2):
        statuses.append(ask(app, "chat", history, system="You are the main agent.").status_code)
        assert ask(app, "chat", [*history, user("Give this chat a title.")]).status_code == 200
        assert play(app, "chat", growing(loop("chat", 2)), system="You are a helper.") == [200] * 3
    assert statuses == STOPPED


def test_parallel_conversations_on_one_task_are_kept_apart(app):
    conversations = [growing(loop("chat", 2)) for _ in range(40)]
    with ThreadPoolExecutor(8) as pool:
        for histories in zip(*conversations, strict=True):
            assert set(pool.map(lambda history: ask(app, "chat", history).status_code, histories)) == {200}
    assert app.session()["checks"]["budget"]["holds"] == 0


@every_format
def test_parallel_calls_are_one_attempt(app, format):
    def batch(number, cities):
        made = [(f"{number}-{city}", "weather", {"city": city}) for city in cities]
        return calls(format, made) + results(format, [(id, f"Rain in {id[2:]}.") for id, _, _ in made[::-1]])

    cities = ["Oslo", "Lima", "Pune", "Kyiv", "Graz"]
    assert play(app, format, growing([batch(number, cities) for number in range(4)])) == STOPPED
    assert counted(app) == [15]


def test_other_patterns_of_the_spiral_check_are_refused_too(app):
    queries = ["refund policy", "policy on refunds", "the refund policy", "refund policy details"] * 2
    rounds = [turn("chat", n, "No results found.", query=query) for n, query in enumerate(queries)]
    assert 429 in play(app, "chat", growing(rounds))


def with_text(found, text):
    return [found[0], user([*found[1]["content"], {"type": "text", "text": text}])]


@pytest.mark.parametrize("session", ["s", None])
def test_a_frameworks_text_beside_results_starts_no_run(app, session):
    nudged = [with_text(found, f"Step {n}. Keep going.") for n, found in enumerate(loop("messages"))]
    assert play(app, "messages", growing(nudged), session=session) == STOPPED

    rounds = loop("messages")
    rounds[2] = with_text(rounds[2], "<reminder>Keep your list up to date.</reminder>")
    assert play(app, "messages", growing(rounds), session=session) == STOPPED


@pytest.mark.parametrize("session", ["s", None])
def test_the_users_words_beside_results_start_a_run(app, session):
    rounds = loop("messages")
    assert play(app, "messages", growing(rounds), session=session) == STOPPED

    opening = [user(), *flat(rounds[:3]), *with_text(rounds[3], "I have fixed the index. Try again.")]
    assert play(app, "messages", growing(loop("messages"), opening), session=session) == STOPPED


def test_screenshots_are_compared_by_their_content(app):
    def look(number, pixels):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": pixels}}
        return turn("messages", number, [image], "screenshot", display=1)

    assert play(app, "messages", growing([look(n, f"AAA{n}" * 999) for n in range(12)])) == [200] * 13
    assert play(app, "messages", growing([look(n, "AAAA" * 999) for n in range(4)]), session="t") == STOPPED


def test_legacy_function_calls_and_broken_arguments_are_read(app):
    found = [
        {"role": "assistant", "function_call": {"name": "search", "arguments": '{"query": "refund'}},
        {"role": "function", "name": "search", "content": "Returns are taken for 30 days."},
    ]
    assert play(app, "chat", growing([found] * 4)) == STOPPED


def test_a_run_id_names_the_run_and_survives_a_users_message(app):
    rounds, named = loop("chat"), {"X-Run-ID": "order-7"}
    histories = growing(rounds[:2])
    histories += growing(rounds[2:], [*histories[-1], user("Keep going.")])
    assert play(app, "chat", histories, headers=named) == [200] * 5 + [429]
    assert [run["run_id"] for run in app.session()["runs"]] == ["order-7"]


def test_users_with_no_session_share_nothing(app):
    for _ in range(3):
        assert play(app, "chat", growing(loop("chat")), session=None) == STOPPED
    wait_until(lambda: len(app.events()) == 3)
    assert len({event["session_id"] for event in app.events()}) == 3
    assert ask(app, "chat", session=None).headers["X-RunGuard-Session"].startswith("auto-")
    assert "X-RunGuard-Session" not in ask(app, "chat").headers


@pytest.mark.parametrize("anchor", ["previous_response_id", "conversation"])
def test_a_chained_request_may_be_retried(app, upstream, anchor):
    upstream.script = lambda request: Say(calls=[("search", {"query": "refund policy " * 999})])
    more = {"conversation": "conv_1"} if anchor == "conversation" else {}
    response, statuses = ask(app, "responses", **more), []
    while response.status_code == 200 and len(statuses) < 30:
        answer = response.json()
        outputs = results("responses", [(answer["output"][1]["call_id"], "Returns are taken for 30 days.")])
        for _ in range(2):
            response = ask(app, "responses", outputs, **more or {anchor: answer["id"]})
            statuses.append(response.status_code)
    assert statuses == [200] * 6 + [429] * 2
    assert counted(app) == [3]


@every_format
def test_odd_messages_are_left_for_the_provider_to_judge(app, upstream, format):
    odd = [None, 7, "text", [], {}, {"role": []}, {"role": "tool"}, {"role": "user", "content": {"a": [1]}}]
    odd += [
        {
            "role": "assistant",
            "tool_calls": [None, {"function": 3, "id": []}],
            "content": [4, {"type": "tool_use"}],
        }
    ]
    odd += [
        {"type": "function_call", "call_id": None},
        {"type": "function_call_output"},
        {"type": [], "role": "tool"},
    ]
    odd += [{"role": "user", "content": [{"type": "tool_result", "content": [None, {"text": 3}]}]}]
    for messages in (odd, odd[::-1], {"a": 1}, 5, []):
        assert app.http.post(
            f"/v1/{format.replace('chat', 'chat/completions')}",
            content=json.dumps(
                {"model": [], "messages": messages, "input": messages, "max_tokens": "x", "n": -1}
            ),
            headers={"X-Session-ID": "s"},
        ).is_success
    assert len(upstream.requests) == 5


@every_format
def test_ids_made_from_positions_do_not_join_two_tasks(app, format):
    assert play(app, format, growing([turn(format, n) for n in range(3)])) == [200] * 4
    other = [*pages(format, 2), turn(format, 2), turn(format, 3)]
    assert play(app, format, growing(other, [user("List my orders.")])) == [200] * 5
    assert counted(app) == [4, 3]
