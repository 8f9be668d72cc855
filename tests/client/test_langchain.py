"""Real LangChain agents on a scripted model."""

import asyncio
from collections.abc import Callable
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic import BaseModel

from runguard.client import ConfigurationError, RunGuard, Tripped
from runguard.client.langchain import RunGuardMiddleware
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL

QUESTION = {"messages": [("user", "What is the refund policy?")]}
THREAD = {"configurable": {"thread_id": "chat-1"}}
REFUND = [("search", {"query": "refund policy"})]
STOPPED = "RunGuard stopped this run."


class Scripted(BaseChatModel):
    """`script` turns the number of a model call into an answer or a list of tool calls, malformed if text."""

    script: Callable
    tokens: int = 1000
    calls: int = 0
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        self.calls += 1
        assert self.calls < 40, "the loop was not stopped"
        step = self.script(self.calls)
        usage = {"input_tokens": self.tokens, "output_tokens": 10, "total_tokens": self.tokens + 10}
        calls = [
            {"name": name, "args": args, "id": f"call_{n}"}
            for n, (name, args) in enumerate([] if isinstance(step, str) else step)
        ]
        message = AIMessage(
            "" if calls else step,
            tool_calls=[call for call in calls if isinstance(call["args"], dict)],
            invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
            usage_metadata=usage if self.tokens else None,
            response_metadata={"model_name": "gpt-4o"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def looping(calls=REFUND, **fields):
    return Scripted(script=lambda _: calls, **fields)


def saying(*steps, **fields):
    return Scripted(script=lambda number: steps[(number - 1) % len(steps)], **fields)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def build(guard, ran):
    @tool
    def search(query: str) -> str:
        """Search the help centre."""
        ran.append(query)
        return "No results." if "refund" in query else f"An article on {query}."

    def build(model, tools=(), middleware=(), guard=guard, agent=None, **settings):
        middleware = [RunGuardMiddleware(guard, **settings), *middleware]
        return create_agent(model, [search, *tools], middleware=middleware, **agent or {})

    return build


async def astream(agent):
    return [message async for message, _ in agent.astream(QUESTION, THREAD, stream_mode="messages")][-1]


WAYS = {
    "invoke": lambda agent: agent.invoke(QUESTION, THREAD)["messages"][-1],
    "ainvoke": lambda agent: asyncio.run(agent.ainvoke(QUESTION, THREAD))["messages"][-1],
    "stream": lambda agent: list(agent.stream(QUESTION, THREAD, stream_mode="messages"))[-1][0],
    "astream": lambda agent: asyncio.run(astream(agent)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_is_ended_and_the_trip_is_in_the_history(build, ran, app, way):
    model = looping()
    last = WAYS[way](build(model))
    assert (model.calls, len(ran)) == (6, 3)
    assert last.content.startswith(STOPPED)
    wait_until(app.events)
    event = app.events(session_id="chat-1")[0]
    assert (event["reason"], event["id"]) == ("spiral", last.response_metadata["runguard"]["event_id"])


def test_a_healthy_run_is_unchanged_and_reported(build, relay, app):
    script = [[("search", {"query": topic})] for topic in ("shipping", "warranty", "returns")] + ["30 days."]
    guarded = build(saying(*script)).invoke(QUESTION, THREAD)
    unguarded = build(saying(*script), guard=RunGuard(DEAD_URL, "key")).invoke(QUESTION, THREAD)
    assert list(guarded) == ["messages"] and guarded["messages"][-1].content == "30 days."
    assert [m.content for m in guarded["messages"]] == [m.content for m in unguarded["messages"]]
    assert len(relay.results()) == 3 and len(set(relay.sent("run_id"))) == 1
    assert relay.sent("context") == [{"tokens": 1000, "automatic": True}] * 4
    assert Decimal(app.guard("chat-1", call_count=0).json()["budget"]["spent_usd"]) == Decimal("0.0104")


def test_a_refused_model_may_change_course(build):
    messages = build(saying(*[REFUND] * 4, [("search", {"query": "returns"})], "30 days.")).invoke(QUESTION)[
        "messages"
    ]
    assert messages[8].status == "error" and "Do not retry" in messages[8].content
    assert [m.content for m in messages[-3:]] == ["", "An article on returns.", "30 days."]


def test_parallel_calls_are_one_attempt_and_a_stop_answers_them_all(build, relay, ran):
    model = looping([("search", {"query": f"refund policy {word}"}) for word in ("EU", "US", "UK", "CH")])
    messages = build(model, steer=False).invoke(QUESTION)["messages"]
    assert {len(batch) for batch in relay.sent("tool_calls")} == {4}
    assert 2 < model.calls <= 4 and len(ran) == 4 * (model.calls - 1)
    assert sum(isinstance(m, ToolMessage) for m in messages) == 4 * model.calls


def test_raise_mode(build):
    with pytest.raises(Tripped) as raised:
        build(looping(), on_stop="raise").invoke(QUESTION)
    assert raised.value.decision.halt


def test_each_invocation_is_a_run_and_a_halt_does_not_outlive_it(build, relay):
    agent = build(saying(*[REFUND] * 7, "Sorry."), agent={"checkpointer": InMemorySaver()})
    assert agent.invoke(QUESTION, THREAD)["messages"][-1].content.startswith(STOPPED)
    assert [m.content for m in agent.invoke(QUESTION, THREAD)["messages"][-2:]] == ["No results.", "Sorry."]
    assert len(set(relay.sent("run_id"))) == 2 and set(relay.sent("session_id")) == {"chat-1"}


async def test_concurrent_invocations_do_not_mix(build, relay, guard):
    agent = build(looping(), steer=False)
    with guard.run("outer"):
        results = await asyncio.gather(*(agent.ainvoke(QUESTION) for _ in range(5)))
    assert [len(result["messages"]) for result in results] == [10] * 5
    assert len(set(relay.sent("run_id"))) == 5 and set(relay.sent("session_id")) == {"outer"}


def test_a_subagent_has_its_own_run_in_the_same_session(build, relay):
    @tool
    def research(topic: str) -> str:
        """Ask the researcher."""
        return build(looping()).invoke(QUESTION)["messages"][-1].content

    messages = build(saying([("research", {"topic": "tax"})], "Sorry."), [research]).invoke(QUESTION, THREAD)[
        "messages"
    ]
    assert messages[-2].content.startswith(STOPPED) and messages[-1].content == "Sorry."
    assert len(set(relay.sent("run_id"))) == 2 and set(relay.sent("session_id")) == {"chat-1"}


def test_a_model_without_usage_is_named_once(build, caplog):
    build(saying(REFUND, "Done.", tokens=0)).invoke(QUESTION)
    assert caplog.text.count("no token usage") == 1


def test_a_run_outlives_an_interrupt(build, relay):
    approval = HumanInTheLoopMiddleware({"search": True})
    agent = build(looping(), middleware=[approval], agent={"checkpointer": InMemorySaver()})
    result = agent.invoke(QUESTION, THREAD)
    while "__interrupt__" in result:
        result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert result["messages"][-1].content.startswith(STOPPED)
    assert len(set(relay.sent("run_id"))) == 1 and len(relay.results()) == 3


def test_a_spent_budget_delivers_the_paid_answer_and_pays_for_no_other(build, app):
    app.set_policy(budget={"max_usd": "0.001"})
    model = saying("30 days.")
    assert WAYS["invoke"](build(model)).content == "30 days."
    assert WAYS["invoke"](build(model)).response_metadata["runguard"]["reason"] == "budget"
    assert model.calls == 1


def test_the_context_ceiling_applies_only_once_it_is_set(build, app):
    assert WAYS["invoke"](build(saying(REFUND, "Done.", tokens=150_000))).content == "Done."
    app.set_policy(context={"max_tokens": 5})
    last = WAYS["invoke"](build(saying(REFUND, "Done.", tokens=0), steer=False))
    assert last.response_metadata["runguard"]["reason"] == "context"


def test_workers_are_delegations(build, ran):
    model = Scripted(script=lambda number: [("search", {"query": f"chapter {number}"})])
    last = WAYS["invoke"](build(model, workers=["search"]))
    assert last.response_metadata["runguard"]["reason"] == "delegation" and len(ran) == 3


def test_a_failing_api_counts_once_a_call_behind_retries(build, relay, http_error):
    @tool
    def stock(item: int) -> str:
        """Look up stock."""
        raise http_error(503)

    model = Scripted(script=lambda number: [("stock", {"item": number})])
    last = WAYS["invoke"](build(model, [stock], [ToolRetryMiddleware(initial_delay=0, jitter=False)]))
    assert last.response_metadata["runguard"]["reason"] == "http_failure"
    assert [result["status_code"] for result in relay.results()] == [503, 503]
    with pytest.raises(type(http_error(503))):
        build(model, [stock]).invoke(QUESTION)
    assert relay.results()[-1]["error"].startswith("HTTPStatusError")


@pytest.mark.parametrize("call", [("{{no such tool}}", {}), ("search", {"wrong": "\ud800"})])
def test_a_model_that_repeats_a_bad_call_is_stopped(build, call):
    assert WAYS["invoke"](build(looping([call]))).content.startswith(STOPPED)


class Answer(BaseModel):
    days: int


def test_structured_output_is_no_tool_call_and_cannot_keep_a_stopped_agent_going(guard, relay, app):
    app.set_policy(budget={"max_usd": "0.001"})
    model = looping([("Answer", {"days": 30})])
    middleware = [RunGuardMiddleware(guard), after_model(lambda state, runtime: None)]
    agent = create_agent(model, response_format=ToolStrategy(Answer), middleware=middleware)
    assert agent.invoke(QUESTION, THREAD)["structured_response"] == Answer(days=30)
    assert relay.sent("tool_calls") == []
    assert agent.invoke(QUESTION, THREAD | {"recursion_limit": 9})["messages"][-1].content.startswith(STOPPED)


BAD_ANSWER = ("Answer", {"days": "soon"})
STRUCTURED = {"response_format": ToolStrategy(Answer, handle_errors=True)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("calls", [[BAD_ANSWER], [("Answer", {"days": 1}), ("Answer", {"days": 2})]])
def test_structured_output_that_is_rejected_again_and_again_is_stopped(guard, relay, way, calls):
    model = looping(calls)
    agent = create_agent(model, middleware=[RunGuardMiddleware(guard)], **STRUCTURED)
    assert WAYS[way](agent).content.startswith(STOPPED)
    assert model.calls <= 6
    assert relay.results() and all(result["error"] for result in relay.results())


def test_a_refused_structured_answer_is_told_why_and_has_one_result(build):
    messages = build(looping([BAD_ANSWER]), agent=STRUCTURED).invoke(QUESTION, THREAD)["messages"]
    assert [m.type for m in messages[1:-1]] == ["ai", "tool"] * (len(messages) // 2 - 1)
    assert "valid integer" in messages[-4].content and "Do not retry" in messages[-4].content


@pytest.mark.parametrize("failures", [2, 4])
def test_structured_output_that_is_mended_is_delivered(build, failures):
    model = saying(*[[BAD_ANSWER]] * failures, [("Answer", {"days": 30})])
    assert build(model, agent=STRUCTURED).invoke(QUESTION, THREAD)["structured_response"] == Answer(days=30)


def test_text_in_place_of_structured_output_is_not_asked_for_again(guard):
    model = saying("Thirty days.")
    create_agent(model, middleware=[RunGuardMiddleware(guard)], **STRUCTURED).invoke(QUESTION, THREAD)
    assert model.calls == 1


@after_model(can_jump_to=["model"])
def retry_malformed_calls(state, runtime):
    return {"jump_to": "model"} if getattr(state["messages"][-1], "invalid_tool_calls", None) else None


@pytest.mark.parametrize(
    ("call", "middleware"),
    [
        (("search", '{"query": "refund'), [retry_malformed_calls]),
        ((None, "{"), [retry_malformed_calls]),
        (("no_such_tool", {"query": "refund"}), []),
        (REFUND[0], [ToolCallLimitMiddleware(run_limit=0)]),
    ],
    ids=["malformed", "nameless", "unknown", "answered by other middleware"],
)
def test_a_loop_of_calls_that_reach_no_tool_is_stopped(build, ran, call, middleware):
    model = looping([call])
    assert WAYS["invoke"](build(model, middleware=middleware)).content.startswith(STOPPED)
    assert model.calls <= 7 and ran == []


def test_an_outage_is_logged_and_a_wrong_key_is_raised(build, app, caplog):
    assert WAYS["ainvoke"](build(saying(REFUND, "Done."), guard=RunGuard(DEAD_URL, "key"))).content == "Done."
    assert caplog.text.count("UNGUARDED") == 1
    with pytest.raises(ConfigurationError, match="401"):
        WAYS["invoke"](build(looping(), guard=RunGuard(app.url, "wrong", deadline=60)))


def test_the_docs_examples_stop_a_loop(snippets):
    def build_graph(tools):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
        graph.add_node("tools", ToolNode(tools))
        return (
            graph.add_edge(START, "model")
            .add_conditional_edges("model", tools_condition)
            .add_edge("tools", "model")
            .compile()
        )

    with_middleware, own_graph = snippets("langchain.md")
    model, names = looping(), {"build_graph": build_graph}
    with pytest.raises(Tripped):
        exec(own_graph, names)
    names = {
        "model": looping(),
        "tools": [tool("search", description="Search.")(lambda query: "No results.")],
    }
    exec(with_middleware, names)
    assert names["result"]["messages"][-1].content.startswith(STOPPED)
