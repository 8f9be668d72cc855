"""The shipped workflows in real n8n, against a real RunGuard: `make test-n8n`."""

import pytest

from tests.integrations.flowise.scripted_model import HEALTHY_ANSWER, healthy, looping
from tests.integrations.recipes.real_n8n import N8N, running_n8n
from tests.support.servers import DEAD_URL
from tests.support.state import take_store_away

pytestmark = [pytest.mark.n8n, pytest.mark.timeout(3600)]

FOUND = '{"items":["kettle"]}'


@pytest.fixture(scope="module")
def n8n(tmp_path_factory):
    N8N.install()
    with running_n8n(tmp_path_factory.mktemp("n8n")) as n8n:
        yield n8n


@pytest.fixture
def tool_loop(request, n8n, model, app):
    def run(statuses, guard_url=app.url, key=app.key, api_url=model.url):
        model.play(None, statuses)
        urls = {"http://127.0.0.1:8000": guard_url, "https://api.example.com": api_url}
        chat = n8n.publish("guarded-tool", urls, "httpHeaderAuth", {"name": "X-RunGuard-Key", "value": key})
        answer = n8n.chat(chat, "s")
        print(f"\n{request.node.name[5:]}\n    {model.api_calls} API calls. The user saw: {answer}")
        return answer

    return run


@pytest.fixture
def agent(request, n8n, model, app):
    def run(script):
        model.play(script)
        secret = {"apiKey": f"{app.key}:sk-test", "url": f"{app.url}/v1"}
        answer = n8n.chat(n8n.publish("proxy-agent", {}, "openAiApi", secret), "s")
        print(f"\n{request.node.name[5:]}\n    {model.calls} model calls. The user saw: {answer}")
        return answer

    return run


@pytest.mark.parametrize("api", [{}, {"api_url": DEAD_URL}], ids=["503", "unreachable"])
def test_a_failing_api_is_stopped(tool_loop, app, api):
    answer = tool_loop([503] * 20, **api)
    [event] = app.events(session_id="s")
    assert (event["reason"], answer["output"][:26]) == ("http_failure", "RunGuard stopped this run.")
    [run] = app.session()["runs"]
    assert run["run_id"] and run["calls"] == 2


def test_one_failure_is_retried(tool_loop, app):
    assert tool_loop([503]) == {"output": FOUND, "warning": ""}
    assert app.events() == []


@pytest.mark.parametrize("fault", [{"guard_url": DEAD_URL}, {"key": "rg_wrong"}], ids=["down", "wrong key"])
def test_without_runguard_the_workflow_carries_on_and_says_so(tool_loop, fault):
    answer = tool_loop([], **fault)
    assert answer["output"] == FOUND
    assert answer["warning"].startswith("NOT GUARDED")


@pytest.mark.parametrize(("choice", "warning"), [("local", ""), ("allow", "NOT GUARDED")])
def test_without_the_store_only_an_unchecked_call_has_a_warning(
    tool_loop, server, app, monkeypatch, choice, warning
):
    app.set_policy(on_store_failure=choice)
    take_store_away(server, monkeypatch)
    answer = tool_loop([])
    assert (answer["output"], answer["warning"].partition(":")[0]) == (FOUND, warning)


def test_without_runguard_the_loop_still_ends(tool_loop, model):
    tool_loop([503] * 20, guard_url=DEAD_URL)
    assert model.api_calls == 10


def test_a_looping_agent_is_stopped_by_the_proxy(agent, n8n, model, app):
    agent(lambda n, request: [(request["tools"][0]["function"]["name"], looping(n, request)[0][1])])
    [event] = app.events(session_id="s")
    assert event["reason"] == "spiral"
    assert model.calls <= 5
    assert "has returned the same result" in n8n.last_execution()


def test_a_healthy_agent_finishes_through_the_proxy(agent, app):
    def script(n, request):
        reply = healthy(n, request)
        return reply if isinstance(reply, str) else [(request["tools"][0]["function"]["name"], reply[0][1])]

    assert agent(script)["output"] == HEALTHY_ANSWER
    assert app.events() == []
