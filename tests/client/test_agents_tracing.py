"""The Agents SDK sends its traces past the proxy, with the model's API key."""

import subprocess
import sys

from tests.support.servers import environment
from tests.support.upstream import Upstream

# In a process of its own, since the SDK's tracing is global.
PROGRAM = """
import os, sys
from agents import Agent, Runner, flush_traces, set_default_openai_client
from agents.tracing.processors import default_exporter
from openai import AsyncOpenAI
from runguard.client.openai_agents import RunGuardHooks

default_exporter().endpoint = sys.argv[1]
ours, agent = os.environ["RUNGUARD_KEY"], Agent("Support", model="gpt-4o")

def run(hooks=None, **client):
    set_default_openai_client(AsyncOpenAI(base_url=os.environ["RUNGUARD_URL"] + "/v1", **client))
    Runner.run_sync(agent, "Hello", hooks=hooks)
    flush_traces()

run(api_key="sk-made-up", default_headers={"X-RunGuard-Key": ours})
run(RunGuardHooks(), api_key=f"{ours}:sk-made-up")
run(RunGuardHooks(), api_key=f"sk-made-up:{ours}", default_headers={"X-RunGuard-Key": ours})
"""


def test_traces_carry_the_providers_key_and_never_ours(server):
    with Upstream() as model, Upstream() as tracing:
        app = server.new_app(openai_upstream=model.url)
        variables = {name: value for name, value in environment().items() if "OPENAI" not in name}
        variables |= {"RUNGUARD_URL": app.url, "RUNGUARD_KEY": app.key}
        subprocess.run([sys.executable, "-c", PROGRAM, tracing.url], env=variables, check=True)
    assert len(model.requests) == 3 and len(tracing.requests) >= 3
    assert {request.headers["Authorization"] for request in tracing.requests} == {"Bearer sk-made-up"}
    assert app.key not in repr(model.requests + tracing.requests)
