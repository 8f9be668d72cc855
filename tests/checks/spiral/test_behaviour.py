"""Settings, warnings, evidence, late results, polling, compaction and the bounds on state."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from runguard.policy import Policy, PolicyError
from tests.acceptance_cases import REPHRASED, calls, run
from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import MODULES, batches, clock, prose, rounds, token

SEARCH = ("search", "refund policy", "Refunds take five days.")
ASK = {"tool_name": "search", "tool_args": "refund policy"}
NEARLY = [
    "rotate expired api keys staging cluster",
    "rotate expired api keys staging cluster safely",
    "staging cluster quickly rotate expired api keys",
]


def statuses(bodies, **spiral):
    agent = Agent(**spiral)
    return [agent.send(body).checks["spiral"] for body in bodies]


def state_of(agent):
    (only,) = agent.session.runs.values()
    return only.states["spiral"]


@pytest.mark.parametrize("max_repeats", [2, 3, 5, 60])
@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize("sensitivity", ["cautious", "balanced", "eager"])
def test_an_unchanged_result_is_warned_at_max_repeats_and_refused_after(max_repeats, failed, sensitivity):
    seen = statuses(
        run(*[(*SEARCH, failed)] * (max_repeats + 1)), max_repeats=max_repeats, sensitivity=sensitivity
    )
    assert seen == ["passed"] * (max_repeats - 1) + ["warned", "tripped"]


@pytest.mark.parametrize(
    "before",
    [
        [("search", "refund policy", "Still indexing")],
        [("search", prose(n, 3), "No results.") for n in range(5)],
    ],
)
def test_the_count_holds_whatever_came_before(before):
    seen = statuses(run(*before, *[SEARCH] * 4))
    assert seen[-2:] == ["warned", "tripped"]
    assert "tripped" not in seen[:-1]


def test_more_repeats_also_give_a_cycle_more_laps():
    cycle = run(*[("read", "a", "x"), ("read", "b", "y")] * 20)
    assert Agent().first_refusal(cycle) < Agent(max_repeats=10).first_refusal(cycle)


def test_sensitivity_orders_the_stops():
    dead_end = run(*(("search", prose(n, 3), "No results.") for n in range(20)))
    eager, balanced, cautious = (
        Agent(sensitivity=name).first_refusal(dead_end) for name in ("eager", "balanced", "cautious")
    )
    assert eager < balanced < cautious


@pytest.mark.parametrize(
    ("spiral", "queries", "refused_at"),
    [
        ({}, NEARLY, 3),
        ({"threshold": 0.9}, NEARLY, None),
        ({"min_pairs": 1}, NEARLY, 2),
        ({"min_pairs": 1}, ["a query"] * 9, 2),
        ({"min_pairs": 6}, ["a query"] * 9, 4),
        ({"min_pairs": 10, "window": 6}, ["a query"] * 9, 5),
        ({"min_pairs": 45, "window": 10}, ["a query"] * 12, 10),
        ({"window": 2}, NEARLY, None),
        ({"threshold": 0.5}, ["api keys", "rotate api keys", "api keys rotate staging"], 3),
    ],
)
def test_the_window_follows_its_settings(spiral, queries, refused_at):
    assert Agent(**spiral).first_refusal(calls("search", *queries)) == refused_at


@pytest.mark.parametrize(
    "bad", [{"window": 1}, {"threshold": 1.5}, {"max_repeats": 0}, {"sensitivity": "high"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(PolicyError, match=f"spiral.{next(iter(bad))}"):
        Policy({"spiral": bad})


@pytest.mark.parametrize("names", [["search"], ["sea*"], "think, search"])
def test_ignored_tools_are_not_seen(names):
    assert set(statuses(run(*[SEARCH] * 9), ignore_tools=names)) == {"skipped"}


def test_an_ignored_tool_does_not_excuse_a_loop():
    steps = rounds(6, lambda n: [SEARCH, ("think", prose(n), prose(-n))])
    assert Agent(ignore_tools=["think"]).first_refusal(run(*steps)) == 7


def test_empty_arguments_are_real_arguments():
    assert Agent().first_refusal(calls("list", {}, {}, {})) == 3


def test_a_trip_explains_itself():
    agent = Agent()
    agent.first_refusal(calls("read", "a.py") + calls("search", *NEARLY))
    decision = agent.decisions[-1]
    assert decision.evidence["pattern"] == "similar_calls"
    assert decision.evidence["calls"] == [
        {"number": 2, "tool": "search", "similarity": 0.86},
        {"number": 3, "tool": "search", "similarity": 0.75},
        {"number": 4, "tool": "search", "similarity": 0.86},
    ]
    assert "calls 2 and 3" in decision.detail
    assert "Do not retry" in decision.detail


def test_no_text_is_kept_or_repeated():
    agent = Agent()
    agent.first_refusal(run(*[("search", {"q": "confidential merger"}, "classified answer")] * 5))
    kept = repr(agent.decisions).encode() + state_of(agent)
    assert not agent.decisions[-1].allowed
    assert not any(word in kept for word in (b"confidential", b"merger", b"classified"))


@pytest.mark.parametrize(
    "loop",
    [
        calls("shell", *["make all"] * 9),
        calls("shell", *REPHRASED),
        run(*[("shell", "make all", "Up to date")] * 9),
        run(*[("shell", "make all", "Up to date"), ("shell", "make check", "Fine")] * 9),
        run(*(("shell", f"{name} install jq", f"sh: {name}: command not found", True) for name in MODULES)),
        run(*(("shell", prose(n, 3), "Error: disk full", True) for n in range(20))),
    ],
)
@pytest.mark.parametrize("tool", ["shell", "ask_user"])
def test_a_change_of_course_is_allowed_after_a_refusal(loop, tool):
    agent = Agent()
    refused = {**loop[agent.first_refusal(loop) - 1], "results": []}
    assert not agent.send(refused).allowed
    assert agent.send({"tool_name": tool, "tool_args": "df -h /var"}).allowed


def test_rereading_a_file_to_explain_a_dead_end_is_not_part_of_it():
    read = ("read", "app.py", prose("app"))
    misses = [("edit", {"old": prose(n, 3)}, "Error: no match", True) for n in range(8)]
    assert statuses(run(read, *misses, read))[-2:] == ["warned", "passed"]


def test_progress_after_a_refusal_lets_the_call_through_again():
    agent = Agent()
    assert agent.first_refusal(run(*[SEARCH] * 4)) == 4
    assert agent.first_refusal([*run(("reindex", {}, "Rebuilt"), SEARCH)]) is None


def test_results_in_requests_of_their_own():
    bodies = [ASK, {"results": [{"output": "same"}]}] * 5
    assert Agent().first_refusal(bodies) == 7


@pytest.mark.parametrize(("changes", "refused_at"), [(False, 6), (True, None)])
def test_results_that_come_late_and_out_of_order(changes, refused_at):
    def answers(*numbers):
        return [{"call_id": str(n), "output": f"{n if changes else 0}% done"} for n in numbers]

    reports = [[], answers(0), [], answers(2), [], answers(4, 1, 3), []]
    bodies = [{**ASK, "call_id": str(n), "results": results} for n, results in enumerate(reports)]
    assert Agent().first_refusal(bodies) == refused_at


def test_arguments_decide_again_for_a_tool_whose_results_are_never_reported():
    bodies = [*run(("read", "a.py", "x = 1"), SEARCH), *[ASK] * 5]
    assert Agent().first_refusal(bodies) == 5


def test_a_loop_without_results_is_not_hidden_by_another_tools_results():
    def lap(n):
        return [*calls("clock", {}), {**ASK, "results": [{"tool": "clock", "output": clock(n)}]}]

    assert Agent().first_refusal(rounds(9, lap)) in range(5, 9)


def test_a_change_of_status_code_is_a_change():
    bodies = [{**ASK, "results": [{"status_code": code}]} for code in (200, 202, 202, 200, 200)]
    assert Agent().first_refusal(bodies) is None


def poll_each_minute(bodies, **spiral):
    agent = Agent(polling_tools=["status"], **spiral)
    for minute, body in enumerate(bodies):
        agent.now = minute * 60
        if not agent.send(body).allowed:
            assert agent.decisions[-2].warnings
            assert agent.decisions[-1].evidence["pattern"] == "polling"
            return minute
    return None


def test_declared_polling_is_bounded_in_time():
    pending = [("status", {"job": 1}, f"pending at {clock(n)}") for n in range(60)]
    assert poll_each_minute(run(*pending)) == 31
    assert poll_each_minute(run(*pending), max_polling_minutes=10) == 11
    assert poll_each_minute(calls("status", *[{"job": 1}] * 60)) == 31
    assert poll_each_minute([{"tool_name": "status"}] * 60) == 31


def test_declared_polling_starts_afresh_with_a_change_or_another_job():
    assert poll_each_minute(run(*(("status", {"job": 1}, f"stage {n // 25}") for n in range(90)))) is None
    assert poll_each_minute(run(*(("status", {"job": n // 25}, "pending") for n in range(90)))) is None


def test_pauses_between_declared_polls_are_part_of_the_wait():
    steps = [("status", {"job": 1}, "pending"), ("sleep", {"seconds": 60}, "")] * 30
    for bodies in (run(*steps), [{**body, "results": []} for body in run(*steps)]):
        agent = Agent(polling_tools=["status"])
        assert agent.first_refusal(bodies) is None
        agent.now = 240
        assert agent.first_refusal(bodies[:2]) is None


@pytest.mark.parametrize(("bodies", "allowed"), [(run(*[SEARCH] * 9), 3), ([ASK] * 9, 2)])
def test_a_compaction_allows_one_more_read(bodies, allowed):
    tokens = [40_000] * allowed + [9_000] * 9
    bodies = [{**body, "context": {"tokens": count}} for body, count in zip(bodies, tokens, strict=False)]
    assert Agent().first_refusal(bodies) == allowed + 2


def test_rereading_many_files_after_a_compaction():
    reads = [("read", name, prose(name)) for name in MODULES[:10]]
    bodies = [
        {**body, "context": {"tokens": 40_000 if n < 20 else 9_000}} for n, body in enumerate(run(*reads * 3))
    ]
    edits = [
        {**body, "context": {"tokens": 40_000 if n < 10 else 9_000}} for n, body in enumerate(run(*reads * 2))
    ]
    assert Agent().first_refusal(edits) is None
    assert Agent().first_refusal(bodies) is None


@pytest.mark.parametrize("size", [1, 4, 128])
def test_state_stays_small(size):
    agent = Agent()
    attempts = [
        [(token((n, i), 64) * 4, {"text": prose((n, i), 130)}, prose((i, n), 25)) for i in range(size)]
        for n in range(3 + 60 // size)
    ]
    for body in batches(*attempts):
        assert agent.send(body).allowed
        assert len(state_of(agent)) < 10 * 1024
    for body in batches(*attempts * (1 + 200 // (size * len(attempts))), results=False):
        agent.send(body)
        assert len(msgpack.encode(agent.session.runs)) < 16 * 1024


def test_state_does_not_grow_with_the_run():
    agent, sizes = Agent(), []
    for body in run(*(("read", {"path": f"src/{n}.py"}, prose(n, 100)) for n in range(600))):
        agent.send(body)
        sizes.append(len(state_of(agent)))
    assert max(sizes) < 1.15 * sizes[50] < 6 * 1024


@pytest.mark.parametrize("unit", ["word ", "字", "1", "a1", "1h ", "\n", ",", "# ", "/* ", "?t=", "id ", "ก"])
def test_huge_arguments_and_results_of_any_shape(unit):
    for length in (500, 2000, 16_000, 1 << 20):
        text = unit * (length // len(unit.encode()))
        assert Agent().first_refusal(run(*[("write", text, text)] * 5)) == 4


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(arguments=JSON.filter(lambda value: value not in (None, "")), output=JSON, failed=st.booleans())
def test_the_counts_hold_for_any_json(arguments, output, failed):
    assert Agent().first_refusal(calls("tool", *[arguments] * 4)) == 3
    assert Agent().first_refusal(run(*[("tool", arguments, output, failed)] * 5)) == 4


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_requests_gets_a_well_formed_answer(seed):
    rng = random.Random(seed)
    agent = Agent(
        polling_tools=["c"],
        ignore_tools=["d"],
        sensitivity=rng.choice(["eager", "balanced"]),
        min_pairs=1 + seed % 4,
    )
    for n in range(120):
        proposed = [
            {
                "tool_name": rng.choice("aaabcd"),
                "tool_args": rng.choice([None, {}, {"id": n % 3}, *REPHRASED[:4]]),
            }
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 10]))
        ]
        results = [
            {"output": rng.choice(["ok", "Not found", prose(n % 2)])} for _ in range(rng.choice([0, 1, 1, 3]))
        ]
        agent.now += rng.choice([1, 280])
        decision = agent.send({"tool_calls": proposed, "results": results if seed % 3 else []})
        for evidence in (decision.evidence, *(warning.evidence for warning in decision.warnings)):
            if evidence:
                numbers = [call["number"] for call in json.loads(json.dumps(evidence))["calls"]]
                assert len(numbers) > 1
                assert numbers == sorted(set(numbers))
        if decision.halt:
            agent.now += 300
