"""Real smolagents runs on a scripted model."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from smolagents import (
    ChatMessage,
    ChatMessageStreamDelta,
    CodeAgent,
    LogLevel,
    Model,
    OpenAIModel,
    TokenUsage,
    Tool,
    ToolCallingAgent,
    tool,
)

from runguard.client import ConfigurationError, RunGuard, Tripped, Unavailable
from runguard.client.smolagents import guard_agent
from tests.support.servers import DEAD_URL
from tests.support.upstream import Say, Upstream

REFUND = [("search", {"query": "refund policy"})]
DONE = [("final_answer", {"answer": "30 days."})]
PAGES = [[("search", {"query": f"page {number}"})] for number in range(40)]

both_agents = pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])


class Scripted(Model):
    """Each step is the model's text, or a list of tool calls."""

    def __init__(self, steps):
        super().__init__(model_id="gpt-4o")
        self.steps, self.prompts = steps, []

    def generate(self, messages, tools_to_call_from=None, **_):
        step = self.steps[len(self.prompts)]
        self.prompts.append(messages)
        usage = TokenUsage(1000, 10)
        if isinstance(step, str):
            return ChatMessage("assistant", step, token_usage=usage)
        if tools_to_call_from is None:
            code = "\n".join(f"print({name}(**{arguments}))" for name, arguments in step)
            return ChatMessage("assistant", f"<code>{code}</code>", token_usage=usage)
        calls = [
            {"id": uuid.uuid4().hex, "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in step
        ]
        return ChatMessage.from_dict({"role": "assistant", "tool_calls": calls}, token_usage=usage)

    def generate_stream(self, messages, **options):
        yield ChatMessageStreamDelta(self.generate(messages, **options).content, None, TokenUsage(1000, 4))
        yield ChatMessageStreamDelta("", None, TokenUsage(0, 6))


class Search(Tool):
    name, description, output_type = "search", "Search the help centre.", "string"
    inputs = {"query": {"type": "string", "description": "What to look for."}}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.ran, self.error = [], None

    def forward(self, query: str):
        self.ran.append(query)
        if self.error:
            raise self.error
        return "No results." if "refund" in query else f"An article on {query}: {uuid.uuid4()}"


@pytest.fixture
def search():
    return Search()


@pytest.fixture
def build(search):
    def build(kind, steps, tools=(search,), **options):
        options = {"max_steps": 50, "verbosity_level": LogLevel.OFF} | options
        return kind(list(tools), Scripted(steps), **options)

    return build


def stopped(agent):
    with pytest.raises(Tripped) as raised:
        agent.run("Refund?")
    return raised.value.decision


def spent(app, session_id):
    return Decimal(app.guard(session_id, call_count=0).json()["budget"]["spent_usd"])


@both_agents
def test_the_docs_example_stops_a_loop_and_its_model_calls(snippets, build, search, app, kind):
    agent = build(kind, [REFUND] * 50)
    with pytest.raises(Tripped) as raised:
        exec(snippets("smolagents.md")[0], {"agent": agent})
    assert (len(search.ran), len(agent.model.prompts), raised.value.decision.halt) == (3, 6, True)
    assert "Do not retry" in str(agent.model.prompts[4][-1].content)
    assert spent(app, "chat-42") == 6 * Decimal("0.0026") and type(agent.model) is Scripted


@both_agents
def test_forty_healthy_steps_pass_and_are_reported(build, guard, relay, search, app, kind):
    agent = guard_agent(build(kind, [*PAGES, DONE]), guard, session_id="chat")
    assert agent.run("Read.") == "30 days." and len(search.ran) == len(relay.results()) == 40
    assert spent(app, "chat") == 41 * Decimal("0.0026")


@both_agents
def test_one_agent_serves_many_conversations(guard, build, search, app, kind):
    agent = guard_agent(build(kind, [REFUND, REFUND, DONE] * 2), guard)
    for chat in ("chat-1", "chat-2"):
        with guard.run(chat, customer_id="acme"):
            agent.run("Refund?")
    assert len(search.ran) == 4 and spent(app, "chat-1") == spent(app, "chat-2") == Decimal("0.0078")


@both_agents
@pytest.mark.filterwarnings("ignore:Function 'search' has decorators")
def test_a_tool_bound_to_its_run_works_in_the_agents_threads(guard, build, kind):
    run = guard.run("chat-42")

    @tool
    @run.tool
    def search(query: str) -> str:
        """Search the help centre.

        Args:
            query: What to look for.
        """
        return "No results."

    agent = build(kind, [REFUND * 2] * 4 + [DONE], [search])
    agent.run("Refund?")
    assert "No results." in agent.memory.steps[1].observations
    assert "Tripped" in str(agent.memory.steps[4].error)


def test_a_bound_tool_takes_options_and_the_unbound_one_points_to_it(guard, relay):
    def read(page, token):
        return page

    with guard.run(), ThreadPoolExecutor() as pool:
        assert "@run.tool" in str(pool.submit(guard.tool(read), 1, "secret").exception())
        bound = guard.run("chat").tool(name="open", omit="token")(read)
        assert pool.submit(bound, 1, "secret").result() == 1
    assert [relay.bodies[0][f] for f in ("session_id", "tool_name", "tool_args")] == [
        "chat",
        "open",
        '{"page":1}',
    ]


def test_parallel_calls_are_one_attempt(build, guard, relay, search):
    calls = [("search", {"query": f"refund policy {word}"}) for word in ("EU", "US", "UK", "CH")]
    stopped(guard_agent(build(ToolCallingAgent, [calls] * 50), guard))
    assert {len(batch) for batch in relay.sent("tool_calls")} == {4} and len(search.ran) in (8, 12)
    assert len({result["call_id"] for result in relay.results()}) == len(search.ran)


def test_the_models_code_cannot_swallow_a_halt(build, guard, search):
    code = "<code>\nwhile True:\n  try:\n    search('refund')\n  except Exception:\n    pass\n</code>"
    assert stopped(guard_agent(build(CodeAgent, [code]), guard)).halt and len(search.ran) == 3


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (CodeAgent, "<code>1 / 0</code>"),
        (CodeAgent, "Let me think."),
        (ToolCallingAgent, "Let me think."),
        (ToolCallingAgent, [("no_such_tool", {})]),
        (ToolCallingAgent, [("search", {"words": 1})]),
    ],
)
def test_a_loop_that_reaches_no_tool_is_stopped(build, guard, kind, step):
    agent = guard_agent(build(kind, [step] * 50), guard)
    assert stopped(agent).halt and len(agent.model.prompts) <= 6


def test_forty_steps_of_plain_code_pass(build, guard):
    steps = ["<code>n = 1</code>", *["<code>n *= 7\nprint(n)</code>"] * 40, DONE]
    assert guard_agent(build(CodeAgent, steps), guard).run("Count.") == "30 days."


@both_agents
def test_a_tools_http_error_is_reported(build, guard, search, http_error, kind):
    search.error = http_error(503)
    assert stopped(guard_agent(build(kind, [REFUND] * 50), guard)).reason == "http_failure"


@both_agents
def test_a_spent_budget_delivers_the_paid_answer_and_pays_for_no_other(build, guard, app, kind):
    app.set_policy(budget={"max_usd": "0.001"})
    agent = guard_agent(build(kind, [DONE]), guard, session_id="chat")
    assert agent.run("Refund?") == "30 days."
    assert stopped(agent).reason == "budget" and len(agent.model.prompts) == 1


def test_plans_streams_and_the_answer_after_max_steps_are_counted_once(build, guard, app):
    steps = ["A plan.", *PAGES[:2], "My best guess."]
    agent = build(CodeAgent, steps, max_steps=2, planning_interval=5, stream_outputs=True)
    guard_agent(guard_agent(agent, guard), guard, session_id="chat")
    assert list(agent.run("Read.", stream=True))[-1].output == "My best guess."
    assert spent(app, "chat") == 4 * Decimal("0.0026")


@both_agents
def test_a_managed_agent_is_a_worker_with_its_own_run(build, guard, relay, search, kind):
    helper = build(CodeAgent, [REFUND] * 50, name="helper", description="Helps.")
    boss = build(kind, [[("helper", {"task": "Look."})], DONE], [], managed_agents=[helper])
    assert guard_agent(boss, guard).run("Refund?") == "30 days." and len(search.ran) == 3
    assert relay.sent("worker") == ["helper"] and "Tripped" in relay.results()[-1]["error"]
    assert len(set(relay.sent("run_id"))) == 2 and len(set(relay.sent("session_id"))) == 1


def test_a_providers_reply_gives_the_model_the_cache_and_the_cost(guard, relay, app):
    say = Say(calls=DONE, cached_tokens=60, model="gpt-4o-mini", usage={"cost": 0.5})
    with Upstream(lambda _: say) as upstream:
        model = OpenAIModel("alias", api_base=f"{upstream.url}/v1", api_key="none")
        guard_agent(ToolCallingAgent([], model, verbosity_level=LogLevel.OFF), guard, session_id="s").run(
            "Refund?"
        )
    (raw,) = (usage["raw"] for usage in relay.sent("usage"))
    assert (raw["model"], raw["usage"]["prompt_tokens_details"]["cached_tokens"]) == ("gpt-4o-mini", 60)
    assert app.guard("s", call_count=0).json()["budget"]["spent_usd"] == "0.5"


@both_agents
def test_an_outage_fails_open_and_other_failures_end_the_run(build, app, guard, relay, search, kind):
    assert guard_agent(build(kind, [REFUND, DONE]), RunGuard(DEAD_URL, "key")).run("Refund?") == "30 days."
    with pytest.raises(ConfigurationError, match="401"):
        guard_agent(build(kind, []), RunGuard(app.url, "wrong", deadline=60)).run("Refund?")
    relay.faults += [None, None, *[(502, b"")] * 3]
    with pytest.raises(Unavailable):
        guard_agent(build(kind, [REFUND]), guard).run("Refund?")
    assert len(search.ran) == 1


@both_agents
def test_the_context_ceiling_ends_the_run(build, guard, app, search, kind):
    app.set_policy(context={"max_tokens": 5})
    agent = guard_agent(build(kind, PAGES), guard)
    assert stopped(agent).reason == "context" and not search.ran and len(agent.model.prompts) <= 3
