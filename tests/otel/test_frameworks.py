"""Real frameworks, instrumentations and exporters, set up as the docs say, send a looping agent's spans."""

import os
import re
import subprocess
import uuid
from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.backends import ROOT, require_program
from tests.support.own_env import ensure_environment
from tests.support.upstream import Say, Upstream

NODE_PACKAGES = ROOT / "clients/typescript/node_modules"
ROUNDS = 8
# At gpt-4o's list price, a call with 1,000 tokens in, 400 of them cached, and 100 out costs $0.003.
BILL = (ROUNDS + 1) * Decimal("0.003")

# `opentelemetry-distro` needs an older API than RunGuard is tested with. Two instrumentations of LangChain
# would both be loaded, so each has an environment.
_BASE = [
    "opentelemetry-distro==0.67b1",
    "opentelemetry-exporter-otlp-proto-http==1.46.1",
    "langchain==1.7.1",
    "langchain-openai==1.8.11",
    "openai==3.76.1",
]
ENVIRONMENTS = {
    "openinference": [
        *_BASE,
        "openinference-instrumentation-langchain==0.1.90",
        "openinference-instrumentation-openai-agents==2.6.0",
        "openai-agents==0.28.0",
    ],
    "openllmetry": [
        *_BASE,
        "opentelemetry-instrumentation-langchain==0.62.4",
        "opentelemetry-instrumentation-openai==0.62.4",
    ],
    "pydantic-ai": [*_BASE[:2], "pydantic-ai-slim[openai]==2.82.0"],
}

TOOL = '''
def search(query: str) -> str:
    """Search the manual."""
    return "Nothing found."
'''
LANGCHAIN = """
from langchain.agents import create_agent
agent = create_agent("openai:gpt-4o", [search])
agent.invoke({"messages": [("user", "Find it.")]}, {"configurable": {"thread_id": "chat-1"}})
"""
OPENAI_AGENTS = """
from agents import Agent, Runner, function_tool
Runner.run_sync(Agent(name="finder", model="gpt-4o", tools=[function_tool(search)]), "Find it.")
"""
PYDANTIC_AI = """
Agent("openai:gpt-4o", tools=[search]).run_sync("Find it.", conversation_id="chat-1")
"""
VERCEL = """
import { openai } from '@ai-sdk/openai'
import { generateText, isStepCount, tool } from 'ai'
import { z } from 'zod'

const search = tool({ inputSchema: z.object({ query: z.string() }), execute: async () => 'Nothing found.' })
await generateText({ model: openai('gpt-4o'), prompt: 'Find it.', tools: { search }, stopWhen: isStepCount(50) })
"""


def snippet(language, heading="Instrument a framework"):
    section = (ROOT / "docs/integrations/opentelemetry.md").read_text().partition(f"\n## {heading}")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.S)[1]


def run_agent(app, folder, command=None, programs=None, is_proxied=False):
    """Run the docs' commands, apart from the installation. An agent that is proxied too does not loop."""
    exports = re.sub(r"http://[\w.]+:8000", app.url, snippet("sh", "Send spans"))
    _, documented = snippet("sh").splitlines()

    rounds = 1 if is_proxied else ROUNDS

    def answer(request):
        if request.format is None:
            return web.Response(status=404)
        calls = [("search", {"query": "refunds"})] if len(model.requests) <= rounds else []
        tokens = {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100}
        return Say(calls=calls, chat_id=f"chatcmpl-{uuid.uuid4().hex}", **tokens)

    with Upstream(answer) as model:
        env = {
            "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
            "HOME": str(folder),
            "RUNGUARD_KEY": app.key,
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "sk-test",
            "HTTPS_PROXY": model.url,  # so that a framework's own telemetry gets nowhere
        }
        if is_proxied:
            app.set_policy(openai_upstream=model.url)
            env |= {"OPENAI_BASE_URL": f"{app.url}/v1", "OPENAI_CUSTOM_HEADERS": f"X-RunGuard-Key: {app.key}"}
        script = "\n".join([exports, command or documented])
        done = subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=200
        )
    assert done.returncode == 0, done.stderr
    assert len(model.requests) == rounds + 1


def only_run(app):
    (run,) = app.admin.get("/api/runs").json()["runs"]
    assert (run["calls"], Decimal(run["cost_usd"])) == (ROUNDS, BILL)
    return run


def assert_one_observed_loop(app):
    assert [(trip["reason"], trip["observed"], trip["tool_name"]) for trip in app.events()] == [
        ("spiral", True, "search")
    ]


@pytest.mark.parametrize(
    ("environment", "agent", "session_id"),
    [
        ("openinference", LANGCHAIN, "chat-1"),
        ("openinference", OPENAI_AGENTS, None),
        ("openllmetry", LANGCHAIN, "chat-1"),
        ("pydantic-ai", PYDANTIC_AI, "chat-1"),
    ],
    ids=["LangChain with OpenInference", "OpenAI Agents SDK", "LangChain with OpenLLMetry", "Pydantic AI"],
)
def test_a_looping_python_agent(app, tmp_path, environment, agent, session_id):
    programs = ensure_environment(ROOT / ".cache/otel" / environment, ENVIRONMENTS[environment])
    (tmp_path / "agent.py").write_text(TOOL + (snippet("python") if agent is PYDANTIC_AI else "") + agent)
    run_agent(app, tmp_path, programs=programs)
    run = only_run(app)
    assert run["session_id"] == (session_id or run["run_id"])
    assert_one_observed_loop(app)


@pytest.mark.parametrize("integration", ["OpenTelemetry", "LegacyOpenTelemetry"])
def test_a_looping_vercel_agent(app, tmp_path, integration):
    if not (NODE_PACKAGES / "@ai-sdk/otel").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make node` to install its packages")
    (tmp_path / "node_modules").symlink_to(NODE_PACKAGES)
    (tmp_path / "agent.mjs").write_text(snippet("js").replace("OpenTelemetry", integration) + VERCEL)
    run_agent(app, tmp_path, "node agent.mjs", os.path.dirname(require_program("node")))
    only_run(app)
    assert_one_observed_loop(app)


STREAMED_LANGCHAIN = """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
agent = create_agent(ChatOpenAI(model="gpt-4o", streaming=True, stream_usage=True), [search])
agent.invoke({"messages": [("user", "Find it.")]})
"""


@pytest.mark.parametrize(
    ("environment", "agent"),
    [
        ("openinference", LANGCHAIN),
        ("openinference", STREAMED_LANGCHAIN),
        ("openinference", OPENAI_AGENTS),
        ("openllmetry", STREAMED_LANGCHAIN),
    ],
    ids=["OpenInference", "OpenInference, streamed", "Agents SDK", "OpenLLMetry, streamed"],
)
def test_a_call_that_the_proxy_saw_too_is_charged_once(app, tmp_path, environment, agent):
    programs = ensure_environment(ROOT / ".cache/otel" / environment, ENVIRONMENTS[environment])
    (tmp_path / "agent.py").write_text(TOOL + agent)
    run_agent(app, tmp_path, programs=programs, is_proxied=True)
    assert {run["observed"] for run in app.admin.get("/api/runs").json()["runs"]} == {True, False}
    spent = app.admin.get("/api/usage").json()["rows"]
    assert sum(Decimal(row["cost_usd"]) for row in spent) == 2 * Decimal("0.003")
