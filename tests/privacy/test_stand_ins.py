"""A credential that is sent as an id still works as one."""

import uuid

import pytest

from runguard.common.masking.redact import mask
from runguard.common.masking.stand_ins import with_stand_ins
from tests.dashboard.visitor import Visitor
from tests.support.servers import run_cli

ANN, BOB = "sk-proj-Ann4Kd8Wm3Tb6Yh1Rc5Lp9", "sk-proj-Bob4Kd8Wm3Tb6Yh1Rc5Lp9"
TAIL = "Kd8Wm3Tb6Yh1Rc5Lp9Gn2Vs7Qx4Jf0ZaE3u"


@pytest.mark.parametrize(
    "name",
    [
        *(
            prefix + TAIL
            for prefix in ("sk-ant-api03-", "ghp_", "gsk_", "AIza", "ya29.", "xoxb-1-2-", "Bearer ")
        ),
        f"rg_{'ab12' * 10}",
        "sk-Kd8Wm3-Tb6Yh1_Rc5Lp9Gn",
        "AKIAKD8WM3TB6YH1RC5L",
        f"eyJhbGciOiJIUzI1NiJ9.eyJ{TAIL * 20}.{TAIL}",
        f"tenant:sk_live_{TAIL}:chat-1",
        "postgres://bob:Kd8Wm3@db/shop",
    ],
)
def test_a_credential_gets_a_stand_in_that_stays_as_it_is(name):
    kept = with_stand_ins(name)
    assert "masked-" in kept and not any(part in kept.lower() for part in ("kd8wm3", "ab12ab12"))
    assert with_stand_ins(kept) == kept
    assert "://" in kept or mask(kept) == kept


@pytest.mark.parametrize(
    "name",
    [
        TAIL,
        str(uuid.UUID(int=3**80)),
        f"task-{TAIL}",
        f"org_{TAIL}",
        f"call_{TAIL}",
        f"sk-{uuid.UUID(int=3**80)}",
        "sk-telecom-enterprise-2026",
        "rg_production_westeurope",
        "hf_Llama3_8B_Instruct_v2",
        "ft:gpt-4o:shop::9AbCdEfG",
        "https://shop.example:8443/ann@home",
    ],
)
def test_an_ordinary_id_stays(name):
    assert with_stand_ins(name) == name


def test_sessions_stay_apart_and_are_found_stopped_and_erased_by_what_was_sent(any_app):
    app = any_app
    app.trip(ANN)
    assert app.guard(BOB, tool_name="search", tool_args="refund policy").status_code == 200
    [event] = app.events(session_id=ANN)
    assert event["session_id"] == app.session(ANN)["session_id"] != app.session(BOB)["session_id"]
    assert app.events(q=ANN) == app.events(session_id=event["session_id"]) == [event]

    app.admin.post(f"/api/sessions/{BOB}/stop").raise_for_status()
    call = {"server": "tools", "call": {"tool": "read"}}
    assert app.http.post("/api/hooks/mcp", json=call, headers={"X-Session-ID": BOB}).json()["halt"]
    app.admin.delete(f"/api/sessions/{ANN}", params={"erase": True}).raise_for_status()
    assert app.events() == []


def test_a_customer_is_capped_and_erased_by_what_was_sent(any_app):
    app = any_app
    app.admin.put(f"/api/apps/shop/customers/{ANN}", json={"daily_usd": 1}).raise_for_status()
    for session, customer, status in (("a", ANN, 409), ("b", BOB, 200)):
        answer = app.guard(session, customer_id=customer, usage={"cost_usd": 2}, tool_name="read")
        assert answer.status_code == status
    assert len(app.admin.get("/api/runs", params={"customer_id": ANN}).json()["runs"]) == 1
    app.admin.delete(f"/api/apps/shop/customers/{ANN}").raise_for_status()
    assert [run["session_id"] for run in app.admin.get("/api/runs").json()["runs"]] == ["b"]


def test_the_dashboard_and_the_commands_take_what_was_sent(server):
    app = server.new_app("stand-ins", account="stand-ins")
    app.trip(ANN)
    app.trip("b", customer_id=BOB)
    visitor = Visitor(app.url)
    with visitor.http:
        visitor.sign_in(app.admin_key)
        page = visitor.open("/sessions", id=ANN)
        assert with_stand_ins(ANN) in page.text and "refund policy" in page.text and ANN not in page.text
        visitor.post("/apps/stand-ins/data/session", session_id=ANN, confirm="stand-ins")
    assert [event["session_id"] for event in app.events()] == ["b"]
    owner = ("--app", "stand-ins", "--account", "stand-ins")
    assert (
        run_cli("erase", "customer", BOB, *owner, "--yes", data_dir=server.settings.data_dir).returncode == 0
    )
    assert app.events() == []


def test_a_policy_may_name_a_tool_by_its_credential(server):
    app = server.new_app(spiral={"ignore_tools": [ANN]})
    assert {app.guard(tool_name=ANN, tool_args="same").status_code for _ in range(4)} == {200}
    assert ANN not in app.admin.get("/api/apps/shop/policy").text
