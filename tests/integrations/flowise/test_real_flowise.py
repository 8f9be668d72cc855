"""The shipped flows in real Flowise, against a real RunGuard and a scripted model: `make test-flowise`."""

import json
import os
import re
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from tests.integrations.flowise import flows
from tests.integrations.flowise.real_flowise import FLOWISE, running_flowise
from tests.integrations.flowise.scripted_model import HEALTHY_ANSWER, healthy, looping, looping_in_parallel
from tests.support.backends import new_database
from tests.support.servers import DEAD_URL, ThreadServer

pytestmark = [pytest.mark.flowise, pytest.mark.timeout(3600)]

GUARDED = ["guarded-chatflow", "guarded-agentflow"]
PROXIED = ["proxy-chatflow", "proxy-agentflow"]
streamed_or_not = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def flowise(installed, postgres_url, tmp_path_factory):
    home = tmp_path_factory.mktemp("flowise")
    with running_flowise(new_database(postgres_url), home, **flows.DOCS_VARIABLES) as flowise:
        yield flowise


@pytest.fixture
def show(request, model):
    def show(turn, extra=""):
        seen = " ".join((turn.error or turn.text).split())
        print(f"\n{request.node.name[5:]}\n    {model.calls} model calls{extra}. The user saw: {seen}")

    return show


@streamed_or_not
@pytest.mark.parametrize("script", [looping, looping_in_parallel])
@pytest.mark.parametrize("name", GUARDED + PROXIED)
def test_a_loop_is_stopped(flowise, model, app, imported, show, name, script, streaming):
    model.play(script)
    flow = imported(name, onStop="error")
    turn = flowise.chat(flow, streaming=streaming)
    show(turn)
    [event] = app.events(session_id=turn.session)
    assert event["reason"] == "spiral"
    assert event["detail"] in turn.error
    assert event["flow"] == (flow if name in GUARDED else None)
    assert model.calls <= 5
    assert [run["refusals"] for run in app.session(turn.session)["runs"]] == [1]


@streamed_or_not
@pytest.mark.parametrize("name", GUARDED)
def test_a_new_flow_replies_when_it_is_stopped(flowise, model, imported, show, name, streaming):
    model.play(looping)
    turn = flowise.chat(imported(name), streaming=streaming)
    show(turn)
    assert (turn.text, turn.error) == ("I could not finish this, so please try asking in another way.", "")


@streamed_or_not
@pytest.mark.parametrize("name", GUARDED + PROXIED)
def test_a_healthy_answer_is_unchanged(flowise, model, app, imported, show, name, streaming):
    model.play(healthy)
    turn = flowise.chat(imported(name), streaming=streaming)
    show(turn)
    assert (turn.text, turn.error, model.calls) == (HEALTHY_ANSWER, "", 7)
    if streaming:
        assert turn.tokens == re.findall(".{1,5}", HEALTHY_ANSWER)
    session = app.session(turn.session)
    assert [run["calls"] for run in session["runs"]] == [6]
    # 1,000 tokens in at $0.15 a million and 100 out at $0.60, seven times.
    assert Decimal(session["checks"]["budget"]["spent_usd"]) == 7 * Decimal("0.00021")
    assert app.events() == []


@pytest.mark.parametrize("name", GUARDED + PROXIED)
def test_a_stopped_chat_can_go_on(flowise, model, app, imported, show, name):
    flow = imported(name)
    model.play(looping)
    session = flowise.chat(flow).session
    model.play(lambda n, request: looping(n, request) if n == 1 else "It is 42.")
    turn = flowise.chat(flow, session=session)
    show(turn)
    assert turn.text == "It is 42."
    assert len(app.session(session)["runs"]) == 2


@pytest.mark.parametrize("name", GUARDED)
def test_a_spent_budget_pays_for_no_more(flowise, model, app, imported, show, name):
    flow = imported(name, maxUsd="0.0005", onStop="error")
    model.play(healthy)
    session = flowise.chat(flow).session
    turn = flowise.chat(flow, session=session)
    show(turn, " in two turns")
    assert model.calls == 3
    assert app.events(reason="budget")[0]["detail"] in turn.error


def test_a_failing_requests_tool_is_stopped(flowise, model, app, imported, show):
    def use_requests_tool(nodes):
        inputs = {"requestsGetUrl": f"{model.url}/search", "requestsGetName": "catalogue"}
        nodes["calculator_0"].update(name="requestsGet", inputs=inputs)

    model.play(lambda n, request: [("catalogue", {"queryParams": {"page": str(n)}})], [503] * 20)
    turn = flowise.chat(imported("guarded-chatflow", edit=use_requests_tool, onStop="error"))
    show(turn, f" and {model.api_calls} API calls")
    assert model.api_calls == 2
    assert app.events(reason="http_failure")[0]["detail"] in turn.error


@pytest.mark.parametrize("name", GUARDED)
def test_runguard_may_have_a_host_name(flowise, model, app, imported, show, name):
    model.play(looping)
    turn = flowise.chat(imported(name, guard_url=app.url.replace("127.0.0.1", "localhost"), onStop="error"))
    show(turn)
    assert "RunGuard stopped this run" in turn.error


@pytest.mark.parametrize("fault", [{"guard_url": DEAD_URL}, {"key": "rg_wrong"}], ids=["down", "wrong key"])
@pytest.mark.parametrize("name", GUARDED)
def test_without_runguard_the_agent_carries_on(flowise, model, imported, show, name, fault):
    model.play(healthy)
    turn = flowise.chat(imported(name, **fault), streaming=True)
    logged = re.search(f"{turn.session}: (NOT GUARDED.*)", flowise.log.read_text())[1]
    show(turn, f', and the log says "{logged}"')
    assert turn.text == HEALTHY_ANSWER


@streamed_or_not
@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        ({"key": "rg_wrong"}, "runguard keys create"),
        ({"appId": "another"}, "Leave app_id out"),
        ({"guard_url": DEAD_URL}, "correct the RunGuard URL"),
        ({"overrides": '{"spiral": {"windw": 3} }'}, "windw"),
    ],
    ids=["key", "app", "address", "override"],
)
@pytest.mark.parametrize("name", GUARDED)
def test_a_mistake_fails_only_the_test_chat(flowise, model, imported, show, name, fault, fix, streaming):
    flow = imported(name, **fault)
    model.play(healthy)
    turn = flowise.chat(flow, streaming=streaming, test_chat=True)
    show(turn)
    assert fix in turn.error and model.calls == 0
    turn = flowise.chat(flow, streaming=streaming, session=turn.session)
    assert (turn.text, turn.error) == (HEALTHY_ANSWER, "")


@pytest.mark.parametrize("name", GUARDED)
def test_an_outage_does_not_fail_the_test_chat(flowise, model, imported, tmp_path, name):
    model.play(healthy)
    with ThreadServer(data_dir=tmp_path) as server:
        app = server.new_app()
        flow = imported(name, guard_url=app.url, key=app.key)
        assert flowise.chat(flow, test_chat=True).text == HEALTHY_ANSWER
    turn = flowise.chat(flow, test_chat=True)
    assert turn.text == HEALTHY_ANSWER
    assert f"{turn.session}: NOT GUARDED" in flowise.log.read_text()


@pytest.mark.parametrize("name", ["http-tool-loop", "http-supervisor"])
def test_an_http_flow_tells_a_wrong_key_from_a_refusal(flowise, model, imported, show, name):
    model.play(supervising("researcher", "finish"))
    turn = flowise.chat(imported(name, key="rg_wrong"))
    show(turn)
    assert "could not check this step (status 401)" in turn.text and "{{" not in turn.text


@pytest.mark.parametrize(("statuses", "api_calls", "stopped"), [([503] * 9, 2, True), ([503], 2, False)])
def test_http_tool_loop(flowise, model, app, imported, show, statuses, api_calls, stopped):
    model.play(
        lambda n, request: "We sell a kettle." if '["kettle"]' in str(request) else 'a "kettle"\n', statuses
    )
    turn = flowise.chat(imported("http-tool-loop"))
    show(turn, f" and {model.api_calls} API calls")
    assert model.api_calls == api_calls
    assert [event["reason"] for event in app.events()] == ["http_failure"] * stopped
    assert turn.text.startswith("RunGuard stopped this run" if stopped else "We sell a kettle.")
    assert [run["run_id"] is not None for run in app.session(turn.session)["runs"]] == [True]


def supervising(*workers):
    plan = list(workers)

    def script(n, request):
        if request.get("tools"):
            return [("extract", {"next": plan.pop(0), "task": f'Check "source {n}"'})]
        return f"Finding {n // 2}." if plan else "The report."

    return script


def test_http_supervisor_ends_with_partial_results(flowise, model, app, imported, show):
    model.play(supervising(*["researcher"] * 20))
    turn = flowise.chat(imported("http-supervisor"), streaming=True)
    show(turn)
    [event] = app.events()
    assert event["reason"] == "delegation"
    assert "I could not finish this" in turn.text
    assert re.findall(r"Finding (\d)", turn.text) == ["1", "2", "3"]


def test_http_supervisor_finishes_healthy_work(flowise, model, app, imported, show):
    model.play(supervising("researcher", "writer", "finish"))
    turn = flowise.chat(imported("http-supervisor"))
    show(turn)
    assert (turn.text, app.events()) == ("The report.", [])


def test_equal_structured_answers_are_no_loop(flowise, model, app, imported, show):
    def guard_the_supervisor(nodes):
        config = {"modelProvider": "chatOpenAI", "runGuardUrl": app.url}
        nodes["llmAgentflow_0"]["inputs"].update(llmModel=flows.NODE, llmModelConfig=config)

    def script(n, request):
        answer = {"next": "researcher" if n < 7 else "finish", "task": "Go on."}
        return [("extract", answer)] if request.get("tools") else f"Part {n // 2}."

    model.play(script)
    turn = flowise.chat(imported("http-supervisor", edit=guard_the_supervisor))
    show(turn)
    assert (turn.text, app.events()) == ("Part 4.", [])
    assert app.session(turn.session)["checks"]["budget"]["tokens"] == 4 * 1100


def test_the_agentflow_form_lists_providers_and_their_credentials(flowise, imported):
    imported("guarded-agentflow")

    def choices(method):
        return flowise.post(f"node-load-method/{flows.NODE}", {"loadMethod": method})

    assert {"chatOpenAI", "chatAnthropic"} <= {choice["name"] for choice in choices("listProviders")}
    assert {choice["description"] for choice in choices("listModelCredentials")} == {"openAIApi"}


def run_in_installation(script, *arguments, **environment):
    command = [*FLOWISE.node, Path(__file__).with_name(script), *arguments]
    models = str(FLOWISE.folder / "node_modules/flowise-components/models.json")
    environment |= {"PATH": os.environ["PATH"], "MODEL_LIST_CONFIG_JSON": models}
    done = subprocess.run(
        command, cwd=FLOWISE.folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_provider_stays_guarded_once_its_tools_are_bound(installed, app):
    outcomes = run_in_installation("every_provider.js", app.url, app.key, **flows.DOCS_VARIABLES)["outcomes"]
    built = {name: outcome for name, outcome in outcomes.items() if not outcome.startswith("not built")}
    print(f"\nproviders\n    {len(built)} stopped before their first request: {', '.join(built)}")
    for name in sorted(outcomes.keys() - built.keys()):
        print(f"    {name} was {outcomes[name][:120]}")
    assert {"chatOpenAI", "azureChatOpenAI", "chatAnthropic", "chatGoogleGenerativeAI"} <= built.keys()
    assert {name: outcome for name, outcome in built.items() if "RunGuard stopped" not in outcome} == {}


def test_the_default_deny_list_is_obeyed_and_logged(installed, app):
    report = run_in_installation("every_provider.js", app.url, app.key, "chatOpenAI")
    logs = report["logs"]
    print(f"\ndeny list\n    {logs[0]}")
    assert "NOT GUARDED" in logs[0] and flows.gives_both_variables(logs[0])
    assert app.events() == []
    # The OpenAI node's own base path, which the proxy flows use, is not subject to the list.
    assert report["outcomes"]["chatOpenAI"].startswith("404")


def test_a_proxy_trip_stops_langchain_js_after_one_request(installed, app):
    app.set_policy(budget={"max_usd": 0})
    outcomes = run_in_installation("langchain_retries.js", app.url, app.key)
    print("\nLangChain.js, refused by the proxy")
    for call, outcome in outcomes.items():
        print(f"    {call}: {outcome['requests']} request. {' '.join(outcome['error'].split())[:110]}")
    assert [outcome["requests"] for outcome in outcomes.values()] == [1] * 6
    assert all("budget" in outcome["error"] for outcome in outcomes.values())
