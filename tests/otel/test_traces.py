"""A trace gives the same bill and the same verdict, however its spans arrive."""

import itertools
import random

import msgspec
import pytest

from runguard.engine import MemorySession
from runguard.otel.traces import Trace
from tests.otel.spans import model, span, tool


def steps_of(*batches):
    """The trace is stored between batches, as the door stores it."""
    trace, steps = Trace(), []
    for batch in batches:
        steps += trace.add(batch)
        trace = msgspec.msgpack.decode(msgspec.msgpack.encode(trace), type=Trace)
    return steps


def singly(spans):
    return steps_of(*([one] for one in spans))


def tokens(steps):
    return sum(step.usage.input_tokens + step.usage.output_tokens for _, step in steps if step.usage)


def rounds(steps):
    return [[call.tool for call in step.calls] for _, step in steps if step.calls]


def trip(steps):
    session = MemorySession()
    return next(filter(None, (session.decide(step, at).decision.reason for at, step in steps)), None)


def agent_over_its_calls():
    usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 200}
    agent = span({"gen_ai.operation.name": "invoke_agent"} | usage, 0, 9)
    return [agent, model(1, parent=agent), model(2, parent=agent)], 240


def three_layers():
    outer = model(0, 9, name="call_llm")
    middle = model(1, 8, parent=outer, name="generate_content")
    return [outer, middle, model(2, 7, parent=middle, name="GenerateContent")], 120


def model_span_that_sums_its_retries():
    outer = model(0, 9, tokens=(200, 40), name="completion")
    return [outer, model(1, parent=outer), model(2, parent=outer)], 240


def callbacks_beside_the_sdk_in_parallel():
    dated = {"gen_ai.response.model": "gpt-4o-2024-08-06"}
    sdk = [model(1, 5, scope="sdk", more=dated), model(1.1, 5.1, scope="sdk", more=dated)]
    return [*sdk, model(0.9, 5.2), model(1, 5.3)], 240


def equal_calls_in_parallel():
    return [
        model(0, 9),
        model(1, 8),
        model(2, 7, name="mini", more={"gen_ai.request.model": "gpt-4o-mini"}),
    ], 360


def different_answers_in_different_layers():
    return [model(0, 9, name=name, more={"gen_ai.response.id": name}) for name in ("one", "two")], 240


@pytest.mark.parametrize(
    "shape",
    [
        agent_over_its_calls,
        three_layers,
        model_span_that_sums_its_retries,
        callbacks_beside_the_sdk_in_parallel,
        equal_calls_in_parallel,
        different_answers_in_different_layers,
    ],
)
def test_each_model_call_is_charged_once_in_any_order(shape):
    spans, total = shape()
    assert tokens(steps_of(spans * 2, spans)) == total
    for order in itertools.permutations(spans):
        assert tokens(singly(order * 2)) == total


def test_a_model_call_that_a_tool_makes_inside_another_is_its_own():
    outer = model(0, 9)
    helper = tool(1, 8, parent=outer)
    assert tokens(steps_of([outer, helper, model(2, 7, parent=helper, tokens=(5, 5))])) == 130


def test_layers_fill_each_others_gaps():
    outer = model(
        0, 9, name="outer", more={"gen_ai.response.id": "r1", "gen_ai.usage.cache_read.input_tokens": 60}
    )
    [(_, step)] = steps_of([outer, model(1, parent=outer)])
    assert (step.usage.response_id, step.usage.cached_input_tokens) == ("r1", 60)


def test_a_tool_call_that_two_layers_report_is_one_call():
    spans = [tool(0, 9, scope="framework"), tool(1, 8, scope="mcp", args=None)]
    assert [call.args for _, step in steps_of(spans) for call in step.calls] == [{"q": "x"}]
    assert rounds(singly(spans)) == [["search"]]


def test_calls_are_one_round_if_they_overlap_or_one_answer_asked_for_them():
    spans = [tool(0, 2, "a"), tool(1, 3, "b"), tool(4, 5, "c"), model(6, proposes=2)]
    spans += [tool(7, tool="d"), tool(8, tool="e"), tool(9, tool="f")]
    assert rounds(steps_of(spans[::-1])) == [["a", "b"], ["c"], ["d", "e"], ["f"]]


def test_a_sub_agents_calls_are_no_part_of_the_round_that_started_it():
    helper = tool(0, 9, "helper")
    steps = steps_of([tool(1, tool="a", parent=helper), tool(2, tool="b", parent=helper), helper])
    assert rounds(steps) == [["helper"], ["a"], ["b"]]
    assert [at for at, _ in steps] == [0, 1, 1.5, 2, 2.5, 9]


@pytest.mark.parametrize(
    "spans",
    [[tool(at / 10, 5 + at) for at in range(6)], [model(0, proposes=6), *(tool(at) for at in range(1, 7))]],
    ids=["side by side", "in turn"],
)
def test_one_round_of_equal_calls_is_judged_once_though_it_comes_in_pieces(spans):
    assert sum(step.judged for _, step in singly(spans) if step.calls) == 1


@pytest.mark.parametrize("tools", [["search"], ["search", "open"]])
def test_a_loop_trips_in_any_order(tools):
    spans = [tool(at, tool=name) for at, name in enumerate(tools * 12)]
    for order in (spans, spans[::-1], *(random.Random(seed).sample(spans, len(spans)) for seed in range(10))):
        assert trip(steps_of(order)) == trip(singly(order)) == "spiral"


def test_disorder_does_not_make_a_loop_of_healthy_work():
    edits = [
        tool(2 * n, tool="edit", args=f'{{"file": "{name}.py"}}', result=name)
        for n, name in enumerate("abcdefgh")
    ]
    tests = [tool(2 * n + 1, tool="test", result="8 passed") for n in range(8)]
    assert trip(steps_of(edits + tests)) is None
    for seed in range(10):
        shuffled = random.Random(seed).sample
        assert trip(singly(shuffled(edits, 8) + shuffled(tests, 8))) is None


WORDS = (  # noqa: SIM905
    "quick brown fox jumps over lazy dogs while seven wizards brew potent elixirs under pale moonlight near "
    "ancient ruins where travellers often rest before crossing frozen rivers towards distant northern cities"
).split()


@pytest.mark.parametrize("has_arguments", [True, False])
def test_content_that_is_not_recorded_makes_no_loop(has_arguments):
    spans = [tool(at, args=word if has_arguments else None, result=None) for at, word in enumerate(WORDS)]
    assert trip(steps_of(spans)) is None


@pytest.mark.parametrize("has_arguments", [True, False])
def test_failures_among_successes_that_are_not_recorded_make_no_streak(has_arguments):
    spans = [
        tool(
            at,
            args=word if has_arguments else None,
            result=None,
            error=None if at % 3 else "HTTP 503 Service Unavailable",
        )
        for at, word in enumerate(WORDS)
    ]
    assert trip(steps_of(spans)) is None


def test_the_first_step_alone_starts_the_run_and_the_outermost_span_names_the_flow():
    asked = {
        "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Find it."}]}]'
    }
    agent = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "finder"}, 0, 9)
    steps = steps_of([model(2, more=asked), model(1, more=asked), agent], [model(3, more=asked)])
    assert [step.start and step.start.prompt for _, step in steps] == ["Find it.", None, None]
    assert steps[0].step.flow == "finder"


def test_what_is_kept_is_bounded_and_holds_no_text():
    trace = Trace()
    for batch in range(6):
        trace.add([tool(batch * 512 + at, args="a secret") for at in range(512)])
    stored = msgspec.msgpack.encode(trace)
    assert len(stored) < 32_000
    assert b"secret" not in stored and b"search" not in stored
