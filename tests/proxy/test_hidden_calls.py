"""Calls that a request does not show as a plain call with its result."""

import itertools

import pytest

from tests.proxy.agents import REFUSED, Agent, ask, calls, looping, orders, paging, user
from tests.support.upstream import Say

WORDS = ["cart", "tax", "stock", "mail", "login", "search", "export", "audit", "cache", "queue"]
SAME = ["cart"] * len(WORDS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def shell(n, word):
    call = {"type": "shell_call", "action": {"commands": [f"mkdir {word}"]}, "status": "completed"}
    output = [{"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    return call | ids(n), {"type": "shell_call_output", "call_id": f"c{n}", "output": output}


def patch(n, word):
    operation = {"type": "update_file", "path": f"{word}.py", "diff": f"-a\n+{word}"}
    call = {"type": "apply_patch_call", "operation": operation, "status": "completed"}
    return call | ids(n), {"type": "apply_patch_call_output", "call_id": f"c{n}", "status": "completed"}


def tool_search(n, word):
    call = {"type": "tool_search_call", "execution": "client", "arguments": {"query": word}}
    output = {"type": "tool_search_output", "execution": "client", "call_id": f"c{n}"}
    return call | ids(n), output | {"tools": [{"type": "function", "name": f"read_{word}"}]}


def null_ids(n, word):
    call = {"type": "function_call", "id": f"i{n}", "call_id": None, "name": "read", "arguments": f'"{word}"'}
    return call, {"type": "function_call_output", "call_id": None, "output": f"The {word} module."}


def denied(n, word):
    call = {"type": "mcp_approval_request", "id": f"i{n}", "server_label": "shop", "name": "read"}
    answer = {"type": "mcp_approval_response", "approval_request_id": f"i{n}", "approve": False}
    return call | {"arguments": f'{{"module": "{word}"}}'}, answer


def ids(n):
    return {"id": f"i{n}", "call_id": f"c{n}"}


def play(app, upstream, rounds, way, stream, session):
    """Each round is the response's items and the client's answer. Returns how many requests passed."""
    client, messages, more = Agent(app, "responses", session=session).client, [user()], {}
    for count, (items, answer) in enumerate(rounds):
        upstream.script = lambda request, items=items: Say(items=items)
        try:
            response = client.responses.create(model="gpt-4o", input=messages, stream=stream, **more)
        except REFUSED:
            return count
        response = list(response)[-1].response if stream else response
        if way == "chained":
            messages, more = [answer], {"previous_response_id": response.id}
        elif way == "references":
            messages += [*({"type": "item_reference", "id": item["id"]} for item in items), answer]
        else:
            messages += [*items, answer]
    return len(rounds)


@streamed_or_not
@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *itertools.product([shell, patch, tool_search], ["references"]),
        *itertools.product([shell, tool_search, null_ids], ["history", "chained"]),
    ],
)
def test_a_repeated_call_is_stopped_and_varied_ones_pass(app, upstream, kind, way, stream):
    for words, passed in ((SAME, 4), (WORDS, len(WORDS))):
        rounds = [([call], answer) for call, answer in itertools.starmap(kind, enumerate(words))]
        assert play(app, upstream, rounds, way, stream, words[1]) == passed


def test_references_without_a_session_stop_no_healthy_work(app, upstream):
    rounds = [([call], answer) for call, answer in itertools.starmap(shell, enumerate(WORDS))]
    assert play(app, upstream, rounds, "references", False, None) == len(WORDS)


@pytest.mark.parametrize("way", ["history", "chained"])
def test_asking_again_for_a_denied_call_is_a_loop(app, upstream, way):
    rounds = [([call], answer) for call, answer in itertools.starmap(denied, enumerate(SAME))]
    assert play(app, upstream, rounds, way, False, "s") <= 4


@streamed_or_not
@pytest.mark.parametrize("way", ["history", "chained"])
def test_approved_calls_are_judged_by_their_output(app, upstream, way, stream):
    for words, passed in ((SAME, 5), (WORDS, len(WORDS))):
        rounds, ran = [], []
        for n, word in enumerate(words):
            proposal, answer = denied(n, "inbox")
            rounds.append(([*ran, proposal], answer | {"approve": True}))
            report = {"type": "mcp_call", "id": f"m{n}", "approval_request_id": f"i{n}"}
            ran = [proposal | report | {"output": f"A mail about the {word}."}]
        assert play(app, upstream, rounds, way, stream, words[1]) == passed


def test_a_hosted_tool_search_is_not_taken_for_the_clients_call(app, upstream):
    hosted = {"type": "tool_search_call", "id": "t", "call_id": None, "execution": "server", "arguments": {}}
    rounds = [([hosted, call], answer) for call, answer in itertools.starmap(null_ids, enumerate(SAME))]
    assert play(app, upstream, rounds, "history", False, "s") == 4


@streamed_or_not
def test_a_thread_is_followed(app, upstream, stream):
    upstream.script = paging(8)
    agent = Agent(app, "messages", stream, chained=True)
    assert agent.run("List my orders.", orders) == "Done."

    upstream.script = looping
    with pytest.raises(REFUSED):
        agent.run()

    assert agent.statuses == [200] * 9 + [200, 200, 200, 200, 429]


def test_a_thread_goes_on_from_runguards_own_reply(proxied, upstream):
    upstream.script = looping
    agent = Agent(proxied(proxy_on_trip="reply"), "messages", chained=True)
    assert agent.run().startswith("RunGuard stopped this run.")

    upstream.script = paging(0)
    assert agent.run("Never mind.") == "Done."

    resumed = upstream.requests[-1].json
    assert "runguard" not in resumed["thread"]["previous_message_id"]
    assert resumed["messages"][0]["content"][0]["type"] == "tool_result"


@pytest.mark.parametrize(("progress", "last_status"), [(SAME, 429), (WORDS, 200)])
def test_the_wait_tool_may_repeat_until_nothing_has_changed_for_long(server, app, progress, last_status):
    def result(id, text, **more):
        return {"type": "tool_result", "tool_use_id": id, "content": text, **more}

    messages = [
        user(),
        *calls("messages", [("job", "build", {})]),
        user([result("job", "", status="running")]),
    ]
    statuses = []
    for n, word in enumerate(progress):
        news = [result(f"w{n}", "Done."), result("job", f"Building the {word}", status="running")]
        messages += [*calls("messages", [(f"w{n}", "wait", {"timeout_seconds": 240})]), user(news)]
        server.clock.advance(240)
        statuses.append(ask(app, "messages", messages).status_code)
    assert (statuses[:8], statuses[-1]) == ([200] * 8, last_status)
