"""Real OpenAI Agents runs on a scripted model."""

import asyncio
import gc
import uuid
import weakref
from decimal import Decimal

import pytest
from agents import Agent, RunConfig, Runner, ShellTool, Usage, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall

from runguard.client import ConfigurationError, RunGuard, Tripped
from runguard.client.openai_agents import RunGuardHooks, report_tool_error, tool_guardrail
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL

set_tracing_disabled(True)

REFUND = [("search", {"query": "refund policy"})]


def saying(*steps, tokens=1000):
    """Each step is an answer, or a list of tool calls."""

    def output(step):
        if isinstance(step, str):
            return [assistant_message(step)]
        return [
            function_call(*call, call_id=uuid.uuid4().hex) if isinstance(call, tuple) else call
            for call in step
        ]

    usage = Usage(1, input_tokens=tokens, output_tokens=10) if tokens else Usage()
    model = ScriptedModel([ModelStep(output(step), usage) for step in steps])
    model.model = "gpt-4o"
    return model


def looping(calls=REFUND):
    return saying(*[calls] * 30)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def build(ran):
    def search(query: str) -> str:
        ran.append(query)
        return "No results." if "refund" in query else f"An article on {query}."

    def build(model, steer=False, name="Support"):
        tool = function_tool(search, tool_input_guardrails=[tool_guardrail] if steer else None)
        return Agent(name, model=model, tools=[tool])

    return build


@pytest.fixture
def hooks(guard):
    return RunGuardHooks(guard, session_id="chat-1")


async def run(agent, hooks, streamed=False, **options):
    if not streamed:
        return await Runner.run(agent, "Refund?", hooks=hooks, max_turns=25, **options)
    result = Runner.run_streamed(agent, "Refund?", hooks=hooks, max_turns=25, **options)
    async for _ in result.stream_events():
        pass
    return result


async def stopped(*arguments, **options):
    with pytest.raises(Tripped) as raised:
        await run(*arguments, **options)
    return raised.value


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("steer", "model_calls"), [(False, 4), (True, 6)])
async def test_a_loop_is_stopped(build, hooks, ran, app, streamed, steer, model_calls):
    model = looping()
    trip = await stopped(build(model, steer), hooks, streamed)
    assert (len(model.calls), len(ran), trip.decision.halt) == (model_calls, 3, steer)
    assert trip.run_data.new_items
    wait_until(app.events)
    assert app.events(session_id="chat-1")[0]["id"] == trip.decision.event_id


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_healthy_run_finishes_and_is_reported(build, hooks, relay, app, streamed):
    script = [[("search", {"query": topic})] for topic in ("shipping", "warranty", "returns")]
    assert (await run(build(saying(*script, "30 days.")), hooks, streamed)).final_output == "30 days."
    assert len(relay.results()) == 3 and len(set(relay.sent("run_id"))) == 1
    assert relay.sent("context") == [{"tokens": 1000, "agent": "Support", "automatic": True}] * 4
    assert Decimal(app.guard("chat-1", call_count=0).json()["budget"]["spent_usd"]) == Decimal("0.0104")


async def test_with_the_guardrail_a_refused_model_may_change_course(build, hooks, ran):
    model = saying(*[REFUND] * 4, [("search", {"query": "returns"})], "30 days.")
    assert (await run(build(model, steer=True), hooks)).final_output == "30 days."
    assert "Do not retry" in model.calls[4].input[-1]["output"]
    assert ran == ["refund policy"] * 3 + ["returns"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "call",
    [("no_such_tool", {"query": "refund"}), ("search", '{"query": "ref')],
    ids=["unknown", "malformed"],
)
async def test_calls_that_reach_no_tool_are_reported_as_errors_and_stopped(
    build, hooks, relay, ran, call, streamed
):
    model = looping([call])
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    await stopped(build(model), hooks, streamed, run_config=config)
    assert len(model.calls) <= 6 and ran == []
    results = relay.results()
    assert len({result["call_id"] for result in results}) == len(results) >= 2
    assert all(result["error"] for result in results)


async def test_parallel_calls_are_one_attempt(build, hooks, relay, ran):
    model = looping([("search", {"query": f"refund policy {word}"}) for word in ("EU", "US", "UK", "CH")])
    await stopped(build(model), hooks)
    assert {len(batch) for batch in relay.sent("tool_calls")} == {4}
    assert 2 < len(model.calls) <= 4 and len(ran) == 4 * (len(model.calls) - 1)


@pytest.mark.parametrize("streamed", [False, True])
async def test_handoffs_are_delegations(hooks, relay, streamed):
    sales = Agent("Sales", model=looping([("transfer_to_billing", {})]))
    billing = Agent("Billing", model=looping([("transfer_to_sales", {})]), handoffs=[sales])
    sales.handoffs = [billing]
    assert (await stopped(sales, hooks, streamed)).decision.reason == "delegation"
    assert relay.sent("worker") == ["Billing", "Sales"] * 3 + ["Billing"]
    assert relay.sent("tool_calls") == []


async def test_shared_hooks_keep_invocations_apart_and_keep_nothing(build, app, relay):
    runs = []

    class WatchedGuard(RunGuard):
        def run(self, *ids):
            runs.append(weakref.ref(made := super().run(*ids)))
            return made

    hooks = RunGuardHooks(WatchedGuard(relay.url, app.key, deadline=60, fail_open=False))
    await asyncio.gather(*(run(build(saying(REFUND, REFUND, "Sorry.")), hooks) for _ in range(5)))
    assert len(set(relay.sent("run_id"))) == len(set(relay.sent("session_id"))) == 5

    def are_freed():
        gc.collect()
        return [alive() for alive in runs] == [None] * 5

    await asyncio.to_thread(wait_until, are_freed)


async def test_an_agent_used_as_a_tool_has_its_own_run_and_can_be_a_worker(build, guard, relay, ran):
    hooks = RunGuardHooks(guard, workers=["research"])
    helper = build(looping(), name="Helper").as_tool("research", "Research.", hooks=hooks)
    boss = saying(*([("research", {"input": topic})] for topic in ("tax", "law", "art", "sea")))
    config = RunConfig(tool_error_formatter=report_tool_error)
    trip = await stopped(Agent("Boss", model=boss, tools=[helper]), hooks, run_config=config)
    assert trip.decision.reason in ("delegation", "spiral") and len(ran) == 3 * (len(boss.calls) - 1)
    assert len(set(relay.sent("run_id"))) == len(boss.calls) and len(set(relay.sent("session_id"))) == 1


@pytest.mark.parametrize(("formatter", "status"), [(report_tool_error, 503), (None, None)])
async def test_tool_errors_are_reported(hooks, relay, http_error, formatter, status):
    @function_tool
    def stock(item: int) -> str:
        raise http_error(503)

    agent = Agent("Shop", model=looping([("stock", {"item": 1})]), tools=[stock])
    trip = await stopped(agent, hooks, run_config=RunConfig(tool_error_formatter=formatter))
    assert trip.decision.reason == ("http_failure" if status else "spiral")
    assert all(result["error"] and result.get("status_code") == status for result in relay.results())


async def test_an_approved_call_runs_when_the_run_is_resumed(build, hooks, ran):
    agent = build(saying(REFUND, "Done."))
    agent.tools[0].needs_approval = True
    paused = await run(agent, hooks)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert (await Runner.run(agent, state, hooks=hooks)).final_output == "Done." and len(ran) == 1


async def test_adapters_made_for_each_request_log_an_outage_once(build, monkeypatch, caplog):
    monkeypatch.setenv("RUNGUARD_URL", DEAD_URL)
    monkeypatch.setenv("RUNGUARD_KEY", uuid.uuid4().hex)
    for user in ("ann", "bo"):
        await run(build(saying("Done.")), RunGuardHooks(session_id=user))
    assert caplog.text.count("UNGUARDED") == 1


async def test_a_shell_loop_is_stopped(hooks, ran):
    def call(number):
        action = {"commands": ["make test"]}
        fields = {"id": f"s{number}", "call_id": f"c{number}", "status": "completed", "type": "shell_call"}
        return [ResponseFunctionShellToolCall(action=action, **fields)]

    shell = ShellTool(executor=lambda request: ran.append(request) or "1 failed")
    await stopped(Agent("Coder", model=saying(*map(call, range(9))), tools=[shell]), hooks)
    assert len(ran) == 2


async def test_a_spent_budget_delivers_the_paid_answer_and_pays_for_no_other(build, hooks, app):
    app.set_policy(budget={"max_usd": "0.001"})
    model = saying("30 days.", "Again.")
    assert (await run(build(model), hooks)).final_output == "30 days."
    assert (await stopped(build(model), hooks)).decision.reason == "budget" and len(model.calls) == 1


async def test_the_context_ceiling_applies_only_once_it_is_set(build, hooks, app):
    assert (await run(build(saying(REFUND, "Done.", tokens=150_000)), hooks)).final_output == "Done."
    app.set_policy(context={"max_tokens": 5})
    assert (await stopped(build(saying(REFUND, "Done.", tokens=0)), hooks)).decision.reason == "context"


async def test_an_outage_is_logged_and_a_wrong_key_is_raised(build, app, caplog):
    result = await run(build(saying(REFUND, "Done.")), RunGuardHooks(RunGuard(DEAD_URL, "key")))
    assert result.final_output == "Done." and caplog.text.count("UNGUARDED") == 1
    with pytest.raises(ConfigurationError, match="401"):
        await run(build(looping()), RunGuardHooks(RunGuard(app.url, "wrong", deadline=60)))


async def test_the_docs_examples_stop_a_loop(snippets, build, capsys):
    first, second = snippets("openai-agents.md")
    await asyncio.to_thread(exec, first, {"agent": build(looping())})
    assert capsys.readouterr().out.startswith("spiral ")
    with pytest.raises(Tripped, match="halted"):
        await asyncio.to_thread(exec, second, {"model": looping()})
