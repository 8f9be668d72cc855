"""The node's logic against a real RunGuard, without Flowise."""

import json
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from runguard.cli.flowise import install
from tests.integrations.flowise.flows import gives_both_variables
from tests.support.backends import ROOT, require_program
from tests.support.servers import DEAD_URL, ThreadServer

USAGE = {"input_tokens": 1_000_000, "output_tokens": 0}  # $0.15 of gpt-4o-mini
ANSWER = {"text": "Done."}


def call(args="refund policy", output="No matches.", name="search"):
    return {"name": name, "args": {"q": args}, "output": output}


def step(*calls):
    return {"calls": calls}


LOOP = [step(call())] * 8 + [ANSWER]
PAGING = [
    step(call(f"page {n}", f"Order {n}: {item}")) for n, item in enumerate(["tea", "pots", "cups", "jam"])
]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    dist = tmp_path_factory.mktemp("components") / "dist"
    for folder in ("nodes/chatmodels", "credentials", "src"):
        (dist / folder).mkdir(parents=True)
    (dist / "src/utils.js").touch()
    (dist / "src/httpSecurity.js").touch()
    langchain = dist.parent / "node_modules/@langchain/core"
    (langchain / "language_models").mkdir(parents=True)
    for module in ("messages.js", "language_models/chat_models.js"):
        shutil.copy(Path(__file__).with_name("langchain_stand_in.js"), langchain / module)
    install(dist.parent)
    return dist


@pytest.fixture
def play(dist, app):
    def play(*turns, inputs=None, **scenario):
        scenario = {
            "key": app.key,
            "inputs": {"runGuardUrl": app.url, "deadlineMs": 60_000, **(inputs or {})},
            "options": {"sessionId": "s"},
            "usage": USAGE,
            "turns": turns,
            **scenario,
        }
        command = [require_program("node"), Path(__file__).with_name("drive_node.js"), dist]
        done = subprocess.run(command, input=json.dumps(scenario), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert app.key not in done.stdout + done.stderr
        return report

    return play


def spent(app):
    return Decimal(app.session()["checks"]["budget"]["spent_usd"])


@pytest.mark.parametrize(
    "calls", [[call()], [call(), call("opening hours", "Closed.")]], ids=["one", "parallel"]
)
def test_a_loop_is_stopped_before_its_tools_run(play, app, calls):
    report = play([step(*calls)] * 8)
    [event] = app.events()
    assert event["reason"] == "spiral"
    assert report["errors"] == [f"RunGuard stopped this run. {event['detail']}"]
    assert report["modelCalls"] == 4
    assert report["toolCalls"] == 3 * len(calls)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_new_flow_ends_a_stopped_turn_with_a_reply(play, app, streaming):
    options = {"sessionId": "s", "chatflowid": "support"}
    report = play(LOOP, [*PAGING, ANSWER], inputs={"onStop": "reply"}, streaming=streaming, options=options)
    assert report["answers"] == ["I could not finish this, so please try asking in another way.", "Done."]
    assert (report["errors"], report["toolCalls"]) == ([], 3 + len(PAGING))
    [event] = app.events()
    assert (event["flow"], event["model"]) == ("support", "gpt-4o-mini")


def test_a_stopped_app_replies_without_a_model_call(play, app):
    app.set_policy(stop_message="We are closed.")
    app.admin.post(f"/api/apps/{app.app_id}/stop").raise_for_status()
    report = play(LOOP, inputs={"onStop": "reply"})
    assert (report["answers"], report["modelCalls"]) == (["We are closed."], 0)
    assert play(LOOP, inputs={"onStop": "reply"}, structured=True)["errors"] == ["We are closed."]


def test_each_call_result_and_usage_is_reported_once(play, app):
    report = play([step(call("a", "Apples"), call("b", "Bread")), *PAGING, ANSWER])
    assert (report["answers"], report["errors"], report["logs"]) == (["Done."], [], [])
    calls = [call for request in report["requests"] for call in request.get("tool_calls", [])]
    results = [result for request in report["requests"] for result in request.get("results", [])]
    assert len({call["call_id"] for call in calls}) == 6
    assert [result["call_id"] for result in results] == [call["call_id"] for call in calls]
    assert [result["output"] for result in results[:2]] == ["Apples", "Bread"]
    assert [run["calls"] for run in app.session()["runs"]] == [6]
    assert spent(app) == Decimal("0.90")


def test_a_lost_answer_is_asked_for_again_and_counts_once(play, app):
    report = play([step(call()), ANSWER], lostAnswers=[2])
    assert report["requests"][1] == report["requests"][2]
    assert report["logs"] == []
    assert spent(app) == Decimal("0.30")


def test_each_turn_of_a_chatflow_is_a_run(play, app):
    report = play(*[[step(call()), step(call()), ANSWER]] * 3)
    assert report["answers"] == ["Done."] * 3
    assert [run["calls"] for run in app.session()["runs"]] == [2, 2, 2]


def test_agentflow_nodes_of_one_turn_share_a_run(play, app):
    report = play(
        *[[step(call()), step(call()), ANSWER]] * 2, options={"sessionId": "s", "apiMessageId": "turn"}
    )
    assert len(report["errors"]) == 1
    assert [run["run_id"] for run in app.session()["runs"]] == ["turn"]


def test_a_paid_answer_is_delivered_and_a_spent_budget_pays_for_no_more(play):
    report = play([ANSWER], [ANSWER], [ANSWER], inputs={"maxUsd": "0.25"})
    assert report["answers"] == ["Done."] * 2
    assert report["modelCalls"] == 2
    assert "$0.25" in report["errors"][0]


def test_the_context_ceiling_only_warns_until_it_is_set(play, app):
    long_chat = [{"prompt": "word " * 70_000, **ANSWER}]
    warned = play(long_chat)
    assert warned["answers"] == ["Done."]
    assert "ceiling" in warned["logs"][0]
    assert play(long_chat, inputs={"maxContextTokens": "80000"})["modelCalls"] == 0
    assert [event["reason"] for event in app.events()] == ["context"]


def test_short_prompts_between_long_ones_are_no_compaction(play):
    report = play([{"prompt": prompt, **ANSWER} for prompt in ["word " * 20_000, "Give it a title."] * 5])
    assert report["errors"] == []


@pytest.mark.parametrize(
    "failure",
    [
        "Failed to make GET request: HTTP Error 503: Service Unavailable",
        "Failed to make POST request: request to http://shop.example failed, reason: ECONNREFUSED",
        "NodeVM Execution Error: AxiosError: Request failed with status code 500",
    ],
)
def test_after_two_http_failures_the_model_may_answer_but_not_call_again(play, app, failure):
    twice = [step(call("tea", failure)), step(call("garden chairs", failure))]
    assert play([*twice, ANSWER], options={"sessionId": "gives up"})["answers"] == ["Done."]
    assert play([*twice, step(call("socks", failure))])["toolCalls"] == 2
    assert [event["reason"] for event in app.events(session_id="s")] == ["http_failure"]


def test_a_page_about_errors_is_no_failure(play):
    pages = [
        step(call(topic, f"{topic}: Request failed with status code 500"))
        for topic in ("FAQ", "Forum", "Blog")
    ]
    assert play([*pages, ANSWER])["errors"] == []


@pytest.mark.parametrize("name", ["search", None])
def test_a_loop_of_malformed_calls_is_stopped(play, name):
    report = play([step({"name": name, "args": '{"q": "ref', "output": "Invalid JSON."})] * 8)
    assert len(report["errors"]) == 1 and report["modelCalls"] <= 4


def test_equal_structured_answers_are_no_loop(play):
    assert play([step(call(name="extract"))] * 6, structured=True)["errors"] == []


@pytest.mark.parametrize(
    ("inputs", "model_calls"),
    [
        ({"checks": '["budget","context"]'}, 9),
        ({"checks": "[]", "maxRepeats": "", "overrides": "{}", "appId": ""}, 4),
        ({"maxRepeats": "5"}, 6),
        ({"maxCalls": 1}, 2),
        ({"overrides": '{"spiral": {"ignore_tools": ["search"]}}', "maxRepeats": 2}, 9),
    ],
)
def test_the_form_sets_checks_and_thresholds(play, inputs, model_calls):
    assert play(LOOP, inputs=inputs)["modelCalls"] == model_calls


@pytest.mark.parametrize(
    "text", ["x" * 300, "{{$flow.sessionId}}", "[object Object]", "undefined", "a\0b", " ", "客服 \ud800"]
)
def test_no_chat_id_tool_name_or_result_switches_the_guard_off(play, text):
    report = play([step(call(text, text, name=text))] * 8, options={"sessionId": text})
    assert not [line for line in report["logs"] if "NOT GUARDED" in line]
    assert report["modelCalls"] <= 4


@pytest.mark.parametrize(
    ("scenario", "level", "cause"),
    [
        ({"inputs": {"runGuardUrl": DEAD_URL}}, "warn", "cannot be reached"),
        ({"denied": True}, "error", "deny list"),
        ({"key": "rg_wrong"}, "error", "401"),
        ({"inputs": {"appId": "another"}}, "error", "403"),
        ({"inputs": {"checks": '["spirals"]'}}, "error", "422"),
    ],
)
def test_without_a_decision_the_agent_carries_on_and_the_log_says_why(play, scenario, level, cause):
    report = play([step(call()), ANSWER], **scenario)
    assert report["answers"] == ["Done."]
    assert len(report["logs"]) == 4
    for line in report["logs"]:
        assert line.startswith(level) and "NOT GUARDED" in line and cause in line


@pytest.mark.parametrize(
    ("inputs", "named"), [({"overrides": '{"spiral": {"windw": 3}}'}, "windw"), ({"maxUsd": 50}, "max_usd")]
)
def test_a_refused_override_is_logged_and_the_policy_still_guards(play, inputs, named):
    report = play(LOOP, inputs=inputs)
    assert report["modelCalls"] == 4
    assert len([line for line in report["logs"] if named in line]) == 1


CANVAS = {
    "url": "/api/v1/internal-prediction/flow",
    "headers": {"x-request-from": "internal"},
    "user": {"id": "builder"},
    "body": {"chatId": "s"},
}
TEST_CHAT = {"serving": CANVAS, "options": {"chatId": "s"}}


@pytest.mark.parametrize(
    ("scenario", "fix"),
    [
        ({"denied": True}, "HTTP_DENY_LIST"),
        ({"redirected": True}, "the address that it leads to"),
        ({"key": "rg_wrong"}, "runguard keys create"),
        ({"inputs": {"appId": "another", "onStop": "reply"}}, "Leave app_id out"),
        ({"inputs": {"checks": '["spirals"]'}}, "guard_types"),
        ({"inputs": {"overrides": '{"spiral": {"windw": 3}}'}}, "windw"),
        ({"inputs": {"runGuardUrl": DEAD_URL}}, "correct the RunGuard URL"),
        ({"hung": True, "inputs": {"deadlineMs": 20}}, "correct the RunGuard URL"),
    ],
)
def test_a_mistake_fails_the_test_chat_with_its_fix(play, scenario, fix):
    report = play(LOOP, **TEST_CHAT, **scenario)
    assert fix in report["errors"][0] and report["modelCalls"] == 0


def test_a_wrong_path_fails_the_test_chat(play, app):
    [error] = play(LOOP, **TEST_CHAT, inputs={"runGuardUrl": f"{app.url}/nowhere"})["errors"]
    assert "Check the RunGuard URL" in error


def test_a_blocked_address_is_logged_with_the_docs_two_variables(play):
    assert gives_both_variables(play([ANSWER], denied=True)["logs"][0])


@pytest.mark.parametrize(
    "difference",
    [{"url": "/api/v1/prediction/flow"}, {"headers": {}}, {"user": None}, {"body": {"chatId": "another"}}],
    ids=["prediction", "API key", "not signed in", "beside a test chat"],
)
def test_no_other_chat_is_taken_for_the_test_chat(play, difference):
    report = play([ANSWER], denied=True, **{**TEST_CHAT, "serving": {**CANVAS, **difference}})
    assert (report["answers"], report["errors"]) == (["Done."], [])


def test_an_outage_lets_the_test_chat_carry_on(play):
    report = play([ANSWER], [ANSWER], downAfter=2, **TEST_CHAT)
    assert report["answers"] == ["Done."] * 2
    assert "NOT GUARDED" in report["logs"][0]


def test_a_degraded_decision_is_obeyed_and_its_results_are_reported(play, app):
    report = play(LOOP, degraded=True)
    assert (report["modelCalls"], report["toolCalls"], len(report["errors"])) == (4, 3, 1)
    assert len([request for request in report["requests"] if request.get("results")]) == 3
    assert spent(app) == Decimal("0.60")
    assert not [line for line in report["logs"] if "NOT GUARDED" in line]


def test_a_stop_stands_while_runguard_is_away_and_ends_with_a_resume(play, app):
    stop, resume = (
        {"url": f"{app.url}/api/apps/{app.app_id}/{action}", "headers": {"X-RunGuard-Key": app.admin_key}}
        for action in ("stop", "resume")
    )
    turn = [ANSWER]
    # With no session id, each turn is a new session.
    report = play(stop, turn, "away", turn, "back", resume, turn, "away", turn, options={})
    assert ["An operator has stopped" in error for error in report["errors"]] == [True, True]
    assert report["modelCalls"] == 2


def test_a_spent_budget_stands_while_runguard_is_away(play):
    report = play([ANSWER], "away", [ANSWER], inputs={"maxUsd": 0.1})
    assert report["modelCalls"] == 1 and "has spent" in report["errors"][0]


def test_a_halt_stands_for_the_other_nodes_of_its_turn(play):
    options = {"sessionId": "s", "apiMessageId": "turn"}
    inputs = {"overrides": '{"budget": {"max_calls": 1}}'}
    report = play(PAGING, "away", [ANSWER], inputs=inputs, options=options)
    assert (report["answers"], len(report["errors"])) == ([], 2)


def test_usage_from_an_outage_counts_once_and_its_calls_are_not_judged(play, app):
    report = play([ANSWER], "away", LOOP, "back", lostAnswers=[2, 3], inputs={"customerId": "ann"})
    assert (report["modelCalls"], spent(app), app.events()) == (10, Decimal("1.50"), [])


@pytest.mark.parametrize("name", ["backlog.js", "refusals.js"])
def test_the_node_has_the_typescript_clients_copy(name):
    assert (ROOT / "deploy/flowise/node" / name).read_text() == (
        ROOT / "clients/typescript/src" / name
    ).read_text()


def test_a_hung_runguard_costs_two_deadlines(play):
    report = play(LOOP, hung=True, inputs={"deadlineMs": "20"})
    assert report["answers"] == ["Done."]
    assert len(report["requests"]) == 2
    assert "NOT GUARDED" in report["logs"][0] and "within 20 ms" in report["logs"][0]


@pytest.mark.parametrize(("on_store_failure", "model_calls"), [("allow", 1), ("deny", 0)])
def test_the_policy_decides_when_the_store_is_down(play, tmp_path, on_store_failure, model_calls):
    with ThreadServer(data_dir=tmp_path, redis_url=DEAD_URL.replace("http", "redis")) as server:
        app = server.new_app(on_store_failure=on_store_failure)
        report = play([ANSWER], key=app.key, inputs={"runGuardUrl": app.url})
    assert report["modelCalls"] == model_calls
    assert "state store" in report["logs"][0]


def test_a_model_that_reports_no_usage_is_logged_once(play):
    [line] = play([*PAGING, ANSWER], usage=None)["logs"]
    assert "cost is not counted" in line


@pytest.mark.parametrize(
    ("scenario", "field"),
    [
        ({"key": ""}, "RunGuard Credential"),
        ({"inputs": {"runGuardUrl": "localhost:8000"}}, "RunGuard URL"),
        ({"inputs": {"overrides": "{max_repeats: 3"}}, "Other Overrides"),
        ({"inputs": {"maxUsd": "-1"}}, "Max Spend per Chat (USD)"),
        ({"inputs": {"chatModel": ""}, "options": {"componentNodes": {}}}, "Chat Model"),
    ],
)
def test_a_mistake_in_the_form_is_named(play, scenario, field):
    assert f'"{field}" must' in play([ANSWER], **scenario)["errors"][0]


@pytest.mark.parametrize("customer_id", ["acme", "O'Brien & Söhne", 42, "x" * 300])
def test_a_new_chat_gives_a_customer_no_fresh_budget(play, app, customer_id):
    def chat(session_id, customer_id):
        return play([ANSWER], inputs={"customerId": customer_id}, options={"sessionId": session_id})

    app.set_policy(budget={"customer_monthly_usd": "0.15"})
    assert chat("first", customer_id)["answers"] == ["Done."]
    second = chat("second", customer_id)
    assert (second["modelCalls"], "this customer" in second["errors"][0]) == (0, True)
    assert chat("third", "globex")["answers"] == ["Done."]


def test_an_unfilled_customer_id_is_logged_and_the_chat_is_still_guarded(play):
    report = play(LOOP, inputs={"customerId": "{{$vars.customerId}}"})
    assert report["logs"][0].startswith("error:") and '"Customer ID"' in report["logs"][0]
    assert not any("customer_id" in request for request in report["requests"])
    assert report["modelCalls"] == 4
