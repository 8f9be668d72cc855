from decimal import Decimal

import msgspec
import pytest

from runguard.checks.context import Context
from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, ContextReport, Result, Step, Usage


def search(query="refund policy", **step):
    return Step(calls=[Call.of("search", query)], **step)


def test_the_third_refusal_halts_the_run_and_one_episode_writes_one_event():
    memory = MemorySession()
    outcomes = [memory.decide(search()) for _ in range(5)]
    assert [(o.decision.allowed, o.decision.halt) for o in outcomes] == [
        *[(True, None)] * 2,
        *[(False, False)] * 2,
        (False, True),
    ]
    (event,) = [event for outcome in outcomes for event in outcome.events]
    assert {o.decision.event_id for o in outcomes[2:]} == {event.id}

    other = memory.decide(Step(calls=[Call.of("email", "hello")]))
    assert (other.decision.reason, other.decision.event_id, other.decision.halt) == ("spiral", event.id, True)
    assert other.events == []


def test_a_halted_run_still_records_reports_and_the_next_run_is_free():
    memory = MemorySession()
    for _ in range(5):
        memory.decide(search(run_id="one"))
    report = memory.decide(Step("one", usage=Usage(Decimal(2)))).decision
    assert (report.allowed, report.budget["spent_usd"]) == (True, "2")
    assert memory.decide(search(run_id="two")).decision.allowed


def test_before_a_halt_the_agent_may_change_course():
    memory = MemorySession()
    assert [memory.decide(search()).decision.allowed for _ in range(3)][-1] is False
    assert memory.decide(Step(calls=[Call.of("email", "hello")])).decision.allowed


@pytest.mark.parametrize(
    ("run_id", "idle", "allowed"), [(None, 299, False), (None, 300, True), ("r", 3000, False)]
)
def test_a_run_with_no_id_ends_after_five_idle_minutes(run_id, idle, allowed):
    memory = MemorySession()
    for _ in range(2):
        memory.decide(search(run_id=run_id), 0)
    assert memory.decide(search(run_id=run_id), idle).decision.allowed == allowed


def test_a_refused_action_holds_nothing_but_its_report_counts():
    memory = MemorySession()
    memory.decide(search())
    memory.decide(search())
    refused = memory.decide(search(reserve_usd=Decimal(1), usage=Usage(Decimal(2)))).decision
    assert (refused.hold_id, refused.budget["held_usd"], refused.budget["spent_usd"]) == (None, "0", "2")
    assert memory.runs[0].calls_made == 2


def test_shadow_mode_writes_one_event_and_neither_refuses_nor_warns():
    memory = MemorySession(Policy({"spiral": {"mode": "shadow"}}))
    outcomes = [memory.decide(search()) for _ in range(8)]
    assert all(o.decision.allowed and not o.decision.warnings for o in outcomes)
    assert outcomes[-1].decision.checks["spiral"] == "shadow"
    assert [event.shadow for o in outcomes for event in o.events] == [True]


def test_a_check_that_is_left_out_still_records():
    memory = MemorySession()
    left_out = memory.decide(Step(usage=Usage(Decimal(10)), only=frozenset({"spiral"}))).decision
    assert (left_out.allowed, left_out.checks["budget"]) == (True, "skipped")
    assert memory.decide(search()).decision.reason == "budget"


def test_a_halting_trip_outranks_the_others():
    memory = MemorySession()
    memory.decide(search())
    memory.decide(search())
    decision = memory.decide(search(usage=Usage(Decimal(10)))).decision
    assert (decision.reason, decision.halt, decision.checks["spiral"]) == ("budget", True, "tripped")


def test_a_crashing_check_stops_neither_the_agent_nor_the_other_checks(monkeypatch):
    monkeypatch.setattr(Context, "judge", lambda *_: 1 / 0)
    memory = MemorySession()
    decisions = [memory.decide(search(context=ContextReport(10**6))).decision for _ in range(3)]
    assert [(d.checks["context"], d.reason) for d in decisions] == [("error", None)] * 2 + [
        ("error", "spiral")
    ]


def answered(memory, *results):
    return [reply.number for reply in memory.decide(Step(results=results)).turn.replies]


def test_results_find_their_calls():
    memory = MemorySession()
    memory.decide(Step(calls=[Call.of("read", "a")]))
    memory.decide(Step(calls=[Call.of("grep", "b", call_id="x")]))
    memory.decide(Step(calls=[Call.of("list", "c")]))
    memory.decide(Step(calls=[Call.of("stat", name) for name in "de"]))
    assert answered(memory, Result(call_id="x"), Result(tool="read")) == [2, 1]
    assert answered(memory, Result(), Result(), Result(), Result()) == [4, 5, 3, None]


def test_a_run_stays_under_16_kib_whatever_it_is_sent():
    memory = MemorySession(Policy({"budget": {"max_calls": 10**6}, "spiral": {"mode": "shadow"}}))
    for n in range(12):
        calls = [
            Call.of(f"{n}-{i}-" + "工" * 250, {"url": f"https://{n}-{i}.{'h' * 200}.example/"}, f"{n}-{i}")
            for i in range(128)
        ]
        memory.decide(
            Step("r" * 256, calls, worker=f"{n}" + "w" * 250, context=ContextReport(1, f"{n}" + "a" * 250))
        )
        (run,) = memory.runs.values()
        assert len(msgspec.msgpack.encode(run)) < 16 * 1024
