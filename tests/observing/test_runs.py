"""Spans become runs, spend and observed trips."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import pytest

from tests.alerts.receiver import Receiver
from tests.observing.exports import ROOMY, Agent, bill, runs, send
from tests.outage.support import money_left
from tests.support.customers import spend_by_customer
from tests.support.servers import ThreadServer
from tests.support.upstream import Say, Upstream
from tests.web.api.test_secrets_stay_out import raw_contents


@pytest.fixture
def shop(any_server):
    return any_server.new_app(budget=ROOMY)


def test_a_long_loop_is_one_run_one_trip_and_one_bill(shop):
    shop.set_policy(budget=ROOMY | {"max_calls": 20, "max_usd": 30})
    agent = Agent()
    spans = [*agent.loop(40), agent.root()]
    for start in range(0, len(spans), 7):
        send(shop, *spans[start : start + 7])
    (run,), (trip,) = runs(shop), shop.events()
    assert (run["session_id"], run["run_id"], run["calls"]) == (agent.trace_id, agent.trace_id, 40)
    assert run["state"] != "halted" and Decimal(run["cost_usd"]) == bill(shop) == 40
    assert (trip["reason"], trip["observed"], trip["shadow"], trip["halt"]) == ("spiral", True, True, False)
    assert shop.events(observed=True) == [trip] and shop.events(observed=False) == []
    assert shop.admin.get("/api/stats").json()["observed"] == 1
    timeline = shop.admin.get(f"/api/events/{trip['id']}").json()["timeline"]
    assert timeline[-1]["shadow"] == ["spiral"] and sum("calls" in line for line in timeline) >= 3


def test_spans_that_come_again_count_once_however_they_are_batched(shop):
    agent = Agent()
    spans = agent.loop(1)
    for batch in (spans, spans, spans * 3, spans[:1], spans[1:], [*spans, agent.root()]):
        send(shop, *batch)
    assert [run["calls"] for run in runs(shop)] == [1]
    assert (bill(shop), shop.events()) == (1, [])


def test_disorder_hides_no_loop_and_makes_none(app):
    app.set_policy(budget=ROOMY)
    stuck, healthy = Agent(), Agent()
    work = [
        span
        for n in range(6)
        for span in (
            healthy.tool("edit", f"file {'abcdef'[n] * 5}", f"Saved {'uvwxyz'[n] * 5}"),
            healthy.tool("lint", "all", "Clean."),
        )
    ]
    random.Random(1).shuffle(work)
    for span in (*reversed(stuck.loop(6)), *work):
        send(app, span)
    assert [trip["run_id"] for trip in app.events()] == [stuck.trace_id]


def test_a_credential_as_a_models_name_is_not_stored(app):
    send(app, Agent().chat(model="sk-proj-Zq7xV1000Kd8Wm3Tb6Yh1Rc5Lp9Gn2"))
    assert runs(app)[0]["model"].startswith("masked-")


def test_batches_that_overlap_and_arrive_at_once_count_once(shop):
    agent = Agent()
    spans = [*(agent.chat() for _ in range(12)), agent.root("chat-1")]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda start: send(shop, *spans[start : start + 4]), range(0, 12, 2)))
    assert [(run["session_id"], Decimal(run["cost_usd"])) for run in runs(shop)] == [("chat-1", 12)]
    assert bill(shop) == 12 and money_left(shop, "chat-1")[0] == 9988


def test_a_parent_that_comes_last_names_the_conversation_and_the_customer(shop):
    agent = Agent()
    spans = agent.loop(6)
    send(shop, *spans[:-2])
    assert [trip["session_id"] for trip in shop.events()] == [agent.trace_id]
    send(shop, agent.root("chat-1", "ann"))
    send(shop, *spans[-4:])
    (run,), (trip,) = runs(shop), shop.events(session_id="chat-1", q="chat-1")
    assert (run["session_id"], run["customer_id"], run["calls"]) == ("chat-1", "ann", 6)
    assert shop.events() == [trip] and trip["customer_id"] == "ann"
    assert spend_by_customer(shop) == {"ann": 6} and money_left(shop, "chat-1") == [9994] * 3
    assert shop.admin.get(f"/api/sessions/{agent.trace_id}", params={"app_id": "shop"}).status_code == 404


def test_spend_leaves_the_conversations_last_customer_for_the_one_that_is_named_late(shop):
    first, second = Agent(), Agent()
    send(shop, first.chat(1), first.root("chat-1", "ann"))
    send(shop, second.chat(2, **{"gen_ai.conversation.id": "chat-1"}))
    send(shop, second.root("chat-1", "bob"))
    assert spend_by_customer(shop) == {"ann": 1, "bob": 2}
    assert [money_left(shop, name, name)[2] for name in ("ann", "bob")] == [9999, 9998]


def test_the_traces_of_a_conversation_share_its_budget(shop):
    shop.set_policy(budget=ROOMY | {"max_usd": 5})
    first, second = Agent(), Agent()
    send(shop, first.chat(3), first.root("chat-1"), second.chat(3), second.root("chat-1"))
    assert [(trip["reason"], trip["run_id"]) for trip in shop.events()] == [("budget", second.trace_id)]
    assert shop.guard("chat-1", tool_name="search").json()["reason"] == "budget"


def test_an_observed_trip_refuses_no_other_door(shop):
    agent = Agent()
    failing = [
        agent.tool("fetch", f"https://a.example/{n}", "HTTP 503", status={"code": 2}) for n in range(9)
    ]
    send(shop, *agent.loop(9), *failing, agent.root("chat-1"))
    assert len(shop.events()) == 1
    for name, args in (("search", "refund policy"), ("fetch", "https://a.example/9")):
        assert shop.guard("chat-1", run_id=agent.trace_id, tool_name=name, tool_args={"q": args}).is_success


def test_spend_counts_towards_the_caps_even_when_the_app_is_stopped(shop):
    shop.set_policy(budget=ROOMY | {"app_daily_usd": 5})
    shop.admin.post("/api/apps/shop/stop").raise_for_status()
    agent = Agent()
    send(shop, agent.chat(6), agent.tool())
    shop.admin.post("/api/apps/shop/resume").raise_for_status()
    assert bill(shop) == 6 and [run["calls"] for run in runs(shop)] == [1]
    assert shop.guard(tool_name="search").json()["evidence"]["limit"] == "app_daily_usd"


@pytest.mark.parametrize("span_is_first", [False, True])
def test_an_answer_that_an_adapter_reports_too_is_charged_once(shop, span_is_first):
    answer_id = f"chatcmpl-{uuid.uuid4().hex}"
    doors = [
        lambda: shop.guard(usage={"cost_usd": 2, "response_id": answer_id}),
        lambda: send(shop, Agent().chat(2, answer_id)),
    ]
    for door in reversed(doors) if span_is_first else doors:
        door()
    assert bill(shop) == 2


def test_an_answer_that_the_proxy_relayed_is_charged_once(shop):
    with Upstream(lambda _: Say(input_tokens=3, model="mine")) as upstream:
        shop.set_policy(budget=ROOMY, openai_upstream=upstream.url)
        body = {"model": "mine", "messages": [{"role": "user", "content": "Hello"}]}
        answer = shop.http.post("/v1/chat/completions", json=body, headers={"X-Session-ID": "chat-1"}).json()
    agent = Agent()
    send(shop, agent.chat(3, answer["id"]))
    send(shop, agent.root("chat-1"))
    assert bill(shop) == 3 and money_left(shop, "chat-1")[:2] == [9997, 9997]


def test_a_span_with_no_response_id_is_the_proxys_call_only_with_its_counts_and_time(shop):
    with Upstream(lambda _: Say(input_tokens=3, output_tokens=1, model="mine")) as upstream:
        shop.set_policy(budget=ROOMY, openai_upstream=upstream.url)
        body = {"model": "mine", "messages": [{"role": "user", "content": "Hello"}]}
        shop.http.post("/v1/chat/completions", json=body).raise_for_status()
    (run,) = runs(shop)
    began = datetime.fromisoformat(run["last_at"]).timestamp() - 1
    send(shop, Agent(began).chat(3))
    assert bill(shop) == 3
    others = Agent(began).chat(5), Agent(began - 60).chat(3), Agent(began).chat(3, "chatcmpl-of-another-call")
    send(shop, *others)
    assert bill(shop) == 3 + 5 + 3 + 3


def test_spans_that_are_not_about_agents_leave_nothing(shop):
    agent = Agent()
    send(
        shop,
        agent.span({"http.request.method": "GET", "session.id": "web-1"}),
        Agent().span({"db.system": "a"}),
    )
    assert runs(shop) == []
    assert shop.admin.get("/api/sessions/web-1", params={"app_id": "shop"}).status_code == 404


def test_a_large_batch_takes_few_commits(any_server, shop, monkeypatch):
    store, commits = any_server.services.state.usual, []
    commit = store.commit
    monkeypatch.setattr(store, "commit", lambda *given: commits.append(given) or commit(*given))
    long = Agent()
    send(
        shop,
        *(Agent().chat(response_id=uuid.uuid4().hex) for _ in range(150)),
        *(long.chat() for _ in range(600)),
    )
    assert sum(bool(given[1].query.charge_id) for given in commits) <= 5
    assert bill(shop) == 750 and len(runs(shop)) == 151


def test_an_exporter_with_a_wrong_clock_is_shown_on_ours(shop):
    send(shop, *Agent(began=1_000_000).loop(5))
    assert len(shop.events()) == len(runs(shop)) == 1


def test_runs_that_fail_alike_are_one_trip_and_refuse_no_other_door(shop):
    for _ in range(12):
        agent = Agent()
        send(
            shop, agent.chat(), agent.tool(result="Permission denied", status={"code": 2}), agent.root("job")
        )
    assert [trip["evidence"].get("runs") is not None for trip in details(shop)] == [True]
    assert shop.guard("job", run_id="new", tool_name="search", tool_args={"q": "refund policy"}).is_success


def details(app):
    return [app.admin.get(f"/api/events/{trip['id']}").json() for trip in app.events()]


def test_the_alert_says_that_nothing_was_stopped_and_shadow_mode_sends_none(app):
    with closing(Receiver()) as receiver:
        app.admin.post(
            "/api/apps/shop/channels", json={"kind": "slack", "url": receiver.url}
        ).raise_for_status()
        app.set_policy(budget=ROOMY, spiral={"mode": "shadow"})
        send(app, *Agent().loop(5))
        app.set_policy(budget=ROOMY)
        send(app, *(agent := Agent()).loop(5))
        assert len(app.events(observed=True)) == 2
        receiver.wait_for(1)
        text = repr(receiver.requests)
    assert agent.trace_id in text and "observed a runaway run" in text and "stopped" not in text


@pytest.mark.parametrize("path", ["/api/sessions/chat-zq7?app_id=shop&erase=true", "/api/customers/ann-zq7"])
def test_an_erasure_leaves_nothing_of_a_trace(stores, path):
    with ThreadServer(**stores) as server:
        app, agent = server.new_app(budget=ROOMY), Agent()
        send(app, *agent.loop(5))
        send(app, agent.root("chat-zq7", "ann-zq7"))
        app.admin.delete(path).raise_for_status()
        assert runs(app) == app.events() == [] and bill(app) == 5
        left = raw_contents(stores)
    assert [name for name in ("chat-zq7", agent.trace_id, "refund policy") if name in left] == []
