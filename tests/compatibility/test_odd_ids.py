"""What 7f39144 stored under credentials, and for a shared session. `freeze_odd_ids.py` did the first half."""

import contextlib
from decimal import Decimal

import pytest

from runguard.common.masking.stand_ins import with_stand_ins
from runguard.history.erasure import eraser
from runguard.upgrade import old_rows
from tests.alerts.receiver import Receiver
from tests.compatibility import freeze_odd_ids as odd
from tests.compatibility import traffic
from tests.compatibility.freeze_odd_ids import ANN, LATE, OWING, WORKING
from tests.compatibility.test_stored_spending import customer_left, figures, look, usage
from tests.compatibility.traffic import answer, spend
from tests.compatibility.upgrading import load_stores, read_facts, refusal, todays_server
from tests.history.erasure.raw import places_with
from tests.history.erasure.work import add_channel, cost_by_customer, erase_customer, settle
from tests.support.backends import wait_until
from tests.support.servers import TestApp
from tests.support.upstream import Upstream


@pytest.fixture(scope="module", params=["sqlite", "redis+postgres"])
def upgraded(request, new_stores):
    """The tests share it, and no two change the same customer or session."""
    folder = odd.FOLDER / request.param
    facts = read_facts(folder)
    with contextlib.ExitStack() as stack:
        rows = old_rows.rows
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(
            old_rows, "rows", lambda *arguments, **_: rows(*arguments, at_a_time=2)
        )
        upstream = stack.enter_context(Upstream(traffic.looping_model))
        server = stack.enter_context(todays_server(load_stores(folder, new_stores), facts, upstream))
        app = TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])
        yield server, stack.enter_context(contextlib.closing(app)), facts


def test_no_credential_is_left_in_any_store(upgraded):
    server, _, _ = upgraded
    settle(server)
    server.run(eraser.Eraser(server.services).scrub())
    assert places_with(server, odd.MARK.lower()) == []


def test_a_customer_keeps_their_caps_spend_holds_and_history_until_they_are_erased(upgraded):
    """Of her own $10, Ann has spent $8.50 and holds $0.25. She has been warned."""
    server, app, facts = upgraded
    assert customer_left(app, ANN) == "1.25"
    assert odd.retried(app)["decision_id"] == facts["receipt"]["decision_id"]
    assert usage(app, "model", customer_id=ANN)[with_stand_ins(odd.MODEL)][0] == "8"
    assert refusal(app.guard(odd.HALTED, run_id=odd.RUN, tool_name="pay"))["halt"]
    [trip] = app.events(customer_id=ANN, session_id=odd.HALTED, tool_name=odd.TOOL, q=odd.RUN)
    assert trip["flow"] == with_stand_ins(odd.FLOW)
    with contextlib.closing(Receiver()) as receiver:
        add_channel(app, receiver)
        [channel] = answer(app.admin.get("/api/apps/shop/channels"))["channels"]
        settled = app.guard(WORKING, usage={"cost_usd": "0.1", "hold_id": facts["receipt"]["hold_id"]})
        assert figures(settled, "spent", "held", "customer_remaining") == ["8.6", "0", "1.4"]
        settle(server)
        assert refusal(spend(app, "last", "1.4", ANN))["evidence"]["limit"] == "customer_daily_usd"
        wait_until(lambda: ("cap.spent", "delivered") in traffic.deliveries(app, channel["id"]))
        assert "cap.warning" not in dict(traffic.deliveries(app, channel["id"]))
        answer(app.admin.delete(f"/api/apps/shop/channels/{channel['id']}"))

    erase_customer(app, ANN)
    for name in (ANN, WORKING, odd.HALTED, odd.RUN):
        assert places_with(server, with_stand_ins(name)) == []


def test_what_was_queued_or_owed_goes_to_the_stand_in(upgraded):
    _, app, _ = upgraded
    assert (customer_left(app, LATE), cost_by_customer(app)[with_stand_ins(LATE)]) == ("4", 2)
    assert refusal(look(app, odd.QUEUED))["halt"]
    assert len(app.events(session_id=odd.QUEUED)) == 1
    answer(traffic.retrieve(app, OWING))
    wait_until(lambda: cost_by_customer(app)[with_stand_ins(OWING)] == Decimal("0.2"))


def test_a_stop_holds_until_it_is_lifted(upgraded):
    _, app, _ = upgraded
    assert refusal(look(app, odd.STOPPED))["reason"] == "stopped"
    [entry] = answer(app.admin.get("/api/audit?action=session.stopped"))["entries"]
    assert entry["target"] == f"apps/shop/sessions/{with_stand_ins(odd.STOPPED)}"
    answer(app.admin.post(f"/api/sessions/{odd.STOPPED}/resume?app_id=shop"))
    answer(look(app, odd.STOPPED))


def test_the_policy_still_names_its_tool_and_its_model(upgraded):
    _, app, _ = upgraded
    for _ in range(4):
        answer(app.guard("patient", tool_name=odd.IGNORED, tool_args="again"))
    assert figures(app.guard("priced", usage={"model": odd.MODEL, "input_tokens": 1000}), "spent") == ["0.1"]


def test_each_customer_of_a_shared_session_is_erased_alone(upgraded):
    """The release gave the live session, with the third customer's step, to the second."""
    server, app, _ = upgraded
    erase_customer(app, "firstcomer")
    assert places_with(server, "firstcomer") == []
    assert [trip["customer_id"] for trip in app.events(session_id="room")] == ["secondcomer"]
    assert figures(spend(app, "room", "0.25", "thirdcomer", run_id="theirs"), "spent") == ["1.75"]

    erase_customer(app, "secondcomer")
    assert places_with(server, "secondcomer") == []
    assert figures(app.guard("room", run_id="theirs", tool_name="pay"), "spent") == ["1.75"]

    erase_customer(app, "thirdcomer")
    assert places_with(server, "thirdcomer") == []
    assert app.admin.get("/api/sessions/room").status_code == 404
