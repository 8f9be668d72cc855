"""A real LiteLLM proxy, configured as docs/integrations/litellm.md says."""

import contextlib
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
import yaml

from tests.proxy.agents import FORMATS, MODELS, PROVIDER_KEY, Agent, looping, orders, paging, user
from tests.support.backends import LocalRedis, free_port, wait_until
from tests.support.customers import set_caps
from tests.support.litellm_env import ensure_litellm, litellm_environment
from tests.support.servers import ThreadServer
from tests.support.upstream import Upstream

pytestmark = [pytest.mark.litellm, pytest.mark.timeout(1800)]

GUIDE = Path(__file__).parents[3] / "docs/integrations/litellm.md"


@pytest.fixture(scope="module")
def stack(new_stores, tmp_path_factory):
    with Upstream() as upstream, LocalRedis() as redis, contextlib.ExitStack() as runguard:
        app = runguard.enter_context(ThreadServer(**new_stores(), redis_url=redis.url)).new_app()
        pasted = re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.S)[1]
        config = yaml.safe_load(pasted.replace("http://127.0.0.1:8000", app.url))
        config["general_settings"] = {"master_key": PROVIDER_KEY}
        config["model_list"] = [
            {
                "model_name": model,
                "litellm_params": {"model": f"{kind}/{model}", "api_base": url, "api_key": "x"},
            }
            for model, kind, url in [
                (MODELS["chat"], "openai", f"{upstream.url}/v1"),
                (MODELS["messages"], "anthropic", upstream.url),
            ]
        ]
        with litellm(config, app.key, tmp_path_factory.mktemp("litellm")) as url:
            gateway = SimpleNamespace(url=url, key="unused")
            yield SimpleNamespace(
                gateway=gateway, app=app, upstream=upstream, redis=redis, stop_runguard=runguard.close
            )


@contextlib.contextmanager
def litellm(config, key, folder):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    command = [ensure_litellm(), "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    environment = litellm_environment() | {"RUNGUARD_KEY": key}
    url, log = f"http://127.0.0.1:{port}", folder / "log"

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health/liveliness", trust_env=False).is_success

    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        wait_until(answers, 300, "LiteLLM")
        yield url
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("stream", "has_session"), [(False, True), (True, True), (False, False)])
def test_a_looping_agent_is_stopped(stack, format, stream, has_session):
    stack.upstream.script, stack.upstream.requests = looping, []
    session = f"{format}-{stream}" if has_session else None
    agent = Agent(stack.gateway, format, stream, session)

    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="RunGuard stopped") as stop:
        agent.run()

    print(f"\n{format}, stream={stream}, session={session}: {agent.statuses} {stop.value.message[:150]}")
    assert agent.statuses == [200, 200, 200, 200, 400]
    assert len(stack.upstream.requests) == 4
    if session:
        assert len(wait_until(lambda: stack.app.events(session_id=session))) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_a_healthy_agent_finishes(stack, format):
    stack.upstream.script = paging(8)
    assert Agent(stack.gateway, format, session=f"healthy-{format}").run("List my orders.", orders) == "Done."
    assert stack.app.session(f"healthy-{format}")["runs"][0]["calls"] == 8


@pytest.mark.parametrize(
    "naming",
    [
        lambda customer_id: {"user": customer_id},
        lambda customer_id: {"extra_headers": {"X-Customer-ID": customer_id}},
        lambda customer_id: {"extra_headers": {"x-litellm-customer-id": customer_id}},
    ],
    ids=["user", "our header", "its header"],
)
def test_a_customer_whose_cap_is_spent_is_refused(stack, naming):
    def ask(customer_id):
        completions = Agent(stack.gateway, "chat", session=None).client.chat.completions
        return completions.create(model=MODELS["chat"], messages=[user()], **naming(customer_id))

    stack.upstream.script = paging(0)
    set_caps(stack.app, "acme", daily_usd=0)
    assert ask("globex").choices[0].message.content == "Done."
    with pytest.raises(openai.BadRequestError, match="this customer"):
        ask("acme")


def test_deny_blocks_with_redis_down(stack):
    stack.app.set_policy(on_store_failure="deny")
    stack.upstream.script, stack.upstream.requests = paging(1), []
    stack.redis.stop()
    try:
        with pytest.raises(openai.BadRequestError, match="state store is unavailable"):
            Agent(stack.gateway, "chat").run("List my orders.", orders)
    finally:
        stack.redis.start()
        stack.app.set_policy()
    assert stack.upstream.requests == []


def test_litellm_carries_on_with_runguard_down(stack):
    stack.stop_runguard()
    stack.upstream.script = paging(1)
    assert Agent(stack.gateway, "chat").run("List my orders.", orders) == "Done."
